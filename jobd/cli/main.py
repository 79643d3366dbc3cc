"""The entry point: picks the command, runs it, and turns errors into exit statuses."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Callable

from jobd import __version__
from jobd.cli.command import Command, Exit, Failure
from jobd.cli.output import say
from jobd.client.connection import Unreachable
from jobd.wire.errors import Code, JobdError

PURPOSE = "Runs batch jobs, here or on a cluster, and cleans up only once they are confirmed gone."

# This has the overview's headings, and each command's module, which is imported only if chosen.
COMMANDS = {
    "Run jobs": {
        "submit": "submit.submit",
        "run": "run.run",
        "wait": "wait.wait",
        "cancel": "cancel.cancel",
        "slurm-commands": "slurm.folder.slurm_commands",
    },
    "Look at jobs": {
        "list": "listing.list_jobs",
        "show": "show.show",
        "logs": "logs.logs",
        "failures": "failures.failures",
        "fetch": "fetch.fetch",
        "history": "events.history",
        "events": "events.events",
        "usage": "usage.usage",
        "web": "web.web",
    },
    "Control jobs": {
        "hold": "control.hold",
        "release": "control.release",
        "suspend": "control.suspend",
        "resume": "control.resume",
        "vacate": "control.vacate",
        "signal": "control.signal",
        "retry": "terms.retry",
        "modify": "terms.modify",
        "favor": "terms.favor",
        "start": "terms.start",
    },
    "Clean up": {
        "keep": "cleanup.keep",
        "remove": "cleanup.remove",
        "abandon": "cleanup.abandon",
    },
    "Operate": {
        "backend list": "backends.list_backends",
        "backend drain": "backends.drain",
        "backend flush": "backends.flush",
        "backend suspend": "backends.suspend",
        "backend resume": "backends.resume",
        "backend native": "backends.native",
        "node list": "cluster.list_nodes",
        "node drain": "cluster.drain_nodes",
        "node resume": "cluster.resume_nodes",
        "node dead": "cluster.dead",
        "queue list": "cluster.list_queues",
        "queue drain": "cluster.drain_queues",
        "queue resume": "cluster.resume_queues",
        "hook list": "hooks.list_hooks",
        "hook import": "hooks.import_hook",
        "hook enable": "hooks.enable",
        "hook disable": "hooks.disable",
        "hook delete": "hooks.delete",
    },
    "The daemon": {
        "serve": "serve.serve",
        "stop": "service.stop",
        "reload": "service.reload",
        "status": "service.status",
        "login": "login.login",
        "backup": "backup.backup",
        "check": "serve.check",
        "install-service": "install.install_service",
    },
    "Help": {
        "completion": "completion.completion",
        "manual": "manual.manual",
    },
}
_PLACES = {name: place for group in COMMANDS.values() for name, place in group.items()}

# These are other programs' names for jobd's commands.
_ELSEWHERE = {"ls": "list", "ps": "list", "kill": "cancel", "rm": "remove", "rerun": "retry"}


def verbs_of(noun: str) -> list[str]:
    """What may follow a word such as "backend"; nothing for a command of one word."""
    return [name.split()[1] for name in _PLACES if name.startswith(f"{noun} ")]


def _hint(name: str) -> str:
    from jobd.wire.decoding import nearest

    noun, _, word = name.rpartition(" ")
    known = verbs_of(noun) or [each.split()[0] for each in _PLACES]
    if meant := _ELSEWHERE[word] if _ELSEWHERE.get(word) in known else nearest(word, known):
        return f"; did you mean '{f'{noun} {meant}'.lstrip()}'?"
    return "; `jobd --help` lists them"


def load(name: str) -> Command:
    if name not in _PLACES:
        raise Failure(f"there is no command {name!r}{_hint(name)}")
    module, _, function = _PLACES[name].rpartition(".")
    command: Command = getattr(importlib.import_module(f"jobd.cli.{module}"), function)
    return command


def main() -> int:
    return as_a_program(lambda: _dispatch(sys.argv[1:]))


def as_a_program(body: Callable[[], int]) -> int:
    """Runs it with its streams prepared, and returns its exit status."""
    gc.freeze()  # Otherwise the exit would search every loaded module for garbage.
    _prepare_streams()
    try:
        status = body()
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
        sys.stdout.reconfigure(errors="backslashreplace")  # A locale may lack a character.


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
        case ["__complete", *typed]:
            from jobd.cli.completion import complete

            return complete(typed)
        case ["__relay"]:
            from jobd.client.relay import serve

            return serve()
        case ["help", *name]:
            words = [*name, "--help"]
    if verbs_of(noun := words[0]):
        if len(words) == 1 or words[1].startswith("-"):
            asked = words[1:2] in (["--help"], ["-h"])
            print(_overview_of(noun), file=sys.stdout if asked else sys.stderr)
            return Exit.DONE if asked else Exit.USAGE
        words = [f"{noun} {words[1]}", *words[2:]]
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
        case Unreachable():
            return error.message, Exit.UNREACHABLE
        case TimeoutError():
            return f"timed out: {error}", Exit.TIMED_OUT
        case _:
            bad_input = error.code in (Code.INVALID, Code.TOO_LARGE)
            return error.message, Exit.USAGE if bad_input else Exit.FAILED


def summary_of(word: str) -> str:
    return ", ".join(verbs_of(word)) or load(word).summary


def _overview_of(noun: str) -> str:
    lines = [f"  {verb:<10}{load(f'{noun} {verb}').summary}" for verb in verbs_of(noun)]
    return "\n".join([f"usage: jobd {noun} COMMAND [OPTIONS]", "", *lines])


def _overview() -> str:
    lines = ["usage: jobd COMMAND [OPTIONS]", "", PURPOSE]
    for heading, names in COMMANDS.items():
        words = dict.fromkeys(name.split()[0] for name in names)
        lines += ["", f"{heading}:", *(f"  {word:<17}{summary_of(word)}" for word in words)]
    lines += ["", "Try `jobd run echo hello`. `jobd COMMAND --help` has options and examples."]
    return "\n".join(lines)
