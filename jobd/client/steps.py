"""One logic for the blocking client and the asynchronous one.

The logic is written as generators that do no I/O. They yield what they need, and are sent the
answer or thrown the error. `call` and `stream` turn such a generator into a method that blocks
on a `Blocking` object, and is awaited on an `Awaiting` one.
"""

import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from jobd.wire.errors import JobdError

P = ParamSpec("P")
T = TypeVar("T")


class Need(Protocol):
    def block(self) -> object: ...

    async def wait(self) -> object: ...


@dataclass
class Item(Generic[T]):
    """What a stream hands to its reader."""

    value: T


Steps = Generator[Need, Any, T]
Stream = Generator[Need | Item[T], Any, None]
_Either = Generator[Need | Item[Any], Any, Any]


def advance(steps: _Either, stop: threading.Event | None = None) -> Item[Any] | StopIteration:
    """Meets needs until there is an item, or an end."""
    resume = partial(steps.send, None)
    while not (stop and stop.is_set()):
        try:
            need = resume()
        except StopIteration as end:
            return end
        if isinstance(need, Item):
            return need
        try:
            resume = partial(steps.send, need.block())
        except JobdError as error:
            resume = partial(steps.throw, error)
    return StopIteration()


async def _advance_async(steps: _Either) -> Item[Any] | StopIteration:
    resume = partial(steps.send, None)
    while True:
        try:
            need = resume()
        except StopIteration as end:
            return end
        if isinstance(need, Item):
            return need
        try:
            resume = partial(steps.send, await need.wait())
        except JobdError as error:
            resume = partial(steps.throw, error)


class Blocking:
    pass


class Awaiting:
    pass


class _Method:
    """On an instance it is the fitting form. On the class it is the logic, for other logic."""

    def __init__(
        self, logic: Callable[..., Any], blocking: Callable[..., Any], awaiting: Callable[..., Any]
    ) -> None:
        self._logic = logic
        self._blocking, self._awaiting = wraps(logic)(blocking), wraps(logic)(awaiting)

    def _bind(self, instance: object) -> Any:
        if instance is None:
            return self._logic
        form = self._awaiting if isinstance(instance, Awaiting) else self._blocking
        return MethodType(form, instance)


class call(_Method, Generic[P, T]):
    """A method with one result."""

    def __init__(self, logic: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        def blocking(*args: Any, **options: Any) -> Any:
            return advance(logic(*args, **options)).value

        async def awaiting(*args: Any, **options: Any) -> Any:
            return (await _advance_async(logic(*args, **options))).value

        super().__init__(logic, blocking, awaiting)

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], Steps[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance)


class stream(_Method, Generic[P, T]):
    """A method whose results are iterated."""

    def __init__(self, logic: Callable[Concatenate[Any, P], Stream[T]]) -> None:
        def blocking(*args: Any, **options: Any) -> Iterator[T]:
            steps = logic(*args, **options)
            while isinstance(item := advance(steps), Item):
                yield item.value

        async def awaiting(*args: Any, **options: Any) -> AsyncIterator[T]:
            steps = logic(*args, **options)
            while isinstance(item := await _advance_async(steps), Item):
                yield item.value

        super().__init__(logic, blocking, awaiting)

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], Stream[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance)
