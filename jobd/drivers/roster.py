"""The base for systems that take one job for each submission, and list it under jobd's name.

A listing can leave out a live job, so an attempt that it lacks is asked for again, by id and as
its owner. Requests go only to ids that such a look has just shown, since ids are reused.
"""

import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.batch import BatchDriver, chunks
from jobd.drivers.contract import (
    Accepted,
    Action,
    Context,
    DriverError,
    Gone,
    Listing,
    Observation,
    PartlyRefused,
    Phase,
    Present,
    Stray,
    Submission,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.host.commands import Completed
from jobd.host.users import user_name

_NOT_LISTED = "the batch system no longer has the job"


class Entry(Struct, frozen=True, gc=False):
    """One job in the system's answer. Without a token it is not this daemon's."""

    id: str
    user: str
    token: str | None
    seen: Present | Gone


class Roster(NamedTuple):
    entries: Sequence[Entry]
    absent: Collection[str] = ()  # The ids, of those asked for, that it says it does not know.
    doubt: str | None = None  # Why it proves no end.


class Request(NamedTuple):
    """A command that takes job ids as its last arguments."""

    argv: tuple[str, ...]
    as_owner: bool = True  # Or else with the daemon's own rights.
    singly: bool = False  # It takes only one id.


class RosterDriver(BatchDriver):
    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._owners = {os.geteuid()}

    # What each driver supplies

    @abstractmethod
    async def enter(self, submission: Submission, description: str) -> SubmitAnswer:
        """As `send`, with the answer made by `accepted` if the job was taken."""

    @abstractmethod
    async def list_users(self, users: Sequence[str]) -> Roster: ...

    @abstractmethod
    async def list_ids(self, ids: Sequence[str], uid: int) -> Roster: ...

    @abstractmethod
    async def cut_off(self, attempts: Sequence[Tracked]) -> Collection[int]:
        """The jobs whose machines do not answer."""

    @abstractmethod
    async def requests(self, action: Action, entry: Entry, uid: int) -> Sequence[Request]:
        """What carries out the action on one live job. Raises ValueError to refuse that job."""

    @abstractmethod
    def failures(self, action: Action, done: Completed, ids: Sequence[str]) -> Mapping[str, str]:
        """By id, what a request's reply complains of."""

    def identity(self, native_id: str) -> str:
        """What is the same in every spelling of an id."""
        return native_id

    # Submitting

    async def send(self, submission: Submission, description: str) -> SubmitAnswer:
        self._owners.add(submission.uid)
        return await self.enter(submission, description)

    # Observing

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        found, others = await self._find(attempts)
        seen = {each.job: _observation(each, found[each.job]) for each in attempts}
        seen |= await self._with_nodes(attempts, seen)
        return Listing(seen, self._strays(others, attempts))

    async def _find(
        self, attempts: Sequence[Tracked]
    ) -> tuple[dict[int, list[Entry] | Unknown], list[Entry]]:
        """By job, its entries, which are none if it is absent; and the entries that nobody has."""
        self._owners.update(attempt.uid for attempt in attempts)
        roster = await self.list_users(sorted(map(user_name, self._owners)))
        found: dict[int, list[Entry] | Unknown] = {}
        missing: defaultdict[int, list[Tracked]] = defaultdict(list)
        matches = self._match(roster, attempts)
        for attempt in attempts:
            if entries := matches[attempt.job]:
                found[attempt.job] = entries
            elif id_of(attempt):
                missing[attempt.uid].append(attempt)
            else:
                found[attempt.job] = Unknown(roster.doubt) if roster.doubt else []
        for uid, owned in missing.items():
            found |= await self._look_again(uid, owned)
        taken = {entry.id for entries in matches.values() for entry in entries}
        return found, [entry for entry in roster.entries if entry.id not in taken]

    async def _look_again(
        self, uid: int, attempts: Sequence[Tracked]
    ) -> dict[int, list[Entry] | Unknown]:
        by_id: defaultdict[str, list[Tracked]] = defaultdict(list)
        for attempt in attempts:
            by_id[id_of(attempt) or ""].append(attempt)
        found: dict[int, list[Entry] | Unknown] = {}
        for ids in chunks(by_id):
            try:
                roster = await self.list_ids(ids, uid)
            except DriverError as error:
                roster = Roster((), doubt=str(error))
            # An id that another job now has is as good as one that is not known.
            listed = [entry.id for entry in roster.entries]
            settled = set() if roster.doubt else set(map(self.identity, [*roster.absent, *listed]))
            matches = self._match(roster, [each for key in ids for each in by_id[key]])
            for key in ids:
                unknown = Unknown(roster.doubt or f"a query for job {key} said nothing of it")
                for attempt in by_id[key]:
                    entries = matches[attempt.job]
                    sure = entries or self.identity(key) in settled
                    found[attempt.job] = entries if sure else unknown
        return found

    def _match(self, roster: Roster, attempts: Sequence[Tracked]) -> dict[int, list[Entry]]:
        """Names can be copied and ids are reused, so token, owner and id must all fit."""
        named: defaultdict[tuple[str | None, str], list[Entry]] = defaultdict(list)
        for entry in roster.entries:
            if isinstance(entry.seen, Present) or not roster.doubt:
                named[entry.token, entry.user].append(entry)

        def fitting(attempt: Tracked) -> list[Entry]:
            entries = named.get((attempt.token, user_name(attempt.uid)), [])
            if attempt.handle is None:
                return entries  # Any copy could be the one that runs.
            wanted = self.identity(attempt.handle["id"])
            return [entry for entry in entries if self.identity(entry.id) == wanted]

        return {attempt.job: fitting(attempt) for attempt in attempts}

    async def _with_nodes(
        self, attempts: Sequence[Tracked], seen: Mapping[int, Observation]
    ) -> dict[int, Observation]:
        """The jobs of a silent machine are written off, while their processes may live on."""
        unproven = [
            (attempt, end)
            for attempt in attempts
            if isinstance(end := seen[attempt.job], Gone) and attempt.may_be_running
        ]
        if not unproven:
            return {}
        try:
            down = await self.cut_off([attempt for attempt, _ in unproven])
        except DriverError as error:
            unknown = Unknown(f"cannot tell whether its node is up: {error}")
            return {attempt.job: unknown for attempt, _ in unproven}
        return {
            each.job: replace(end, node_down=True) for each, end in unproven if each.job in down
        }

    def _strays(self, entries: Iterable[Entry], attempts: Sequence[Tracked]) -> list[Stray]:
        owners = set(map(user_name, self._owners))
        owner_of = {attempt.token: user_name(attempt.uid) for attempt in attempts}
        return [
            Stray(entry.token, 0, entry.id)
            for entry in entries
            if entry.token and waiting(entry)
            if entry.user in owners and entry.user == owner_of.get(entry.token, entry.user)
        ]

    # Controlling

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        if action.verb not in self.capabilities.verbs:
            raise self.cannot(f"{action.verb} a job")
        numbered = [_numbered(attempt, number) for number, attempt in enumerate(attempts, 1)]
        found, _ = await self._find(numbered)
        problems: dict[int, str] = {}
        orders: defaultdict[tuple[Request, int], dict[str, int]] = defaultdict(dict)
        for attempt, entries in zip(attempts, (found[each.job] for each in numbered), strict=True):
            try:
                for entry in _targets(action, entries):
                    for request in await self.requests(action, entry, attempt.uid):
                        uid = attempt.uid if request.as_owner else os.geteuid()
                        orders[request, uid][entry.id] = attempt.job
            except (ValueError, DriverError) as error:
                problems[attempt.job] = str(error)
        for (request, uid), jobs in orders.items():
            for ids in ([each] for each in jobs) if request.singly else chunks(jobs):
                try:
                    done = await self.command(*request.argv, *ids, uid=uid)
                    failures = self.failures(action, done, ids)
                except DriverError as error:
                    failures = dict.fromkeys(ids, str(error))
                problems |= {jobs[native_id]: why for native_id, why in failures.items()}
        if problems:
            raise PartlyRefused(problems)

    async def entry_of(self, attempt: Tracked) -> Entry:
        """Raises DriverError unless it is listed."""
        entries = (await self._find([attempt]))[0][attempt.job]
        if isinstance(entries, Unknown):
            raise DriverError(entries.why)
        if not entries:
            raise DriverError(_NOT_LISTED)
        return entries[0]


def accepted(native_id: str) -> Accepted:
    return Accepted({"version": 1, "id": native_id}, [native_id])


def id_of(attempt: Tracked) -> str | None:
    return str(attempt.handle["id"]) if attempt.handle else attempt.native_id


def waiting(entry: Entry) -> bool:
    return isinstance(entry.seen, Present) and entry.seen.phase in (Phase.QUEUED, Phase.BLOCKED)


def first_label(host: str) -> str:
    """Host names come with and without their domain."""
    return host if re.fullmatch(r"[0-9.]+", host) else host.partition(".")[0].lower()


def on_silent_hosts(attempts: Iterable[Tracked], hosts: Iterable[tuple[str, bool]]) -> set[int]:
    """`hosts` says whether each answers. One that is not among them does not."""
    answers: dict[str, bool] = {}
    for name, up in hosts:
        answers[first_label(name)] = answers.get(first_label(name), True) and up

    def reachable(attempt: Tracked) -> bool:
        host = attempt.claim and (attempt.claim.node or attempt.claim.host)
        # A claim that names no host could have been made on any.
        return answers.get(first_label(host), False) if host else all(answers.values())

    return {attempt.job for attempt in attempts if not reachable(attempt)}


def _numbered(attempt: Tracked, number: int) -> Tracked:
    """Strays all come as job 0, and each is one particular copy."""
    stray = attempt.job == 0 and attempt.native_id
    return replace(attempt, job=number, handle=accepted(stray).handle if stray else attempt.handle)


def _observation(attempt: Tracked, entries: list[Entry] | Unknown) -> Observation:
    if isinstance(entries, Unknown):
        return entries
    if not entries:
        return Gone(native_id=attempt.native_id)
    # Among copies, one that is on a machine matters most, and one that has ended least.
    return min(entries, key=lambda entry: (isinstance(entry.seen, Gone), waiting(entry))).seen


def _targets(action: Action, entries: list[Entry] | Unknown) -> list[Entry]:
    if isinstance(entries, Unknown):
        raise DriverError(entries.why)
    live = [entry for entry in entries if isinstance(entry.seen, Present)]
    if not live and action.verb is not Verb.CANCEL:
        raise DriverError(_NOT_LISTED)
    return live
