"""What the daemon makes of a place that hangs, or whose answers do not fit."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import anyio
import pytest

from jobd.control.service import Service
from jobd.jobdirs.records import Collected, Inspection, Missing, Staged, Trouble
from jobd.places.place import Places
from jobd.supervisor.common import messages
from jobd.supervisor.io import transfers
from jobd.supervisor.io.effects import Effects

pytestmark = pytest.mark.anyio

STAGED, COLLECTED = Staged(None, []), Collected([])


def effects_that_hear(answers):
    call = AsyncMock(return_value=answers)
    place = MagicMock(work=call, stage=call, collect=call)
    store = SimpleNamespace(read=AsyncMock(return_value=MagicMock()))
    return Effects(store, Places(place), MagicMock(), None, None, None)


@pytest.mark.parametrize("count", [0, 1, 3])
async def test_too_few_or_too_many_answers_mean_could_not_tell(count):
    effects = effects_that_hear([Trouble("its own")] * count)
    wrong = Trouble(f"there were {count} answers to 2 requests")
    inspect = messages.Inspect("hpc", 0, [Inspection(1, "t"), Inspection(2, "t")])
    prepare = messages.Prepare("hpc", MagicMock(jobs=[(1, 1), (2, 1)]))
    for effect in (inspect, prepare):
        assert (await effects.perform(effect)).answer == wrong
    effects._may_remove = AsyncMock(return_value=([MagicMock(job=n, uid=0) for n in (1, 2)], {}))
    removed = await effects.perform(messages.Remove([1, 2], None))
    assert removed == messages.Removed({1: wrong, 2: wrong})


@pytest.mark.parametrize(
    ("collects", "answers", "fits"),
    [
        (False, [STAGED], True),
        (False, [], False),
        (False, [STAGED, COLLECTED], False),
        (False, [Missing("it is")], False),
        (True, [COLLECTED, Missing("it is")], True),
        (True, [STAGED], False),
    ],
)
async def test_a_copy_takes_only_its_own_kinds_of_answer(monkeypatch, collects, answers, fits):
    monkeypatch.setattr(transfers, "transfer", MagicMock())
    copy = messages.Copy("hpc", 0, collects, [MagicMock(job=1), MagicMock(job=2)], 0.0)
    news = await effects_that_hear(answers).perform(copy)
    assert news.answer == answers if fits else isinstance(news.answer, Trouble)


async def test_a_place_that_hangs_holds_up_no_reader_of_another():
    async def hang(*_):
        await anyio.sleep_forever()

    hung = SimpleNamespace(name="hpc", agents=SimpleNamespace(call=hang))
    here = SimpleNamespace(name=None, agents=SimpleNamespace(call=AsyncMock(return_value=b"log")))
    service = Service(**dict.fromkeys(set(Service.__struct_fields__) - {"readers"}))
    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(service.ask, hung, 0, "a log", bytes)
        await anyio.wait_all_tasks_blocked()
        with anyio.fail_after(60):
            assert await service.ask(here, 0, "a log", bytes) == b"log"
        tasks.cancel_scope.cancel()
