"""The inside of a worker: loads hooks and calls them, until the daemon hangs up."""

import inspect
import linecache
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType

from jobd.hooks.events import Decided, Event, Item, changes
from jobd.hooks.protocol import HookSpec, Turn, Verdict
from jobd.host.agent import frame, received, send, take_channel

_TURN_SECONDS = 0.25  # After this, other callers get a chance at the worker.
_MAX_WORDS = 2000


def _file_name(hook: HookSpec) -> str:
    return f"<hook {hook.name}>"


@cache
def _load(hook: HookSpec) -> Callable[[Event], object]:
    name = _file_name(hook)
    linecache.cache[name] = (len(hook.source), None, hook.source.splitlines(keepends=True), name)
    # Dataclasses and pickle look a class's module up by its name.
    module = sys.modules[name] = ModuleType(name)
    exec(compile(hook.source, name, "exec"), vars(module))
    function: Callable[[Event], object] | None = getattr(module, "hook", None)
    if not callable(function):
        raise TypeError("it must define hook(event)")
    # Calling one of these runs none of it, so it would accept everything.
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise TypeError("hook(event) must be a plain function, without async or yield")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise TypeError("hook must take one argument, the event") from None
    return function


def _verdicts(turn: Turn) -> Iterator[Verdict]:
    try:
        function = _load(turn.hook)
    except BaseException as error:
        yield Verdict(error=_explain(turn.hook, error))
        return
    yield Verdict()
    turn_ends = time.monotonic() + _TURN_SECONDS
    for count, item in enumerate(turn.items, 1):
        began = time.monotonic()
        verdict = _call(turn.hook, function, item)
        now = time.monotonic()
        verdict.seconds = now - began
        verdict.last = count == len(turn.items) or now > turn_ends or verdict.error is not None
        yield verdict
        if verdict.last:
            return


def _call(hook: HookSpec, function: Callable[[Event], object], item: Item) -> Verdict:
    try:
        event = Event(hook.event, hook.name, item)
        function(event)
    except Decided as decision:
        if decision.rejected is not None:
            return Verdict(rejected=_sendable(decision.rejected))
    except BaseException as error:
        return Verdict(error=_explain(hook, error))
    try:
        return Verdict(changes=changes(event, item))
    except ValueError as error:
        return Verdict(error=_sendable(str(error)))


def _explain(hook: HookSpec, error: BaseException) -> str:
    """One line for the user. The traceback goes to the daemon's log."""
    traceback.print_exception(error)
    stack = traceback.extract_tb(error.__traceback__)
    lines = [entry.lineno for entry in stack if entry.filename == _file_name(hook)]
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    return _sendable(f"{words} (line {lines[-1]})" if lines else words)


def _sendable(text: str) -> str:
    return text[:_MAX_WORDS].encode(errors="replace").decode()


def main() -> None:
    requests, replies = take_channel()
    sys.stdout = sys.stderr
    send(replies, frame(Verdict()))  # Ready. Starting Python does not count against a hook's time.
    for turn in received(requests, Turn):
        for verdict in _verdicts(turn):
            send(replies, frame(verdict))


if __name__ == "__main__":
    main()
