"""A job command file meets under jobd what llsubmit's manual promises, against the stand-in."""

import os

import pytest

from tests.drivers.loadleveler import test_conformance
from tests.drivers.loadleveler.standin import SCHEDD
from tests.drivers.simulated import Site, set_site
from tests.harness import until


class LoadLevelerSite(Site):
    def submit(self, folder, keywords, shell, env=None, **spec):
        lines = "".join(f"# @ {line}\n" for line in (*keywords, "queue"))
        env = {"PATH": os.defpath, **(env or {})}
        script = f"#!/bin/bash\n{lines}{shell}\n"
        return self.daemon.submit(script=script, cwd=str(folder), base_env=env, **spec)

    def entry(self, job):
        number = int(until(lambda: self.daemon.show(job)["native_id"]).split(".")[-2])
        return next(entry for entry in self.cluster.entries() if entry.id == number)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LoadLevelerSite.of(
        test_conformance.TestLoadLeveler(), tmp_path_factory.mktemp("loadleveler")
    ) as site:
        set_site(site, prolog={"SCRATCH": "/of/the/site"}, filter="Your account is nearly spent.\n")
        yield site


def test_its_names_files_and_surroundings(site, tmp_path):
    (tmp_path / "in").write_text("input\n")
    keywords = (
        "job_name = run$(jobid)", "step_name = first", "input = in", "output = $(job_name).out",
        "stack_limit = 9 mb", "data_limit = copy",
    )  # fmt: skip
    shell = (
        'cat; echo "$LOADL_JOB_NAME $LOADL_STEP_NAME $LOADL_STEP_IN $LOADL_STEP_OUT"\n'
        "umask; ulimit -Sn; [ $(ulimit -Ss) != 1024 ] && ulimit -Sd"
    )
    limits = {"nofile": 333, "stack": 1 << 20, "data": 1 << 32}
    job = site.submit(tmp_path, keywords, shell, umask="027", limits=limits, group=1)
    output, entry = site.output(job), site.entry(job)
    log = tmp_path / f"run{entry.id}.out"
    assert output == f"input\nrun{entry.id} first {tmp_path}/in {log}\n0027\n333\n4194304\n"
    assert (log.read_text(), log.stat().st_mode & 0o777) == (output, 0o640)
    assert (entry.name, entry.extra["gid"]) == (f"run{entry.id}", 1)
    assert [word for word in ("data_limit", "notification") if word in entry.script] == []
    assert "llsubmit: Your account is nearly spent." in str(site.daemon.history(job))


def test_a_name_stays_text(site, tmp_path):
    name = "a!b $(host) \\"
    plain = site.daemon.submit('printf %s "$LOADL_JOB_NAME"', name=name)
    unnamed = site.submit(tmp_path, ["output = $(job_name)"], "echo up", script_name="job.cmd")
    assert (site.output(plain), site.entry(plain).name) == (name, "a!b _(host) _")
    assert (site.output(unnamed), site.entry(unnamed).name) == ("up\n", "job.cmd")
    assert (tmp_path / f"{SCHEDD}.{site.entry(unnamed).id}").exists()


def test_each_form_of_environment(site, tmp_path):
    forms = {
        "comment = none": "- - /of/the/site -",
        "environment = $A; B = new": "a new /of/the/site -",
        "environment = COPY_ALL; !B": "a - /of/the/site -",
    }
    shell, env = "echo -n ${A--} ${B--} $SCRATCH ${LC_ALL--}", {"A": "a", "B": "b", "SCRATCH": "/"}
    jobs = [site.submit(tmp_path, [form], shell, env) for form in forms]
    assert list(map(site.output, jobs)) == list(forms.values())


def test_a_job_that_gives_up_at_its_soft_limit_has_run_out_of_time(site, tmp_path):
    shell = "trap 'echo saved; exit 3' XCPU; touch began; while :; do sleep 0.05; done"
    job = site.submit(tmp_path, ["wall_clock_limit = 10:00, 9:00"], shell)
    until((tmp_path / "began").exists)
    number = site.entry(job).id
    with site.cluster.queue() as queue:
        queue.signal(*queue.find(number), "XCPU")
    assert (site.daemon.ended(job)["reason"], site.daemon.logs(job)) == ("time-limit", "saved\n")
