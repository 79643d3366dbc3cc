"""`jobd check --probe`. Other hosts are played by namespaces on the one real node."""

import json
import signal
import uuid
from pathlib import Path

import pytest

from tests.harness import LOCAL, until
from tests.promises.rig import Gated

NOT_TESTED = (True, "not tested across hosts, since the job ran on this one")


@pytest.fixture
def site(make_daemon, tmp_path):
    """A daemon that is not started, and whose temporary files can be seen."""
    daemon = make_daemon()
    (tmp_path / "tmp").mkdir()
    daemon.env["TMPDIR"] = str(tmp_path / "tmp")
    return daemon


def probe(site, *options, status=0):
    site.write_config()
    done = site.jobd("check", "--config", site.config, "--probe", "--json", *options, status=status)
    assert_nothing_is_left(site)
    return {each["subject"]: (each["ok"], each["message"]) for each in json.loads(done.stdout)}


def assert_nothing_is_left(site):
    assert not list(site.root.rglob("jobd-probe-*"))
    until(lambda: not processes_naming(site.root / "tmp"))


def processes_naming(path):
    def names_it(process):
        try:
            return bytes(path) in process.read_bytes()
        except OSError:
            return False

    return list(filter(names_it, Path("/proc").glob("[0-9]*/cmdline")))


def on_another_host(site, slurm, setup=":", **settings):
    """Jobs see another boot id, and whatever the shell text `setup` does to their mounts."""
    boot_id, template = site.root / "boot_id", site.root / "far.j2"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    steps = f"mount --bind {boot_id} /proc/sys/kernel/random/boot_id && {setup}"
    template.write_text(
        f"#!/bin/sh\nexec unshare --mount sh -c '{steps} && exec \"$0\"' {{{{ frame }}}}\n"
    )
    far = {"template": template, "settle": "4s", **settings}
    site.settings["backends"] = {"far": slurm.backend | far}


def test_with_no_daemon_it_makes_no_directory(site):
    found = probe(site)
    assert found["job on here"][0]
    assert (
        found["jobs_dir on here"]
        == found["locks on here"]
        == found["caching on here"]
        == NOT_TESTED
    )
    assert sorted(path.name for path in site.root.iterdir()) == ["config.toml", "tmp"]


def test_beside_a_daemon_neither_sees_the_other(site, slurm):
    site.settings["backends"] = {"cluster": slurm.backend, "here": LOCAL}
    site.start()
    running, held = Gated(site), site.submit("true", native=["--hold"])
    site.reach(running.id, state="running")
    native_id = site.reach(held, state="blocked")["native_id"]

    found = probe(site)

    assert found["job on cluster"] == (True, "it ran on localhost")
    assert found["jobs_dir on cluster"] == found["locks on cluster"] == NOT_TESTED
    assert [job["state"] for job in site.jobs()] == ["running", "blocked"]
    assert site.show(held)["native_id"] == native_id


def test_locks_that_cross_hosts(site, slurm):
    on_another_host(site, slurm)
    found = probe(site)
    assert found["jobs_dir on far"] == (True, "shared with localhost, in both directions")
    assert found["locks on far"][1].startswith("they cross from localhost")


def test_trusting_locks_that_do_not_cross_is_a_failure(site, slurm):
    on_another_host(site, slurm, "mount --bind /bin/true $(command -v flock)", shared_locks=True)
    words = "they do not cross to this host from localhost; set shared_locks = false"
    assert probe(site, status=1)["locks on far"] == (False, words)


def test_a_jobs_dir_that_is_not_shared(site, slurm):
    site.settings["jobs_dir"].mkdir()
    on_another_host(site, slurm, f"mount -t tmpfs none {site.settings['jobs_dir']}")
    found = probe(site, status=1)
    assert "could not find the frame" in found["job on far"][1]
    assert found["jobs_dir on far"][1].startswith("not shared")
    assert "locks on far" not in found


def test_a_job_that_never_starts_is_cancelled_at_the_timeout(site, slurm):
    site.settings["backends"] = {"cluster": slurm.backend | {"directives": ["--hold"]}}
    ok, words = probe(site, "--timeout", "1s", status=124)["job on cluster"]
    assert not ok
    assert words.startswith("it was still ")
    assert slurm.run("squeue", "-h") == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_probe_cancels_its_job(site, slurm, number):
    site.settings["backends"] = {"cluster": slurm.backend | {"directives": ["--hold"]}}
    site.write_config()
    with site.spawn("check", "--config", site.config, "--probe") as checking:
        until(lambda: slurm.run("squeue", "-h"))
        checking.send_signal(number)
        assert checking.wait(120) == 130
    assert slurm.run("squeue", "-h") == ""
    assert_nothing_is_left(site)


def test_a_backend_that_fails_its_check_is_not_probed(site):
    site.settings["backends"] = {"gone": {"driver": "slurm", "bin_dir": site.root}, "here": LOCAL}
    found = probe(site, status=1)
    assert (found["backend gone"][0], found["job on here"][0]) == (False, True)
    assert "job on gone" not in found
    assert "--probe" in site.jobd("check", "--timeout", "1s", status=2).stderr
