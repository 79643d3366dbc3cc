"""`jobd.Executor`."""

import concurrent.futures
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from jobd.client import given, sharing
from jobd.client.api import Client
from jobd.client.follower import Follower
from jobd.client.retrying import deadline_in, time_left
from jobd.client.steps import run
from jobd.client.surroundings import in_callers_place
from jobd.futures import call
from jobd.futures.future import Future, note_start, update, withdraw
from jobd.futures.spool import FILE_LABEL, LABEL, Spool
from jobd.wire import placeholders
from jobd.wire.errors import Code, JobdError
from jobd.wire.listings import HostView
from jobd.wire.spec import Cancel, Selector, Spec
from jobd.wire.states import FINAL
from jobd.wire.views import JobView

P = ParamSpec("P")
T = TypeVar("T")

_OWN_FIELDS = (
    "command", "shell", "script", "application", "stdout", "array", "key", "resume", "after_each",
    "dry_run",
)  # fmt: skip
_REQUEST_BYTES = 32 << 20  # Well within what the daemon takes at once.


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. `spec` says where, and with what resources.

    `python` is the interpreter on the compute nodes: by default this one, or on a remote backend
    the one that jobd uses there. The daemon runs at most `max_workers` of the calls at once, and
    goes on doing so after this process has exited.
    """

    def __init__(
        self,
        spec: Spec | None = None,
        *,
        client: Client | None = None,
        python: str | None = None,
        max_workers: int | None = None,
    ) -> None:
        self._spec = spec or Spec()
        for name in _OWN_FIELDS:
            if getattr(self._spec, name):
                raise ValueError(
                    f"an Executor's spec cannot have `{name}`: it makes the jobs itself"
                )
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be at least 1")
        if most := max_workers or self._spec.max_running:
            shared_by = self._spec.max_running_key or uuid.uuid4().hex
            self._spec = replace(self._spec, max_running=most, max_running_key=shared_by)
        self._client = client or Client()
        self._spool = Spool(self._client._link.address.socket)
        self._tidied = False
        self._python = python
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
        timeout: given.Seconds | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Submits every call at once. Each job makes `chunksize` of them."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else deadline_in(given.seconds(timeout))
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

    def future(self, job_id: int, /) -> Future[Any]:
        """Returns the future of a call that any executor of yours submitted, in any process."""
        for known in self._unfinished.copy():
            if known.job.id == job_id:
                return known
        job = self._client.job(job_id)
        view = job.show()
        if LABEL not in view.labels:
            raise JobdError(Code.INVALID, f"job {job_id} was not made by an Executor")
        host = run(sharing.far_host(self._client._link))
        if view.user != (self._spec.for_user or (host.user if host else _own_name())):
            message = f"job {job_id} is {view.user}'s, and to unpickle its result runs their code"
            raise JobdError(Code.FORBIDDEN, message)
        future = Future[Any](job)
        note_start(future, view)
        self._follow([future])
        return future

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
        link, model = self._client._link, replace(self._spec, name=name)
        host, model = run(sharing.far_host(link)), run(in_callers_place(link, model))
        self._tidy_once()
        specs: list[Spec] = []
        futures: list[Future[T]] = []
        try:
            # All are pickled first, so that one that cannot be leaves no job behind.
            specs.extend(self._spec_for(model, one, host) for one in calls)
            with self._submitting:
                if self._shut_down:
                    raise RuntimeError("cannot schedule new futures after shutdown")
                for portion in _in_portions(specs):
                    started = [Future[T](job) for job in self._client.submit_many(portion)]
                    self._follow(started)
                    futures += started
        except BaseException:
            for unsent in specs[len(futures) :]:
                self._spool.drop(unsent.labels)
            self._cancel(futures)
            raise
        return futures

    def _spec_for(self, model: Spec, function: Callable[[], object], host: HostView | None) -> Spec:
        data, labels, inputs = call.pickled(function, "call"), {LABEL: "script"}, model.inputs
        if len(data) > call.MAX_IN_SCRIPT:
            path = self._spool.put(data)
            data = call.by_way_of_input(path.name, data)
            labels = {LABEL: "file", FILE_LABEL: path.name}
            inputs = (*inputs, placeholders.escape(str(path), placeholders.NUMBERS))
        script = call.script(self._python, data, host.python if host else None)
        return replace(model, script=script, inputs=inputs, labels=model.labels | labels)

    def _tidy_once(self) -> None:
        if not self._tidied and (files := self._spool.files()):
            with suppress(JobdError):  # The submission that follows will say what is wrong.
                self._spool.tidy(files, [*self._client.jobs(Selector(labels={LABEL: "file"}))])
        self._tidied = True

    def _follow(self, futures: list[Future[Any]]) -> None:
        for future in futures:
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
        self._follower.watch({future.job.id: partial(self._report, future) for future in futures})

    def _report(self, future: Future[Any], view: JobView | None) -> None:
        if view is not None and view.state in FINAL:
            self._spool.drop(view.labels)
        update(future, view)

    def _cancel(self, futures: Iterable[Future[Any]]) -> None:
        self._client.apply([future.job for future in futures if withdraw(future)], Cancel())


def _own_name() -> str:
    import pwd  # A client of a daemon elsewhere may be on a system that lacks it.

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _in_portions(specs: list[Spec]) -> Iterator[list[Spec]]:
    portion: list[Spec] = []
    size = 0
    for spec in specs:
        length = len(spec.script or "")
        if portion and size + length > _REQUEST_BYTES:
            yield portion
            portion, size = [], 0
        portion.append(spec)
        size += length
    if portion:
        yield portion
