"""Reading what condor_q or condor_history shows as rows, and the constraints that choose it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jobd.drivers.batch import chunks, job_name, token_in
from jobd.drivers.htcondor import states
from jobd.drivers.htcondor.ads import Ad, among, quoted
from jobd.drivers.rows import Row, Rows

# HTCondor has no attribute that could hold a token and that an owner or a transform cannot change.
# So there are two marks, and no row is certain. The first is the path of what the job runs.
_SCRIPT = re.compile(r"script=`printf.*/submissions/(\w+)/[\w-]+$")
_NAME = "JobdName"
_GARBLED = r"[\x00-\x1f\x7f\ufffd]"
ATTRIBUTES = ",".join(("ClusterId", "ProcId", "Owner", "Arguments", _NAME, *states.ATTRIBUTES))


class Key(NamedTuple):
    """What an attempt's record in the history has to show."""

    token: str
    owner: str
    slot: int
    cluster: str | None  # None if its id was never heard.


def read_rows(ads: Iterable[Ad], instance: str) -> Rows[Ad]:
    rows, doubt = [], None
    for ad in ads:
        cluster, slot, owner = ad.whole("ClusterId"), ad.whole("ProcId"), ad.text("Owner")
        # A garbled owner would pass for another user, and jobd's own job for gone.
        if cluster is None or slot is None or not owner or re.search(_GARBLED, owner):
            doubt = "HTCondor lists a job with no id or no owner"
            continue
        script = _SCRIPT.search(ad.text("Arguments") or "")
        marks = (script and job_name(script[1]), ad.text(_NAME))
        token = next(filter(None, (token_in(mark or "", instance) for mark in marks)), None)
        row = Row(
            job=str(cluster), slot=slot, native_id=f"{cluster}.{slot}", owner=owner, token=token,
            progress=states.progress(ad), facts=ad,
        )  # fmt: skip
        rows.append(row)
    return Rows(rows, doubt=doubt)


def by_key(rows: Iterable[Row[Ad]]) -> dict[Key, Row[Ad]]:
    """Each is there with its id and without."""
    return {
        Key(row.token or "", row.owner, row.slot or 0, cluster): row
        for row in rows
        for cluster in (row.job, None)
    }


def marked(prefix: str) -> str:
    """A constraint for the jobs whose tokens begin so."""
    patterns = {_NAME: f"^{job_name(prefix)}", "Arguments": f"/submissions/{prefix}"}
    return " || ".join(
        f"regexp({quoted(each)}, {name}) =?= true" for name, each in patterns.items()
    )


def of_records(keys: Iterable[Key], instance: str) -> list[tuple[str, int]]:
    """Constraints for just these, each with the number of them that it covers."""
    slots = defaultdict[str, list[str]](list)
    for token, owner, slot, cluster in keys:
        job = f"ClusterId == {cluster}" if cluster else f"({marked(token)})"
        slots[f"{job} && Owner =?= {quoted(owner)}"].append(str(slot))
    terms = {f"({job} && {among('ProcId', each)})": len(each) for job, each in slots.items()}
    return [
        (f"({'||'.join(run)}) && ({marked(instance)})", sum(map(terms.__getitem__, run)))
        for run in chunks(terms)
    ]
