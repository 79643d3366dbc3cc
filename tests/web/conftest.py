import signal
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.harness import Daemon
from tests.web.browser import Browser
from tests.web.farm import fill


@contextmanager
def _serving():
    def stop(process):
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1]

    with ExitStack() as stack:

        def start(daemon, *options):
            process = daemon.spawn("web", *options)
            stack.callback(stop, process)
            process.url = process.stdout.readline().strip()
            assert process.url, process.stderr.read()
            return process

        yield start


@pytest.fixture
def serve():
    """Starts `jobd web` for a daemon, and returns its process, with the address as `url`."""
    with _serving() as start:
        yield start


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    """A daemon with the jobs in `farm.py`, for tests that only look. `url` is its page."""
    with closing(Daemon(tmp_path_factory.mktemp("farm"))) as daemon, _serving() as start:
        fill(daemon.start())
        daemon.url, daemon.url_with_logs = start(daemon).url, start(daemon, "--logs").url
        yield daemon


@pytest.fixture(scope="session")
def _browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(_browser):
    yield _browser
    _browser.call("Page.navigate", url="about:blank")
