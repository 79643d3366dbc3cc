"""How one logic serves the command line, the blocking client and the asynchronous client.

The logic is written as generators that do no I/O. Each yields an action from `actions.py`, and is
sent its result or thrown its error. A stream also yields items for its reader. The functions here
drive such a generator.
"""

from collections.abc import AsyncIterator, Generator, Iterator

from jobd.client.actions import Action
from jobd.wire.errors import JobdError

TYPE_CHECKING = False  # This spares the command line from importing `typing`.
if TYPE_CHECKING:
    from threading import Event
    from typing import Any as Any
    from typing import TypeVar

    T = TypeVar("T")
    Steps = Generator[Action, Any, T]
    Stream = Generator[Action | tuple[T], Any, None]  # Each item is wrapped in a tuple of one.
else:
    Steps = Stream = Generator
    Any = T = Event = object


def run(steps: Steps[T]) -> T:
    return next(iterate(_as_stream(steps)))


async def run_async(steps: Steps[T]) -> T:
    [result] = [item async for item in iterate_async(_as_stream(steps))]
    return result


def iterate(stream: Stream[T], stop: Event | None = None) -> Iterator[T]:
    """Carries out the stream's actions and yields its items, until it ends or `stop` is set."""
    outcome: object = None
    while not (stop and stop.is_set()) and (step := _resume(stream, outcome)):
        if isinstance(step, tuple):
            outcome = None
            yield step[0]
            continue
        try:
            outcome = step.perform()
        except JobdError as error:
            outcome = error


async def iterate_async(stream: Stream[T]) -> AsyncIterator[T]:
    outcome: object = None
    while step := _resume(stream, outcome):
        if isinstance(step, tuple):
            outcome = None
            yield step[0]
            continue
        try:
            outcome = await step.perform_async()
        except JobdError as error:
            outcome = error


def _resume(stream: Stream[T], outcome: object) -> Action | tuple[T] | None:
    try:
        return stream.throw(outcome) if isinstance(outcome, JobdError) else stream.send(outcome)
    except StopIteration:
        return None


def _as_stream(steps: Steps[T]) -> Stream[T]:
    yield ((yield from steps),)
