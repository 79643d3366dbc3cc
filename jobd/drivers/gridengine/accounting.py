"""Reading qacct. It explains ends, and never decides one: it has jobs that are still queued."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress

from jobd.drivers.batch import succeeded
from jobd.drivers.contract import Ending, Outcome
from jobd.host.commands import Completed
from jobd.wire.views import Usage

Key = tuple[str, str, str]  # The native id, the owner and the name, since ids are reused.

CLOCK_SLACK = 900.0  # Covers late records, and clocks that differ.
_LIMIT = 37
_AFTER_THE_JOB = 100  # Its script died of a signal.


def records(done: Completed, sent_at: Mapping[Key, float]) -> dict[Key, Outcome]:
    """Each job's last, without any that cannot be understood.

    People reuse names too, so the record of a job in `sent_at` has to be from that time.
    """
    if done.status == 1 and re.search("(job id|job name|owner) .* not found", done.stderr):
        return {}
    found = {}
    for block in re.split("^=+$", succeeded(done).stdout, flags=re.MULTILINE):
        fields = dict(re.findall(r"^(\w+) +(.*?) *$", block, re.MULTILINE))
        with suppress(KeyError, ValueError):
            job = f"{fields['jobnumber']}.{fields['taskid']}".removesuffix(".undefined")
            key = job, fields["owner"], fields["jobname"]
            if key not in sent_at or _was_sent(fields, sent_at[key]):
                found[key] = _outcome(fields)
    return found


def _was_sent(fields: dict[str, str], at: float) -> bool:
    for form in ("%a %b %d %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S"):
        with suppress(ValueError):
            shown = time.strptime(fields["qsub_time"].partition(".")[0], form)
            # The hour that a change of clocks repeats has two meanings.
            readings = (time.mktime((*shown[:8], summer)) for summer in (-1, 0, 1))
            return any(abs(each - at) <= CLOCK_SLACK for each in readings)
    return False


def _outcome(fields: dict[str, str]) -> Outcome:
    number, _, words = (part.strip() for part in fields["failed"].partition(":"))
    failed, status = int(number), int(fields["exit_status"].partition(" ")[0])
    # The unit that is printed on ru_maxrss is too small by a factor of 1024.
    peak = round(_amount(fields["ru_maxrss"]) * 1024)
    usage = Usage(_amount(fields["cpu"]), _amount(fields["ru_wallclock"]), peak or None)
    code, signal = (None, status - 128) if 128 < status <= 192 else (status, None)
    if failed == _LIMIT:
        ending = Ending.OUT_OF_MEMORY if _outgrew_its_memory(fields) else Ending.TIME_LIMIT
        return Outcome(ending, code, signal, f"Grid Engine: {words}", usage)
    if failed not in (0, _AFTER_THE_JOB):
        return Outcome(Ending.FAILED, message=f"Grid Engine: failed {failed}, {words}", usage=usage)
    how = f"signal {signal}" if signal else f"exit {code}"
    ending = Ending.FAILED if status or failed else Ending.COMPLETED
    return Outcome(ending, code, signal, f"Grid Engine: {how}", usage)


def _outgrew_its_memory(fields: dict[str, str]) -> bool:
    """One code stands for every limit, so only the figures tell which it was."""
    limit = re.search(r"\bh_vmem=([0-9.]+[KMGTkmgt]?)", fields.get("category", ""))
    if limit is None:
        return False
    # qacct rounds.
    return _amount(fields["maxvmem"]) * 1.001 >= _amount(limit[1]) * int(fields["slots"])


def _amount(text: str) -> float:
    """From `4s`, `105.191MB` or `2G`. Small letters count in thousands."""
    if not (found := re.fullmatch(r"([0-9.]+)([KMGTkmgt]?)[Bs]?", text)):
        raise ValueError(text)
    number, unit = float(found[1]), found[2]
    power = "KMGT".index(unit.upper()) + 1 if unit else 0
    return number * float(1000 if unit.islower() else 1024) ** power
