"""The limits on what a request may hold, and the page that states them."""

import json
import re
from pathlib import Path

import pytest

from jobd.admission.scripts import MAX_SCRIPT
from jobd.config import Limits
from jobd.state.queries import filter_for
from jobd.wire import files, limits, uploads
from jobd.wire.spec import Selector
from tests.harness import ApiError

HELD = {"command": ["true"], "hold": True}
MOST_LABELS = 256


def nested(depth):
    return b"[" * depth + b"]" * depth


def numbered(count):
    return {f"k{number}": "v" for number in range(count)}


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = [
        int(number.replace(",", "")) << {"": 0, " KiB": 10, " MiB": 20}[unit]
        for number, unit in re.findall(r"\| ([0-9,]+)( [KM]iB)? \|$", page, re.MULTILINE)
    ]
    usual = Limits()
    in_order = [
        "MAX_HEAD", "MAX_QUERY_FIELDS", "MAX_BODY", "MAX_VALUES", "MAX_DEPTH", "MAX_LARGE_BODIES",
        "SMALL_BODY", "MAX_RANGES", "MAX_ARRAY_SIZE", "MAX_VIEWS", "MAX_STORED", "SMALL_SUBMISSION",
        "MAX_LARGE_SUBMISSIONS", usual.max_waiting, "MAX_ARGUMENTS", "MAX_ITEMS", MOST_LABELS,
        MAX_SCRIPT, "MAX_DIRECTIVES", "MAX_DIRECTIVE",
        "MAX_ATTRS_SIZE", "MAX_ATTRS", "MAX_ATTR_KEY", "MAX_ATTR_VALUE", "MAX_ATTRS_HISTORY",
        usual.max_connections, usual.max_connections_per_user, "MAX_WISHES", "PATIENCE",
        "SLOWEST_RATE", "LOG_PART", files.MAX_LISTED, uploads.MAX_UPLOADS,
    ]  # fmt: skip
    assert stated == [vars(limits).get(each, each) for each in in_order]
    assert set(filter(str.isupper, vars(limits))) <= set(in_order)


# Made on demand, since some are large.
EXCESSES = {
    "tiny specs": ("jobs", lambda: b"[" + b"{}," * (10 << 20) + b"{}]", "5,000,000 commas"),
    "many specs": ("jobs", lambda: b"[" + b"0," * 10**6 + b"0]", "1,000,000 jobs"),
    "nesting": ("jobs", lambda: nested(limits.MAX_DEPTH + 1), "32 deep"),
    "nesting, audited": ("jobs/favor", lambda: b'{"x":%s}' % nested(900), "32 deep"),
    "arrays": ("batches", lambda: {"jobs": [HELD | {"array": "1-600000"}] * 2}, "1,000,000 jobs"),
    "views": ("jobs", lambda: HELD | {"array": "0-100000"}, "/v1/batches"),
    "wide views": ("jobs", lambda: {"array": "1-9999", "command": ["x" * 99_999]}, "/v1/batches"),
    "arguments": ("jobs", lambda: {"command": ["x"] * 200_001}, "at most 200,000"),
    "variables": ("jobs", lambda: HELD | {"env": numbered(10_001)}, "at most 10,000"),
    "labels": ("jobs", lambda: HELD | {"labels": numbered(MOST_LABELS + 1)}, "at most 256"),
    "label filter": ("jobs/hold", lambda: {"select": {"labels": numbered(2000)}}, "at most 256"),
    "name filter": ("jobs/hold", lambda: {"select": {"name": "*" * 60_000}}, "at most 1,024"),
    "ranges": ("jobs/hold", lambda: {"select": {"ids": "1," * 10**6}}, "250,000 numbers"),
    "after": ("jobs", lambda: HELD | {"after": f"1-{10**17}"}, "1,000,000 others"),
    "duration": ("jobs", lambda: HELD | {"grace": "1s " * 10**6 + "!"}, "100 characters"),
    "unknown key": ("jobs", lambda: {"command" * 10**6: 1}, "unknown key"),
    "script": ("jobs", lambda: {"script": "x" * (MAX_SCRIPT + 1)}, "16 MiB"),
    "query": ("jobs?" + "a&" * 1000, lambda: HELD, "1,000 fields"),
}


@pytest.mark.parametrize(("route", "body", "words"), EXCESSES.values(), ids=EXCESSES)
def test_an_excess_is_refused_briefly_and_stores_nothing(shared, route, body, words):
    before = shared.sql("SELECT count(*) FROM jobs")
    with pytest.raises(ApiError, match=words) as caught:
        shared.api("POST", f"/v1/{route}", body())
    assert caught.value.status in (400, 413)
    assert len(caught.value.message) < 5000
    assert shared.sql("SELECT count(*) FROM jobs") == before
    status = Path(f"/proc/{shared.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*([0-9]+) kB", status)[1]) < 500_000


def test_defaults_cannot_multiply_a_small_request_without_end(daemon):
    defaults = {"command": ["x" * 100_000] * 9}
    batch = {"defaults": defaults, "jobs": [{"name": str(n)} for n in range(2000)]}
    assert len(json.dumps(batch)) < limits.SMALL_BODY
    with pytest.raises(ApiError, match="may fill 512 MiB"):
        daemon.api("POST", "/v1/batches", batch)


def test_huge_ranges_and_hard_patterns_are_answered(shared):
    job = shared.submit(**HELD, name="a" * 1000, labels=numbered(MOST_LABELS))
    for select, expected in [
        ({"ids": ",".join([f"1-{10**17}"] * 10_000)}, [job]),
        ({"labels": numbered(MOST_LABELS)}, [job]),
        ({"name": "*a" * 100 + "*b"}, []),
        ({"name": "*[a]" * 100 + "*b"}, []),
    ]:
        answer = shared.api("POST", "/v1/jobs/cancel", {"select": select, "dry_run": True})
        assert [result["id"] for result in answer["results"]] == expected


def test_ranges_that_overlap_cost_one_pass_and_a_lone_id_must_still_exist():
    where = filter_for(Selector(ids="1-9,5,3-20,21-22,30"), now=0)
    assert (where.parameters, where.must_exist) == ((1, 22, 30, 30), (5, 30))


def test_an_array_of_a_million_is_taken_and_fills_the_default_limit(make_daemon):
    daemon = make_daemon().start()
    try:
        daemon.ended(daemon.submit("true"))
        receipt = daemon.api("POST", "/v1/batches", {"jobs": [HELD | {"array": "1-1000000"}]})
        assert receipt["ids"] == ["2-1000001"]
        with pytest.raises(ApiError, match="at most 1,000,000 jobs may wait"):
            daemon.submit(**HELD)
        daemon.act(1_000_001, "release")
        last = daemon.ended(1_000_001)
        assert (last["index"], last["state"]) == (1_000_000, "succeeded")
        daemon.stop()
    finally:
        daemon.kill()
        daemon.process = None  # Nothing runs, and cancelling them all would take a minute.
