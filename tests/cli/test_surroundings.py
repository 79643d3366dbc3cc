"""The caller's umask, limits and group, and the options for MPI jobs and GPUs."""

import hashlib
import json
import os
import resource
import stat
import subprocess
import sys

import pytest

from tests.cli.support import answered
from tests.clusters.servers import require
from tests.harness import ApiError, asked

SHOW = 'echo "$(umask) $(ulimit -Ss) $(ulimit -Sn) $(ulimit -Hn)"'
HARD = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
PROGRAMS = {
    "client": f"job = jobd.Client().submit(jobd.Spec(command=('sh', '-c', {SHOW!r})));"
    "job.wait(); print(job.logs().decode(), end='')",
    "executor": "import subprocess; run = jobd.Executor().submit;"
    f"print(run(subprocess.getoutput, {SHOW!r}).result())",
}


def after(daemon, setup, *argv):
    """Runs the program from a shell that has done `setup`."""
    done = subprocess.run(
        ["sh", "-ec", f'{setup}; exec "$@"', "sh", *map(str, argv)],
        env=daemon.env, cwd=daemon.root, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("caller", ["command line", *PROGRAMS])
def test_a_job_has_the_callers_umask_and_soft_limits(shared, caller):
    argv = [*shared.program, "run", "--", "sh", "-c", SHOW]
    if caller in PROGRAMS:
        argv = [sys.executable, "-c", f"import jobd; {PROGRAMS[caller]}"]
    setup = "umask 027; ulimit -Ss unlimited; ulimit -n 300"
    assert after(shared, setup, *argv) == f"0027 unlimited 300 {HARD}\n"


def test_a_job_has_the_callers_group(shared):
    require("of another group", "setpriv")
    argv = "setpriv", "--regid=1", "--keep-groups", *shared.program, "run", "id", "-g"
    assert after(shared, "true", *argv) == "1\n"


def test_a_spec_can_give_them_and_the_next_job_is_not_affected(shared):
    plain = shared.logs(shared.ended(shared.submit(SHOW))["id"])
    job = shared.submit(SHOW, umask="077", limits={"stack": 4 << 20, "nofile": "unlimited"})
    assert shared.logs(shared.ended(job)["id"]) == f"0077 4096 {HARD} {HARD}\n"
    assert shared.logs(shared.ended(shared.submit(SHOW))["id"]) == plain
    assert plain.startswith("0022 ")


@pytest.mark.parametrize(
    "field",
    [{"umask": "8"}, {"umask": 0o1000}, {"limits": {"heap": 1}}, {"limits": {"stack": -1}},
     {"limits": {"stack": "8M"}}, {"tasks": 0}, {"gpu_type": "a100"}, {"container": "a.sif"}],
)  # fmt: skip
def test_a_bad_value_is_refused_by_name(shared, field):
    with pytest.raises(ApiError, match=f"400.*{next(iter(field))}"):
        shared.submit("true", **field)


def test_a_key_does_not_compare_them(shared, tmp_path):
    (script := tmp_path / "job.sh").write_text("true\n")
    argv = *shared.program, "submit", "--hold", f"--key={tmp_path}", "--script", script
    job = after(shared, "umask 077", *argv)
    assert after(shared, "umask 002; ulimit -Sn 200; export OTHER=1", *argv) == job

    # Keys from before these fields were stored with the digest of just this text.
    spec = {"script": "true\n", "name": "job.sh", "cwd": str(shared.root), "hold": True}
    text = json.dumps(spec | {"key": str(tmp_path)}, separators=(",", ":")).encode()
    digest = hashlib.blake2b(text, digest_size=16, person=str(os.geteuid()).encode())
    stored = shared.sql("SELECT fingerprint FROM keys WHERE key = ?", str(tmp_path))
    assert stored == [(digest.hexdigest(),)]


def test_a_daemon_from_before_an_upgrade_still_takes_jobs(unstarted):
    error = json.dumps({"error": {"code": "invalid", "message": "unknown key 'umask'"}})
    refusal = f"HTTP/1.1 400 Bad\r\nContent-Length: {len(error)}\r\n\r\n{error}".encode()
    receipt = {"ids": ["7"], "notices": [], "plans": []}
    unknown = json.dumps({"error": {"code": "not-found", "message": "there is no route"}})
    no_route = f"HTTP/1.1 404 No\r\nContent-Length: {len(unknown)}\r\n\r\n{unknown}".encode()
    done = answered(unstarted, ["submit", "true"], no_route, refusal, receipt)
    assert (done.returncode, done.stdout) == (0, "7\n")
    assert "lack your umask" in done.stderr


def test_the_folder_of_an_output_file_is_made_with_the_umask(shared, tmp_path):
    out = tmp_path / "logs/new/out"
    after(shared, "umask 007", *shared.program, "run", "--stdout", out, "echo", "hello")
    assert out.read_text() == "hello\n"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (out, out.parent)] == [0o660, 0o770]

    gone = tmp_path / "gone"
    job = shared.submit("true", cwd=str(gone), stdout="logs/out")
    assert (shared.ended(job)["state"], gone.exists()) == ("failed", False)


def test_tasks_take_a_slot_for_each_of_their_cpus(shared):
    job = int(shared.jobd("submit", "--tasks=4", "--cpus=2", "true").stdout)
    assert asked(shared.ended(job)) == {"tasks": 4, "cpus": 2}
    assert "9 CPUs" in shared.jobd("submit", "--tasks=3", "--cpus=3", "true", status=None).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpus=a100:2"], "it cannot ask for a type of GPU"),
        (["--gpus=a100"], "--gpus"),
        (["--gpus=a100:2", "--gpu-type=v100"], "different types"),
        (["--tasks=1", "--nodes=2"], "cannot fill 2 nodes"),
    ],
)
def test_what_cannot_be_given_is_refused(shared, options, words):
    done = shared.jobd("submit", *options, "true", status=None)
    assert done.returncode != 0
    assert words in done.stderr
