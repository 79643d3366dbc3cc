"""scancel. It returns once the request is stored, and squeue lists a job until it is gone."""

from jobd.cli.command import Failure
from jobd.cli.slurm import arguments, daemon, filters
from jobd.cli.slurm.arguments import Given
from jobd.cli.slurm.jobs import states_in
from jobd.client import waiting
from jobd.client.steps import run as carry_out
from jobd.wire.units import format_ids, parse_signal

USAGE = """\
Usage: scancel [-Qv] [--me] [-u USER] [-n NAME] [-p PARTITION] [-t STATE] [-A ACCOUNT] [-q QOS]
               [-w NODES] [-M BACKENDS] [{-b | -f} -s SIGNAL] [JOB[_TASK]...]
This is jobd's look-alike. It cancels jobd's jobs, which squeue lists until they are gone."""

_OPTIONS = """user/u= me name/n= jobname= partition/p= state/t= account/A= qos/q= nodelist/w=
    signal/s= batch/b full/f quiet/Q ctld/c hurry/H"""


def run(words: list[str]) -> int:
    given, rest = arguments.read(words, _OPTIONS)
    signal, named = _signal(given), daemon.ids_in(rest)
    has_filter = any(name in given for name in filters.NAMES if name != "clusters")
    if not (named or has_filter):
        raise Failure("No job identification provided", 1)
    if steps := [word for word in rest if "." in word and not word.endswith(".batch")]:
        raise Failure(f"{steps[0]} is a step, and jobd's look-alike knows only whole jobs", 1)
    states = states_in(given.get("state", "all"))

    connected = daemon.connect()
    found = daemon.find(connected, named)
    jobs = daemon.all_of(found) if named else daemon.listed(connected, {"state": daemon.UNFINISHED})
    jobs = filters.matching(connected, jobs, given, surely=True)
    ids = {job.id for job in jobs if job.state in states and not job.has_ended}

    errors = {}
    # As in Slurm, a plain cancel of a job that is not there is no error.
    if signal or has_filter:
        missed = (each for each in named if ids.isdisjoint(job.id for job in found.get(each, ())))
        errors = dict.fromkeys(() if "quiet" in given else missed, "Invalid job id specified")
    if ids:
        operation, options = ("signal", {"signal": signal}) if signal else ("cancel", {})
        # A cancel is safe to repeat after a lost reply, but a signal is not.
        select = {"ids": format_ids(ids)}
        results = carry_out(waiting.change(connected.link, operation, select, options, not signal))
        errors |= {each["id"]: each["error"]["message"] for each in results if each.get("error")}
    for job, message in errors.items():
        daemon.tell(f"error: Kill job error on job id {job}: {message}")
    return 1 if errors else 0


def _signal(given: Given) -> str | None:
    """None for a cancel."""
    try:
        if (signal := parse_signal(given.get("signal", "KILL"))) == "KILL":
            return None
    except ValueError as error:
        raise Failure(str(error), 1) from None
    if not given.keys() & {"batch", "full"}:
        # Slurm would spare the script, and most scripts die of a signal that they do not expect.
        raise Failure("jobd can signal a job's script, but not its steps; add --batch", 1)
    return signal
