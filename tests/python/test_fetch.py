"""Copying files out of a job's directory, by the command, the clients and the routes."""

import os
import random

import pytest

from jobd import Client, Code, JobdError
from jobd.client.destination import Destination
from jobd.wire.files import MAX_READ
from tests.harness import ApiError
from tests.python.support import reply_dropper, sh


def ran(shared, line, **fields):
    job = Client(shared.socket).submit(sh(line, **fields))
    job.wait()
    return job


def tree(folder):
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_all_of_a_failed_jobs_scratch_directory_is_fetched(client, tmp_path):
    line = "mkdir -p a/b empty; echo 1 >'a/b/x y'; : >.no; echo 2 >run; chmod 700 run; exit 1"
    job = client.submit(sh(line))
    job.wait()
    assert job.fetch(to=tmp_path) == [tmp_path / name for name in (".no", "a/b/x y", "run")]
    assert tree(tmp_path) == {"a/b/x y": b"1\n", ".no": b"", "run": b"2\n"}
    assert (tmp_path / "empty").is_dir()
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700


def test_declared_results_are_the_default_and_a_missing_one_is_named(shared, tmp_path):
    job = ran(shared, "touch a.csv b.csv 'c[1]'; exit 1", creates=("*.csv", "model"))
    done = shared.jobd("fetch", job.id, cwd=tmp_path, status=1)
    assert done.stdout == "a.csv\nb.csv\n"
    assert done.stderr == "jobd: cannot fetch model: there is no such file\n"
    done = shared.jobd("fetch", job.id, "c[1]", "a*", "--to", "new/place", cwd=tmp_path)
    assert done.stdout == "new/place/a.csv\nnew/place/c[1]\n"


def test_small_files_share_a_request_and_a_large_one_takes_several(shared, tmp_path):
    (source := tmp_path / "source").mkdir()
    for number in range(50):
        (source / f"{number}.txt").write_text(str(number))
    (source / "large").write_bytes(random.randbytes(2 * MAX_READ + 1))
    job = ran(shared, "true", cwd=source)
    with reply_dropper(shared, drops=1, only=f"POST /v1/jobs/{job.id}/files/read") as proxy:
        Client(proxy[0]).job(job.id).fetch(".", to=tmp_path / "copy")
    assert tree(tmp_path / "copy") == tree(source)
    assert len(proxy[1]) == 6  # The listing, the lost reply, the small files, and three parts.

    before = (source / "large").stat().st_ino
    assert job.fetch("large", to=source) == [source / "large"]
    assert (source / "large").stat().st_ino == before
    with pytest.raises(JobdError, match="name what to fetch"):
        job.fetch(to=tmp_path)


def test_only_regular_files_within_the_directory_are_read(shared, tmp_path):
    (tmp_path / "outside").write_text("not the job's")
    links = f"ln -s {tmp_path}/outside out; ln -s good in; ln -s . loop; ln -s nothing dangling"
    job = ran(shared, f"echo 1 >good; mkfifo pipe; {links}; touch \"$(printf 'b\\377')\"")
    done = shared.jobd("fetch", job.id, "--to", tmp_path / "copy", status=1)
    assert tree(tmp_path / "copy") == {"good": b"1\n", "in": b"1\n"}
    for words in ("out: it leads outside", "pipe: it is not a regular", "loop: it is a link",
                  "dangling: No such file", "b\\xff: its name is not"):  # fmt: skip
        assert words in done.stderr
    for path in (tmp_path / "outside", "../x", "out"):
        with pytest.raises(JobdError, match="outside the job's directory"):
            job.fetch(path, to=tmp_path / "copy")
    for path, words in (
        ("out", "outside"),
        (f"{tmp_path}/outside", "outside"),
        ("pipe", "regular"),
    ):
        with pytest.raises(ApiError, match=words):
            shared.act(job.id, "files/read", parts=[{"path": path, "version": "1", "length": 1}])
    part = {"path": "good", "version": "1", "length": MAX_READ}
    with pytest.raises(ApiError, match="8M in all"):
        shared.act(job.id, "files/read", parts=[part, part])


def test_a_file_that_changes_leaves_the_old_copy_and_no_part(shared, tmp_path, monkeypatch):
    (source := tmp_path / "source").mkdir()
    (copy := tmp_path / "copy").mkdir()
    (source / "large").write_bytes(bytes(MAX_READ + 1))
    (source / "small").write_text("fine")
    (copy / "large").write_text("old")
    write = Destination.write

    def write_and_disturb(*arguments):
        write(*arguments)
        os.truncate(source / "large", MAX_READ + 2)

    monkeypatch.setattr(Destination, "write", write_and_disturb)
    with pytest.raises(JobdError, match="large: it changed while"):
        ran(shared, "true", cwd=source).fetch(".", to=copy)
    assert tree(copy) == {"large": b"old", "small": b"fine"}


def test_nothing_is_written_outside_the_destination(tmp_path):
    (copy := tmp_path / "copy").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (copy / "link").symlink_to(elsewhere)
    destination = Destination(str(copy))

    def receive(path):
        destination.write([({"path": path, "size": 1, "mode": 0o600, "modified": 0}, 0, 1)], b"x")

    for path in ("../elsewhere/x", f"{elsewhere}/x", "a/../../elsewhere/x", ""):
        with pytest.raises(JobdError, match="unsafe"):
            receive(path)
    receive("link/x")
    assert "link is a link" in destination.troubles[0]
    assert tree(elsewhere) == {}


def test_a_job_with_no_files_says_why(shared, tmp_path):
    held = Client(shared.socket).submit(sh("true", hold=True, cwd=tmp_path))
    with pytest.raises(JobdError, match="has not run"):
        held.fetch(".", to=tmp_path)
    held.cancel()
    removed = ran(shared, "touch x")
    shared.act(removed.id, "remove")
    with pytest.raises(JobdError, match="has been removed") as raised:
        removed.fetch(to=tmp_path)
    assert raised.value.code is Code.EXPIRED
