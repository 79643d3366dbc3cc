"""The rules for repeating a request, which the command line and the Python clients share."""

import pickle
import uuid

import pytest

from jobd import Client, Code, JobdError, Unreachable
from jobd.client import paging, retrying
from jobd.client.actions import Exchange, Pause
from jobd.client.discovery import Address
from jobd.client.link import Link
from tests.python.support import reply_dropper


@pytest.fixture
def refuse(monkeypatch):
    """Refuses every request on a virtual clock, and gives the seconds until the logic gave up."""
    now = 0.0

    class Clock:
        monotonic = staticmethod(lambda: now)

    def refusing(steps, code):
        nonlocal now
        step = next(steps)
        while now < 3600:
            if isinstance(step, Pause):
                now += step.seconds
                step = next(steps)
            assert isinstance(step, Exchange)
            try:
                step = steps.throw(JobdError(code, "no"))
            except JobdError:
                return now
        return None

    monkeypatch.setattr(retrying, "time", Clock)
    return refusing


@pytest.mark.parametrize("code", sorted({*Code} - {Code.UNREACHABLE}))
def test_waiting_outlasts_temporary_errors_and_no_others(refuse, code):
    steps = Link(Address("unused")).persisting().get("/v1/status", dict)
    assert refuse(steps, code) == (None if code in (Code.UNAVAILABLE, Code.TOO_MANY) else 0)


def test_output_that_stays_unavailable_is_given_up_after_a_minute(refuse):
    steps = paging.output_chunk(Link(Address("unused")).persisting(), 1, "stdout", None, 0)
    assert 60 <= refuse(steps, Code.UNAVAILABLE) < 61


def test_a_timeout_with_no_sign_of_a_daemon_is_both_errors(tmp_path):
    with pytest.raises(TimeoutError, match="no daemon answers") as raised:
        Client(tmp_path / "nothing").wait(1, timeout=0)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), Unreachable)


def test_a_cancel_by_filter_means_the_same_jobs_after_a_lost_reply(shared):
    name = uuid.uuid4().hex
    job = shared.submit("true", name=name, hold=True)
    with reply_dropper(shared, drops=1, only="POST /v1/jobs/cancel") as (socket, answered):
        env = shared.env | {"JOBD_SOCKET": socket}
        done = shared.jobd("cancel", "--yes", "--state", "held", "--name", name, env=env)
    assert answered.count("POST /v1/jobs/cancel") == 2
    assert done.stdout == f"job {job}: cancelled, and confirmed gone\n"
