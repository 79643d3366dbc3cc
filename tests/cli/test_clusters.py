"""Commands that are passed on to a batch system."""

from tests.drivers.loadleveler import test_conformance as loadleveler
from tests.drivers.simulated import daemon_for


def test_native_operations_reach_loadleveler(make_daemon, tmp_path):
    with daemon_for(loadleveler.TestLoadLeveler(), tmp_path, make_daemon) as (daemon, cluster):
        native = ["backend", "native"]
        named = daemon.jobd(*native, "cluster", "reconfig", "--host", "a", "--host", "b")
        every = daemon.jobd(*native, "drain-startd", "--all-hosts", "--queue", "normal")

        assert named.stdout == "backend cluster: reconfig on a, b\n"
        assert every.stdout == "backend cluster: drain-startd on all hosts\n"
        orders = [" ".join(call.arguments) for call in cluster.calls() if call.command == "llctl"]
        assert orders == ["-h a reconfig", "-h b reconfig", "-g drain startd normal"]


def test_a_job_that_waits_in_slurm_is_modified_natively_and_started(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    job = daemon.submit("echo $SLURM_NTASKS", native=["--begin=now+1day"])
    native_id = daemon.reach(job, state="queued", reason="batch-system")["native_id"]

    daemon.jobd("modify", job, "--native", "NumTasks=2", "--native", "TimeMin=5")
    shown = slurm.run("scontrol", "show", "job", native_id).split()
    assert {"JobState=PENDING", "NumTasks=2", "TimeMin=00:05:00"} <= set(shown)

    daemon.jobd("start", job, "--node", "localhost")
    view = daemon.ended(job)
    assert (view["state"], view["native_id"], view["host"]) == ("succeeded", native_id, "localhost")
    assert daemon.logs(job) == "2\n"


def test_rows_are_packed_into_one_native_array(slurm, make_daemon, tmp_path):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    (here := tmp_path / "{id}{env:HOME}").mkdir()
    (here / "s.csv").write_text("word\na\nb c\n{id}\n")
    (here / "job.sh").write_text('#!/bin/sh\n#SBATCH -o {id}.{env:HOME}.%j\necho "$1" >"$1.txt"\n')
    words = ["--each", "s.csv", "--creates", "{word}.txt", "--script", "job.sh", "{word}"]
    daemon.jobd("wait", daemon.jobd("submit", *words, cwd=here).stdout.strip())

    assert len({job["native_id"].partition("_")[0] for job in daemon.jobs()}) == 1
    assert sorted(path.read_text() for path in here.glob("*.txt")) == ["a\n", "b c\n", "{id}\n"]
    assert len(list(here.glob("{id}.{env:HOME}.[0-9]*"))) == 3
