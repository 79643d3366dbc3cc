"""What the stand-ins cannot stage: several users, moves between servers, and many ends at once."""

import os

import pytest

from jobd.drivers.contract import DriverError, Gone, Present, Tracked, Unknown
from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily.search import ONE_BY_ONE, Inquiry, Search, key
from jobd.host.commands import Completed
from jobd.host.users import user_name
from tests.drivers.pbs.standin import block

pytestmark = pytest.mark.anyio
OTHER = os.geteuid() + 1


class Server:
    """`answer` gets the kind of question, its ids and who asks, and returns stdout and stderr."""

    def __init__(self, answer):
        self._answer = answer
        self._search = Search(self, PBS, "t")

    def listing(self, owners):
        return ["list"]

    def inquiries(self):
        return [Inquiry(["history"]), Inquiry(["each"], ONE_BY_ONE)]

    async def command(self, program, kind, *ids, uid=None):
        return Completed(program, 0, *self._answer(kind, ids, uid))

    async def see(self, *attempts):
        sightings = await self._search.begin(attempts)
        missing = await self._search.follow_up(attempts, sightings)
        return [type(sightings.observe(each) or missing[key(each)]) for each in attempts]


def attempt(number, handle=True):
    return Tracked(number, f"t{number}", 0, OTHER, {"id": f"{number}.s"} if handle else None)


def record(number, state):
    fields = {"Job_Name": f"jobd-t{number}", "Job_Owner": f"{user_name(OTHER)}@h"}
    return block(f"Job Id: {number}.s", fields | {"job_state": state})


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
