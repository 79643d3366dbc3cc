"""A department's service on one login host, and its users on two, with shared homes."""

import json

from jobd.wire.places import SITE_FILE, SYSTEM_SOCKET
from tests.harness import until

OWN_SOCKET = "/home/ann/.local/state/jobd/jobd.sock"
GO_TO_LOGIN = "this site's jobd service is on the host login, so run jobd there"


def declare(site, text):
    for host in (site.login, site.login2):
        host.sh(f"mkdir -p /etc/jobd; cat >{SITE_FILE}", input=text)


def jobd(host, line, user="ann", **options):
    return host.run("jobd", *line.split(), user=user, **options)


def names(host, **options):
    """Of the jobs that ann sees there."""
    return [job["name"] for job in json.loads(jobd(host, "list --all --json", **options).stdout)]


def test_a_private_daemon_hides_the_service_until_the_site_forbids_it(site):
    login, login2 = site.login, site.login2
    service = site.daemon("root").start()
    jobd(login, "submit --hold --name served true")

    # The site has said nothing, so the accident happens. Both daemons now have a job 1.
    assert jobd(login2, "run --name private hostname").stdout == "login2\n"
    until(login.path(OWN_SOCKET).exists)
    for line in ("cancel 1", "submit true"):
        error = jobd(login, line, status=3).stderr
        assert "login2" in error
        assert f"service instead, run jobd with JOBD_SOCKET={SYSTEM_SOCKET}" in error
    assert names(login, env={"JOBD_SOCKET": SYSTEM_SOCKET}) == ["served"]

    declare(site, "service_host = login\n")
    assert names(login2) == ["private"]
    assert "login2" in jobd(login, "cancel 1", status=3).stderr
    assert GO_TO_LOGIN in jobd(login2, "run hostname", user="bob", status=125).stderr
    assert not site.path("/home/bob/.local").exists()

    declare(site, "service_host = login\nprivate_daemons = no\n")
    assert names(login) == ["served"]
    for env in ({}, {"JOBD_SOCKET": SYSTEM_SOCKET}):
        assert GO_TO_LOGIN in jobd(login2, "submit true", env=env, status=3).stderr
    assert names(login2, env={"JOBD_SOCKET": OWN_SOCKET}) == ["private"]
    jobd(login2, "stop", env={"JOBD_SOCKET": OWN_SOCKET})
    assert "forbids private daemons" in jobd(login2, "serve", status=2).stderr

    service.stop()
    assert "ask an administrator" in jobd(login, "submit true", status=3).stderr
    service.start()
    assert [job["state"] for job in service.jobs()] == ["held"]

    login.run("chmod", "600", SITE_FILE)
    assert f"cannot read {SITE_FILE}" in jobd(login, "list", status=2).stderr
    checked = service.jobd("check", "--config", service.config, status=1)
    assert f"users cannot read {SITE_FILE}" in checked.stdout
