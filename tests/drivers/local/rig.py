"""A local driver with real runners, and as much of a supervisor as its tests need."""

import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from jobd.config_file import read_table
from jobd.drivers.base import Context
from jobd.drivers.contract import Action, Finished, Gone, Started, Submission, Tracked, Verb
from jobd.drivers.local import ledger
from jobd.drivers.local.driver import LocalDriver
from jobd.host import processes
from jobd.host.agents import Agents
from jobd.jobdirs import markerfiles
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Launch
from jobd.wire.terms import Resources

# Shell fragments. `pid NAME` leaves the shell's pid where `Job.pid` finds it.
PRELUDE = 'pid() { echo $$ >"$1.new"; mv "$1.new" "$1.pid"; }; '
GATE = "pid main; until [ -e open ]; do sleep 0.01; done"
STUBBORN_CHILD = "trap '' TERM; echo $$ >child.new; mv child.new child.pid; exec sleep 100"


async def until(condition):
    """The time-out only bounds a failure."""
    with anyio.fail_after(30):
        while not (value := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.005)
    return value


def alive(pid):
    process = processes.find(pid)
    return process is not None and process.alive


class Job:
    def __init__(self, rig, number, uid):
        self.rig, self.id, self.token, self.uid = rig, number, f"t{os.urandom(6).hex()}", uid
        self.layout = rig.layout(uid)
        self.dir = Path(self.layout.job_dir(number, self.token))
        self.cwd = Path(self.layout.workdir(number))
        self.out, self.err = self.cwd / "out", self.cwd / "err"
        for folder in (self.dir, self.cwd):
            folder.mkdir(parents=True)
            os.chown(folder, uid, -1)
        Path(self.layout.attrs_folder).mkdir(exist_ok=True)

    def open_gate(self):
        (self.cwd / "open").touch()

    def marker(self, name):
        return markerfiles.read_fields(str(self.dir), name)

    def report(self, kind):
        mine = (r for r in self.rig.reports if isinstance(r, kind) and r.job == self.id)
        return next(mine, None)

    async def pid(self, name="main"):
        path = self.cwd / f"{name}.pid"
        await until(path.exists)
        return int(path.read_text())

    async def started(self):
        return await until(lambda: self.report(Started))

    async def finished(self):
        return await until(lambda: self.report(Finished))

    async def exit(self):
        return (await self.finished()).exit

    async def runner(self):
        """Its runner's pid."""
        await until(lambda: self.marker(markerfiles.STARTED))
        return next(e.pid for e in self.rig.entries() if (r := e.read()) and r.job == self.id)

    def tracked(self, **fields):
        return Tracked(**{"job": self.id, "token": self.token, "slot": 0, "uid": self.uid} | fields)

    async def observe(self, **fields):
        return (await self.rig.driver.observe([self.tracked(**fields)])).observations[self.id]

    async def gone(self):
        """Asks again only after a report, as a supervisor may."""
        while True:
            seen = len(self.rig.reports)
            if isinstance(observation := await self.observe(), Gone):
                return observation
            await until(lambda seen=seen: len(self.rig.reports) > seen)

    async def control(self, verb, **fields):
        await self.rig.driver.control(Action(verb, **fields), [self.tracked()])

    async def cancel(self, **fields):
        await self.rig.driver.control(Action(Verb.CANCEL), [self.tracked(**fields)])


class Rig:
    def __init__(self, root):
        self.root = root
        self.state_dir = root / "state"
        self.reports = []
        self.jobs = []
        self.driver = None

    def layout(self, uid):
        return Layout(str(self.root / "jobs"), "t", uid)

    def make_driver(self, **settings):
        table = {"driver": "local", "cpus": 2, "kill_grace": "200ms", **settings}
        context = Context(
            name="here",
            instance="t",
            state_dir=str(self.state_dir),
            layout=self.layout,
            agents=Agents(),
            report=self.reports.append,
        )
        self.driver = LocalDriver(read_table(table, LocalDriver.Settings), context)
        return self.driver

    @asynccontextmanager
    async def daemon(self, **settings):
        """Leaving it drops every connection without a word, as the daemon's death would."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.make_driver(**settings).run)
            await anyio.wait_all_tasks_blocked()
            yield self.driver
            tasks.cancel_scope.cancel()

    def prepare(self, command, *, uid=None, priority=0, base_env=None, launch=None, **resources):
        """A command that is a string goes to the shell."""
        job = Job(self, len(self.jobs) + 1, os.geteuid() if uid is None else uid)
        self.jobs.append(job)
        fields = {
            "argv": ("sh", "-c", PRELUDE + command) if isinstance(command, str) else tuple(command),
            "cwd": str(job.cwd),
            "stdout": str(job.out),
            "stderr": str(job.err),
            "truncate": False,
            **(launch or {}),
        }
        fields["env"] = fields.get("env", {}) | {"JOBD_TOKEN": f"{job.id}-{job.token}"}
        job.submission = Submission(
            token=job.token,
            layout=job.layout,
            resources=Resources(**resources),
            priority=priority,
            launches=[Launch(job=job.id, attempt=1, index=None, environment="e", **fields)],
            environments={"e": base_env or {"PATH": "/usr/bin:/bin"}},
        )
        return job

    async def send(self, *jobs):
        return await self.driver.submit([job.submission for job in jobs])

    async def submit(self, command, **options):
        job = self.prepare(command, **options)
        await self.send(job)
        return job

    def entries(self):
        return ledger.entries(ledger.open_folder(str(self.state_dir)))

    def end_everything(self):
        """Kills this rig's runners and jobs, which would otherwise outlive a failed test."""
        tokens = {f"JOBD_TOKEN={job.id}-{job.token}".encode() for job in self.jobs}
        runners = {(entry.pid, entry.start) for entry in self.entries()}
        ours = [
            process
            for process in processes.everything()
            if (process.pid, process.start) in runners
            or tokens.intersection(processes.environment(process.pid))
        ]
        for process in (*processes.descendants(each.pid for each in ours), *ours):
            processes.send(process, signal.SIGKILL)
