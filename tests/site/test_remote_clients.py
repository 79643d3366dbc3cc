"""Clients on the desk and on a second login host, of a daemon on `login`, through a real sshd."""

import pytest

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
    assert "still trying" in waiter.stderr.readline()
    site.login.sh("kill -9 $(jobd status | awk '/^process/ {print $2}')", user="ann")
    site.desk.heal()
    site.login.sh("touch /tmp/go")
    assert (waiter.communicate(timeout=120)[0], waiter.returncode) == ("ended\n", 0)


@pytest.mark.soak
def test_the_desk_reaches_the_daemon_by_way_of_the_other_login_host(site):
    let_ann_go_between_logins(site)
    site.desk.run("jobd", "submit", "--name", "first", "true", **BY_SSH)
    until(site.login2.path(OWN_SOCKET).exists)
    assert "first" in site.desk.sh("JOBD_SOCKET=ssh://login2 jobd list --all", user="ann")
