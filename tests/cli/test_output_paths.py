"""Outputs that are not plain files: directories, descriptors, and the daemon's own log."""

import errno
import os

import pytest

from jobd.jobdirs import logs
from tests.harness import ApiError

BOTH = ("sh", "-c", "echo out; echo err >&2")


@pytest.mark.parametrize("option", ["--stdout", "--stderr"])
def test_a_directory_ends_the_run_with_its_cause(shared, tmp_path, option):
    done = shared.jobd("run", option, tmp_path, "--", "true", status=126)
    assert f"{tmp_path}: it is a directory" in done.stderr
    assert "still trying" not in done.stderr


def test_a_file_that_can_never_be_read_is_not_retried(shared, tmp_path):
    (tmp_path / "link").symlink_to("/proc/self/mem")
    done = shared.jobd("run", "--stdout", tmp_path / "link", "true", status=None)
    assert "into /proc" in done.stderr
    assert "still trying" not in done.stderr


def test_only_faults_that_may_pass_are_left_to_be_retried(monkeypatch):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(logs, "fetch_size", fail)
    for number in (errno.EPERM, errno.EINVAL, errno.EISDIR):
        assert os.strerror(number) in logs.read(__file__, 0, 1).message
    number = errno.ESTALE
    with pytest.raises(ValueError, match="Stale"):
        logs.read(__file__, 0, 1)


@pytest.mark.parametrize(
    ("options", "stdout", "stderr"),
    [
        ("--stdout /dev/stdout --stderr /dev/stderr", ["out"], ["err"]),
        ("--stderr /dev/fd/1", ["err", "out"], []),
        ("--stdout /proc/self/fd/2", [], ["err", "out"]),
    ],
)
def test_run_takes_the_standard_streams_for_its_own(shared, options, stdout, stderr):
    done = shared.jobd("run", *options.split(), *BOTH)
    assert (sorted(done.stdout.split()), sorted(done.stderr.split())) == (stdout, stderr)


def test_run_writes_to_another_descriptor_if_it_is_open(shared, tmp_path):
    with (tmp_path / "file").open("w") as file:
        words = ["run", "--stdout", f"/dev/fd/{file.fileno()}", *BOTH]
        assert shared.jobd(*words, pass_fds=[file.fileno()]).stdout == ""
        assert "cannot write to /dev/fd/" in shared.jobd(*words, status=125).stderr
    assert (tmp_path / "file").read_text() == "out\n"


def test_a_submitted_job_keeps_the_standard_streams_in_its_logs(shared, tmp_path):
    job = shared.submit(BOTH[2], stdout="/dev/stdout", stderr="/proc/self/fd/2")
    merged = shared.submit(BOTH[2], stdout=str(tmp_path / "both"), stderr="/dev/stdout")
    shared.jobd("wait", job, merged)
    assert (shared.logs(job), shared.logs(job, "stderr")) == ("out\n", "err\n")
    assert (tmp_path / "both").read_text() == "out\nerr\n"


@pytest.mark.parametrize("path", ["/dev/fd/7", "/dev/stdin", "//proc/./self/environ"])
def test_other_files_of_the_submitting_process_are_refused(shared, path):
    with pytest.raises(ApiError, match="belongs to the process that opens it"):
        shared.submit("true", stdout=path)


@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/2", "/proc/self/environ"])
def test_no_link_shows_the_daemons_log_or_environment(shared, tmp_path, target):
    job = shared.submit("true", stdout=str(tmp_path / "link"))
    shared.ended(job)
    (tmp_path / "link").unlink()
    (tmp_path / "link").symlink_to(target)
    done = shared.jobd("logs", job, status=1)
    assert done.stdout == ""
    assert "not to a job's output" in done.stderr
    assert shared.request("GET", f"/v1/jobs/{job}/logs")[0] == 422
