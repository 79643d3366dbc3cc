"""A script meets under jobd what bsub's manual promises, against the stand-in."""

import os
import sys

import pytest

from tests.drivers.lsf import test_conformance
from tests.drivers.simulated import Site, set_site
from tests.harness import until

WAIT = "until [ -e {} ]; do sleep 0.05; done"


class LsfSite(Site):
    def submit(self, folder, directives, shell, env=None, **spec):
        env = {"PATH": f"{self.cluster.bin_dir}:{os.defpath}", **(env or {})}
        script = f"#!/bin/bash\n#BSUB {directives}\n{shell}\n"
        return self.daemon.submit(script=script, cwd=str(folder), base_env=env, **spec)

    def entry(self, job):
        native_id = until(lambda: self.daemon.show(job)["native_id"])
        return next(e for e in self.cluster.entries() if e.id == int(native_id.partition("[")[0]))

    def bsub(self, job):
        mark = self.entry(job).comment
        return next(
            c for c in self.cluster.calls() if (c.command, c.option("-Jd")) == ("bsub", mark)
        )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LsfSite.of(test_conformance.TestLsf(), tmp_path_factory.mktemp("lsf")) as site:
        set_site(site, starter={"SCRATCH": "/of/the/site"}, esub="Your project is nearly spent.\n")
        yield site


def test_its_name_files_and_surroundings(site, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/in").write_text("input\n")
    (tmp_path / "run/err").write_text("earlier\n")
    shell = (
        'cat; echo "$LSB_JOBNAME $LS_SUBCWD $PWD $SCRATCH ${DISPLAY-unset} $MINE"\n'
        "umask; ulimit -Sn; [ $(ulimit -Ss) != 1024 ] && ulimit -Sd; echo later >&2"
    )
    job = site.submit(
        tmp_path, "-J 'a $b' -cwd run -i in -o logs/%J -e err -env 'all, ~DISPLAY' -S 9 -ul", shell,
        {"SCRATCH": "/mine", "DISPLAY": ":0", "MINE": "mine", "LSB_DEFAULTQUEUE": "short"},
        umask="027", limits={"nofile": 333, "stack": 1 << 20, "data": 1 << 32}, group=1,
    )  # fmt: skip
    assert site.output(job) == (
        f"input\na $b {tmp_path} {tmp_path}/run /of/the/site unset mine\n0027\n333\n4194304\n"
    )
    entry, bsub = site.entry(job), site.bsub(job)
    assert (tmp_path / f"run/logs/{entry.id}").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "run/err").read_text() == "earlier\nlater\n"
    assert (entry.name, entry.extra) == ("a _b", {"gid": 1, "umask": 0o27})
    assert "#BSUB -q short\n#BSUB -S 9\n" in entry.script
    assert "-ul" not in entry.script.split()
    assert [bsub.option(name) for name in ("-cwd", "-o", "-e")] == [
        f"{tmp_path}/run{path}" for path in ("", "/logs/%J", "/err")
    ]
    assert "bsub: Your project is nearly spent." in str(site.daemon.history(job))


def test_each_form_of_env(site, tmp_path):
    forms = {"-x": "a b", "-env none": "- -", "-env 'A, B=new'": "a new", "-L /bin/sh": "- -"}
    env = {"A": "a", "B": "b"}
    jobs = [site.submit(tmp_path, form, "echo -n ${A--} ${B--}", env) for form in forms]
    assert list(map(site.output, jobs)) == list(forms.values())


def test_a_scripts_array_has_one_id_and_other_jobs_never_share_one(site, tmp_path):
    shell = (
        'echo "$LSB_JOBID $LSB_JOBNAME $LSB_JOBINDEX_END $LSB_JOBINDEX_STEP"\n'
        '[ $LSB_JOBINDEX != 4 ] || { bkill "$LSB_JOBID[4]" >/dev/null; sleep 600; }'
    )
    array = site.submit(tmp_path, "-J part[2-6:2]%2 -o out.%J.%I", shell)
    plain = site.daemon.submit("echo $LSB_JOBID", array="1-2")

    views, number = list(map(site.daemon.ended, array)), site.entry(array[0]).id
    assert [view["state"] for view in views] == ["succeeded", "cancelled", "succeeded"]
    assert site.bsub(array[0]).option("-J") == "part[2,4,6]%2"
    for index, view in zip((2, 4, 6), views, strict=True):
        assert view["native_id"] == f"{number}[{index}]"
        assert (tmp_path / f"out.{number}.{index}").read_text() == f"{number} part[{index}] 6 2\n"
    assert len(set(map(site.output, plain))) == 2


def test_a_job_that_asks_to_run_again_spends_no_retry(site, tmp_path):
    ways = {
        "-Q 'all ~1'": "exit 7",
        "-x": "brequeue $LSB_JOBID >/dev/null; sleep 600",
        "-n 1": "trap '' INT; brequeue $LSB_JOBID >/dev/null; exit 0",
    }
    jobs = [
        site.submit(tmp_path, f"-o log.{n} {line}", f"echo $JOBD_ATTEMPT; [ -e {n} ] && exit\n"
                    f"touch {n}; {way}")
        for n, (line, way) in enumerate(ways.items())
    ]  # fmt: skip
    failing = site.submit(tmp_path, "-Q 'all ~1'", "exit 1")
    assert list(map(site.output, jobs)) == ["1\n2\n"] * 3
    assert {site.daemon.show(job)["retries_used"] for job in jobs} == {0}
    assert (site.daemon.ended(failing)["reason"], site.daemon.show(failing)["attempt"]) == (
        "exit",
        1,
    )


def test_a_warning_reaches_every_process_once_and_stops_nothing(site, tmp_path):
    (tmp_path / "child.py").write_text(
        "import signal, sys\n"
        "wanted = [signal.Signals['SIG' + sys.argv[1]]]\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, wanted)\n"
        "open(sys.argv[1], 'w').close()\n"
        "signal.sigwait(wanted)\n"
        "print('saved')\n"
    )
    codes = {"TERM": 0, "USR2": 140, "URG": 0}
    jobs = {
        name: site.submit(
            tmp_path,
            f"-W 5 -wt 1 -wa {name}",
            f"trap 'echo warned' {name}; {sys.executable} -IS child.py {name}; exit {code}",
        )
        for name, code in codes.items()
    }
    for name, job in jobs.items():
        until((tmp_path / name).exists)
        number = site.entry(job).id
        with site.cluster.queue() as queue:
            queue.signal(*queue.find(number), name)
    assert site.output(jobs["TERM"]) == site.output(jobs["URG"]) == "saved\nwarned\n"
    assert site.daemon.ended(jobs["USR2"])["reason"] == "time-limit"


def test_what_a_job_submits_outlives_it(site, tmp_path):
    (tmp_path / "next").write_text(f"touch began; {WAIT.format('go')}; touch ended\n")
    job = site.submit(tmp_path, "-x", f"bsub -rn -J next -cwd $PWD <next; {WAIT.format('began')}")
    assert "is submitted" in site.output(job)
    (tmp_path / "go").touch()
    until((tmp_path / "ended").exists)


def test_a_dry_run_checks_the_requirements_and_queues_nothing(site):
    def dry_run(requirement):
        argv = ("submit", "--dry-run", f"--native=-R '{requirement}'", "true")
        return site.daemon.jobd(*argv, status=None)

    before = len(site.cluster.entries())
    good, bad = dry_run("select[a]"), dry_run("select[a && ]")
    assert (good.returncode, "may yet refuse" in good.stderr) == (0, True)
    assert (bad.returncode != 0, "Error near" in bad.stderr) == (True, True)
    assert len(site.cluster.entries()) == before

    set_site(site, drops_variables=True)
    assert dry_run("select[a]").returncode == 0
    [taken] = site.cluster.entries()[before:]
    assert (taken.cancelled, taken.started_at) == (True, None)
