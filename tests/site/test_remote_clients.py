"""Clients on the desk and on a second login host, of a daemon on `login`, through a real sshd."""

import pytest

from jobd.wire.places import SYSTEM_SOCKET
from tests.harness import until

BY_SSH = {"user": "ann", "env": {"JOBD_SOCKET": "ssh://login"}}
OWN_SOCKET = "/home/ann/.local/state/jobd/jobd.sock"


def logins(site):
    return (site.login.folder / "sshd.log").read_text().count("Accepted publickey")


def let_ann_go_between_logins(site):
    key = site.desk.sh("cat .ssh/id_ed25519", user="ann")
    site.login2.sh("umask 077; mkdir .ssh; cat >.ssh/id_ed25519", user="ann", input=key)


def test_each_client_gives_a_job_its_own_file(site):
    desk, login2, show = site.desk, site.login2, "jobd run --input same.txt --shell"
    site.login.sh("echo cluster | tee same.txt >/tmp/same.txt; echo echo Hi >.bashrc", user="ann")
    desk.sh("echo desk >same.txt", user="ann")
    assert desk.sh(f"A=1 {show} 'cat same.txt; hostname; echo $A'", **BY_SSH) == "desk\nlogin\n\n"
    assert logins(site) == 1

    desk.spawn("ssh", "-N", "-L", f"/tmp/forwarded:{OWN_SOCKET}", "login", user="ann")
    desk.sh("until [ -S /tmp/forwarded ]; do sleep 0.1; done")
    forwarded = {"user": "ann", "env": {"JOBD_SOCKET": "/tmp/forwarded"}}
    assert desk.sh(f"A=1 {show} 'cat same.txt; echo $A'", **forwarded) == "desk\n\n"

    let_ann_go_between_logins(site)
    until(login2.path(OWN_SOCKET).exists)
    job = "'cat $JOBD_WORKDIR/same.txt; hostname; echo $A $PWD'"
    assert login2.sh(f"A=1 {show} {job}", user="ann") == "cluster\nlogin\n1 /home/ann\n"
    own_tmp = f"echo login2 >/tmp/same.txt; jobd run --input /tmp/same.txt --shell {job}"
    assert login2.sh(own_tmp, user="ann") == "login2\nlogin\n/home/ann\n"
    assert "stopped the daemon" in login2.run("jobd", "stop", user="ann").stderr


@pytest.mark.soak
def test_a_run_outlasts_a_hung_link_and_a_killed_daemon(site):
    gate = "echo begun; until [ -e /tmp/go ]; do sleep 0.1; done; echo ended"
    waiter = site.desk.spawn("jobd", "run", "--shell", gate, **BY_SSH)
    assert waiter.stdout.readline() == "begun\n"
    site.desk.cut()
    assert any("still trying" in line for line in waiter.stderr)
    site.login.sh("kill -9 $(jobd status | awk '/^process/ {print $2}')", user="ann")
    site.desk.heal()
    site.login.sh("touch /tmp/go")
    assert (waiter.communicate(timeout=120)[0], waiter.returncode) == ("ended\n", 0)


@pytest.mark.soak
def test_a_service_takes_each_users_uploads_and_ctrl_c_costs_no_login(site):
    service = site.daemon("root").start()
    for user in ("ann", "bob"):
        site.desk.sh("echo same >f", user=user)
        as_user = BY_SSH | {"user": user}
        assert site.desk.sh("jobd run --input f stat -c %U f", **as_user) == f"{user}\n"
    anns = site.login.sh(f"ls {service.settings['jobs_dir']}/$(id -u)/uploads/*/*/f", user="ann")
    anns = anns.strip()
    site.login.run("cat", anns, user="bob", status=1)
    refusal = site.login.sh(
        f"""echo '{{"command": ["true"], "inputs": ["{anns}"]}}' |
            curl -s --unix-socket {SYSTEM_SOCKET} http://jobd/v1/jobs -d @-""",
        user="bob",
    )
    assert "private" in refusal

    before = logins(site)
    line = "echo $$; exec setsid jobd run --shell 'echo begun; sleep 600'"
    running = site.desk.spawn("sh", "-c", line, **BY_SSH)
    group = running.stdout.readline().strip()
    assert running.stdout.readline() == "begun\n"
    site.desk.run("kill", "-INT", "--", f"-{group}")
    assert running.wait(120) == 130
    assert (service.show(3)["state"], logins(site)) == ("cancelled", before + 1)

    copying = ("jobd", "run", "--scratch", "--input", anns.partition("/uploads/")[0], "true")
    assert "Permission denied" in site.login.run(*copying, user="bob", status=125).stderr


@pytest.mark.soak
def test_the_desk_reaches_the_daemon_by_way_of_the_other_login_host(site):
    let_ann_go_between_logins(site)
    site.desk.run("jobd", "submit", "--name", "first", "true", **BY_SSH)
    until(site.login2.path(OWN_SOCKET).exists)
    assert "first" in site.desk.sh("JOBD_SOCKET=ssh://login2 jobd list --all", user="ann")
