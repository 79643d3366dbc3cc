"""What the stand-ins cannot stage: several users, moves between servers, and many ends at once."""

import os

import pytest

from jobd.drivers.base import Context
from jobd.drivers.contract import (
    Action,
    DriverError,
    Gone,
    PartlyRefused,
    Present,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.pbsfamily.dialect import ONE_BY_ONE
from jobd.drivers.registry import make_driver
from jobd.host.commands import Completed
from jobd.host.users import user_name
from tests.drivers.pbs.standin import block

pytestmark = pytest.mark.anyio
OTHER = os.geteuid() + 1


class Server:
    """`answer` gets the kind of question, its ids and who asks, and returns stdout and stderr."""

    def __init__(self, answer):
        self._answer = answer
        self.requests = []
        context = Context(
            name="c", instance="t", state_dir="", layout=None, agents=None, report=None
        )
        self.driver = make_driver({"driver": "pbs"}, context)
        self.driver.command = self._command

    async def _command(self, program, *words, uid=None):
        if program != "qstat":
            self.requests.append(" ".join([program, *words]))
            return Completed(program, 0, "", "")
        site = {
            "--version": "pbs_version = 23.06.06\n",
            "-B": block("Server: s", {"job_history_enable": True}),
            "-Q": "",
        }
        if words[0] in site:
            return Completed(program, 0, site[words[0]], "")
        kind = "list" if "-u" in words else "history" if "-x" in words else "each"
        stdout, stderr = self._answer(kind, [word for word in words if word.endswith(".s")], uid)
        return Completed(program, int(kind == "each" and bool(stderr)), stdout, stderr)

    async def see(self, *attempts):
        listing = await self.driver.observe(attempts)
        return [type(listing.observations[each.job]) for each in attempts]


def attempt(number, handle=True):
    return Tracked(number, f"t{number}", 0, OTHER, {"id": f"{number}.s"} if handle else None)


def record(number, state, index=""):
    fields = {"Job_Name": f"jobd-t{number}", "Job_Owner": f"{user_name(OTHER)}@h"}
    return block(f"Job Id: {number}{index}.s", fields | {"job_state": state})


async def test_a_job_that_only_its_owner_can_see_is_present_even_with_no_handle():
    server = Server(lambda kind, ids, uid: (record(1, "R") if uid == OTHER else "", ""))
    assert await server.see(attempt(1, handle=False), attempt(2, handle=False)) == [Present, Gone]


async def test_silence_about_an_id_is_not_an_end():
    assert await Server(lambda *_: ("", "")).see(attempt(1)) == [Unknown]


async def test_a_listing_with_a_complaint_has_failed_whatever_its_status():
    with pytest.raises(DriverError, match="not configured"):
        await Server(lambda *_: ("", "qstat: PBS is not configured")).see(attempt(1))


async def test_a_job_that_has_moved_is_followed():
    answers = {"list": "", "history": record(1, "M"), "each": record(1, "F")}
    assert await Server(lambda kind, *_: (answers[kind], "")).see(attempt(1)) == [Gone]
    answers["each"] = ""
    assert await Server(lambda kind, *_: (answers[kind], "")).see(attempt(1)) == [Unknown]


async def test_many_ends_are_confirmed_over_several_listings():
    def answer(kind, ids, uid):
        return "", "".join(f"qstat: Unknown Job Id {name}\n" for name in ids if kind == "each")

    server, attempts = Server(answer), [attempt(number) for number in range(1, ONE_BY_ONE + 51)]
    assert (await server.see(*attempts)).count(Gone) == ONE_BY_ONE
    assert set(await server.see(*attempts)) == {Gone}


async def test_one_ids_trouble_holds_up_no_other():
    def answer(kind, ids, uid):
        return record(1, "F") if kind == "history" else "", "qstat: no route" * (kind == "each")

    server = Server(answer)
    for _ in range(2):
        assert await server.see(attempt(1), attempt(2)) == [Gone, Unknown]
    assert "no route" in (await server.driver.observe([attempt(2)])).observations[2].why


def subjob(slot):
    return Tracked(slot + 1, "t7", slot, OTHER, {"id": "7[].s"})


async def test_an_arrays_own_row_never_stands_for_a_subjob():
    server = Server(lambda *_: (record(7, "Q", "[]") + record(7, "Q", "[0]"), ""))
    assert await server.see(subjob(0), subjob(1)) == [Present, Unknown]
    assert (await server.driver.observe([subjob(0)])).strays == []
    with pytest.raises(PartlyRefused, match="but not this job"):
        await server.driver.control(Action(Verb.CANCEL), [subjob(1)])
    assert server.requests == []


async def test_an_array_that_only_its_owner_can_see_is_held_only_as_a_whole():
    rows = record(7, "Q", "[0]") + record(7, "Q", "[1]")
    server = Server(lambda kind, ids, uid: (rows if uid == OTHER else "", ""))
    with pytest.raises(PartlyRefused, match="only all together"):
        await server.driver.control(Action(Verb.HOLD), [subjob(0)])
    await server.driver.control(Action(Verb.HOLD), [subjob(0), subjob(1)])
    assert server.requests == ["qhold -h u 7[].s"]
