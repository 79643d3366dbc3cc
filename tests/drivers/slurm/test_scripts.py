"""What a comparison with sbatch cannot show: packs, mail, requeues and dry runs."""

import pytest

from tests.clusters.slurm import Slurm
from tests.harness import until


@pytest.fixture
def daemon(make_daemon, slurm):
    return make_daemon(backends={"cluster": slurm.backend}).start()


def script(lines, *options):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {each}\n" for each in options) + lines + "\n"


def submit_all(daemon, specs):
    return [job["id"] for job in daemon.api("POST", "/v1/jobs", specs)]


def test_a_packed_job_has_its_own_name_and_output_and_cancels_only_itself(daemon, slurm, tmp_path):
    lines = """echo "$SLURM_JOB_NAME"; touch "started-$1"
        if [ "$1" = idle ]; then
            until [ -e started-a -a -e started-b ]; do sleep 0.1; done
            scancel "$SLURM_JOB_ID"
        fi
        until [ -e go ]; do sleep 0.1; done"""
    common = {"script": script(lines, "-t 5"), "cwd": str(tmp_path), "base_env": slurm.env}
    names = ["a", "b", "idle"]
    a, b, idle = submit_all(daemon, [common | {"command": [n], "name": n} for n in names])
    assert daemon.ended(idle)["state"] == "cancelled"
    (tmp_path / "go").touch()

    jobs = daemon.all_ended()
    assert [job["state"] for job in jobs] == ["succeeded", "succeeded", "cancelled"]
    assert len({job["native_id"].partition("_")[0] for job in jobs}) == 1
    assert [daemon.logs(job) for job in (a, b)] == ["a\n", "b\n"]
    assert "CANCELLED AT" in daemon.logs(idle)
    assert len(list(tmp_path.glob("slurm-*.out"))) == 3


def test_each_job_gets_its_own_mail(make_daemon, tmp_path):
    mailer, inbox = tmp_path / "mailer", tmp_path / "inbox"
    mailer.write_text(f'#!/bin/sh\necho "$*" >>{inbox}\n')
    mailer.chmod(0o755)
    inbox.touch()
    with Slurm(settings={"MailProg": mailer, "JobFileAppend": 1}) as slurm:
        daemon = make_daemon(backends={"cluster": slurm.backend}).start()
        mails = {"command": ["true"], "native": ["--mail-type=END", "--mail-user=root"]}
        submit_all(daemon, [mails | {"name": name} for name in ("alpha", "beta")])
        (tmp_path / "log").write_text("old\n")
        daemon.submit(script=script("echo new", "-o log"), cwd=str(tmp_path))
        daemon.all_ended()
        until(lambda: all(f"Name={name} Ended" in inbox.read_text() for name in ("alpha", "beta")))
    assert (tmp_path / "log").read_text() == "old\nnew\n"  # As the site's JobFileAppend says.


def test_a_job_that_requeues_itself_runs_again_and_spends_no_retry(daemon, slurm, tmp_path):
    lines = """echo "run ${SLURM_RESTART_COUNT:-0}" >>runs
        case ${SLURM_RESTART_COUNT:-0} in
        0) scontrol requeue "$SLURM_JOB_ID"; sleep 600 ;;
        1) trap '' TERM; scontrol requeue "$SLURM_JOB_ID" ;;
        esac"""
    job = daemon.submit(script=script(lines, "-t 5"), cwd=str(tmp_path), base_env=slurm.env)
    assert daemon.ended(job)["state"] == "succeeded"
    assert (tmp_path / "runs").read_text() == "run 0\nrun 1\nrun 2\n"
    assert slurm.run("squeue", "-h") == ""


def test_a_cancel_wins_over_a_requeue(daemon, slurm, tmp_path):
    lines = """trap 'scontrol requeue "$SLURM_JOB_ID"; exit 0' TERM
        echo run >>runs; sleep 600 & wait"""
    job = daemon.submit(script=script(lines, "--requeue"), cwd=str(tmp_path), base_env=slurm.env)
    until((tmp_path / "runs").exists)
    daemon.act(job, "cancel")
    assert daemon.ended(job)["state"] == "cancelled"
    assert ((tmp_path / "runs").read_text(), slurm.run("squeue", "-h")) == ("run\n", "")


def test_a_job_that_is_requeued_and_held_waits_for_its_release(daemon, slurm, tmp_path):
    lines = """echo run >>runs
        [ "$SLURM_RESTART_COUNT" ] || { scontrol requeuehold "$SLURM_JOB_ID"; sleep 600; }"""
    job = daemon.submit(script=script(lines, "-t 5"), cwd=str(tmp_path), base_env=slurm.env)
    daemon.reach(job, state="held")
    assert (tmp_path / "runs").read_text() == "run\n"
    daemon.act(job, "release")
    assert daemon.ended(job)["state"] == "succeeded"


def test_a_requeue_after_a_preemption_is_that_failure(make_daemon, tmp_path):
    settings = {
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "SlurmctldParameters": "preempt_send_user_signal",
    }
    lines = "trap 'exit 1' USR1; echo run >>runs; sleep 600 & wait"
    with Slurm(settings=settings) as slurm:
        slurm.run("scontrol", "update", "PartitionName=batch", "GraceTime=2")
        slurm.run("scontrol", "create", "PartitionName=top", "Nodes=localhost", "PriorityTier=9")
        daemon = make_daemon(backends={"cluster": slurm.backend}).start()
        for option in ("-o log", "-o /dev/null", "-t 60 --signal=B:USR1@60"):
            daemon.submit(script=script(lines, option), cwd=str(tmp_path))
        runs = tmp_path / "runs"
        until(lambda: runs.exists() and runs.read_text() == "run\n" * 3)
        slurm.run("sbatch", "-p", "top", "--exclusive", "-o", "/dev/null", "--wrap", "true")
        ends = [(job["state"], job["message"]) for job in daemon.all_ended()]
    assert ends == [("failed", "the batch system preempted it")] * 3
    assert runs.read_text() == "run\n" * 3


def test_jobs_with_singleton_take_turns(daemon, tmp_path):
    lines, here = "mkdir turn || exit 1; sleep 1; rmdir turn", {"cwd": str(tmp_path)}
    packed = [{"command": ["true"]}, {"command": ["sh", "-c", lines], "name": "train"}]
    submit_all(daemon, [spec | here for spec in packed])
    submit_all(daemon, [{"script": script(lines, "-J train", "-d singleton"), **here}] * 2)
    assert [job["state"] for job in daemon.all_ended()] == ["succeeded"] * 4


def test_a_throttled_array_leaves_room_for_other_jobs(make_daemon, slurm):
    daemon = make_daemon(backends={"cluster": slurm.backend | {"max_active": 4}}).start()
    first, *_ = daemon.submit("sleep 600", array="0-3%1")
    daemon.reach(first, state="running")
    assert daemon.ended(daemon.submit("true"))["state"] == "succeeded"


def test_a_dry_run_has_sbatchs_refusal_and_its_warning(daemon, slurm, tmp_path):
    def dry_run(option, status):
        (tmp_path / "job.sh").write_text(script("true", option))
        return daemon.jobd("submit", "--dry-run", "--script", "job.sh", status=status).stderr

    assert "unrecognized option '--parition=other'" in dry_run("--parition=other", 1)
    assert "nvalid partition" in dry_run("--partition=other", 1)
    assert "can't run 1 processes on 2 nodes" in dry_run("-N2 -n1", 0)
    assert (daemon.jobs(), slurm.run("squeue", "-h")) == ([], "")

    job = daemon.jobd("submit", "--script", "job.sh").stdout.strip()
    daemon.ended(job)
    assert "can't run 1 processes on 2 nodes" in str(daemon.history(job))
