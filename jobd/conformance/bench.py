"""A driver with real agents and job directories, asked as the supervisor would ask it.

Every answer is held against the queue, which knows the truth. So whatever a case is about, it
fails if the driver calls a live job gone, raises the wrong exception, or never answers.
"""

import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal
from msgspec.structs import replace

from jobd.conformance.cluster import Cluster, until
from jobd.conformance.payload import Payload
from jobd.conformance.queue import Entry
from jobd.drivers.base import Context, Driver
from jobd.drivers.batch import AGENT_MODULES
from jobd.drivers.contract import (
    Accepted,
    Action,
    DriverError,
    Gone,
    Listing,
    Observation,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.host.agents import Agents
from jobd.jobdirs import markers, prepare, stamp
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Inspection, Launch, Markers
from jobd.wire.terms import Resources

T = TypeVar("T")
Seen = TypeVar("Seen", bound=Observation)
# From a context, and settings to lay over the backend's own.
MakeDriver = Callable[[Context, Mapping[str, object]], Driver]

_LOOKS = 3  # For a driver that believes an absence only when it has seen it again.


class Limits(NamedTuple):
    """As in `Conformance`."""

    hesitation: float
    most_looks: int
    patience: float


@dataclass
class Job:
    attempt: Tracked
    payload: Payload
    place: tuple[int, int | None] | None  # Its id and slot in the queue, while it is there.


class Bench:
    def __init__(
        self,
        cluster: Cluster,
        folder: Path,
        make_driver: MakeDriver,
        portal: BlockingPortal,
        agents: Agents,
        limits: Limits,
    ) -> None:
        self.cluster = cluster
        self._folder = folder
        self._make_driver = make_driver
        self._portal = portal
        self._limits = limits
        self._numbers = count(1)
        jobs_dir = str(folder / "jobs")
        stamp.create(jobs_dir, "stamp")
        self._layout = Layout(jobs_dir, "stamp", os.geteuid())
        self._context = Context(
            name="conformance",
            # A frame ends every process on the host that has its token, even another test's.
            instance=os.urandom(4).hex(),
            state_dir=str(folder / "state"),
            layout=lambda uid: replace(self._layout, uid=uid),
            agents=agents,
            report=lambda report: None,  # Listings have to be right without them.
        )
        self._start({})

    # The driver

    def _start(self, settings: Mapping[str, object]) -> None:
        self.driver = self._portal.call(self._make_driver, self._context, settings)
        self._background = self._portal.start_task_soon(self.driver.run)

    def restart(self, **settings: object) -> None:
        """Makes a new driver, as a restart of the daemon does."""
        self.stop()
        self._start(settings)

    def stop(self) -> None:
        if not self._background.cancel():
            self._background.result()

    def ask(self, call: Callable[[Driver], Awaitable[T]]) -> T:
        """Any call to the driver. Of its exceptions, only DriverError comes through."""

        async def bounded() -> T:
            with anyio.move_on_after(self._limits.patience):
                try:
                    return await call(self.driver)
                except (DriverError, AssertionError):
                    raise
                except Exception as error:
                    raise AssertionError(f"it raised {error!r}, which is no DriverError") from error
            raise AssertionError(f"it gave no answer within {self._limits.patience:g}s")

        return self._portal.call(bounded)

    # Submitting

    def offer(self, size: int = 1) -> tuple[SubmitAnswer, list[Job]]:
        """Makes one submission of that many jobs, whatever comes of it."""
        token = f"{self._context.instance}{next(self._numbers):08}"
        payloads = {next(self._numbers): Payload(self._folder) for _ in range(size)}
        with self.cluster.queue() as queue:
            last_id, nodes = queue.last_id, len(queue.placement)
        submission = self._prepare(token, payloads, Resources(nodes=nodes if nodes > 1 else None))
        try:
            [answer] = self.ask(lambda driver: driver.submit([submission]))
        except DriverError as error:
            answer = Unknown(str(error))

        places = [(each.id, each.slot) for each in self.cluster.entries() if each.id > last_id]
        queued = size + (self.driver.capabilities.spare_tasks if size > 1 else 0)
        assert len(places) in (0, queued), f"{size} jobs were sent, and {len(places)} were queued"
        jobs = []
        for slot, (number, payload) in enumerate(payloads.items()):
            attempt = Tracked(number, token, slot, self._layout.uid)
            if isinstance(answer, Accepted):
                native_id = answer.native_ids[slot] if answer.native_ids else None
                attempt = replace(attempt, handle=answer.handle, native_id=native_id)
            jobs.append(Job(attempt, payload, places[slot] if places else None))
        return answer, jobs

    def _prepare(
        self, token: str, payloads: Mapping[int, Payload], resources: Resources
    ) -> Submission:
        layout = self._layout
        prepare.prepare(layout, token, [prepare.Preparation(job) for job in payloads], {})
        launches = [
            Launch(
                job=job, attempt=1, index=None, argv=payload.argv, cwd=layout.workdir(job),
                stdout=layout.log(job, 1, "out"), stderr=layout.log(job, 1, "err"), truncate=False,
                environment="base", env={"JOBD_DIR": layout.job_dir(job, token)},
            )
            for job, payload in payloads.items()
        ]  # fmt: skip
        return Submission(
            token=token, layout=layout, resources=resources, priority=0, launches=launches,
            environments={"base": {"PATH": os.defpath}},
        )  # fmt: skip

    def submit_array(self, size: int) -> list[Job]:
        answer, jobs = self.offer(size)
        assert isinstance(answer, Accepted), f"a plain submission was answered with {answer}"
        assert jobs[0].place, f"it answered {answer}, but nothing was queued"
        return jobs

    def submit(self) -> Job:
        return self.submit_array(1)[0]

    def running(self) -> Job:
        """A job whose command has begun, and runs until it is told to exit."""
        job = self.submit()
        job.payload.wait_for_start()
        return job

    # The truth

    def entry(self, job: Job) -> Entry:
        with self.changing(job) as entry:
            return entry

    @contextmanager
    def changing(self, job: Job) -> Iterator[Entry]:
        """Its entry, to be changed behind the driver's back."""
        assert job.place, "the job is not in the queue"
        with self.cluster.queue() as queue:
            [entry] = queue.find(*job.place)
            yield entry

    def wait_for_end(self, job: Job) -> None:
        until(lambda: self.entry(job).ended, f"the end of job {job.place} in the queue")

    def finish(self, job: Job, code: int = 0) -> None:
        job.payload.exit(code)
        self.wait_for_end(job)

    def markers(self, job: Job) -> Markers:
        inspection = Inspection(job.attempt.job, job.attempt.token)
        [found] = markers.inspect(self._layout, [inspection])
        assert isinstance(found, Markers), found
        return found

    # Observing and controlling

    def tracked(self, *jobs: Job) -> list[Tracked]:
        """The attempts, with what their markers say by now."""
        return [
            replace(job.attempt, claim=found.claim, exited=found.exit is not None)
            for job, found in zip(jobs, map(self.markers, jobs), strict=True)
        ]

    def listing(self, *jobs: Job) -> Listing:
        attempts = self.tracked(*jobs)
        listing = self.ask(lambda driver: driver.observe(attempts))
        for job in jobs:
            seen = listing.observations.get(job.attempt.job)
            # No ended entry comes back, so one that is live now was live throughout.
            if isinstance(seen, Gone) and job.place and not (entry := self.entry(job)).ended:
                raise AssertionError(f"it called a job gone that is {entry.stage}: {seen}")
        return listing

    def look(self, *jobs: Job) -> list[Observation]:
        """One observation for each. As for the supervisor, a failure or omission is Unknown."""
        try:
            seen = self.listing(*jobs).observations
        except DriverError as error:
            return [Unknown(str(error))] * len(jobs)
        return [seen.get(job.attempt.job, Unknown("left out of the answer")) for job in jobs]

    def never_gone(self, *jobs: Job) -> None:
        """Looks at live jobs often enough, and long enough, for the driver to give up on them."""
        self.look(*jobs)
        time.sleep(self._limits.hesitation)
        for _ in range(_LOOKS - 1):
            self.look(*jobs)

    def becomes(self, kind: type[Seen], job: Job, beside: Sequence[Job] = ()) -> Seen:
        """Looks until the driver says what is already true."""
        # Looks are counted, and not seconds, so that a slow machine gives the same verdict.
        for number in range(self._limits.most_looks):
            if isinstance(seen := self.look(job, *beside)[0], kind):
                return seen
            time.sleep(min(0.01 * 2**number, max(0.5, self._limits.hesitation)))
        raise AssertionError(f"it never said {kind.__name__}; its last answer was {seen}")

    def cancel(self, *jobs: Job) -> None:
        attempts = self.tracked(*jobs)
        self.ask(lambda driver: driver.control(Action(Verb.CANCEL), attempts))

    def cancel_to_the_end(self, job: Job, beside: Sequence[Job] = ()) -> None:
        self.cancel(job)
        assert self.entry(job).cancelled, "the cancel did not reach the job"
        others = [each for each in beside if self.entry(each).cancelled]
        assert not others, "it cancelled another job too"
        self.wait_for_end(job)
        self.becomes(Gone, job, beside)

    def try_cancel(self, *jobs: Job) -> None:
        """For when the driver may well report that it could not."""
        with suppress(DriverError):
            self.cancel(*jobs)


@contextmanager
def open_bench(
    cluster: Cluster, folder: Path, make_driver: MakeDriver, limits: Limits
) -> Iterator[Bench]:
    agents = Agents(AGENT_MODULES)
    with start_blocking_portal("trio") as portal:
        bench = Bench(cluster, folder, make_driver, portal, agents, limits)
        try:
            yield bench
        finally:
            portal.call(agents.aclose)
            bench.stop()
