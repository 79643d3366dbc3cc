"""sbatch. It carries out the options about the submission, and the daemon those about the job."""

import os
import re
import sys

from jobd.cli import spec_files, spec_options
from jobd.cli.command import Failure
from jobd.cli.connect import Daemon
from jobd.cli.slurm import daemon, dependencies
from jobd.cli.slurm.arguments import Answered
from jobd.cli.slurm.jobs import LABELS, REMEMBERED
from jobd.client import batches, sharing, waiting
from jobd.client.connection import Json
from jobd.client.discovery import Sharing
from jobd.client.steps import run as carry_out
from jobd.wire.errors import JobdError
from jobd.wire.sbatch import environment, request, syntax
from jobd.wire.sbatch.lookalikes import LOOK_ALIKES_FOLDER
from jobd.wire.sbatch.syntax import Option
from jobd.wire.states import State
from jobd.wire.text import script_fields
from jobd.wire.units import parse_array

USAGE = """\
Usage: sbatch [OPTIONS] [SCRIPT [ARG...]]
       sbatch [OPTIONS] --wrap COMMAND
This is jobd's look-alike. It takes sbatch's options, and gives the job to jobd.
--clusters names one of jobd's backends."""

_BACKEND = "JOBD_SLURM_BACKEND"
_BAD_OPTION = 255
# In a job that calls sbatch, these describe that job and not the new one.
_OF_THE_CALLER = (
    r"SLURMD?_(ARRAY|CONF$|CPU|EXPORT|GPU|JOB|LOCALID|MEM|NNODES|NODE|NPROCS|NTASKS|OPEN|PROCID"
    r"|RESTART|STEP|SUBMIT|TASK)"
)
_CARRIED_OUT_HERE = {
    "clusters", "dependency", "export-file", "hold", "kill-on-invalid-dep", "parsable", "quiet",
    "test-only", "verbose", "wait", "wrap",
}  # fmt: skip

Given = dict[str, str | None]


def run(words: list[str]) -> int:
    try:
        script, arguments, options = _read(words)
        given = dict(options)
        array = request.array_in(given["array"] or "") if "array" in given else None
    except ValueError as error:
        raise Failure(str(error), _BAD_OPTION) from None
    indices, throttle = parse_array(array) if array else (None, None)

    if (given.get("kill-on-invalid-dep") or "").lower() == "no":
        daemon.tell("--kill-on-invalid-dep=no is ignored; `jobd retry` brings such a job back")
    connected = daemon.connect()
    name = given.get("job-name") or script["script_name"]
    remembered = {each: given.get(each) for each in REMEMBERED} | {"throttle": throttle}
    spec = {
        **script,
        **_surroundings(connected, given),
        **dependencies.fields(connected, given.get("dependency") or "", name, indices),
        "command": arguments,
        "sbatch": [_word(each) for each in options if each.name not in _CARRIED_OUT_HERE],
        "labels": LABELS | {f"sbatch.{k}": str(v)[:4096] for k, v in remembered.items() if v},
        "backend": given.get("clusters") or os.environ.get(_BACKEND) or None,
        "hold": "hold" in given,
        "dry_run": "test-only" in given,
        "key": f"sbatch/{os.urandom(16).hex()}",  # So a request whose reply is lost is repeated.
    }
    receipt = _send(connected, spec, quiet="quiet" in given)
    if "test-only" in given:
        daemon.tell(f"Job would be submitted to the backend {receipt['plans'][0]['backend']}")
        return 0
    [ids] = receipt["ids"]
    if "quiet" not in given:
        print(_announcement(ids.partition("-")[0], given), flush=True)
    return _wait(connected, ids) if "wait" in given else 0


def _read(words: list[str]) -> tuple[Json, list[str], list[Option]]:
    """The script's fields, its arguments, and the options from every source."""
    typed, rest = syntax.leading(words, strict=True)
    _check(typed)
    rest = rest[1:] if rest[:1] == ["--"] else rest
    if (command := dict(typed).get("wrap")) is not None:
        if rest:
            raise Failure("Script arguments not permitted with --wrap option", 1)
        script = script_fields(os.fsencode(f"#!/bin/sh\n{command}\n")) | {"script_name": "wrap"}
        lines = ""
    else:
        script = _script(rest[0] if rest else "-")
        # The daemon mends its copy. A byte-order mark would make the first line a command.
        lines = re.sub(r"\r\n?", "\n", script["script"][script["script"].index("#!") :])
    later = request.overridden(list(environment.defaults(os.environ).values()), typed)
    read = request.of_script(lines, later)
    _check(read.options)
    for notice in read.notices:
        daemon.tell(notice)
    return script, rest[1:], read.options


def _check(options: list[Option]) -> None:
    for name, value in options:
        if name in ("help", "usage", "version"):
            raise Answered(name)
        if name not in syntax.KNOWN and name != "umask":  # Only a `#PBS` line can give that.
            raise ValueError(f"unrecognized option '--{name}'")
        if value is None and name in syntax.WITH_VALUE:
            raise ValueError(f"option '--{name}' requires an argument")
        if name != "wrap" and re.search("[\udc80-\udcff]", value or ""):
            raise ValueError(f"the value of --{name} is not valid UTF-8")
        if name == "time" and not syntax.is_time(value or ""):
            raise ValueError("Invalid --time specification")


def _script(path: str) -> Json:
    try:
        fields = spec_files.read_script(path)
    except Failure as error:
        raise Failure(str(error), 1) from None
    if not fields["script"].strip():
        raise Failure("Batch script is empty!", 1)
    if not re.match("(\ufeff|\xef\xbb\xbf)?#!", fields["script"]):
        why = "The first line must start with #! followed by the path to an interpreter."
        raise Failure(f"This does not look like a batch script. {why}", 1)
    fields.pop("name", None)
    return {"script_name": "sbatch"} | fields


def _word(option: Option) -> str:
    return f"--{option.name}" if option.value is None else f"--{option.name}={option.value}"


def _surroundings(connected: Daemon, given: Given) -> Json:
    if carry_out(sharing.of(connected.link)) == Sharing.NONE:
        return {}
    if path := given.get("export-file"):
        is_descriptor = re.fullmatch("[0-9]{1,9}", path)
        try:
            with open(int(path) if is_descriptor else path, errors="replace") as file:
                env = environment.from_file(file.read())
        except OSError as error:
            raise Failure(f"cannot read --export-file {path}: {error.strerror}", 1) from None
    else:
        env = spec_options.environment()
    if "SLURM_JOB_ID" in env:
        env = {name: value for name, value in env.items() if not re.match(_OF_THE_CALLER, name)}
    here, address = os.getcwd(), connected.link.address
    own = daemon.way_back(connected)
    own[LOOK_ALIKES_FOLDER] = os.path.dirname(os.path.realpath(sys.argv[0]))
    return {"cwd": here, "submit_dir": here, "base_env": env, "env": own, **address.surroundings()}


def _send(connected: Daemon, spec: Json, quiet: bool) -> Json:
    batch = {"defaults": spec, "jobs": [{}]}
    try:
        with daemon.needing_todays_daemon():
            sending = batches.send(connected.link, dict, batch, daemon.tell, repeatable=True)
            receipt = carry_out(sending)
    except TimeoutError as error:
        raise Failure(f"{error}; look at squeue before you submit this again", 1) from None
    except JobdError as error:
        raise Failure(f"Batch job submission failed: {error.message}", 1) from None
    for notice in () if quiet else receipt["notices"]:
        if not notice.startswith("its key"):
            daemon.tell(notice)
    return receipt


def _announcement(job: str, given: Given) -> str:
    cluster = given.get("clusters")
    if "parsable" in given:
        return f"{job};{cluster}" if cluster else job
    return f"Submitted batch job {job}" + (f" on cluster {cluster}" if cluster else "")


def _wait(connected: Daemon, ids: str) -> int:
    """Returns the highest exit code. An end without one counts as 1."""
    lasting = Daemon(connected.link.persisting())
    counts = carry_out(waiting.until_final(lasting.link, {"ids": ids}))["counts"]
    unhappy = [state for state in counts if state != State.SUCCEEDED]
    jobs = lasting.jobs({"ids": ids, "state": unhappy}) if unhappy else ()
    return max((1 if job["signal"] else job["exit_code"] or 1 for job in jobs), default=0)
