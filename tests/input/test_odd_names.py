"""Names that libraries, patterns and shells do not take as they are."""

import os

import pytest

from jobd.jobdirs.markerfiles import write_exit
from tests.harness import ApiError
from tests.jobdirs.test_watch import start, until, watching


@pytest.mark.anyio
async def test_news_still_comes_after_a_job_makes_a_name_that_is_not_utf8(layout):
    start(layout, 1)
    async with watching(layout.shard(1)) as (_, seen):
        await until(lambda: 1 in seen)
        os.mknod(os.fsencode(layout.job_dir(1, "t")) + b"/caf\xe9")
        start(layout, 2)
        await until(lambda: 2 in seen)
        seen.clear()
        write_exit(layout.job_dir(1, "t"), {"code": 0})
        await until(lambda: 1 in seen)


def test_a_socket_may_have_a_longer_path_than_the_kernel_takes(make_daemon, tmp_path):
    daemon = make_daemon(tmp_path / ("long" * 40)).start()
    assert daemon.jobd("run", "echo", "hello").stdout == "hello\n"
    assert daemon.socket.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("method", "route", "body"),
    [("GET", "usage?by=user%0A", None), ("POST", "backends/here/nodes/dead", {"names": ["a\n"]})],
)
def test_a_last_line_break_slips_past_no_pattern(shared, method, route, body):
    with pytest.raises(ApiError, match=r"by: must be user|may hold only letters"):
        shared.api(method, f"/v1/{route}", body)


def test_the_frame_writes_no_control_character_into_a_jobs_errors(frames):
    attempt = frames.attempt("é\x1b[2J\n\x9b")
    assert attempt.run() == 127
    assert attempt.stderr.read_text() == "jobd: the program é?[2J?? was not found\n"
