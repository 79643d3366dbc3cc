"""What hooks see, and what they may change."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from jobd.hooks.runner import HookSpec
from jobd.wire.management import Attrib, Cmd, ManagementEvent, ObjType, Op, ReplyCode
from tests.hooks.support import spec, submission

pytestmark = pytest.mark.anyio

DRAIN = msgspec.to_builtins(
    ManagementEvent(
        operation="backend drain", cmd=Cmd.SET, objtype=ObjType.BACKEND, objname="cluster",
        request_time=datetime.now(UTC), requestor="ada", requestor_uid=1000, requestor_host="head",
        reply_code=ReplyCode.FORBIDDEN,
        attribs=[
            Attrib(name="starts", value="off", old_value="on", flags=3, sisters=("intake",)),
            Attrib(name="intake", op=Op.UNSET, sisters=("starts",)),
        ],
    )
)  # fmt: skip


def job(number, **fields):
    return {"id": number, "name": "frame", "user": "ada", "labels": {}, "attrs": {}, **fields}


async def test_a_submit_hook_changes_the_spec_and_the_next_sees_it(hooks):
    first = "event.spec.cpus = (event.spec.cpus or 1) * 2; event.spec.labels.by = event.user"
    second = "event.spec['name'] = f'{event.type} {event.hook_name} {event.spec.cpus}'"
    hooks.configure([spec(second, name="b", order=2), spec(first + "; event.accept(); 1 / 0")])
    items = [submission(cpus=2), submission()]

    results = await hooks.fire("submit", items)

    assert [result.data for result in results] == [
        submission(cpus=4, labels={"by": "ada"}, name="submit b 4"),
        submission(cpus=2, labels={"by": "ada"}, name="submit b 2"),
    ]
    assert items == [submission(cpus=2), submission()]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("event.spec.cpus = 'many'", "not valid: cpus: must be a whole number"),
        ("event.spec.cpu = 2", "did you mean 'cpus'"),
        ("event.spec.name = object()", "not valid"),
        ("event.spec = None", "not valid"),
        ("event.uid = 0", "uid of a submit event is read-only"),
        ("event.spec.memroy", "did you mean 'memory'"),
    ],
)
async def test_a_mistake_with_the_spec_is_the_hooks_failure(hooks, body, words):
    hooks.configure([spec(body)])
    (result,) = await hooks.fire("submit", [submission()])
    assert result.failed
    assert words in result.rejected
    assert result.data == submission()


async def test_a_management_event_has_enums_and_sisters(hooks):
    body = """
        starts, intake = event.attribs
        assert event.cmd is Cmd.SET and event["objtype"] is ObjType.BACKEND
        assert starts.sisters == [intake] and intake["sisters"][0].old_value == "on"
        assert json.dumps(event.attribs) and copy.deepcopy(starts) == starts
        names = [event.reply_code.name, intake.op.name, *(flag.name for flag in starts.flags)]
        event.reject(json.dumps(names))
    """
    hooks.configure([spec(body, "management")])
    (result,) = await hooks.fire("management", [DRAIN])
    assert not result.failed, result.rejected
    assert json.loads(result.rejected) == ["FORBIDDEN", "UNSET", "SET", "MODIFY"]


@pytest.mark.parametrize(
    "body", ["event.objname = 'x'", "event.attribs[0].value = 'x'", "event.attribs[0].clear()"]
)
async def test_a_management_event_is_read_only(hooks, body):
    hooks.configure([spec(body, "pre_management")])
    (result,) = await hooks.fire("pre_management", [DRAIN])
    assert "read-only" in result.rejected


@pytest.mark.parametrize(
    ("body", "order"),
    [
        ("event.candidates.reverse()", [3, 2, 1]),
        ("event.candidates = [c for c in event.candidates if c.id != 2]", [1, 3]),
        ("event.candidates.append(event.job)", None),
        ("event.candidates *= 2", None),
    ],
)
async def test_candidates_can_be_reordered_or_dropped_but_not_added(hooks, body, order):
    hooks.configure([spec(body, "preempt_rank")])
    item = {"job": job(9), "candidates": [job(1), job(2), job(3)]}
    (result,) = await hooks.fire("preempt_rank", [item])
    assert result.failed == (order is None)
    assert result.data["candidates"] == [job(number) for number in order or (1, 2, 3)]


async def test_the_manuals_examples_run(hooks):
    manual = (Path(__file__).parents[2] / "docs/hooks.md").read_text()
    examples = re.findall(r"^### `(\w+)`.*?```python\n(.*?)```", manual, re.M | re.S)
    items = {
        "submit": submission(),
        "pre_modify": {"job": job(1), "resources": {"gpus": 1, "account": "a"}},
        "pre_cleanup": {"job": job(1)},
        "transition": {"seq": 1, "kind": "state", "state": "failed", "reason": "exit"}
        | {"job": job(1)},
        "pre_management": DRAIN,
        "management": DRAIN,
        "preempt_rank": {"job": job(9), "candidates": [job(1), job(2)]},
    }
    assert {event for event, _ in examples} == set(items)
    hooks.configure([HookSpec(event, event, source, 1, 60) for event, source in examples])
    for event, item in items.items():
        (result,) = await hooks.fire(event, [item])
        assert not result.failed, result.rejected
