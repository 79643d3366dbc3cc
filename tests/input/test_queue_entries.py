"""Entries in the queue that never start, or that the daemon did not expect."""

from jobd.conformance.cluster import open_cluster
from jobd.conformance.queue import Stage
from tests.drivers.slurm.standin import Slurm
from tests.harness import until

BRISK = {"poll_interval": "0.3s", "min_poll_interval": "0.1s", "settle": "0.3s"}


def test_a_job_blocked_for_too_long_leaves_the_queue_and_then_fails(make_daemon, tmp_path):
    with open_cluster(Slurm, tmp_path / "cluster") as cluster, cluster.paused():
        backend = BRISK | {"driver": "slurm", "bin_dir": cluster.bin_dir, "blocked_limit": "1s"}
        daemon = make_daemon(backends={"cluster": backend}).start()
        job = daemon.reach(daemon.submit("true"), state="queued")["id"]
        with cluster.queue() as queue:
            queue.entries[0].stage = Stage.HELD

        view = daemon.ended(job)
        assert [(entry.cancelled, entry.ended) for entry in cluster.entries()] == [(True, True)]
        assert view["state"] == "failed"
        assert "blocked" in daemon.states(job)


def test_a_late_copy_is_cancelled_and_an_unknown_one_only_reported(make_daemon, tmp_path):
    with open_cluster(Slurm, tmp_path / "cluster") as cluster, cluster.paused():
        backend = BRISK | {"driver": "slurm", "bin_dir": cluster.bin_dir}
        daemon = make_daemon(backends={"cluster": backend}).start()
        daemon.jobd("cancel", daemon.reach(daemon.submit("true"), state="queued")["id"])
        with cluster.queue() as queue:
            [sent] = queue.entries
            for name in (sent.comment, f"{sent.comment[:-4]}0000"):
                queue.submit("true", name=name, comment=name, extra={"command": f"/{name}"})

        until(lambda: "is not in its store" in daemon.log.read_text())
        assert [entry.cancelled for entry in cluster.entries()] == [True, True, False]
