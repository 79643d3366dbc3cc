"""What runs when a driver calls one of a stand-in's commands. The faults are staged here."""

import json
import os
import sys
import time
from importlib.machinery import SourceFileLoader
from types import ModuleType

from jobd.conformance.queue import Fault, opened
from jobd.conformance.standin import Call, Reply, StandIn

_CRASHED = 70


def main() -> None:
    folder, path, name, command, *arguments = sys.argv[1:]
    call = Call(command, arguments, dict(os.environ))
    with open(f"{folder}/calls", "a") as calls:
        calls.write(json.dumps(vars(call)) + "\n")
    try:
        reply = _carry_out(folder, _load(path, name), call)
    except (Exception, SystemExit):
        # To a driver this would look like an outage, and a case could pass by mistake.
        import traceback

        with open(f"{folder}/crashes", "a") as crashes:
            crashes.write(f"{command} {arguments}\n{traceback.format_exc()}")
        reply = Reply(stderr=traceback.format_exc(), status=_CRASHED)
    _print(reply)
    sys.exit(reply.status)


def _print(reply: Reply) -> None:
    print(reply.stdout, end="", flush=True)
    print(reply.stderr, end="", flush=True, file=sys.stderr)


def _load(path: str, name: str) -> type[StandIn]:
    """By its file, since pytest can import a module under a name that works nowhere else."""
    module = sys.modules["stand_in"] = ModuleType("stand_in")
    module.__file__ = path
    SourceFileLoader("stand_in", path).exec_module(module)
    kind: type[StandIn] = getattr(module, name)
    return kind


def _carry_out(folder: str, kind: type[StandIn], call: Call) -> Reply:
    with opened(folder) as queue:
        stand_in = kind(queue)
        fault = queue.faults.get(call.command)
        if fault is None or (outage := stand_in.outage(call)) is None:
            return stand_in.answer(call)
        if fault is Fault.DOWN:
            return outage
        if fault is Fault.GARBLED:
            return stand_in.garbled(call)
        if fault is Fault.FULL:
            refusal = stand_in.full(call)
        stdout = "" if fault in (Fault.FROZEN, Fault.FULL) else stand_in.answer(call).stdout

    if fault is Fault.FULL:
        if not kind.sleeps_when_full:
            return refusal
        _print(refusal)
        _hang(folder, call.command)
        return _carry_out(folder, kind, call)
    if fault in (Fault.FROZEN, Fault.LATE):
        _hang(folder, call.command)
        return outage
    half = stdout[: len(stdout) // 2] if fault is Fault.TRUNCATED else ""
    # Where it can, it ends with a whole line, which is the harder to notice.
    return Reply(half[: half.rfind("\n") + 1] or half, status=outage.status or 1)


def _hang(folder: str, command: str) -> None:
    """Until the fault is lifted, so that a driver with no deadline leaves nothing behind."""
    while True:
        time.sleep(0.1)
        with opened(folder) as queue:
            if command not in queue.faults:
                return
