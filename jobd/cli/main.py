"""The entry point: picks the command, runs it, and turns errors into exit statuses."""

import gc
import importlib
import io
import os
import sys

from jobd import __version__
from jobd.cli.command import Command, Exit, Failure, did_you_mean
from jobd.cli.output import say
from jobd.client import discovery
from jobd.client.connection import ReplyLost, Unreachable
from jobd.wire.errors import Code, JobdError

# Headings for the overview, and where each command is defined. Only the chosen one is imported.
COMMANDS = {
    "Run jobs": {
        "submit": "submit.submit",
        "run": "run.run",
        "wait": "wait.wait",
        "cancel": "cancel.cancel",
    },
    "Look at jobs": {
        "list": "jobs.list_jobs",
        "show": "jobs.show",
        "logs": "logs.logs",
        "history": "events.history",
        "events": "events.events",
    },
    "Clean up": {
        "keep": "cleanup.keep",
        "remove": "cleanup.remove",
        "abandon": "cleanup.abandon",
    },
    "The daemon": {
        "serve": "serve.serve",
        "stop": "service.stop",
        "status": "service.status",
        "check": "serve.check",
    },
}
_PLACES = {name: place for group in COMMANDS.values() for name, place in group.items()}


def load(name: str) -> Command:
    if name not in _PLACES:
        hint = did_you_mean(name, _PLACES) or "; `jobd --help` lists them"
        raise Failure(f"there is no command {name!r}{hint}")
    module, _, function = _PLACES[name].partition(".")
    command: Command = getattr(importlib.import_module(f"jobd.cli.{module}"), function)
    return command


def main() -> int:
    gc.freeze()  # Or the exit would search every loaded module for garbage.
    _prepare_streams()
    try:
        status = _dispatch(sys.argv[1:])
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except OSError as error:
        # The interpreter flushes at exit, and would complain of the same broken output again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return Exit.BROKEN_PIPE
        say(str(error))
        return Exit.FAILED


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # Python has None for a closed stream, whose descriptor the socket would then be given.
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale lacks.


def _dispatch(words: list[str]) -> int:
    match words:
        case []:
            print(_overview(), file=sys.stderr)
            return Exit.USAGE
        case ["--help" | "-h", *_] | ["help"]:
            print(_overview())
            return Exit.DONE
        case ["--version" | "-V", *_]:
            print(f"jobd {__version__}")
            return Exit.DONE
        case ["help", name, *_]:
            words = [name, "--help"]
    command = None
    try:
        command = load(words[0])
        return command.run(command.parse(words[0], words[1:]))
    except (Failure, JobdError, TimeoutError) as error:
        message, status = _explain(error)
        say(message)
        return (command and command.error_status) or status


def _explain(error: Failure | JobdError | TimeoutError) -> tuple[str, int]:
    match error:
        case Failure():
            return str(error), error.status
        case TimeoutError():
            return f"timed out: {error}", Exit.TIMED_OUT
        case ReplyLost():
            return error.message, Exit.UNREACHABLE
        case Unreachable():
            return f"{error.message}; {discovery.find().advice()}", Exit.UNREACHABLE
        case _:
            bad_input = error.code in (Code.INVALID, Code.TOO_LARGE)
            return error.message, Exit.USAGE if bad_input else Exit.FAILED


def _overview() -> str:
    lines = [
        "usage: jobd COMMAND [OPTIONS]",
        "",
        "Runs batch jobs, here or on a cluster, and cleans up only once they are confirmed gone.",
    ]
    for heading, names in COMMANDS.items():
        lines += ["", f"{heading}:", *(f"  {name:<10}{load(name).summary}" for name in names)]
    lines += ["", "Try `jobd run echo hello`. `jobd COMMAND --help` has options and examples."]
    return "\n".join(lines)
