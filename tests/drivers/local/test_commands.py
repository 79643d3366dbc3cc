"""What a command is given, and what is said of its end."""

import os
import pwd
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from jobd.drivers.contract import Finished, Gone
from jobd.host.processes import boot_id
from jobd.jobdirs import markerfiles
from jobd.jobdirs.markerfiles import EXITED, STARTED
from jobd.jobdirs.records import Maker
from tests.drivers.local.rig import Rig

pytestmark = pytest.mark.anyio

AWKWARD = "a b 'c' \"d\" $e %f \\g\nh é 漢"


async def test_the_report_and_the_markers_agree(rig):
    async with rig.daemon():
        job = await rig.submit("echo out; echo err >&2; exit 3")
        report = await job.finished()
        assert await job.observe() == Gone()
    assert (report.exit.code, report.exit.signal, report.exit.stopped) == (3, None, None)
    assert (report.claim.maker, report.claim.boot_id) == (Maker.RUNNER, boot_id())
    assert report.exit.usage.max_rss_bytes > 0
    assert job.marker(STARTED)["maker"] == "runner"
    assert job.marker(EXITED)["code"] == "3"
    assert float(job.marker(EXITED)["wall_seconds"]) == report.exit.usage.wall_seconds
    assert (job.out.read_text(), job.err.read_text()) == ("out\n", "err\n")


async def test_a_signal_is_told_from_an_exit_code(rig):
    async with rig.daemon():
        killed, exited = await rig.submit("kill -KILL $$"), await rig.submit("exit 137")
        assert ((await killed.exit()).code, (await killed.exit()).signal) == (None, signal.SIGKILL)
        assert ((await exited.exit()).code, (await exited.exit()).signal) == (137, None)


async def test_arguments_and_variables_arrive_unchanged_and_alone(rig):
    large = {f"V{n}": "x" * 100_000 for n in range(8)}  # More than a socket's buffer.
    async with rig.daemon(cpus=1):
        printf = await rig.submit(["printf", "%s|", AWKWARD, ""])
        jobs = [
            await rig.submit(["env", "-0"], base_env=base, launch={"env": {"B": AWKWARD}})
            for base in (large, large, {"A": "1", "B": "hidden"})
        ]
        await jobs[-1].finished()
    assert printf.out.read_text() == f"{AWKWARD}||"
    for job in jobs:
        seen = dict(entry.split("=", 1) for entry in job.out.read_text().split("\0")[:-1])
        own = {"B": AWKWARD, "JOBD_TOKEN": f"{job.id}-{job.token}"}
        assert seen == job.submission.environments["e"] | own


async def test_a_command_inherits_only_its_outputs_and_the_lock(rig):
    leaked = os.open(os.devnull, os.O_RDONLY)
    os.set_inheritable(leaked, True)
    async with rig.daemon():
        files = await rig.submit(["find", "/proc/self/fd/", "-type", "l", "-printf", "%l\\n"])
        status = await rig.submit(["cat", "/proc/self/status"])
        await files.finished()
        await status.finished()
    os.close(leaked)
    # The folders are those that `find` itself has open.
    held = files.out.read_text().splitlines()
    held = [path for path in held if path != str(files.cwd) and not path.startswith("/proc/")]
    assert held == ["/dev/null", str(files.out), str(files.err), str(files.dir / ".LOCK")]
    assert "SigBlk:\t0000000000000000" in status.out.read_text()
    ignored = int(status.out.read_text().partition("SigIgn:")[2].split()[0], 16)
    assert ignored & 0x7FFFFFFF == 0


async def test_the_jobs_own_path_finds_a_script_with_no_interpreter_line(rig, tmp_path):
    for folder, mode in (("first", 0o644), ("second", 0o755)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "tool").write_text(f'echo {folder} "$1"; pwd')
        (tmp_path / folder / "tool").chmod(mode)
    async with rig.daemon():
        path = f"{tmp_path}/first:{tmp_path}/second"
        job = await rig.submit(["tool", "a b"], base_env={"PATH": path})
        await job.finished()
    assert job.out.read_text() == f"second a b\n{job.cwd}\n"


@pytest.mark.parametrize(
    ("launch", "code", "words"),
    [
        ({"argv": ("no-such-tool",)}, 127, "the program no-such-tool was not found"),
        ({"argv": ("./no-such-tool",)}, 127, "the program ./no-such-tool was not found"),
        ({"argv": ("./orphan",)}, 127, "the interpreter of the program ./orphan"),
        ({"argv": ("./plain",)}, 126, "./plain is not executable"),
        ({"argv": ("echo", "a\0b")}, 126, "null byte"),
        ({"cwd": "/no/such"}, 127, "the directory /no/such does not exist"),
        ({"stdout": "/no/such/out"}, 126, "cannot open the output file /no/such/out"),
    ],
)
async def test_a_command_that_cannot_start_says_why(rig, launch, code, words):
    job = rig.prepare("true", launch=launch)
    (job.cwd / "plain").touch()
    (job.cwd / "orphan").write_text("#!/no/such/shell\n")
    (job.cwd / "orphan").chmod(0o755)
    async with rig.daemon():
        await rig.send(job)
        ended = await job.exit()
    assert ended.code == code
    assert words in ended.error
    assert job.err.read_text() == f"jobd: {ended.error}\n"
    assert job.marker(EXITED)["error"] == ended.error


async def test_a_fifo_with_no_reader_does_not_hold_the_runner(rig):
    job = rig.prepare("true")
    os.mkfifo(job.out)
    async with rig.daemon():
        await rig.send(job)
        assert "nothing is reading" in (await job.exit()).error


@pytest.mark.parametrize(("truncate", "kept"), [(True, ""), (False, "old\n")])
async def test_outputs_are_named_by_variables_and_may_be_one_file(rig, tmp_path, truncate, kept):
    (tmp_path / "7.log").write_text("old\n")
    path = f"{tmp_path}/{{env:N}}{{env:UNSET}}.log"
    launch = {"stdout": path, "stderr": path, "truncate": truncate, "env": {"N": "7"}}
    async with rig.daemon():
        job = await rig.submit("echo 1; echo 2 >&2; echo 3", launch=launch)
        assert (await job.finished()).claim.stdout == f"{tmp_path}/7.log"
    assert (tmp_path / "7.log").read_text() == f"{kept}1\n2\n3\n"


async def test_the_jobs_own_word_on_its_end_is_passed_on(rig):
    job = rig.prepare("true")
    (job.dir / markerfiles.FAILED).write_text("bad input\n")
    async with rig.daemon():
        await rig.send(job)
        report = await job.finished()
    assert (report.failed, report.killed) == ("bad input", None)


async def test_a_void_attempt_is_not_touched(rig):
    job = rig.prepare("touch ran")
    markerfiles.take_claim(str(job.dir), {"maker": "daemon"})
    async with rig.daemon():
        await rig.send(job)
        assert await job.gone() == Gone()
    assert not job.report(Finished)
    assert not list(job.cwd.iterdir())
    assert job.marker(EXITED) is None


async def test_a_lock_that_a_dead_runner_half_wrote_does_not_become_the_claim(rig):
    job = rig.prepare("true")
    (job.dir / markerfiles.LOCK).write_text("jobd-marker 1\nmak")
    async with rig.daemon():
        await rig.send(job)
        assert (await job.exit()).code == 0
    assert job.marker(STARTED)["maker"] == "runner"


async def test_a_second_runner_neither_runs_an_attempt_nor_alters_its_claim(rig):
    job = rig.prepare("touch ran")
    markerfiles.write_new(lock := str(job.dir / markerfiles.LOCK), {"maker": "runner", "at": 1})
    assert markerfiles.claim_with(lock, str(job.dir))
    async with rig.daemon():
        await rig.send(job)
        assert await job.gone() == Gone()
    assert not list(job.cwd.iterdir())
    assert job.marker(STARTED) == {"maker": "runner", "at": "1"}


async def test_a_missing_job_directory_fails_the_job_without_running_it(rig):
    job = rig.prepare("touch ran")
    job.dir.rmdir()
    async with rig.daemon():
        await rig.send(job)
        assert f"cannot use the job directory {job.dir}" in (await job.exit()).error
    assert not list(job.cwd.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
async def test_each_user_has_runners_of_their_own():
    nobody = pwd.getpwnam("nobody").pw_uid
    rig = Rig(Path(tempfile.mkdtemp()))
    rig.root.chmod(0o755)
    try:
        async with rig.daemon(cpus=1):
            jobs = [await rig.submit(["id", "-u"], uid=uid) for uid in (nobody, 0, nobody)]
            stranger = await rig.submit("true", uid=2**31 - 7)
            assert "uid not found" in (await stranger.exit()).error
        assert [int(job.out.read_text()) for job in jobs] == [nobody, 0, nobody]
        assert (jobs[0].dir / EXITED).stat().st_uid == nobody
    finally:
        rig.end_everything()
        shutil.rmtree(rig.root)


async def test_the_end_comes_with_the_last_attributes(rig):
    async with rig.daemon():
        silent = await rig.submit("true")
        job = await rig.submit('printf "frame = 7\\r\\nscene=caf\\351" >../../../attrs/2.attrs')
        assert (await job.finished()).attrs == {"frame": "7", "scene": "café"}
        assert (await silent.finished()).attrs is None
