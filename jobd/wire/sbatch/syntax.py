"""Reading options as sbatch does."""

import re
from collections import namedtuple
from collections.abc import Iterable, Iterator

from jobd.wire.directives import single_line

_SHORT_WITH_VALUE = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "i": "input", "J": "job-name", "L": "licenses", "M": "clusters",
    "m": "distribution", "N": "nodes", "n": "ntasks", "o": "output", "p": "partition", "q": "qos",
    "S": "core-spec", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SHORT_FLAGS = {
    "H": "hold", "h": "help", "k": "no-kill", "O": "overcommit", "Q": "quiet",
    "s": "oversubscribe", "V": "version", "v": "verbose", "W": "wait",
}  # fmt: skip
_ALIASES = {"workdir": "chdir", "cluster": "clusters"}
# These never take the next word: they have no value, or it has to follow `=`.
_SELF_CONTAINED = {
    *_SHORT_FLAGS.values(), "consolidate-segments", "contiguous", "exclusive", "external",
    "get-user-env", "ignore-pbs", "nice", "no-requeue", "oom-kill-step", "parsable", "propagate",
    "reboot", "requeue", "resv-ports", "spread-job", "spread-segments", "stepmgr", "test-only",
    "usage", "use-min-nodes",
}  # fmt: skip
WITH_VALUE = {
    *_SHORT_WITH_VALUE.values(), *_ALIASES, "bb", "bbf", "cluster-constraint", "comment",
    "cpus-per-gpu", "export", "export-file", "extra", "gid", "gpus-per-node", "gpus-per-socket",
    "gpus-per-task", "gres", "mail-type", "mem", "mem-per-cpu", "mem-per-gpu", "open-mode",
    "signal", "uid", "wrap", "acctg-freq", "batch", "container", "container-id", "cores-per-socket",
    "cpu-freq", "deadline", "delay-boot", "gpu-bind", "gpu-freq", "gres-flags", "hint",
    "kill-on-invalid-dep", "mail-user", "mcs-label", "mem-bind", "mincpus", "network",
    "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-node", "ntasks-per-socket", "power", "prefer",
    "priority", "profile", "reservation", "resources", "runtime", "segment", "sockets-per-node",
    "switches", "tasks-per-node", "thread-spec", "threads-per-core", "time-min", "tmp", "tres-bind",
    "tres-per-task", "wait-all-nodes", "wckey",
}  # fmt: skip
KNOWN = _SELF_CONTAINED | WITH_VALUE
_SEPARATORS = (":", "hetjob", "packjob")
_TIME = r"(?i)([0-9]{1,10}-)?[0-9]{1,10}(:[0-9]{1,10}){0,2}|-1|infinite|unlimited"
_PIECE = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(\s+|#.*)|(.)""")


class Option(namedtuple("Option", "name value", defaults=[None])):
    name: str  # The long one.
    value: str | None

    def __str__(self) -> str:
        """As it stands in an `#SBATCH` line."""
        if self.value is None:
            return f"--{self.name}"
        if re.fullmatch(r"[^\s\"'\\#]+", self.value):
            return f"--{self.name}={self.value}"
        escaped = re.sub(r'["\\]', r"\\\g<0>", self.value)
        return f'--{self.name}="{escaped}"'


def words_of(line: str) -> list[str]:
    """A directive's words. Unlike a shell, sbatch starts a comment in the middle of a word too."""
    words = [""]
    for escaped, double, single, gap, plain in _PIECE.findall(single_line("option", line)):
        if plain in ("'", '"'):
            raise ValueError(f"cannot read {line!r}: no closing quotation")
        if gap:
            words.append("")
        else:
            words[-1] += escaped + re.sub(r"\\(.)", r"\1", double + single) + plain
    return list(filter(None, words))


def is_time(text: str) -> bool:
    """Whether `--time` takes it."""
    return bool(re.fullmatch(_TIME, text))


def parse(words: Iterable[str], strict: bool = False) -> list[Option]:
    """Raises ValueError. Options that are not known here are left for sbatch to judge.

    Unless `strict`, an optional value may be a word of its own, as in `--nice 5`.
    """
    options, rest = leading(words, strict)
    if rest:
        raise ValueError(f"{rest[0]!r} is not an sbatch option")
    return options


def leading(words: Iterable[str], strict: bool) -> tuple[list[Option], list[str]]:
    """The options, and the words from the first that is none."""
    rest, options = list(words)[::-1], []
    while rest:
        word = rest.pop()
        if long := re.fullmatch(r"--([A-Za-z0-9][\w-]*)(?:=(.*))?", word, re.ASCII | re.DOTALL):
            name, value = _full_name(long[1]), long[2]
            if value is None and rest and _takes(name, rest[-1], strict):
                value = rest.pop()
            options.append(Option(name, value))
        elif re.match("-[A-Za-z]", word):
            options += _short_options(word, rest)
        elif word.lower() in _SEPARATORS:
            raise ValueError("jobd cannot follow a heterogeneous job")
        else:
            return options, [word, *rest[::-1]]
    return options, []


def _takes(name: str, word: str, strict: bool) -> bool:
    if strict and name in KNOWN:
        return name in WITH_VALUE
    return not re.match(r"-\D", word) and word not in _SEPARATORS


def _full_name(given: str) -> str:
    names = [given] if given in KNOWN else [name for name in KNOWN if name.startswith(given)]
    meanings = sorted({_ALIASES.get(name, name) for name in names})
    if len(meanings) > 1:
        raise ValueError(f"--{given} could mean --{' or --'.join(meanings)}")
    return meanings[0] if meanings else given


def _short_options(word: str, words: list[str]) -> Iterator[Option]:
    """Flags can share a dash, as in `-Hvp debug`. A value may come off the end of `words`."""
    for end, letter in enumerate(word[1:], 2):
        if letter in _SHORT_FLAGS:
            yield Option(_SHORT_FLAGS[letter])
        elif letter not in _SHORT_WITH_VALUE:
            raise ValueError(f"sbatch has no option -{letter}")
        elif word[end:] or words:
            yield Option(_SHORT_WITH_VALUE[letter], word[end:] or words.pop())
            return
        else:
            raise ValueError(f"-{letter} needs a value")
