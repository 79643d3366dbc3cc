"""Reading what condor_submit and the commands that act on jobs print."""

import re
from collections.abc import Sequence

from jobd.drivers.batch import succeeded
from jobd.drivers.contract import Lasting, Refused, Unknown
from jobd.host.commands import Completed

_CAPPED = "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER"
# Tried in order. After any other words, the schedd may have taken the job.
_COMPLAINTS = (
    # These quote the user's text or the site's, which could pass for any of the others.
    (Lasting.FOR_GOOD, "Parse error|on Line [0-9]+ of submit file|Notification must be"),
    (Lasting.FOR_GOOD, f"Failed to commit job submission.*\nERROR: (?!{_CAPPED})"),
    (Lasting.FOR_NOW, "Can't find address|Failed to connect to local queue manager"),
    (Lasting.FOR_NOW, "MAX_JOBS_(SUBMITTED|PER_OWNER)"),
    (Lasting.FOR_GOOD, "MAX_JOBS_PER_SUBMISSION|submit requirement|not permitted|invalid"),
)
_TOO_LATE = re.compile("not found|already (marked for removal|completed)")


def submitted(done: Completed, count: int) -> int | Refused | Unknown:
    """The new cluster's id, if there is one."""
    clusters = re.findall(r"^([1-9][0-9]*)\.0 - \1\.([0-9]+)$", done.stdout, re.MULTILINE)
    if done.status == 0:
        if [int(last) for _, last in clusters] == [count - 1]:
            return int(clusters[0][0])
        return Unknown(
            f"condor_submit did not print the ids of {count} jobs: {done.stdout[:200]!r}"
        )
    if done.status > 0 and not clusters:
        hint = "; check `owners` in the backend's table" if "active owner" in done.stderr else ""
        for lasting, words in _COMPLAINTS:
            if re.search(words, done.stderr, re.IGNORECASE):
                capped = lasting is Lasting.FOR_NOW and _CAPPED in done.stderr
                return Refused(done.complaint + hint, lasting, capped)
    return Unknown(done.complaint)


def warning(done: Completed) -> str | None:
    """What condor_submit said of a description that it took."""
    return f"condor_submit: {words}" if (words := " ".join(done.stderr.split())[:600]) else None


def rehearsed(done: Completed) -> Refused | str | None:
    """For `-dry-run`, which does not ask the schedd."""
    if done.status > 0 and "ERROR" in done.stderr:
        return Refused(done.complaint)
    return warning(succeeded(done))


def refusals(done: Completed, ids: Sequence[str], cancelling: bool) -> dict[str, str]:
    """By id. The exit status is 0 if the command worked for any of them."""
    lines = re.findall(r"^(.*\b[Jj]ob ([0-9]+\.[0-9]+)\b.*)$", done.stderr, re.MULTILINE)
    named = {native_id: line for line, native_id in lines}
    ended = {each for each, line in named.items() if cancelling and _TOO_LATE.search(line)}
    if done.status != 0:
        return dict.fromkeys(set(ids) - ended, done.complaint)
    return {each: f"{done.program}: {named[each]}" for each in (named.keys() - ended) & set(ids)}
