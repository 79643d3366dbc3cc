import signal
from contextlib import ExitStack, closing

import pytest

from tests.web.browser import Browser


@pytest.fixture
def serve():
    """Starts `jobd web` for a daemon, and returns its process, with the address as `url`."""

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


@pytest.fixture(scope="module")
def _browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(_browser):
    yield _browser
    _browser.call("Page.navigate", url="about:blank")
