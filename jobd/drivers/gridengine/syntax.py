"""The options in a script and in qsub's files, split into words as qsub splits them."""

import os
import re
from collections.abc import Iterator, Mapping

from jobd.drivers.gridengine.options import Option, from_groups
from jobd.wire.directives import single_line

_FLAGS = ("clear", "cwd", "h", "hard", "help", "notify", "soft", "terse", "V", "verify")
_WITH_A_VALUE = (
    "@", "A", "a", "ac", "ar", "b", "C", "c", "ckpt", "dc", "dl", "e", "hold_jid", "hold_jid_ad",
    "i", "j", "js", "jsv", "l", "M", "m", "masterq", "N", "now", "o", "P", "p", "pty", "q", "R",
    "r", "S", "sc", "shell", "sync", "t", "tc", "v", "w", "wd",
)  # fmt: skip
_VALUES = dict.fromkeys(_FLAGS, 0) | dict.fromkeys(_WITH_A_VALUE, 1) | {"pe": 2}
_OPTION = re.compile(r"-([A-Za-z]\w*|@)")
_DEEPEST = 5
_MOST_OPTIONS = 10_000


class Files:
    """Expands `-@`, from the texts that `defaults.read` gave."""

    def __init__(self, texts: Mapping[str, str], cwd: str) -> None:
        self._texts = texts
        self._cwd = cwd

    def options_in(self, path: str, depth: int = 0) -> list[Option]:
        if path not in self._texts:
            raise ValueError(f"-@: cannot read {path}")
        if depth > _DEEPEST:
            raise ValueError(f"-@: {path} includes itself, or too many others")
        try:
            return self.options_of(self._texts[path].split("\n"), depth + 1)
        except ValueError as error:
            raise ValueError(str(error) if depth else f"{path}: {error}") from None

    def options_of(self, lines: list[str], depth: int = 0) -> list[Option]:
        options: list[Option] = []
        for line in lines:  # `-soft` lasts only to the end of its own.
            for option in from_groups(_grouped(_words(line))):
                path = os.path.join(self._cwd, option.value)
                options += self.options_in(path, depth) if option.name == "@" else [option]
                if len(options) > _MOST_OPTIONS:
                    raise ValueError(f"there may be at most {_MOST_OPTIONS:,} options")
        return options


def _words(line: str) -> list[str]:
    """A comment begins even between quotes. Every quote is dropped, and nothing escapes one."""
    text = single_line("option", line.partition("#")[0].strip())
    words = re.findall(r"""(?:"[^"]*"?|'[^']*'?|[^ \t])+""", text)
    return [re.sub("[\"']", "", word) for word in words]


def _grouped(words: list[str]) -> Iterator[list[str]]:
    at = 0
    while at < len(words):
        if not _OPTION.fullmatch(words[at]):
            raise ValueError(f"{words[at]!r} is not a qsub option")
        name, start = words[at][1:], at + 1
        at = start + _VALUES.get(name, 0)
        if at > len(words):
            raise ValueError(f"-{name} needs a value")
        # Other versions have more options, which qsub will judge.
        while name not in _VALUES and at < len(words) and not _OPTION.fullmatch(words[at]):
            at += 1
        yield [name, *words[start:at]]
