"""A job meets under jobd what it would meet under condor_submit, on a real pool."""

import os
from pathlib import Path

import pytest

from tests.clusters.htcondor import HTCondor
from tests.harness import ApiError, Daemon, until

GPUS = """\
DetectedGPUs = "GPU-a, GPU-b"
GPU_a = [ id = "GPU-a"; DeviceName = "NVIDIA A100-SXM4-80GB"; Capability = 8.0 ]
GPU_b = [ id = "GPU-b"; DeviceName = "NVIDIA A10"; Capability = 8.6 ]
"""
# This prints an attribute of the job's own ad.
AD = 'ad() { sed -n "s/^$1 = //p" "$_CONDOR_JOB_AD"; }\n'


def program(path, shell):
    path.write_text(f"#!/bin/sh\n{shell}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("fidelity")


@pytest.fixture(scope="module")
def pool(root):
    (root / "mail").mkdir()
    (root / "gpus").write_text(GPUS)
    settings = {
        "SENDMAIL": program(root / "sendmail", f"cat >{root}/mail/$$"),
        "USER_JOB_WRAPPER": program(root / "wrapper", 'export SCRATCH=/of/the/site\nexec "$@"'),
        "MACHINE_RESOURCE_INVENTORY_GPUs": f"/bin/cat {root}/gpus",
    }
    with HTCondor(settings) as pool:
        yield pool


@pytest.fixture(scope="module")
def daemon(root, pool):
    (root / "daemon").mkdir()
    daemon = Daemon(root / "daemon", backends={"pool": pool.backend})
    yield daemon.start()
    daemon.close()


def client_env(pool):
    return pool.env | {"PATH": f"{pool.backend['bin_dir']}:{os.defpath}"}


def submit_together(daemon, *specs):
    jobs = [each["id"] for each in daemon.api("POST", "/v1/jobs", list(specs))]
    views = list(map(daemon.ended, jobs))
    assert len({view["native_id"].partition(".")[0] for view in views}) == 1
    return views


def test_the_same_program_sees_the_same_both_ways(daemon, pool, tmp_path):
    shown = program(
        tmp_path / "show",
        AD + "ad JobBatchName; ad RequestCpus; ulimit -Ss; ulimit -Sc\n"
        'echo "$_CONDOR_JOB_IWD $PWD $MINE $SCRATCH $OMP_NUM_THREADS $MKL_NUM_THREADS"\n'
        'echo "$BATCH_SYSTEM ${TMPDIR#"$_CONDOR_SCRATCH_DIR"}"',
    )
    mine = {"MINE": "mine", "SCRATCH": "/mine", "TMPDIR": "/mine", "OMP_NUM_THREADS": "7"}
    commands = ["stack_size = 4194304", "coresize = 1024"]
    job = daemon.submit(
        command=[str(shown)], name="sample 7", cwd=str(tmp_path), tasks=3, cpus=2, native=commands,
        base_env=mine | {"PATH": os.defpath}, limits={"stack": 1 << 21, "core": 0},
    )  # fmt: skip
    commands += [
        f"executable = {shown}", f"initialdir = {tmp_path}", "output = out", "request_cpus = 6",
        "batch_name = sample 7", "should_transfer_files = NO", "transfer_executable = false",
        f'environment = "{" ".join(f"{name}={value}" for name, value in mine.items())}"',
    ]  # fmt: skip
    pool.run("condor_submit", "-", stdin="\n".join([*commands, "queue\n"]))

    assert daemon.ended(job)["state"] == "succeeded"
    until(lambda: "HTCondor" in (tmp_path / "out").read_text())
    assert daemon.logs(job) == (tmp_path / "out").read_text()
    assert "mine /of/the/site 7 6\n" in daemon.logs(job)


def test_packed_jobs_each_have_their_name_their_mail_and_their_own_end(daemon, pool, root):
    leave = 'condor_rm "$(ad ClusterId).$(ad ProcId)"; exec sleep 600'
    names = {"first": "umask; ulimit -Sn", '$(x) "a" \\': "true", "jobd-0123abcd": leave}
    common = {"native": ["notification = complete"], "base_env": client_env(pool), "umask": "027"}
    views = submit_together(
        daemon,
        *(
            {"command": ["sh", "-c", f"{AD}ad JobBatchName; {shell}"], "name": name, **common}
            | {"limits": {"nofile": 333}}
            for name, shell in names.items()
        ),
    )
    assert [view["state"] for view in views] == ["succeeded", "succeeded", "cancelled"]
    assert daemon.logs(views[0]["id"]) == '"first"\n0027\n333\n'
    assert daemon.logs(views[1]["id"]) == '"_(x) _a_ _"\n'
    assert daemon.logs(views[2]["id"]).startswith('"jobd_0123abcd"\n')

    def mails_about(view):
        texts = (path.read_text() for path in (root / "mail").iterdir())
        return [text for text in texts if f"Condor job {view['native_id']}\n" in text]

    until(lambda: mails_about(views[0]) and mails_about(views[1]))
    [mail] = mails_about(views[0])
    assert "from batch first\n" in mail


def test_what_a_job_submits_outlives_it(daemon, pool, tmp_path):
    wait = "until [ -e {} ]; do sleep 0.1; done"
    program(tmp_path / "next", f"touch began; {wait.format('go')}; touch ended")
    (tmp_path / "next.sub").write_text(
        "executable = next\ngetenv = true\nshould_transfer_files = NO\n"
        "transfer_executable = false\nqueue\n"
    )
    # Inside a job, root is already the pool's user.
    shell = f"$_CONDOR_BIN/condor_submit next.sub && {wait.format('began')}"
    job = daemon.submit(shell, cwd=str(tmp_path), base_env=client_env(pool))
    assert daemon.ended(job)["state"] == "succeeded"
    (tmp_path / "go").touch()
    until(Path(tmp_path, "ended").exists)


def test_a_type_of_gpu_picks_among_those_of_one_machine(daemon):
    wanted = {"a10": "GPU-b", "A100": "GPU-a", "a100_sxm4": "GPU-a"}
    shell = 'sed -n "s/^AssignedGPUs = //p" "$_CONDOR_MACHINE_AD"'
    jobs = [daemon.submit(shell, gpus=1, gpu_type=each) for each in wanted]
    assert [daemon.ended(job)["state"] for job in jobs] == ["succeeded"] * 3
    assert [daemon.logs(job).strip('"\n') for job in jobs] == list(wanted.values())


def test_a_dry_run_hears_refusals_and_warnings_and_queues_nothing(daemon, pool):
    def dry_run(line, status=0):
        return daemon.jobd("submit", "--dry-run", "--native", line, "true", status=status).stderr

    before = daemon.ended(daemon.submit("true", native=["notify_user = never"]))
    assert "This is probably not what you expect" in str(daemon.history(before["id"]))

    assert "condor_submit" not in dry_run("rank = Memory")
    assert "did you mean request_cpus?" in dry_run("request_cpu = 2")
    assert "Parse error" in dry_run("rank = a &&", status=None)
    with pytest.raises(ApiError, match="log needs an absolute path"):
        daemon.submit("true", native=["log = job.log"])

    description = "executable = /bin/true\nhold = true\nqueue\n"
    next_id = pool.run("condor_submit", "-terse", "-", stdin=description)
    assert next_id.startswith(f"{int(before['native_id'].partition('.')[0]) + 1}.0")
