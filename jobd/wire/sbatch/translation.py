"""The `#BSUB` and `#PBS` lines that sbatch reads as options of its own."""

import getopt
import re
from collections.abc import Iterator

from jobd.wire.directives import find_directives
from jobd.wire.sbatch.syntax import Option, words_of

_MOST_OTHER_LINES = 100  # sbatch looks no further, not counting comments.
_BSUB = {
    "-c": "chdir", "-e": "error", "-J": "job-name", "-o": "output", "-q": "partition", "-W": "time",
}  # fmt: skip
_PBS = {
    "-a": "begin", "-A": "account", "-d": "chdir", "-e": "error", "-J": "array", "-M": "mail-user",
    "-N": "job-name", "-o": "output", "-p": "nice", "-q": "partition", "-t": "array", "-w": "chdir",
}  # fmt: skip
_PBS_MAIL = {"b": "BEGIN", "e": "END", "a": "FAIL"}
_PBS_RESOURCES = {
    "cput": "time", "pcput": "time", "walltime": "time", "nice": "nice", "proc": "constraint",
    "select": "nodes", "ncpus": "mincpus", "mpiprocs": "ntasks-per-node",
}  # fmt: skip
# The first three can be parts of a `select`, and so end at a colon.
_RESOURCE = re.compile(r"(?i:(select|ncpus|mpiprocs))=([^:]*)|(\w+)=([^,]*)")


def translated(script: str, export: str | None) -> list[Option] | None:
    """None if it has neither kind. `export` is the value so far, to which `#PBS -v` adds."""
    others = re.finditer("(?m)^(?!#)", script)
    end = next((found.start() for n, found in enumerate(others) if n == _MOST_OTHER_LINES), None)
    try:
        if lines := find_directives(script[:end], "#BSUB"):
            return list(_from_bsub([word for each in lines for word in words_of(each.text)]))
        if lines := find_directives(script[:end], "#PBS"):
            return list(_from_pbs([word for each in lines for word in words_of(each.text)], export))
    except getopt.GetoptError as error:
        why = "add `#SBATCH --ignore-pbs` to pass over such lines"
        raise ValueError(f"sbatch reads #BSUB and #PBS lines too: {error.msg}; {why}") from None
    return None


def _pairs(words: list[str], letters: str) -> list[tuple[str, str]]:
    pairs, rest = getopt.getopt(words, letters)
    if rest:
        raise getopt.GetoptError(f"{rest[0]!r} is not an option")
    return pairs


def _from_bsub(words: list[str]) -> Iterator[Option]:
    words = ["-c" if word == "-cwd" else word for word in words]
    for flag, value in _pairs(words, "c:e:J:m:M:n:o:q:W:x"):
        match flag:
            case "-m":
                yield Option("nodelist", value.replace(" ", ","))
            case "-M":
                yield Option("mem-per-cpu", f"{value}K" if value[-1:].isdigit() else value)
            case "-n":
                yield Option("ntasks", value.rpartition(",")[2])
            case "-x":
                yield Option("exclusive")
            case _:
                yield Option(_BSUB[flag], value)


def _from_pbs(words: list[str], export: str | None) -> Iterator[Option]:
    for flag, value in _pairs(words, "a:A:c:C:d:e:hIj:J:k:l:m:M:N:o:p:q:r:S:t:u:v:VW:w:z"):
        name, _, setting = value.partition("=")
        match flag:
            case "-h":
                yield Option("hold")
            case "-l":
                yield from _resources(value)
            case "-m":
                kinds = [kind for letter, kind in _PBS_MAIL.items() if letter in value.lower()]
                yield Option("mail-type", "NONE" if "n" in value.lower() else ",".join(kinds))
            case "-v":
                export = f"{export},{value}" if export else value
                yield Option("export", export)
            case "-W" if name.lower() in ("umask", "depend"):
                yield Option("umask" if name.lower() == "umask" else "dependency", setting)
            case _ if flag in _PBS:
                yield Option(_PBS[flag], value)


def _resources(text: str) -> Iterator[Option]:
    asked = {(a or c).lower(): b or d for a, b, c, d in _RESOURCE.findall(text)}
    for name, value in asked.items():
        if name in _PBS_RESOURCES:
            yield Option(_PBS_RESOURCES[name], value)
        elif name in ("mem", "file"):
            yield Option("mem" if name == "mem" else "tmp", re.sub("[bB]$", "", value))
        elif name == "nodes":
            yield from _nodes(value)
    cpus, tasks = _number(asked.get("ncpus", "")), _number(asked.get("mpiprocs", ""))
    if "select" in asked and cpus > tasks > 0:
        yield Option("cpus-per-task", str(cpus // tasks))
    wants_one = asked.get("accelerator", "").lower().startswith("true")
    if gpus := _number(asked.get("naccelerators", "")) or int(wants_one):
        yield Option("gres", f"gpu:{gpus}")


def _nodes(text: str) -> Iterator[Option]:
    """From the like of `2:ppn=4+big`. sbatch takes any word for a host's name."""
    count, each, hosts = 0, 0, []
    for part in re.split("[+:]", text):
        if part.startswith("gpus="):
            yield Option("gpus-per-node", part.removeprefix("gpus="))
        elif part.startswith("ppn="):
            each += _number(part.removeprefix("ppn="))
        elif part[:1].isalpha():
            hosts.append(part)
        else:
            count += _number(part)
    values = {"nodes": count, "ntasks": each * (count or 1), "nodelist": ",".join(hosts)}
    yield from (Option(name, str(value)) for name, value in values.items() if value)


def _number(text: str) -> int:
    return int(digits[0]) if (digits := re.match("[0-9]{1,9}", text)) else 0
