"""The site itself, which the other tests here trust, and the main job on it."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.harness import alive, until
from tests.site.bed import Site


def test_a_users_job_on_two_nodes_is_followed_cancelled_and_cleaned_up(site):
    daemon = site.daemon("ann").start()
    command = "srun sh -c 'echo $(id -un) on $(hostname); exec witness'"
    job = daemon.jobd("submit", "--scratch", "--nodes", 2, "--", "sh", "-c", command).stdout.strip()
    witness = site.witness(job)
    hosts = witness.started(ranks=2)
    assert len(set(hosts)) == 2

    workdir = site.path(daemon.reach(job, state="running")["workdir"])
    until(lambda: sorted(daemon.logs(job).splitlines()) == [f"ann on {host}" for host in hosts])
    daemon.kill()
    daemon.start()
    assert (witness.alive, workdir.is_dir()) == ([(1, host) for host in hosts], True)

    daemon.jobd("cancel", job)
    assert (daemon.ended(job)["state"], witness.alive) == ("cancelled", [])
    until(lambda: not workdir.exists())
    assert witness.unharmed, witness
    assert site.slurm("squeue", "--noheader") == ""


def test_the_service_runs_a_job_for_a_user_who_comes_by_ssh(site):
    service = site.daemon("root").start()
    site.desk.run("ssh", "login", "jobd submit -- id -un", user="bob")

    [job] = service.seen_by("bob").all_ended()
    assert (job["state"], job["user"]) == ("succeeded", "bob")
    until(lambda: service.logs(job["id"]) == "bob\n")
    assert site.path(service.settings["jobs_dir"]).exists()
    assert not site.desk.path(service.settings["jobs_dir"]).exists()
    knock = ("timeout", 1, "bash", "-c", ": </dev/tcp/login/6817")
    assert site.desk.run(*knock, status=None).returncode != 0


def test_a_node_is_cut_off_crashes_and_boots_with_a_wrong_clock(site):
    node = site.node2
    node.cut("slurm")
    until(lambda: site.node_states()["node2"] == "down*")
    node.sh("echo written >~/note; echo kept >/var/tmp/note; touch /tmp/note", user="ann")
    assert site.path("/home/ann/note").read_text() == "written\n"
    node.heal()

    node.cut("fs")
    writer = node.spawn("mkdir", "/home/ann/late", cwd="/")
    with pytest.raises(subprocess.TimeoutExpired):
        writer.wait(1)
    node.heal()
    assert writer.wait(60) == 0

    first_boot = node.sh("cat /proc/sys/kernel/random/boot_id")
    node.crash()
    node.boot(clock=-120)
    assert node.sh("cat /proc/sys/kernel/random/boot_id") != first_boot
    assert node.sh("cat /var/tmp/note; ls /tmp") == "kept\n"
    until(lambda: site.node_states()["node2"] == "idle")
    before = time.time()
    its_time = float(site.slurm("srun", "--nodelist=node2", "date", "+%s.%N"))
    assert before < its_time + 120 < time.time()


@pytest.mark.parametrize("locks", [True, False], ids=["shared-locks", "local-locks"])
def test_the_file_system_caches_and_locks_as_it_is_told(make_site, locks):
    site = make_site(cache=3600, locks=locks)
    assert not site.login.path("/home/ann/lock").exists()
    holder = site.node1.spawn("flock", "lock", "sh", "-c", "echo held; sleep 600", user="ann")
    assert holder.stdout.readline() == "held\n"

    assert not site.login.path("/home/ann/lock").exists()
    site.node2.run("flock", "--nonblock", "lock", "true", user="ann", status=int(locks))


def test_the_witness_notices_an_overlap_and_the_loss_of_its_directory(site):
    site.path("/home/work").mkdir()
    witness = site.witness(7)
    for attempt, node in enumerate(site.nodes[:2], 1):
        job = {"JOBD_ID": 7, "JOBD_ATTEMPT": attempt, "JOBD_WORKDIR": "/home/work"}
        node.spawn("witness", env=job)
        witness.started(attempt=attempt)
    assert (witness.noted("overlap"), witness.noted("lost")) == ([(2, "node2")], [])

    site.node1.crash()
    assert witness.alive == [(2, "node2")]
    until(lambda: site.store.run("rm", "-r", "/home/work", status=None).returncode == 0)
    until(lambda: witness.noted("lost") == [(2, "node2")])
    witness.let_go()
    until(lambda: not witness.alive)


_DOOMED = f"""
import time
from {Site.__module__} import Site
with Site() as site:
    site.login.sh("sbatch --wrap 'sleep 600'", user="ann")
    while site.slurm("squeue", "-ho%T") != "RUNNING\\n":
        time.sleep(0.1)
    site.slurm("scontrol", "suspend", "1")
    site.node3.cut()
    site.node3.spawn("ls", "/home/ann", cwd="/")
    servers = [each.pid for host in site.hosts.values() for each in host.services.values()]
    print(site.directory, site.cgroup, *servers, flush=True)
    time.sleep(600)
"""


def test_a_killed_test_run_leaves_nothing_and_spares_other_sites(site):
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", _DOOMED], cwd=root, stdout=subprocess.PIPE) as run:
        try:
            directory, cgroup, *servers = run.stdout.readline().decode().split()
        finally:
            run.kill()

    until(lambda: not any(map(alive, servers)))
    until(lambda: not Path(directory).exists() and not Path(cgroup).exists())
    assert site.slurm("srun", "--nodelist=node3", "hostname") == "node3\n"
