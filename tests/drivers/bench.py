"""A batch driver with real agents and job directories, and no supervisor."""

import os
import shlex
import shutil
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import anyio
from msgspec.structs import replace

from jobd.drivers.base import Context
from jobd.drivers.batch import AGENT_MODULES
from jobd.drivers.contract import Accepted, Action, Submission, Tracked, Verb
from jobd.drivers.registry import make_driver
from jobd.host.agents import Agents
from jobd.jobdirs import prepare, stamp
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Claim, Launch, Maker
from jobd.wire.terms import Resources
from tests.clusters.servers import SYSTEM_PATH, public_directory

NOBODY = 65534


@asynccontextmanager
async def open_bench(backend, jobs_dir="jobs 'a' \"b\" $c %j é"):
    agents = Agents((*AGENT_MODULES, prepare.__name__))
    with public_directory("bench-") as root:
        try:
            yield Bench(root, backend, agents, jobs_dir)
        finally:
            await agents.aclose()


async def eventually(probe):
    """The first true value of an async function."""
    with anyio.fail_after(90):
        while True:
            if value := await probe():
                return value
            await anyio.sleep(0.1)


def started(attempt, node="localhost", exited=False):
    """The attempt, as the supervisor gives it once it has read the frame's claim."""
    return replace(attempt, claim=Claim(Maker.FRAME, node=node), exited=exited)


class Bench:
    def __init__(self, root, backend, agents, jobs_dir):
        self.root = root
        self._backend = backend
        self._agents = agents
        self._numbers = count(1)
        # Finished jobs stay listed, so each test's tokens are its own.
        self._instance = os.urandom(4).hex()
        self._jobs_dir = root / jobs_dir
        stamp.create(str(self._jobs_dir), "stamp")
        self._jobs_dir.chmod(0o1777)
        (root / "bin").mkdir()
        (root / "calls").touch()
        (root / "calls").chmod(0o666)
        self.configure()

    def configure(self, **settings):
        """Makes a new driver, as a restart of the daemon does."""
        context = Context(
            name="cluster",
            instance=self._instance,
            state_dir=str(self.root / "state"),
            layout=self.layout,
            agents=self._agents,
            report=print,
        )
        self.driver = make_driver(self._backend | settings, context)

    def layout(self, uid):
        return Layout(str(self._jobs_dir), "stamp", uid)

    def wrap(self, *programs, shell=""):
        """Notes each call of these in `calls`, and runs `shell` before the real one."""
        for program in programs:
            real = shlex.quote(shutil.which(program, path=SYSTEM_PATH) or program)
            wrapper = self.root / "bin" / program
            wrapper.write_text(
                f'#!/bin/sh\necho {program} >>{self.root}/calls\n{shell}\nexec {real} "$@"\n'
            )
            wrapper.chmod(0o755)

    def use_wrappers(self, **settings):
        env = self._backend.get("env", {}) | {"PATH": f"{self.root}/bin:{SYSTEM_PATH}"}
        self.configure(env=env, **settings)

    def calls(self):
        """The wrapped programs that have run since the last look."""
        calls = (self.root / "calls").read_text().split()
        (self.root / "calls").write_text("")
        return calls

    async def submission(self, *shells, uid=None, indices=None, environment=None, **resources):
        """One launch for each line of shell, with its directories made."""
        layout = self.layout(os.geteuid() if uid is None else uid)
        token = f"{self._instance}t{next(self._numbers)}"
        launches = []
        for shell, index in zip(shells, indices or [None] * len(shells), strict=True):
            job = next(self._numbers)
            log = layout.log(job, 1, "out")
            launches.append(
                Launch(
                    job=job, attempt=1, index=index, argv=("sh", "-c", shell),
                    cwd=layout.workdir(job), stdout=log, stderr=log, truncate=False,
                    environment="base", env={},
                )
            )  # fmt: skip
        wanted = [prepare.Preparation(launch.job) for launch in launches]
        await self._agents.call(layout.uid, 60, prepare.prepare, layout, token, wanted, {})
        return Submission(
            token=token,
            layout=layout,
            resources=Resources(**resources),
            priority=0,
            launches=launches,
            environments={"base": environment or {}},
        )

    async def send(self, submission):
        [answer] = await self.driver.submit([submission])
        assert isinstance(answer, Accepted), answer
        return [
            replace(attempt, handle=answer.handle, native_id=native_id)
            for attempt, native_id in zip(self.unsure(submission), answer.native_ids, strict=True)
        ]

    async def submit(self, *shells, **options):
        return await self.send(await self.submission(*shells, **options))

    def unsure(self, submission):
        """Its attempts, as they are tracked while the outcome of the submission is unknown."""
        uid, launches = submission.uid, enumerate(submission.launches)
        return [Tracked(launch.job, submission.token, slot, uid) for slot, launch in launches]

    async def see(self, *attempts):
        listing = await self.driver.observe(attempts)
        return [listing.observations[attempt.job] for attempt in attempts]

    async def until(self, attempt, condition):
        """The first observation that meets the condition, or is of that class."""

        async def probe():
            [seen] = await self.see(attempt)
            fits = isinstance(seen, condition) if isinstance(condition, type) else condition(seen)
            return seen if fits else None

        return await eventually(probe)

    async def cancel(self, *attempts):
        await self.driver.control(Action(Verb.CANCEL), attempts)

    def output(self, attempt):
        log = Path(self.layout(attempt.uid).log(attempt.job, 1, "out"))
        return log.read_text() if log.exists() else ""

    async def printed(self, attempt, text):
        async def probe():
            return text in self.output(attempt)

        await eventually(probe)

    def has_marker(self, attempt, name):
        return Path(self.layout(attempt.uid).job_dir(attempt.job, attempt.token), name).exists()
