"""The focus and the scroll position, while the page changes under the reader."""

import pytest

from tests.harness import until
from tests.web.farm import HELD, SINGLES


def test_the_focus_stays_on_its_job_when_others_end_or_start(daemon, serve, browser):
    first, second, third = (daemon.submit("sleep 600", name=name, hold=True) for name in "abc")
    browser.open(serve(daemon).url)
    browser.focus("a", "td.name")
    until(lambda: browser.press("Tab") or browser.focused() == "b")
    daemon.act(first, "cancel")
    browser.shows("td.id", [second, third])
    assert browser.focused() == "b"
    for job, order in ((third, [third, second]), (second, [second, third])):
        daemon.act(job, "release")
        browser.shows("td.id", order)
        assert browser.focused() == "b"
    browser.press("Enter")
    browser.shows("#job h2", [f"Job {second}"])


def test_a_short_list_is_one_request_so_that_no_job_slips_between_two(daemon, serve, browser):
    held, running = daemon.submit("true", hold=True), daemon.submit("sleep 600")
    daemon.reach(running, state="running")
    browser.open(serve(daemon).url)
    browser.shows("td.id", [running, held])
    urls = [each["url"] for each in browser.requests()]
    lists = [url for url in urls if "v1/jobs?" in url and "held" in url]
    assert lists
    assert all("running" in url for url in lists)


def test_enter_on_next_keeps_going_forwards(farm, browser):
    held = [*HELD, *SINGLES]
    browser.open(f"{farm.url}#state=held")
    browser.focus("next", "#jobs")
    for page in (held[50:100], held[100:], held[100:]):
        browser.press("Enter")
        browser.shows("td.id", page)
        assert browser.focused() == "next"


def test_pages_turn_both_ways(farm, browser):
    held = [*HELD, *SINGLES]
    browser.open(f"{farm.url}#state=held")
    for link, page in (
        ("last", held[-50:]),
        ("previous", held[-100:-50]),
        ("previous", held[:50]),
        ("next", held[50:100]),
        ("first", held[:50]),
    ):
        browser.click(link, "#jobs")
        browser.shows("td.id", page)
    browser.open(f"{farm.url}#state=held&after=9999")
    browser.shows("td.id", held[-50:])


@pytest.mark.parametrize(("width", "closing"), [(1600, "Escape"), (1600, "close"), (390, "Escape")])
def test_closing_a_job_goes_back_to_its_row(farm, browser, width, closing):
    browser.open(farm.url, width, 700)
    browser.focus("comp[40]", "#jobs")
    scrolled = browser.evaluate("scrollY")
    assert scrolled > 500
    browser.press("Enter")
    browser.sees("#job h3", "comp[40]")
    if closing == "close":
        browser.focus("close")
    browser.press("Enter" if closing == "close" else "Escape")
    browser.shows("#job", [""])
    assert (browser.focused(), browser.evaluate("scrollY")) == ("comp[40]", scrolled)
