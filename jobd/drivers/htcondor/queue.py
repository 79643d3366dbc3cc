"""Finding attempts among the jobs that condor_q or condor_history shows."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from jobd.drivers.batch import chunks, job_name, token_in
from jobd.drivers.contract import DriverError, Stray, Tracked
from jobd.drivers.htcondor import states
from jobd.drivers.htcondor.ads import Ad, among, quoted
from jobd.drivers.htcondor.states import Status

# An owner may well change the name that condor_q shows, so there is a second.
_NAMES = ("JobdName", "JobBatchName")
_GARBLED = r"[\x00-\x1f\x7f\ufffd]"
ATTRIBUTES = ",".join(("ClusterId", "ProcId", "Owner", *_NAMES, *states.ATTRIBUTES))

OwnerOf = Callable[[int], str]  # HTCondor's name for a uid.


class Row(Struct, frozen=True):
    cluster: int
    slot: int
    owner: str
    ad: Ad

    @property
    def native_id(self) -> str:
        return f"{self.cluster}.{self.slot}"

    @property
    def status(self) -> int | None:
        return self.ad.whole("JobStatus")


class Queue:
    """One answer, cut down to the jobs that bear this daemon's tokens."""

    def __init__(self, ads: Iterable[Ad], instance: str, owner_of: OwnerOf) -> None:
        self._owner_of = owner_of
        self._rows: defaultdict[tuple[str, int], list[Row]] = defaultdict(list)
        for ad in ads:
            cluster, slot, owner = ad.whole("ClusterId"), ad.whole("ProcId"), ad.text("Owner")
            # A garbled owner would pass for another user, and jobd's own job for gone.
            if cluster is None or slot is None or not owner or re.search(_GARBLED, owner):
                raise DriverError("HTCondor lists a job with no id or no owner")
            tokens = (token_in(ad.text(name) or "", instance) for name in _NAMES)
            if token := next(filter(None, tokens), None):
                self._rows[token, slot].append(Row(cluster, slot, owner, ad))

    def rows_of(self, attempt: Tracked) -> list[Row]:
        """Ids are reused and names can be copied, so token, owner and id must all fit."""
        owner, cluster = self._owner_of(attempt.uid), _cluster_of(attempt)
        rows = self._rows.get((attempt.token, attempt.slot), ())
        return [row for row in rows if row.owner == owner and cluster in (None, row.cluster)]

    def row_of(self, attempt: Tracked) -> Row | None:
        """Of several copies, one that has yet to complete."""
        rows = self.rows_of(attempt)
        return min(rows, key=lambda row: row.status == Status.COMPLETED, default=None)

    def strays(self, attempts: Sequence[Tracked], uids: Collection[int]) -> list[Stray]:
        asked = {row.native_id for attempt in attempts for row in self.rows_of(attempt)}
        owners = set(map(self._owner_of, uids))
        by_token = {attempt.token: self._owner_of(attempt.uid) for attempt in attempts}
        return [
            Stray(token, slot, row.native_id)
            for (token, slot), rows in self._rows.items()
            for row in rows
            if row.status in states.WAITING and row.native_id not in asked
            if row.owner in owners and row.owner == by_token.get(token, row.owner)
        ]


def _cluster_of(attempt: Tracked) -> int | None:
    """With no handle, any copy could be the one that runs. A stray is one particular copy."""
    if attempt.handle is not None:
        return int(attempt.handle["cluster"])
    if attempt.job == 0 and attempt.native_id is not None:
        return int(attempt.native_id.partition(".")[0])
    return None


def of_instance(instance: str) -> str:
    """A constraint for all of this daemon's jobs."""
    pattern = quoted(f"^{job_name(instance)}")
    return " || ".join(f"regexp({pattern}, {name}) =?= true" for name in _NAMES)


def of_attempts(attempts: Iterable[Tracked], owner_of: OwnerOf) -> list[tuple[str, int]]:
    """Constraints for just these, each with the number of attempts that it covers."""
    slots = defaultdict[str, list[str]](list)
    for attempt in attempts:
        cluster = _cluster_of(attempt)
        tests = [] if cluster is None else [f"ClusterId == {cluster}"]
        tests.append(f"JobdName =?= {quoted(job_name(attempt.token))}")
        tests.append(f"Owner =?= {quoted(owner_of(attempt.uid))}")
        slots[" && ".join(tests)].append(str(attempt.slot))
    terms = {f"({job} && {among('ProcId', each)})": len(each) for job, each in slots.items()}
    return [("||".join(run), sum(map(terms.__getitem__, run))) for run in chunks(terms)]
