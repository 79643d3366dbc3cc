"""Watching a sweep: its row, its failures, finding its jobs, and reading all that on any screen."""

import json
import os
import re

import pytest

from jobd.wire.units import parse_progress
from tests.harness import until
from tests.web.farm import (
    BUCKET,
    FRAMES,
    LICENCE,
    LONG_REASON,
    MARKED,
    SHOT,
    SIMULATION,
    TEXTURE,
)


@pytest.mark.parametrize("width", [390, 1280, 3840])
def test_indices_reasons_and_bars_are_in_view(farm, browser, width):
    browser.open(f"{farm.url}#state=failed", width)
    assert browser.texts("td.name")[:30] == [f"{SHOT}[{1000 + frame}]" for frame in FRAMES]
    assert browser.texts("td.detail")[-1] == f"exit: {LONG_REASON}"
    assert browser.can_read("td.name, td.detail")
    browser.click("running", "#counts")
    browser.sees("#jobs progress")
    assert browser.can_read("#jobs progress")
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    browser.click("jobd")
    browser.sees("td.detail", "user-hold")
    assert browser.evaluate("document.querySelector('tr:last-child td.detail').clientWidth") > 200


def test_progress_may_be_a_fraction(farm, browser):
    browser.open(farm.url)
    browser.sees("td.progress", "120/240")
    assert browser.evaluate("document.querySelector('#jobs progress').value") == 50
    assert "50%" in farm.jobd("show", SIMULATION[0]).stdout
    right = {"120/240": 50, " 1 / 8 ": 12.5, "0/5": 0, "62,5%": 62.5, "100": 100}
    right |= dict.fromkeys(["", "/", "1/", "/2", "1/0", "0/0", "3/2", "1/2/3", "101", "-1", "soon"])
    script = (
        f"import('./progress.js').then((m) => {json.dumps([*right])}.map((t) => m.percentIn(t)))"
    )
    assert browser.evaluate(script) == [*map(parse_progress, right)] == [*right.values()]


def test_times_are_by_the_daemons_clock(farm, browser):
    a_year_ahead = """Date = class extends Date {
        constructor(...given) { super(...(given.length ? given : [Date.now()])); }
        static now() { return super.now() + 365 * 86400000; }
    }"""
    script = browser.call("Page.addScriptToEvaluateOnNewDocument", source=a_year_ahead)
    try:
        browser.open(f"{farm.url}#state=running")
        assert browser.evaluate("new Date() - performance.timeOrigin") > 3e10
        [time] = browser.texts("td.time")
        assert re.fullmatch(r"\d+[smh]( \d+[sm])?", time)
    finally:
        browser.call("Page.removeScriptToEvaluateOnNewDocument", **script)


def test_each_tab_has_its_own_title(farm, browser):
    ending = f"1 running, 31 failed · jobd on {os.uname().nodename}"
    for chosen, title in {
        "all": ending,
        "state=held": f"held jobs · {ending}",
        f"job={MARKED}": f"Job {MARKED} check failed · {ending}",
    }.items():
        browser.open(f"{farm.url}#{chosen}")
        browser.shows("title", [title])


def test_each_submission_has_a_row(farm, browser):
    browser.open(farm.url)
    assert browser.texts("#over h3") == ["check 31", f"{SHOT} 1-30"]
    assert browser.texts("#live h3 a") == [f"single-{letter}" for letter in "kjihgfedcb"]
    browser.click("next", "#live")
    browser.shows("#live h3", ["single-a 154", "comp 34-153", "ocean 32-33"])
    assert browser.texts("#live .tally")[1:] == ["120 held", "1 running 1 waiting"]
    held, ocean = browser.texts("#live .when")[1:]
    assert held.startswith("user-hold")
    assert re.fullmatch(r"about .+ left until .+", ocean)

    browser.click("ocean", "#live")
    browser.shows("td.id", SIMULATION)
    browser.sees("#summary", "0 of 2 ended")
    browser.sees("#chart .waiting", "1 now")
    assert browser.complaints() == []


def test_the_chart_has_a_past_when_the_page_is_opened(farm, browser):
    until(lambda: farm.api("GET", "/v1/activity?seconds=300")["waiting"][-2] == 132)
    browser.open(f"{farm.url}#period=300")
    assert browser.texts("#chart figcaption")[0].startswith("running 1 now")
    assert browser.texts("#chart figcaption")[1].startswith("waiting to start 132 now")
    line = browser.evaluate("document.querySelector('.waiting .line').getAttribute('d')")
    *_, before, now = (point.split(",")[1] for point in line.split("L"))
    assert before == now != "100"  # That is the height of no jobs.
    browser.click("1d", "#chart")
    browser.shows("#chart [aria-current=true]", ["1d"])


def test_a_search_narrows_the_whole_page(farm, browser):
    browser.open(farm.url)
    browser.press("/")
    browser.call("Input.insertText", text="artist=mira [1007]")
    browser.shows("td.id", [7])
    browser.sees("#summary", "1 of 1 ended")
    browser.shows("#failures h3", ["1 failed: exit, code 1"])
    assert browser.evaluate("document.activeElement.id") == "search"
    browser.click("[1007]", "#filters")
    browser.sees("#summary", "31 of 164 ended")
    assert browser.evaluate("document.getElementById('search').value") == ""


def test_failures_are_grouped_by_reason_and_exit_code(farm, browser):
    browser.open(farm.url)
    assert browser.texts("#failures h3") == ["30 failed: exit, code 1", "1 failed: exit, code 3"]
    browser.click("code 3", "#failures")
    browser.shows("td.id", [MARKED])


def test_a_scripts_command_begins_with_the_script(daemon, serve, browser, tmp_path):
    (path := tmp_path / "solve.sh").write_text("#!/bin/sh\n")
    daemon.jobd("submit", "--hold", "--script", path, "mesh a")
    daemon.submit(script="#!/bin/sh\n", hold=True)
    url = serve(daemon).url
    for job, command in ((1, f"{path} 'mesh a'"), (2, "SCRIPT")):
        browser.open(f"{url}#job={job}")
        browser.shows("#job dd:first-of-type", [command])
        assert re.search(rf"^command +{command}$", daemon.jobd("show", job).stdout, re.MULTILINE)


def test_a_jobs_panel_has_its_command_its_node_and_the_next_step_of_jobd_show(farm, browser):
    browser.open(f"{farm.url}#job={MARKED}")
    facts = dict(zip(browser.texts("#job dt"), browser.texts("#job dd"), strict=True))
    lines = (line.split("  ", 1) for line in farm.jobd("show", MARKED).stdout.splitlines())
    shown = {name: value.strip() for name, value in lines}
    assert (facts["command"], facts["nodes"]) == (shown["command"], shown["host"])
    assert browser.texts("#job .step") == [f"Next step: {shown['next step'].replace('`', '')}"]
    assert f"jobd retry --refresh {MARKED}" in browser.texts("#job .step code")


def test_with_logs_output_is_shown_and_groups_the_failures(farm, browser):
    browser.open(f"{farm.url_with_logs}#job=1")
    browser.shows("#job samp", ["starting", TEXTURE, BUCKET])
    browser.shows("#failures li", [f"24 jobs{TEXTURE}", f"6 jobs{LICENCE}"])
    browser.click("6 jobs", "#failures")
    browser.shows("td.id", FRAMES[24:])
    assert any(LICENCE in body for body in browser.received())
    assert browser.complaints() == []


def test_lines_that_differ_only_in_numbers_are_one_group(daemon, serve, browser):
    for line in ("no S9", "bad", "no S10", "", "bad"):
        daemon.ended(daemon.submit(f"echo {line} >&2; exit 1"))
    browser.open(serve(daemon, "--logs").url)
    browser.shows(
        "#failures li",
        ["2 jobsno S9 (and with other numbers)", "2 jobsbad", "1 jobnothing on standard error"],
    )
    browser.click("2 jobs", "#failures li:first-child")
    browser.shows("td.id", [1, 3])


def test_without_logs_no_output_reaches_the_browser(farm, browser):
    browser.open(f"{farm.url}#job=1")
    browser.click("code 1", "#failures")
    browser.shows("td.id", FRAMES)
    for route in (
        "last-lines", "v1/failures", "v1/logs", "v1/jobs/1/logs", "output/1", "output/1?logs=true",
    ):  # fmt: skip
        assert (
            browser.evaluate(f"fetch('{route}').then((r) => r.text().then(() => r.status))") > 400
        )
    until(lambda: sum('"error"' in body for body in browser.received()) == 6)
    everything = "".join(browser.received())
    assert SHOT in everything
    assert not any(words in everything for words in ("no texture", LICENCE, BUCKET))
