"""The skeleton of a batch driver: how attempts are found in a queue, and how they are controlled.

A listing can leave out a live job, so an attempt that it lacks is asked for again, by id and as
its owner. Requests go only to rows that such a look has just shown, since ids are reused. A driver
adds the command lines, and the parsers that turn their answers into rows.
"""

import os
import re
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.batch import BatchDriver, NotStarted, chunks, job_name, succeeded
from jobd.drivers.contract import (
    Action,
    DriverError,
    Gone,
    Health,
    Listing,
    Management,
    NoAnswer,
    Observation,
    PartlyRefused,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.rows import Facts, Progress, Row, Rows, Sought
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.host.commands import Completed
from jobd.jobdirs.files import replace_file

NOT_LISTED = "the batch system no longer has the job"
# For so long after an owner's last attempt, a late copy of it could still reach the queue.
_OWNER_MEMORY = 900.0
# The words in which batch systems' commands say that a request left them, and no reply came.
_SILENCE = re.compile(
    "timed out|zero bytes|connection reset|broken pipe|end of file|failed receiving", re.IGNORECASE
)


class Request(NamedTuple):
    """A command without its ids. The rows that need the same one share it."""

    argv: tuple[str, ...]
    as_owner: bool = True  # Or else with the daemon's own rights.
    singly: bool = False  # It takes only one id.
    after_ids: tuple[str, ...] = ()


# For each row, its requests in order, or else why it is refused.
Plan = Mapping[Row[Facts], Sequence[Request] | str]
# An attempt's rows, with the one that matters most first; or else what their lack means.
Finding = list[Row[Facts]] | Gone | Unknown


class QueueDriver(BatchDriver, Generic[Facts]):
    # Whether a job that has run keeps its row for a while, so that a missing task never ran.
    lists_ended_jobs: ClassVar[bool] = False
    unlisted_nodes = Health.UNKNOWN
    task_separator: ClassVar[str | None] = None  # What follows an array's id in its tasks' ids.

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._owners: dict[int, float] = {}  # When each last had an attempt.

    # What each driver supplies

    @abstractmethod
    async def list_owners(self, uids: Sequence[int]) -> Rows[Facts]:
        """At least those users' jobs. Raises DriverError if the system does not answer."""

    async def list_ids(self, ids: Sequence[str], uid: int) -> Rows[Facts]:
        """Those jobs, which fit on one command line, as that user. Supply this or `look_again`."""
        raise NotImplementedError

    @abstractmethod
    def sight(self, row: Row[Facts], attempt: Tracked) -> Observation:
        """What the attempt's own row says of it. Gone only for a row that has ended."""

    @abstractmethod
    async def plan(
        self, action: Action, targets: Mapping[Row[Facts], Tracked], listed: Rows[Facts]
    ) -> Plan[Facts]:
        """What carries out the action on these live rows. `plan_each` serves most drivers."""

    # What a driver may change

    def failures(
        self, action: Action, done: Completed, rows: Sequence[Row[Facts]]
    ) -> Mapping[Row[Facts], str]:
        """What a request's reply complains of. Raising DriverError stands for all of them."""
        self.check_reply(done)
        return {}

    def job_id(self, attempt: Tracked) -> str | None:
        """The id to ask for, which for a task is its array's."""
        return str(attempt.handle["id"]) if attempt.handle else attempt.native_id

    def identity(self, job_id: str) -> str:
        """What is the same in every spelling of a job's id, and in those of an array's tasks."""
        return job_id.partition(self.task_separator)[0] if self.task_separator else job_id

    def owner_name(self, uid: int) -> str:
        return self.context.accounts.user_name(uid)

    def max_array(self) -> int:
        return 1

    async def refresh_site(self) -> None:
        """Comes before each submission, and after each listing: see `recall.SiteFacts`."""

    async def look_again(
        self, attempts: Sequence[Tracked], uid: int, listed: Rows[Facts]
    ) -> Rows[Facts]:
        """For one owner's attempts that `listed` lacks. Some may have no id."""
        ids = dict.fromkeys(filter(None, map(self.job_id, attempts)))
        return Rows.joined([await self.list_ids(some, uid) for some in chunks(ids)])

    async def explain(
        self, attempts: Sequence[Tracked], seen: dict[int, Observation], listed: Rows[Facts]
    ) -> None:
        """Adds to `seen` what only other commands can tell, such as outcomes from accounting."""

    def command_line(self, request: Request, rows: Sequence[Row[Facts]]) -> Sequence[str]:
        return [*request.argv, *(row.native_id for row in rows), *request.after_ids]

    async def management(self, order: Management) -> Sequence[Sequence[str]]:
        """The command lines for one of its tasks. Raises ValueError to refuse the order."""
        raise self.cannot(order.task)

    def check_reply(self, done: Completed) -> None:
        """Raises DriverError unless a command that acts has worked."""
        succeeded(done)

    # Submitting and observing

    async def check(self) -> str:
        words = await super().check()
        if trouble := (await self.observe([])).trouble:
            raise DriverError(trouble)
        return words

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        self._owners_with(submission.uid for submission in submissions)
        await self.refresh_site()
        return await super().submit(submissions)

    async def save_description(self, submission: Submission, description: str) -> str:
        """Returns its path, which ends in the job's name and so marks the job as this one."""
        token, call = submission.token, self.context.agents.call
        path = f"{submission.layout.submission(token)}/{job_name(token)}"
        try:
            await call(
                submission.uid, FILE_DEADLINE, replace_file, path, description.encode(), 0o700
            )
        except AgentError as error:
            raise NotStarted(f"cannot write the job description: {error}") from None
        return path

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        recent = self._owners_with(each.uid for each in attempts)
        findings, listed = await self.find(attempts, recent)
        await self.refresh_site()
        seen: dict[int, Observation] = {}
        taken: set[str] = set()
        for attempt, found in zip(attempts, findings, strict=True):
            if isinstance(found, list):
                seen[attempt.job] = self.sight(found[0], attempt)
                taken.update(row.native_id for row in found)
            else:
                seen[attempt.job] = found
        await self.explain(attempts, seen, listed)
        owners = set(map(self.owner_name, {os.geteuid(), *self._owners}))
        owner_of = {attempt.token: self.owner_name(attempt.uid) for attempt in attempts}
        return Listing(seen, listed.strays(taken, owners, owner_of), self.max_array(), listed.doubt)

    async def find(
        self, attempts: Sequence[Tracked], more_owners: Iterable[int] = ()
    ) -> tuple[list[Finding[Facts]], Rows[Facts]]:
        """Asks afresh. Returns a finding for each attempt, in order, and the first listing."""
        await self.await_accounts()
        uids = sorted({*more_owners, *(each.uid for each in attempts)})
        listed = await self.list_owners(uids or [os.geteuid()])  # That is still a health check.
        sought = list(map(self._sought, attempts))
        findings: list[Finding[Facts]] = [_by_weight(listed.of(each)) for each in sought]
        lacking = defaultdict[int, list[int]](list)
        for position, attempt in enumerate(attempts):
            if not findings[position]:
                lacking[attempt.uid].append(position)
        for uid, positions in lacking.items():
            try:
                again = await self.look_again([attempts[each] for each in positions], uid, listed)
            except DriverError as error:
                again = Rows(doubt=str(error))
            for each in positions:
                findings[each] = _by_weight(again.of(sought[each])) or self._absence(
                    attempts[each], sought[each], listed, again
                )
        return findings, listed

    async def rows_of(self, attempts: Sequence[Tracked]) -> list[tuple[Tracked, Row[Facts]]]:
        """Asks afresh, if there are any. Those that are not listed are left out."""
        findings = (await self.find(attempts))[0] if attempts else []
        found = zip(attempts, findings, strict=True)
        return [(attempt, rows[0]) for attempt, rows in found if isinstance(rows, list)]

    async def row_of(self, attempt: Tracked) -> Row[Facts]:
        """Asks afresh. Raises DriverError unless it is listed."""
        [found], _ = await self.find([attempt])
        if not isinstance(found, list):
            raise DriverError(found.why if isinstance(found, Unknown) else NOT_LISTED)
        return found[0]

    def _owners_with(self, uids: Iterable[int]) -> list[int]:
        """Those users, and the others who could have a stray in the queue."""
        now = time.monotonic()
        recent = {uid: at for uid, at in self._owners.items() if now - at < _OWNER_MEMORY}
        self._owners = recent | dict.fromkeys(uids, now)
        return list(self._owners)

    def _sought(self, attempt: Tracked) -> Sought:
        job, handle = self.job_id(attempt), attempt.handle
        is_stray = attempt.job == 0 and job is not None  # That is one particular copy.
        return Sought(
            token=attempt.token,
            owner=self.owner_name(attempt.uid),
            slot=attempt.slot,
            job=job and self.identity(job),
            any_copy=handle is None and not is_stray,
            in_array=handle.get("array") if handle else None,
            started=attempt.started,
        )

    def _absence(
        self, attempt: Tracked, sought: Sought, listed: Rows[Facts], again: Rows[Facts]
    ) -> Gone | Unknown:
        """For an attempt that has no row in either answer."""
        # The second answer is the later one, and may have cleared up whose the row is.
        if sought.job is None:
            doubt = listed.doubt or again.doubt
        elif row := again.unmarked(sought):
            doubt = (
                f"job {row.native_id} has this job's id and owner, but not its mark, so jobd cannot"
                " tell whose it is. Undo any change to it, or end it in the batch system"
            )
        elif again.accounts_for(sought.job):
            doubt = None
        else:
            doubt = again.doubt or f"a query for job {sought.job} said nothing of it"
        if doubt:
            return Unknown(doubt)
        in_array = listed.has_array_of(sought) or again.has_array_of(sought)
        return Gone(native_id=attempt.native_id, array_listed=self.lists_ended_jobs and in_array)

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        if action.verb not in self.capabilities.verbs:
            raise self.cannot(f"{action.verb} a job")
        findings, listed = await self.find(attempts)
        problems: dict[int, str] = {}
        targets: dict[Row[Facts], Tracked] = {}
        for attempt, found in zip(attempts, findings, strict=True):
            rows = found if isinstance(found, list) else ()
            live = [row for row in rows if row.progress is not Progress.ENDED]
            targets |= dict.fromkeys(live, attempt)
            if isinstance(found, Unknown):
                problems[attempt.job] = found.why
            elif not live and not suits_an_ended_job(action):
                problems[attempt.job] = NOT_LISTED
        refused = await self._carry_out(action, targets, listed) if targets else {}
        if silence := next(filter(_SILENCE.search, refused.values()), None):
            raise NoAnswer(silence)
        if problems := problems | {targets[row].job: why for row, why in refused.items()}:
            raise PartlyRefused(problems)

    async def _carry_out(
        self, action: Action, targets: Mapping[Row[Facts], Tracked], listed: Rows[Facts]
    ) -> dict[Row[Facts], str]:
        """Returns what went wrong, so that one owner's trouble spares the others' requests."""
        refused: dict[Row[Facts], str] = {}
        unanswered: NoAnswer | None = None
        batches = defaultdict[tuple[Request, int], dict[str, Row[Facts]]](dict)
        turns = defaultdict[Request, int](int)
        for row, requests in (await self.plan(action, targets, listed)).items():
            if isinstance(requests, str):
                refused[row] = requests
                continue
            for turn, request in enumerate(requests):
                uid = targets[row].uid if request.as_owner else os.geteuid()
                batches[request, uid][row.native_id] = row
                turns[request] = max(turns[request], turn)
        for request, uid in sorted(batches, key=lambda batch: turns[batch[0]]):
            by_id = batches[request, uid]
            for ids in ([each] for each in by_id) if request.singly else chunks(by_id):
                rows = [by_id[each] for each in ids]
                try:
                    done = await self.command(*self.command_line(request, rows), uid=uid)
                    refused |= self.failures(action, done, rows)
                except NoAnswer as error:
                    unanswered = error
                except DriverError as error:
                    refused |= dict.fromkeys(rows, str(error))
        if unanswered is not None:
            raise unanswered
        return refused

    async def manage(self, request: Management) -> None:
        if request.task not in self.capabilities.tasks:
            raise self.cannot(request.task)
        if not request.names and request.task is not Task.NATIVE:
            raise DriverError(f"{request.task} needs at least one name")
        try:
            lines = await self.management(request)
        except ValueError as error:
            raise DriverError(str(error)) from None
        problems = []
        for argv in lines:  # One host's trouble spares the others.
            try:
                self.check_reply(await self.command(*argv))
            except DriverError as error:
                problems.append(f"{' '.join(argv)}: {error}" if len(lines) > 1 else str(error))
        if problems:
            raise DriverError("; ".join(problems))


def plan_each(
    rows: Collection[Row[Facts]], requests: Callable[[Row[Facts]], Sequence[Request]]
) -> Plan[Facts]:
    """`requests` raises ValueError to refuse a row."""
    plan: dict[Row[Facts], Sequence[Request] | str] = {}
    for row in rows:
        try:
            plan[row] = requests(row)
        except ValueError as error:
            plan[row] = str(error)
    return plan


def suits_an_ended_job(action: Action) -> bool:
    """A cancel has had its way then, and URG only asks a frame to look at its markers."""
    return action.verb is Verb.CANCEL or action.signal == "URG"


def _by_weight(rows: list[Row[Facts]]) -> list[Row[Facts]]:
    """Among copies, one that is on a machine matters most, and one that has ended least."""
    order = (Progress.STARTED, Progress.WAITING, Progress.ENDED)
    return rows if len(rows) < 2 else sorted(rows, key=lambda row: order.index(row.progress))
