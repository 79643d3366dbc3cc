"""Sites whose Slurm rewrites jobs, refuses them, is full, federates, or deletes nodes."""

import signal

from tests.clusters.fixtures import SYSTEM
from tests.clusters.slurm import Slurm
from tests.harness import until
from tests.promises.rig import Gated, Shims

PLUGIN = """
if job.comment and string.find(job.comment, "^jobd") then
    job.name, job.comment = "site name", "site comment"
end
if job.account == "broke" then
    slurm.log_user("Your allocation is used up. Please try again next year.")
    return slurm.ERROR
end
"""


def counting_daemon(make_daemon, slurm, folder, **settings):
    shims = Shims(folder / "shims", SYSTEM, slurm.env["PATH"])
    backend = slurm.backend | {"bin_dir": shims.folder} | settings
    return make_daemon(backends={"cluster": backend}).start(), shims


def set_partition(slurm, state):
    slurm.run("scontrol", "update", "PartitionName=batch", f"State={state}")


def test_a_plugin_may_rename_jobs_and_refuse_them_in_its_own_words(make_daemon, tmp_path):
    with Slurm(job_submit=PLUGIN) as slurm:
        daemon, shims = counting_daemon(make_daemon, slurm, tmp_path)
        set_partition(slurm, "DOWN")
        job = Gated(daemon, retries=1)
        daemon.reach(job.id, native_state="PENDING")
        assert slurm.run("squeue", "-h", "-o", "%j/%k") == "site name/site comment\n"
        shims.more_calls("squeue", 4)
        set_partition(slurm, "UP")
        daemon.reach(job.id, state="running")
        shims.more_calls("squeue", 4)
        job.let_go()
        assert daemon.ended(job.id)["state"] == "succeeded"
        assert (len(job.runs), shims.calls("sbatch")) == (1, 1)

        refused = daemon.ended(daemon.submit("true", account="broke"))
        assert (refused["reason"], shims.calls("sbatch")) == ("rejected", 2)
        assert "try again next year" in refused["message"]


def test_jobs_wait_while_the_whole_cluster_is_full(make_daemon, tmp_path):
    with Slurm(settings={"MaxJobCount": "3", "MinJobAge": "2"}) as slurm:
        hold = ("sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true")
        others = [slurm.run(*hold).strip() for _ in range(2)]  # It keeps one place free.
        daemon, shims = counting_daemon(make_daemon, slurm, tmp_path, command_timeout="60s")
        job = daemon.submit("true")
        until(lambda: shims.calls("sbatch") >= 2, timeout=45)  # So neither waited for a time-out.
        until(lambda: "takes no more jobs" in (daemon.show(job)["message"] or ""))

        slurm.run("scancel", *others)
        assert daemon.ended(job)["state"] == "succeeded"


def test_a_users_cap_is_learned_from_a_few_refusals(make_daemon, tmp_path):
    enforcing = {"AccountingStorageEnforce": "limits"}
    with Slurm(accounting=True, settings=enforcing) as slurm:
        slurm.cap_queue(6)
        daemon, shims = counting_daemon(make_daemon, slurm, tmp_path)
        set_partition(slurm, "DOWN")
        daemon.submit("true", array="1-40")
        until(lambda: "at most 6" in daemon.jobd("status", status=None).stdout)
        set_partition(slurm, "UP")

        jobs = daemon.all_ended()
        assert {(job["state"], job["attempt"]) for job in jobs} == {("succeeded", 1)}
        accepted = len({job["native_id"].split("_")[0] for job in jobs})
        assert shims.calls("sbatch") - accepted <= 5


def test_a_waiting_task_that_scancel_ends_is_not_sent_again(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    first, second, third = daemon.submit("true", array="1-3", **slurm.hopeless())
    slurm.run("scancel", daemon.reach(second, state="blocked")["native_id"])

    view = daemon.ended(second)
    assert (view["state"], view["reason"], view["attempt"]) == ("cancelled", "external", 1)
    assert [daemon.show(job)["state"] for job in (first, third)] == ["blocked"] * 2


def test_a_job_ends_promptly_on_a_sibling_cluster_unless_it_is_kept_here(make_daemon, tmp_path):
    with Slurm(accounting=True) as here, here.sibling("other") as there:
        here.run("sacctmgr", "-i", "add", "federation", "both", "clusters=test,other")
        for member in (here, there):
            until(lambda m=member: "Yes/Yes Synced:Yes" in m.run("scontrol", "show", "federation"))
        set_partition(here, "DOWN")
        backends = {"any": here.backend, "kept": here.backend | {"keep_local": True}}
        daemon = make_daemon(backends=backends).start()
        where = "echo $SLURM_CLUSTER_NAME"
        kept, roaming = (daemon.submit(where, backend=name) for name in ("kept", "any"))
        cancelled = Gated(daemon, backend="any")

        assert (daemon.ended(roaming)["state"], daemon.logs(roaming)) == ("succeeded", "other\n")
        daemon.reach(cancelled.id, state="running")
        daemon.jobd("cancel", cancelled.id)
        assert there.run("squeue", "--local", "--noheader") == ""
        assert daemon.show(kept)["state"] == "queued"
        set_partition(here, "UP")
        assert (daemon.ended(kept)["state"], daemon.logs(kept)) == ("succeeded", "test\n")


def test_a_job_ends_although_its_cloud_node_has_been_deleted(make_daemon):
    with Slurm(settings={"MaxNodeCount": "4"}) as slurm:
        slurm.run("scontrol", "create", "PartitionName=cloud", "Nodes=ALL")
        daemon = make_daemon(backends={"cluster": slurm.backend}).start()
        with slurm.dynamic_node("cloud1") as node:
            job = Gated(daemon, queue="cloud", native=["--constraint=cloud1"])
            assert daemon.reach(job.id, state="running")["nodes"] == ["cloud1"]
            daemon.stop()
            job.finish()
            until(lambda: slurm.run("squeue", "--noheader") == "")
            node.stop(signal.SIGTERM)
        slurm.run("scontrol", "delete", "NodeName=cloud1")

        assert daemon.start().ended(job.id)["state"] == "succeeded"
