"""The status page of an ordinary user of a shared daemon."""

from contextlib import closing

from tests.service.support import owned_by
from tests.web.browser import Browser


def test_an_ordinary_users_counts_agree_with_their_rows(site, people, tmp_path):
    site.ann.submit("false", array="1-7")
    site.ann.all_ended()
    own = site.bob.submit("true", hold=True)
    assert site.bob.api("GET", "/v1/status")["backends"][0]["jobs"] == {"held": 1, "failed": 7}
    assert site.ada.api("GET", "/v1/counts") == {
        "jobs": {"held": 1, "failed": 7},
        "all_users": True,
    }
    assert site.bob.api("GET", "/v1/causes") == []
    assert max(site.bob.api("GET", "/v1/activity?seconds=60")["waiting"]) == 1

    (home := site.daemon.root / "bob").mkdir()
    site.bob.root, site.bob.env = home, dict(site.daemon.env)
    with owned_by(people.bob, site.bob).spawn("web") as web, closing(Browser(tmp_path)) as browser:
        try:
            browser.open(web.stdout.readline().strip())
            browser.sees("#counts a", "0failed")
            browser.sees("#summary", "Your jobs: 0 of 1 ended")
            browser.sees("#backends", "with all users' jobs")
            browser.shows("td.id", [own])
        finally:
            web.terminate()
