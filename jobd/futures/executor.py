"""`jobd.Executor`."""

import concurrent.futures
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from jobd.client.api import Client
from jobd.client.follower import Follower
from jobd.client.retrying import deadline_in, time_left
from jobd.client.surroundings import in_callers_place
from jobd.futures import call
from jobd.futures.future import Future, update, withdraw
from jobd.wire.spec import Cancel, Spec

P = ParamSpec("P")
T = TypeVar("T")

_OWN_FIELDS = ("command", "script", "application", "stdout", "array", "key", "dry_run")
_REQUEST_BYTES = 32 << 20  # Well within what the daemon takes at once.


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. `spec` says where, and with what resources.

    `python` is the interpreter on the compute nodes, by default this one.
    """

    def __init__(
        self, spec: Spec | None = None, *, client: Client | None = None, python: str | None = None
    ) -> None:
        self._spec = spec or Spec()
        for name in _OWN_FIELDS:
            if getattr(self._spec, name):
                raise ValueError(
                    f"an Executor's spec cannot have `{name}`: it makes the jobs itself"
                )
        self._client = client or Client()
        self._python = python or sys.executable
        self._follower = Follower(self._client)
        self._unfinished: set[Future[Any]] = set()
        self._submitting = threading.Lock()
        self._shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Returns once the job is stored."""
        return self._submit(fn, [partial(fn, *args, **kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Submits every call at once. Each job makes `chunksize` of them."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else deadline_in(timeout)
        rows = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(rows, chunksize)), [])
        futures = deque(self._submit(fn, [partial(call.each, fn, chunk) for chunk in chunks]))

        def results() -> Iterator[T]:
            try:
                while futures:
                    yield from futures[0].result(deadline and time_left(deadline))
                    futures.popleft()
            finally:
                self._cancel(futures)

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `wait`, it returns when every job is gone, the cancelled ones too."""
        with self._submitting:
            self._shut_down = True
        if cancel_futures:
            self._cancel(self._unfinished.copy())
        if wait:
            self._follower.join()

    def _submit(self, named: object, calls: list[Callable[[], T]]) -> list[Future[T]]:
        name = self._spec.name or getattr(named, "__name__", type(named).__name__)
        model = in_callers_place(replace(self._spec, name=name))
        # All are pickled first, so that one that cannot be leaves no job behind.
        scripts = [call.script(self._python, one) for one in calls]
        futures: list[Future[T]] = []
        try:
            with self._submitting:
                if self._shut_down:
                    raise RuntimeError("cannot schedule new futures after shutdown")
                for portion in _in_portions(scripts):
                    futures += self._start([replace(model, script=script) for script in portion])
        except BaseException:
            self._cancel(futures)
            raise
        return futures

    def _start(self, specs: list[Spec]) -> list[Future[Any]]:
        futures = [Future[Any](job) for job in self._client.submit_many(specs)]
        for future in futures:
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
        self._follower.watch({future.job.id: partial(update, future) for future in futures})
        return futures

    def _cancel(self, futures: Iterable[Future[Any]]) -> None:
        self._client.apply([future.job for future in futures if withdraw(future)], Cancel())


def _in_portions(scripts: list[str]) -> Iterator[list[str]]:
    portion: list[str] = []
    size = 0
    for script in scripts:
        if portion and size + len(script) > _REQUEST_BYTES:
            yield portion
            portion, size = [], 0
        portion.append(script)
        size += len(script)
    if portion:
        yield portion
