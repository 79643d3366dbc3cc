"""Today's status page, over a daemon that has not been restarted since the upgrade."""

from contextlib import closing

from tests.harness import JOBD
from tests.web.browser import Browser


def test_the_page_shows_what_the_released_daemon_can_tell(make_daemon, released, tmp_path):
    daemon = make_daemon()
    daemon.program = released
    daemon.start().submit("true", name="frame", array="1-60", hold=True)
    daemon.program = JOBD
    with daemon.spawn("web", "--logs") as web, closing(Browser(tmp_path / "chromium")) as browser:
        try:
            browser.open(web.stdout.readline().strip())
            browser.sees("#alerts", "The daemon is older than this page")
            browser.click("60held")
            browser.click("next")
            browser.shows("td.id", range(51, 61))
            browser.click("frame[51]")
            browser.sees("#job .step", "jobd release 51")
            assert browser.complaints() == []
        finally:
            web.terminate()
