"""An ordinary user's job on several nodes, while those nodes fail."""

import json
from datetime import datetime

from tests.harness import until

QUICK_SLURM = {"SlurmdTimeout": 10}


def submit_on_two_nodes(site, daemon, *options):
    done = daemon.jobd("submit", "--scratch", "--nodes", 2, *options, "--", "srun", "witness")
    job = int(done.stdout)
    site.witness(job).started(ranks=2)
    until(lambda: len(daemon.show(job)["nodes"]) == 2)
    view = daemon.reach(job, state="running")
    [later] = set(view["nodes"]) - {view["host"]}
    return view, later


def test_a_cancel_waits_for_a_later_node_that_is_cut_off(make_site):
    site = make_site(slurm=QUICK_SLURM)
    daemon = site.daemon("ann").start()
    view, later = submit_on_two_nodes(site, daemon)
    job, witness, workdir = view["id"], site.witness(view["id"]), site.path(view["workdir"])
    assert " ".join(view["nodes"]) in daemon.jobd("show", job).stdout
    assert daemon.jobd("list", "--columns=id", "--host", later).stdout.split()[-1] == str(job)
    nodes = json.loads(daemon.jobd("node", "list", "--json").stdout)
    assert {node["name"] for node in nodes if node["jobs"]} == set(view["nodes"])

    site[later].cut("slurm")
    daemon.jobd("cancel", "--no-wait", job)
    message = daemon.reach(job, state="cancelling", reason="node-down")["message"]
    assert f"jobd node dead {later}" in message
    daemon.kill()
    daemon.start()
    until(lambda: daemon.metrics()['jobd_backend_up{backend="cluster"}'] == 1)
    daemon.reach(job, state="cancelling", reason="node-down")
    assert (witness.alive, workdir.exists()) == ([(1, later)], True)

    site[later].heal()
    assert daemon.ended(job)["state"] == "cancelled"
    assert witness.alive == []
    until(lambda: not workdir.exists(), what=lambda: daemon.show(job)["message"])
    assert witness.unharmed, witness


def test_a_retry_waits_for_a_later_node_that_is_cut_off(make_site):
    site = make_site(slurm=QUICK_SLURM)
    daemon = site.daemon("ann").start()
    view, later = submit_on_two_nodes(site, daemon, "--retries", 1)
    job, witness = view["id"], site.witness(view["id"])

    site[later].cut("slurm")
    daemon.reach(job, attempt=1, reason="node-down")
    assert witness.alive == [(1, later)]

    site[later].heal()
    witness.started(ranks=2, attempt=2)
    witness.let_go()
    assert daemon.ended(job)["state"] == "succeeded"
    assert witness.unharmed, witness


def test_a_rank_that_slurm_could_not_kill_is_not_gone(make_site):
    site = make_site(slurm={"KillWait": 2, "UnkillableStepTimeout": 15, "MessageTimeout": 3})
    daemon = site.daemon("ann").start()
    view, later = submit_on_two_nodes(site, daemon)
    job, witness = view["id"], site.witness(view["id"])

    site[later].cut("fs")
    until(lambda: "request_wait_answer" in site[later].sh("ps -LC witness -o wchan:40"))
    daemon.jobd("cancel", "--no-wait", job)
    message = daemon.reach(job, state="cancelling", reason="node-down")["message"]
    assert f"could not kill processes on its node {later}" in message
    assert (witness.alive, site.path(view["workdir"]).exists()) == ([(1, later)], True)

    site[later].heal()
    until(lambda: not witness.alive)
    site.slurm("scontrol", "update", f"NodeName={later}", "State=RESUME")
    assert daemon.ended(job)["state"] == "cancelled"
    assert witness.unharmed, witness


def test_a_reboot_or_a_word_overrules_a_crashed_nodes_lock(make_site):
    site = make_site(lease=3600, slurm=QUICK_SLURM | {"ReturnToService": 0})
    daemon = site.daemon("ann").start()
    rebooted, dead = (daemon.submit("witness", native=[f"--nodelist=node{n}"]) for n in (1, 2))
    for job in (rebooted, dead):
        site.witness(job).started()
        daemon.reach(job, state="running", native_state="RUNNING")

    site.node1.crash()
    site.node2.crash()
    for job in (rebooted, dead):
        daemon.reach(job, reason="node-down")

    site.node1.boot()
    assert daemon.ended(rebooted)["reason"] == "node-failure"
    assert site.node_states()["node1"].startswith("down")

    assert daemon.show(dead)["reason"] == "node-down"
    done = daemon.jobd("node", "dead", "node2")
    assert "Slurm was not told" in done.stdout + done.stderr
    assert daemon.ended(dead)["reason"] == "node-failure"


def test_only_the_services_administrators_may_call_a_node_dead(site):
    service = site.daemon("root").start()

    refused = service.seen_by("ann").jobd("node", "dead", "node3", status=None)
    assert (refused.returncode != 0, site.node_states()["node3"]) == (True, "idle")
    assert "administrator" in refused.stderr

    site.node3.crash()
    done = service.jobd("node", "dead", "node3")
    assert "not told" not in done.stdout + done.stderr
    assert site.node_states()["node3"].startswith("down")


def test_a_slow_clock_does_not_shorten_a_run(site):
    site.node1.crash()
    site.node1.boot(clock=-120)
    daemon = site.daemon("ann").start()

    view = daemon.ended(daemon.submit("sleep 3", native=["--nodelist=node1"]))

    times = [
        datetime.fromisoformat(view[f"{each}_at"]) for each in ("submitted", "started", "ended")
    ]
    assert times == sorted(times)
    assert (times[2] - times[1]).total_seconds() >= 3


def test_where_nodes_are_private_only_a_job_that_was_ended_on_several_waits(make_site):
    site = make_site(slurm={"PrivateData": "jobs,nodes,partitions", "KillWait": 2})
    daemon = site.daemon("ann").start()
    daemon.jobd("check", "--config", daemon.config)
    assert daemon.ended(daemon.submit("srun true", nodes=2))["state"] == "succeeded"
    alone = daemon.submit("witness")
    site.witness(alone).started()
    daemon.jobd("cancel", alone)

    view, later = submit_on_two_nodes(site, daemon)
    daemon.jobd("cancel", "--no-wait", view["id"])
    message = daemon.reach(view["id"], state="cancelling", reason="node-down")["message"]
    assert f"jobd node dead {later}" in message
    daemon.jobd("node", "dead", later)
    assert daemon.ended(view["id"])["state"] == "cancelled"
