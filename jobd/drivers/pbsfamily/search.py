"""Looking for attempts: one listing, and further questions only about those that it lacks.

A job can be left out of a listing that reports no error: when it is another user's on a server
that hides those, and when it has moved to another server. So absence takes the server's word on
that very id, given to the job's owner.
"""

import os
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from jobd.drivers.batch import chunks, succeeded
from jobd.drivers.contract import DriverError, Gone, Tracked, Unknown
from jobd.drivers.pbsfamily.dialect import Dialect
from jobd.drivers.pbsfamily.queue import JobId, Sightings, known_id
from jobd.host.commands import Completed
from jobd.host.users import user_name

Key = tuple[str, int]
Missing = dict[Key, Gone | Unknown]

# Asked one by one, each id uses up one of the host's 512 privileged ports for a minute.
ONE_BY_ONE = 100


class Inquiry(NamedTuple):
    arguments: Sequence[str]  # For qstat, before the ids.
    most_ids: int | None = None


class Asker(Protocol):
    def listing(self, owners: Sequence[str]) -> list[str]: ...

    def inquiries(self) -> list[Inquiry]: ...

    async def command(self, program: str, *arguments: str, uid: int | None = None) -> Completed: ...


def key(attempt: Tracked) -> Key:
    return attempt.token, attempt.slot


class Search:
    def __init__(self, asker: Asker, dialect: Dialect, instance: str) -> None:
        self._asker = asker
        self._dialect = dialect
        self._instance = instance
        self.owners = {os.geteuid()}
        # Confirming an end takes several listings, and need not repeat the questions.
        self._confirmed: dict[Key, Gone] = {}

    async def begin(self, attempts: Sequence[Tracked]) -> Sightings:
        self.owners.update(attempt.uid for attempt in attempts)
        sightings = Sightings(self._dialect, self._instance)
        await self._list(sightings, sorted(self.owners), None)
        return sightings

    async def _list(self, sightings: Sightings, owners: Sequence[int], uid: int | None) -> None:
        arguments = self._asker.listing([user_name(owner) for owner in owners])
        done = succeeded(await self._asker.command("qstat", *arguments, uid=uid))
        if done.stderr.strip():  # Some failures show nowhere else.
            raise DriverError(done.complaint)
        sightings.add(self._dialect.jobs(done.stdout))

    async def follow_up(self, attempts: Sequence[Tracked], sightings: Sightings) -> Missing:
        """Adds to the sightings, and answers for every attempt that the listing lacked."""
        missing: Missing = {}
        by_owner: defaultdict[int, list[Tracked]] = defaultdict(list)
        for attempt in attempts:
            if sightings.rows_of(attempt):
                self._confirmed.pop(key(attempt), None)
            elif gone := self._confirmed.get(key(attempt)):
                missing[key(attempt)] = gone
            else:
                by_owner[attempt.uid].append(attempt)
        for uid, unseen in by_owner.items():
            try:
                missing |= await self._ask_as_owner(uid, unseen, sightings)
            except DriverError as error:
                missing |= dict.fromkeys(map(key, unseen), Unknown(str(error)))
        return missing

    def keep_only(self, attempts: Sequence[Tracked]) -> None:
        wanted = set(map(key, attempts))
        self._confirmed = {each: gone for each, gone in self._confirmed.items() if each in wanted}

    async def _ask_as_owner(
        self, uid: int, attempts: Sequence[Tracked], sightings: Sightings
    ) -> Missing:
        if uid != os.geteuid():
            await self._list(sightings, [uid], uid)
        missing: Missing = {}
        unsettled: defaultdict[str, list[Tracked]] = defaultdict(list)  # By the id to ask about.
        for attempt in attempts:
            if sightings.rows_of(attempt):
                continue
            if job := known_id(attempt):
                unsettled[job.part()].append(attempt)
            else:
                missing[key(attempt)] = Gone()  # The owner's listing is all that a token allows.

        doubt = "the server has yet to confirm that it has left"
        for arguments, most_ids in self._asker.inquiries():
            names = list(unsettled)
            if most_ids and len(names) > most_ids:
                # By lot, so that ids which never get an answer cannot keep out the rest.
                names = random.sample(names, most_ids)
            if not (ids := next(chunks(names), None)):
                break
            done = await self._asker.command("qstat", *arguments, *ids, uid=uid)
            for name in self._settled(done, ids, unsettled, sightings):
                for attempt in unsettled.pop(name):
                    seen = sightings.observe(attempt) or Gone(native_id=attempt.native_id)
                    if isinstance(seen, Gone):
                        missing[key(attempt)] = self._confirmed[key(attempt)] = seen
            if done.status and not re.search(self._dialect.denial, done.stderr):
                doubt = done.complaint
        return missing | {key(each): Unknown(doubt) for rest in unsettled.values() for each in rest}

    def _settled(
        self,
        done: Completed,
        ids: Sequence[str],
        attempts: Mapping[str, Sequence[Tracked]],
        sightings: Sightings,
    ) -> Sequence[str]:
        """The ids that this answer accounts for. Its exit status tells of only one of them."""
        # The record of a move says nothing of the job, which an inquiry without history follows.
        jobs = [job for job in self._dialect.jobs(done.stdout) if job[1].get("job_state") != "M"]
        sightings.add(jobs)
        denied = {
            JobId.parse(name).number for name in re.findall(self._dialect.denial, done.stderr)
        }
        records = {JobId.parse(name).number: fields for name, fields in reversed(jobs)}

        def settled(name: str) -> bool:
            number, asked = JobId.parse(name).number, attempts[name]
            if number in denied or all(map(sightings.rows_of, asked)):
                return True
            # The id has passed to another job, if a whole record says so.
            record = records.get(number, {})
            return "Job_Owner" in record and not sightings.bears_token(asked[0], record)

        return list(filter(settled, ids))
