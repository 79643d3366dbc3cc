"""What a command is made of. Options and examples are data, so help is generated from them."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from jobd.wire.units import parse_duration

TYPE_CHECKING = False  # This spares every command from importing `typing`.
if TYPE_CHECKING:
    from typing import Any, NoReturn

Args = argparse.Namespace

# These are other batch systems' names for jobd's options.
_ELSEWHERE = {
    "--time": "--time-limit", "-t": "--time-limit", "--partition": "--queue", "-p": "--queue",
    "-q": "--queue", "--dependency": "--after", "--mem": "--memory", "--cpus-per-task": "--cpus",
    "-c": "--cpus", "--gres": "--gpus", "-A": "--account", "--job-name": "--name", "-J": "--name",
    "--output": "--stdout", "-o": "--stdout", "--error": "--stderr", "--chdir": "--cwd",
    "--all": "--user", "--ntasks": "--tasks", "-n": "--tasks", "--ntasks-per-node": "--tasks",
    "--mail": "--notify", "--mail-user": "--notify", "--mail-type": "--notify",
    "--email": "--notify", "-M": "--notify", "--wrap": "--shell", "--export": "--env",
    "--walltime": "--time-limit", "--mem-per-cpu": "--memory", "--gpus-per-node": "--gpus",
    "-G": "--gpus", "-a": "--array", "-d": "--after", "-D": "--cwd", "--workdir": "--cwd",
    "-e": "--stderr", "--nice": "--priority", "--requeue": "--retries", "--test-only": "--dry-run",
    "--jobs": "--max-running", "-j": "--max-running", "--qos": "--native",
    "--constraint": "--native", "--reservation": "--native", "--exclusive": "--native",
    "--nodelist": "--native", "--exclude": "--native", "--begin": "--native",
}  # fmt: skip


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    TIMED_OUT = 124
    RUN_ERROR = 125
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class Failure(Exception):
    """Ends a command with a sentence on stderr."""

    def __init__(self, message: str, status: int = Exit.USAGE) -> None:
        super().__init__(message)
        self.status = status


class Option:
    """A switch, or with `value` (its name in help), an option or positional that takes one.

    `read` converts the value, or raises ValueError with the cause. With `many`, values gather in
    a list. With `verbatim`, the value may itself look like an option. A positional can be
    `optional`. `offers` are the words that shell completion suggests for the value.
    """

    def __init__(
        self,
        flags: str,
        value: str | None,
        text: str,
        read: Callable[[str], object] = str,
        many: bool = False,
        verbatim: bool = False,
        optional: bool = False,
        offers: Iterable[str] = (),
    ) -> None:
        self.flags = flags.split()
        self.value = value
        self.text = text
        self.read = read
        self.many = many
        self.verbatim = verbatim
        self.optional = optional
        self.offers = offers
        self.name = self.flags[-1].removeprefix("--").replace("-", "_")  # `Args` uses this name.
        self.positional = not flags.startswith("-")

    def add_to(self, group: argparse._ArgumentGroup) -> None:
        how: dict[str, Any] = {"metavar": self.value, "type": self._read}
        if self.value is None:
            how = {"action": "store_true"}
        elif self.many:
            how |= {"nargs": "*"} if self.positional else {"action": "append"}
        elif self.optional:
            how["nargs"] = "?"
        group.add_argument(*self.flags, help=self.text.replace("%", "%%"), **how)

    def _read(self, text: str) -> object:
        try:
            return self.read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None


class Command:
    """Decorates the function that carries it out, whose docstring describes it to users.

    `options` are grouped under headings. With `takes_program`, the options end at the first word
    that is not one, and the rest is `args.command`. `error_status` replaces the usual statuses.
    """

    run: Callable[[Args], int]

    def __init__(
        self,
        usage: str,
        options: dict[str, Sequence[Option]],
        examples: Sequence[str],
        takes_program: bool = False,
        error_status: Exit | None = None,
    ) -> None:
        self.usage = usage
        self.options = options
        self.examples = examples
        self.takes_program = takes_program
        self.error_status = error_status

    def __call__(self, run: Callable[[Args], int]) -> Command:
        self.run = run
        self.description = "\n".join(line.strip() for line in (run.__doc__ or "").split("\n"))
        self.summary = self.description.partition("\n")[0].removesuffix(".")
        return self

    def parser(self, name: str) -> argparse.ArgumentParser:
        parser = _Parser(
            prog=f"jobd {name}",
            usage="\n       ".join(f"jobd {name} {form}" for form in self.usage.split("\n")),
            description=self.description,
            epilog="examples:\n" + "\n".join(f"  {example}" for example in self.examples),
            formatter_class=_formatter,
            allow_abbrev=False,  # Otherwise a new option could break someone's script.
            add_help=False,
        )
        parser.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
        for heading, options in self.options.items():
            group = parser.add_argument_group(heading)
            for option in options:
                option.add_to(group)
        return parser

    def parse(self, name: str, words: list[str]) -> Args:
        own, program = self._divide(words)
        for word in own + program:
            require_utf8(word, "the argument")
        args = self.parser(name).parse_intermixed_args(own)
        args.command = program
        return args

    def _divide(self, words: list[str]) -> tuple[list[str], list[str]]:
        """jobd's own words, in a form that argparse cannot mistake, and the program's."""
        known = {f: o for options in self.options.values() for o in options for f in o.flags}
        own: list[str] = []
        rest = words[::-1]
        while rest:
            if self.takes_program and not rest[-1].startswith("-"):
                break
            word = rest.pop()
            if word == "--":
                return (own, rest[::-1]) if self.takes_program else (own + rest[::-1], [])
            flag = word.partition("=")[0]
            if flag not in known and _ELSEWHERE.get(flag) in known:
                raise Failure(f"there is no option {flag}; did you mean '{_ELSEWHERE[flag]}'?")
            if flag.startswith("--") and flag not in known and flag != "--help":
                hint = did_you_mean(flag, (each for each in known if each.startswith("--")))
                raise Failure(f"there is no option {flag}{hint or '; --help lists them'}")
            option = known.get(word) if word.startswith("-") else None
            if option and option.value and rest and rest[-1] != "--":
                value = rest.pop()
                own += [f"{word}={value}"] if option.verbatim else [word, value]
            else:
                own.append(word)
        return own, rest[::-1]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message.removeprefix('argument ')} (see `{self.prog} --help`)")


def _formatter(prog: str) -> argparse.HelpFormatter:
    # Left to find the width itself, argparse imports shutil on every run.
    columns = os.get_terminal_size().columns if sys.stdout.isatty() else 0
    width = min(columns or 100, 100) - 2
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=24, width=width)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    from jobd.wire.decoding import suggestion

    return suggestion(word, known)


def require_utf8(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Failure(f"{what} '{text}' is not valid UTF-8, which jobd cannot carry") from None


def integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None


def number(text: str) -> float:
    try:
        if abs(value := float(text)) < float("inf"):
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a number")


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError(f"{text!r} is not of the form KEY=VALUE")
    return key, value


JSON = Option("--json", None, "print JSON, for programs")
TIMEOUT = Option("--timeout", "T", "stop waiting after T, such as 90s; exit 124", parse_duration)
