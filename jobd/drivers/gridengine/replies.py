"""Reading what Grid Engine's commands print when they are asked to act, and its XML."""

import re
from xml.etree import ElementTree

from jobd.drivers.batch import succeeded
from jobd.drivers.contract import DriverError, Lasting, Refused, Unknown
from jobd.host.commands import Completed

# It is the bare id where sge_request has -terse, which also hides qsub's warnings.
_ID = (
    r"(?:Your job(?:-array)? )?([1-9][0-9]*)(?:\.[0-9]+-[0-9]+:[0-9]+)?"
    r'(?: \(".*"\) has been submitted)?'
)
_CAPPED = "only [0-9]+ jobs are allowed per user"
# Tried in order. None means that the master may have taken the job.
_COMPLAINTS = (
    (None, "commlib|unable to (send|contact)|failed receiving|error reading answer|got .*timeout"),
    (Lasting.FOR_NOW, "only [0-9]+ jobs are allowed|JSV temporarily|cell directory|SGE_ROOT"),
    # qsub passes on a JSV's own words, and not whether it refused for now or for good.
    (Lasting.UNCLEAR, r"more than [0-9]+ tasks|try again|\blater\b"),
    (
        Lasting.FOR_GOOD,
        "no suitable queues|unknown|does not exist|denied|rejected|invalid|not allowed|is not an? "
        "|wrong|must be|object ?name|unable to read script|^qsub: ",
    ),
    (Lasting.UNCLEAR, "unable to run job"),
)
# What qdel, qalter and qmod say of a job that needs nothing more. Their status does not tell.
_DONE = re.compile(
    "has (deleted|registered)|already|does not exist|invalid queue or job|modified|sets "
    "|suspended job|cleared error|not in error|changed state"
)


def submitted(done: Completed) -> str | Refused | Unknown:
    """The new job's id, if there is one. Outages and refusals differ only in their words."""
    ids: list[str] = re.findall(f"^{_ID}$", done.stdout, re.M)
    if done.status == 0:
        return ids[0] if len(ids) == 1 else Unknown(f"qsub printed no id: {done.stdout[:200]!r}")
    if done.status > 0 and not ids:
        capped = re.search(_CAPPED, done.stderr) is not None
        for lasting, words in _COMPLAINTS:
            if re.search(words, done.stderr, re.IGNORECASE | re.MULTILINE):
                why = done.complaint
                return Refused(why, lasting, capped) if lasting else Unknown(why)
    return Unknown(done.complaint)


def warning(done: Completed) -> str | None:
    """What a qsub that succeeded has said besides, or a JSV through it."""
    usual = f"{_ID}|verification: found .*"
    lines = (line.strip() for line in f"{done.stderr}\n{done.stdout}".splitlines())
    return "; ".join(line for line in lines if line and not re.fullmatch(usual, line)) or None


def plain_name(name: str) -> str:
    """The XML has this one escape wrong."""
    return name.replace("%lt;", "<")


def acted(done: Completed) -> None:
    """Raises unless every job was dealt with, or had already left."""
    lines = (done.stdout + done.stderr).splitlines()
    complaints = "\n".join(line for line in lines if line.strip() and not _DONE.search(line))
    if done.status != 0 and (complaints or not lines):
        raise DriverError(Completed(done.program, done.status, "", complaints).complaint)


def document(done: Completed, *roots: str) -> ElementTree.Element:
    """Raises unless it is whole, and of one of those kinds: an outage, too, is sent as XML."""
    # What jobs' authors wrote is printed even where XML forbids it, and some versions print `<>`.
    text = re.sub("[\x00-\x08\x0b-\x1f\ufffe\uffff]|</?>", "", succeeded(done).stdout)
    # Once the master has been restarted, each running task comes as `<JATASK:   37.>`.
    text = re.sub("(</?JATASK):[^<>]*>", r"\1>", text)
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise DriverError(f"{done.program}'s answer is not whole XML: {error}") from None
    if root.tag not in roots:
        why = root.findtext(".//AN_text") or f"its answer is an unexpected <{root.tag}>"
        raise DriverError(f"{done.program}: {why}")
    return root
