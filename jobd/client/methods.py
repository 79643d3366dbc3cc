"""Turning the generators of `steps.py` into the methods of the Python clients.

A method made by `call` or `stream` blocks on a `Blocking` object, and is awaited on an `Awaiting`
one.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from jobd.client.steps import Steps, Stream, iterate, iterate_async, run, run_async

P = ParamSpec("P")
T = TypeVar("T")


class Blocking:
    pass


class Awaiting:
    pass


class _Method:
    """An instance gets the form that fits it. The class gets the generator, to use in others."""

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
            return run(logic(*args, **options))

        async def awaiting(*args: Any, **options: Any) -> Any:
            return await run_async(logic(*args, **options))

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
            yield from iterate(logic(*args, **options))

        async def awaiting(*args: Any, **options: Any) -> AsyncIterator[T]:
            async for item in iterate_async(logic(*args, **options)):
                yield item

        super().__init__(logic, blocking, awaiting)

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], Stream[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance)
