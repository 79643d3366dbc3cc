import inspect
from functools import partial

import anyio.from_thread
import pytest

from jobd import AsyncClient, AsyncJob, Client
from tests.harness import Daemon


class Waited:
    """An asynchronous client or job behind a blocking face, so that one test serves all three."""

    def __init__(self, portal, inner):
        self._portal, self._inner = portal, inner

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        if inspect.isasyncgenfunction(found):
            return lambda *args, **options: self._iterate(found(*args, **options))
        if callable(found):
            return lambda *args, **options: self._wrap(
                self._portal.call(partial(found, *args, **options))
            )
        return found

    def _iterate(self, items):
        async def step():
            return await anext(items, None)

        return iter(partial(self._portal.call, step), None)

    def _wrap(self, value):
        if isinstance(value, list):
            return [*map(self._wrap, value)]
        return Waited(self._portal, value) if isinstance(value, AsyncJob) else value


@pytest.fixture(params=["blocking", "asyncio", "trio"])
def connect(request):
    """Makes a client of each kind in turn."""
    if request.param == "blocking":
        yield Client
        return
    with anyio.from_thread.start_blocking_portal(request.param) as portal:
        yield lambda *args, **options: Waited(portal, AsyncClient(*args, **options))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One daemon for the tests of a module that look only at their own jobs."""
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    yield daemon.start()
    daemon.close()


@pytest.fixture
def client(connect, shared):
    return connect(shared.socket)
