"""Application wrappers, and a site's own additions to a job, on every backend."""

import json
from pathlib import Path

import pytest

from tests.harness import alive, until
from tests.plugins.support import connector, says

# Its notes are kept in the application's directory, which outlives the job's.
START = """
echo "$@" >arguments
echo 1 >frames
[ "$1" != resist ] || trap '' TERM
echo $$ >"$JOBD_APPLICATION_DIR/pid"
until [ -e go ] || { [ -e stop ] && [ "$1" != resist ]; }; do sleep 0.05; done
i=0; while [ $((i += 1)) -lt 30000 ]; do :; done
echo 7 >frames
[ "$1" != fail ]
"""
SCRIPTS = {
    "startJob.sh": START,
    "checkJob": '[ ! -e frames ] || printf "frame\\n%s\\n" "$(cat frames)"',
    "killJob.sh": """
        [ -e "$JOBD_DIR/.CANCEL" ] && when=late || when=first
        echo $when >>"$JOBD_APPLICATION_DIR/kills"
        while [ -e "$JOBD_APPLICATION_DIR/slow" ]; do sleep 0.05; done
        touch stop
    """,
    "jobUsage": """
        frames=$(cat frames 2>/dev/null)
        echo "<UsageReport metric='frames' type='instantaneous'>${frames:-0}</UsageReport>"
    """,
}


class Application:
    """Installs itself in a running daemon that has one backend."""

    def __init__(self, daemon, interval="200ms", **settings):
        self.daemon, self.dir = daemon, daemon.root / "the app"
        self.dir.mkdir()
        for name, text in SCRIPTS.items():
            self.write(name, text)
        daemon.settings["applications"] = {"render": {"dir": self.dir, "check_interval": interval}}
        reconfigure(daemon, **settings)

    def write(self, name, text):
        (self.dir / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.dir / name).chmod(0o755)

    def start(self, *arguments, **spec):
        job = self.daemon.submit(application="render", command=arguments, **spec)
        self.workdir = Path(self.daemon.reach(job, state="running")["workdir"])
        self.pid = int(until(lambda: self.noted("pid"))[0])
        return job

    def noted(self, name):
        return (self.dir / name).read_text().split() if (self.dir / name).exists() else []


def reconfigure(daemon, **settings):
    [(name, table)] = daemon.settings["backends"].items()
    daemon.settings["backends"] = {name: table | settings}
    daemon.write_config()
    daemon.api("POST", "/v1/reload")


def notes(daemon, job):
    return "\n".join(each["message"] for each in daemon.history(job) if each["kind"] == "note")


def test_an_application_runs_and_reports(anywhere):
    app = Application(anywhere, cpu_factor=2.5)
    job = app.start("a b", "$c")
    anywhere.reach(job, attrs={"status": "frame 1"})
    until(lambda: anywhere.show(job)["usage"]["reports"] == {"frames": 1})
    (app.workdir / "go").touch()

    view = anywhere.ended(job)
    assert (view["state"], view["name"]) == ("succeeded", "render")
    assert (app.workdir / "arguments").read_text() == "a b $c\n"
    assert (view["attrs"], view["usage"]["reports"]) == ({"status": "frame 7"}, {"frames": 7})
    assert view["usage"]["cpu_seconds"] > 0
    assert view["usage"]["standard_cpu_seconds"] == 2.5 * view["usage"]["cpu_seconds"]
    assert app.noted("kills") == []


def test_a_job_that_obeys_killjob_is_cancelled_and_measured_before_its_deletion(anywhere):
    app = Application(anywhere, interval="1h", kill_grace="10m")
    job = app.start()
    anywhere.act(job, "cancel")

    view = anywhere.reach(job, state="cancelled", workdir_state="removed")
    assert (view["exit_code"], view["usage"]["reports"]) == (0, {"frames": 7})
    assert app.noted("kills") == ["first"]


@pytest.mark.parametrize("crash", [False, True], ids=["steady", "crash"])
def test_force_follows_killjob(anywhere, crash):
    app = Application(anywhere, interval="1h")
    job = app.start("resist")
    (app.dir / "slow").touch()
    anywhere.act(job, "cancel")
    until(lambda: app.noted("kills"))
    if crash:
        anywhere.kill()
    assert alive(app.pid)
    (app.dir / "slow").unlink()
    if crash:
        anywhere.start()

    view = anywhere.reach(job, state="cancelled", workdir_state="removed")
    assert not alive(app.pid)
    assert view["usage"]["reports"] == {"frames": 1}
    assert app.noted("kills") == ["first"] * (1 + crash)


def test_a_connector_runs_each_script_no_second_time(make_daemon, tmp_path):
    body = """
        def jobUsage(self, folder):
            given = str(RMConnector.jobUsage(self, folder))
            return given.replace("frames", "given")
    """
    backends = {"site": connector(tmp_path, body)}
    daemon = make_daemon(plugin_dirs=[tmp_path], backends=backends).start()
    app = Application(daemon, interval="1h")
    job = app.start("resist")
    daemon.act(job, "cancel")

    daemon.reach(job, state="cancelled", workdir_state="removed")
    until(lambda: daemon.show(job)["usage"]["reports"] == {"frames": 1, "given": 1})
    assert app.noted("kills") == ["first"]
    assert "no killJob script" not in daemon.log.read_text()


def test_scripts_that_fail_or_hang_are_noted_and_stop_nothing(daemon):
    app = Application(daemon, command_timeout="2s")
    app.write("checkJob", "echo broken >&2; exit 3")
    app.write("jobUsage", "echo \"<UsageReport metric='m'>many</UsageReport>\"")
    app.write("killJob.sh", "exec sleep 600")
    job = app.start("resist")
    says(lambda: notes(daemon, job), "checkJob exited with 3: broken; the usage report for 'm' is")

    daemon.act(job, "cancel")
    daemon.reach(job, state="cancelled", workdir_state="removed")
    assert "killJob: " in notes(daemon, job)


def test_an_earlier_attempts_status_does_not_come_back(daemon):
    app = Application(daemon)
    app.write("startJob.sh", f'[ "$JOBD_ATTEMPT" = 2 ] || {{ echo 0 >frames; exit 1; }}\n{START}')
    job = daemon.submit(application="render", retries=1, retry_delay="0s")
    workdir = Path(daemon.reach(job, attempt=2, attrs={"status": "frame 1"})["workdir"])
    daemon.act(job, "modify", attrs={"note": "read the file again"})
    (workdir / "go").touch()
    daemon.ended(job)
    shown = [(each["attrs"] or {}).get("status") for each in daemon.history(job)]
    assert shown.count("frame 0") == 1


def test_check_names_an_applications_scripts(daemon):
    app = Application(daemon)
    found = json.loads(daemon.jobd("check", "--config", daemon.config, "--json").stdout)
    assert found[-1]["message"] == "startJob.sh, checkJob, killJob.sh, jobUsage"
    (app.dir / "startJob.sh").chmod(0o644)
    refused = daemon.jobd("check", "--config", daemon.config, status=2)
    assert "has no executable startJob" in refused.stderr


# For each system: its prefix, a site's directive, and shell that prints what the directive set.
DIRECTIVES = {
    "slurm": ("#SBATCH", "--cpus-per-task=3", "echo $SLURM_CPUS_PER_TASK"),
    "gridengine": ("#$", "-pe smp 3", "echo $NSLOTS"),
    "htcondor": ("#CONDOR", "request_cpus = 3", 'sed -n "s/^RequestCpus = //p" $_CONDOR_JOB_AD'),
    "pbs": ("#PBS", "-l select=1:ncpus=3", "echo $NCPUS"),
}


def test_a_sites_template_prologue_epilogue_and_directives(rig):
    daemon, (prefix, directive, shown) = rig.daemon, DIRECTIVES[rig.system.name]
    template, trace = daemon.root / "site.j2", daemon.root / "trace"
    template.write_text(
        f"#!/bin/sh\n{{% for line in directives %}}\n{prefix} {{{{ line }}}}\n{{% endfor %}}\n"
        f'echo template {{{{ count }}}} >>{trace}\n{{% include "run.j2" %}}\n'
    )
    reconfigure(
        daemon,
        template=template,
        directives=[directive],
        prologue=f"echo prologue $({shown}) >>{trace}",
        epilogue=f"echo epilogue $jobd_status >>{trace}; false",
    )
    view = daemon.ended(daemon.submit(f"echo job >>{trace}; exit 4"))
    assert (view["reason"], view["exit_code"]) == ("exit", 4)
    assert trace.read_text().splitlines() == ["template 1", "prologue 3", "job", "epilogue 4"]
