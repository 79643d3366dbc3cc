"""Plugins and daemons for the tests of plugins."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import dedent, indent

from jobd.drivers.base import Context
from jobd.drivers.registry import make_driver
from jobd.host import processes
from jobd.host.agents import Agents
from jobd.jobdirs.layout import Layout
from tests.harness import until

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "plugins"
BRISK = {"poll_interval": "0.5s", "min_poll_interval": "0.1s", "kill_grace": "0.3s"}
RESISTS = "trap '' TERM; echo $$ >pid.new; mv pid.new pid; while :; do sleep 0.1; done"
WAITS = "until [ -e go ]; do sleep 0.05; done"


def miniq(folder, **settings):
    """A backend's table for the guide's driver, or for one that is made from it."""
    (folder / "spool").mkdir(exist_ok=True)
    places = {"bin_dir": str(EXAMPLES / "bin"), "spool": str(folder / "spool")}
    return {"driver": "miniq", **BRISK, **places, **settings}


def variant(folder, name, body="pass", top=""):
    """Writes a plugin that is the guide's with other methods."""
    methods = indent(dedent(body), "    ")
    source = (EXAMPLES / "miniq.py").read_text()
    (folder / "miniq.j2").write_text((EXAMPLES / "miniq.j2").read_text())
    put(folder / f"{name}.py", f"{source}\nimport os\n{top}\nclass Variant(Miniq):\n{methods}")


def put(path, text):
    """Whole or not at all, since a daemon may be looking."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.rename(path)


def trouble(daemon, backend):
    [status] = (b for b in daemon.api("GET", "/v1/status")["backends"] if b["name"] == backend)
    return status["message"] or ""


def says(read, words):
    until(lambda: words in (read() or ""), what=lambda: f"{words!r} in {read()!r}")


def pid_of(daemon, job):
    """Of a job that runs RESISTS."""
    file = Path(daemon.reach(job, state="running")["workdir"], "pid")
    until(file.exists)
    return int(file.read_text())


def release(daemon, job):
    """Ends a job that runs WAITS."""
    Path(daemon.reach(job, state="running")["workdir"], "go").touch()


def workers_of(daemon):
    found = []
    for process in processes.descendants([daemon.process.pid]):
        with suppress(OSError):
            if b"plugins.worker" in Path(f"/proc/{process.pid}/cmdline").read_bytes():
                found.append(process.pid)
    return found


def connector(folder, body=None, **settings):
    """Writes the guide's connector, with other methods if given, and returns a backend's table."""
    for template in (EXAMPLES / "gria").glob("MiniTemplate.*"):
        (folder / template.name).write_text(template.read_text())
    source = (EXAMPLES / "gria" / "Mini.py").read_text()
    if body:
        source += "\nimport os, time\nclass Variant(MiniConnector):\n" + indent(
            dedent(body), "    "
        )
    put(folder / "Mini.py", source)
    table = miniq(folder, driver="Mini", **settings)
    table["env"] = {"MQ_SPOOL": table.pop("spool")}
    return table


def driver_for(table, folder, *plugin_dirs):
    """As `jobd check` makes one."""
    context = Context(
        name="site",
        instance="test",
        state_dir=str(folder / "state"),
        layout=partial(Layout, str(folder / "jobs"), "test"),
        agents=Agents(),
        report=lambda report: None,
    )
    return make_driver(table, context, [str(each) for each in plugin_dirs or [folder]])
