"""The units and docs/service.md, under a real systemd and from a wheel."""

from tests.harness import until
from tests.systemd.machine import CONFIG, ROOT, documented

AS_OWNERS = "Jobs run as their owners"
COMMUNITY = "Jobs run as one community account"

IN_ANOTHER_GROUP = "umask 007; sg research -c \"jobd run -- sh -c 'id -gn; umask'\""


def assert_outside_the_sandbox(machine, job, seen):
    init = machine.status_of(1)
    for name in ("Seccomp", "Seccomp_filters", "NoNewPrivs", "CapBnd"):
        assert seen[name] == init[name]
    assert "/jobd-runner@" in seen["Cgroup"]
    assert seen["Cgroup"].rpartition("/")[2].startswith(f"{job}-")


def await_successor(machine, pid):
    until(lambda: machine.service("MainPID") not in (str(pid), "0"), what=machine.journal)
    until(lambda: machine.service("SubState") == "running", what=machine.journal)


def test_jobs_share_neither_the_sandbox_nor_the_end_of_the_service(machine):
    machine.set_up(AS_OWNERS)
    assert machine.run("systemctl is-enabled jobd.service jobd.socket") == "enabled\nenabled"
    assert machine.attempt("jobd list", "bob").returncode == 1
    first, seen = machine.hold_job("ada", "first", code=7)
    second, _ = machine.hold_job("ada", "second")
    third, _ = machine.hold_job("ada", "third")

    pid = machine.service("MainPID")
    daemon, init = machine.status_of(pid), machine.status_of(1)
    assert int(daemon["Seccomp_filters"]) > int(init["Seccomp_filters"])
    assert daemon["CapBnd"] != init["CapBnd"]
    assert daemon["NoNewPrivs"] == init["NoNewPrivs"]  # For the batch systems' setuid helpers.
    assert_outside_the_sandbox(machine, first, seen)
    assert seen["Uid"].split()[0] == machine.run("id -u ada")
    surroundings = "sh -c 'readlink /proc/self/ns/mnt; ulimit -Hc'"
    assert machine.run(f"jobd run -- {surroundings}", "ada") == machine.run(surroundings)
    assert machine.run(IN_ANOTHER_GROUP, "ada").split() == ["research", "0007"]

    machine.run(f"kill -9 {pid}")
    await_successor(machine, pid)
    machine.run("systemctl restart jobd.service")
    machine.follow("Drain and stop")
    machine.run("systemctl stop jobd-runner.socket")
    machine.release("first")
    until(lambda: list(machine.path("/srv/jobd").glob(f"**/{first}-*/.EXITED")))
    machine.follow("Upgrade")
    machine.release("second")
    machine.run(f"jobd cancel {third}", "ada")

    assert machine.ending(first) == ("failed", 7)
    assert machine.ending(second) == ("succeeded", 0)
    assert machine.ending(third)[0] == "cancelled"
    assert machine.journal("-t jobd-runner") == ""
    until(lambda: not machine.run("systemctl list-units --all --no-legend 'jobd-runner@*'"))


def test_activation_reload_watchdog_and_journal(machine):
    machine.set_up(AS_OWNERS)
    machine.run("systemctl stop jobd.service")
    assert machine.service("MainPID") == "0"
    machine.run("PASSWORD=swordfish jobd run -- sh -c 'echo $PASSWORD >~/kept'", "ada")
    assert machine.path("/home/ada/kept").read_text() == "swordfish\n"
    until(lambda: "job=1 " in machine.journal("-u jobd -p info..info"), what=machine.journal)
    assert "swordfish" not in machine.journal()
    pid = machine.service("MainPID")

    config = machine.path(CONFIG)
    good = config.read_text().replace('\nusers = ["@research"]', '\nusers = ["bob"]')
    config.write_text(good)
    machine.follow("Reload")
    machine.run("jobd list", "bob")
    config.write_text(f"colour = 1\n{good}")
    assert machine.attempt(documented("Reload")).returncode != 0
    assert "colour" in machine.journal("-u jobd")
    machine.run("jobd list", "bob")
    config.write_text(f"flavour = 1\n{good}")
    machine.run(f"kill -HUP {pid}")
    until(lambda: "flavour" in machine.journal("-u jobd"))
    until(lambda: machine.service("SubState") == "running")
    assert machine.service("MainPID") == pid

    assert machine.attempt("systemctl restart jobd.service").returncode != 0
    assert (machine.service("ActiveState"), machine.service("ExecMainStatus")) == ("failed", "2")
    config.write_text(good)

    machine.run("mkdir /etc/systemd/system/jobd.service.d")
    impatient = machine.path("/etc/systemd/system/jobd.service.d/watchdog.conf")
    impatient.write_text("[Service]\nWatchdogSec=4s\n")
    machine.run("systemctl daemon-reload; systemctl reset-failed; systemctl start jobd.service")
    beats = set()
    until(lambda: beats.add(machine.service("WatchdogTimestampMonotonic")) or len(beats) > 2)
    pid = until(lambda: int(machine.service("MainPID")))
    machine.run(f"kill -STOP {pid}")
    await_successor(machine, pid)
    assert "Watchdog timeout" in machine.journal()


def test_a_community_account_with_backup_and_restore(machine):
    machine.set_up(COMMUNITY)
    account = machine.run("id -u jobd")
    daemon = machine.status_of(machine.service("MainPID"))
    assert (daemon["Uid"].split()[0], daemon["NoNewPrivs"]) == (account, "1")
    job, seen = machine.hold_job("gateway", "job", code=3)
    assert seen["Uid"].split()[0] == account
    assert_outside_the_sandbox(machine, job, seen)

    machine.follow("Back up")
    forgotten = int(machine.run("jobd submit true", "gateway"))
    setuid = machine.path("/etc/systemd/system/jobd.service.d/setuid.conf")
    setuid.write_text(documented("Setuid helpers", "ini"))
    machine.run("systemctl daemon-reload")
    machine.follow("Restore")
    daemon = machine.status_of(machine.service("MainPID"))
    assert daemon["NoNewPrivs"] == machine.status_of(1)["NoNewPrivs"]
    assert machine.attempt(f"jobd show {forgotten}").returncode == 1
    assert int(machine.run("jobd submit true", "gateway")) > 10_000_000
    machine.release("job")
    assert machine.ending(job) == ("failed", 3)


def test_batch_commands_work_in_the_sandbox_and_runners_can_be_missing(machine):
    machine.set_up(AS_OWNERS)
    machine.run("mkdir -m 1777 /srv/spool; mkdir -p /etc/jobd/plugins/bin")
    for source in (ROOT / "examples/plugins").glob("miniq.*"):
        machine.path(f"/etc/jobd/plugins/{source.name}").write_text(source.read_text())
    for source in (ROOT / "examples/plugins/bin").iterdir():
        machine.path(f"/etc/jobd/plugins/bin/{source.name}").write_text(source.read_text())
    machine.run("chmod +x /etc/jobd/plugins/bin/*")
    config = machine.path(CONFIG)
    config.write_text(
        config.read_text().replace("#plugin_dirs", "plugin_dirs")
        + '[backends.mini]\ndriver = "miniq"\nbin_dir = "/etc/jobd/plugins/bin"\n'
        + 'spool = "/srv/spool"\npoll_interval = "0.5s"\n'
    )
    machine.follow("Reload")
    # This batch system's jobs are children of its submit command, and so show what that may do.
    script = "id -un >~/note; cp ~/note /tmp; cat /tmp/note"
    assert machine.run(f"jobd run --backend mini -- sh -ec '{script}'", "ada") == "ada"

    machine.run("systemctl stop jobd-runner.socket")
    job = machine.run("jobd submit --backend here true", "ada")
    cause = "cannot connect to /run/jobd/runner.sock"
    until(lambda: cause in machine.run(f"jobd show --json {job}"), what=machine.journal)
    machine.run("systemctl start jobd-runner.socket")
    assert machine.ending(job) == ("succeeded", 0)

    job, seen = machine.hold_job("ada", "orphan")
    cgroup = machine.path("/sys/fs/cgroup" + seen["Cgroup"].removeprefix("0::"))
    assert cgroup.exists()
    unit = next(part for part in seen["Cgroup"].split("/") if part.startswith("jobd-runner@"))
    machine.run(f"systemctl kill --kill-whom=main -s KILL {unit}")
    assert machine.ending(job)[0] == "failed"
    until(lambda: not cgroup.exists())


def test_a_user_service(machine):
    machine.run("systemctl start user@$(id -u ada).service")
    machine.follow("A user service", "ada")
    job, seen = machine.hold_job("ada", "job", code=5)
    assert_outside_the_sandbox(machine, job, seen)
    machine.run("systemctl --user reload jobd.service", "ada")
    machine.run("systemctl --user restart jobd.service", "ada")
    machine.release("job")
    assert machine.ending(job, "ada") == ("failed", 5)
    assert machine.run(IN_ANOTHER_GROUP, "ada").split() == ["research", "0007"]
