"""What LoadLeveler's commands print. The samples are reconstructed, not captured."""

import pytest

from jobd.drivers.contract import DriverError, Ending, Lasting, Phase, Unknown
from jobd.drivers.loadleveler import replies, steps
from jobd.host.commands import Completed

NOTHING = "llq: There is currently no job status to report.\n"
OUTAGE = "llq: 2512-301 An error occurred while receiving data from the LoadL_negotiator daemon\n"
ROW = "s1.4711.0!ann!R!!jobd_abc1!model\n"
REFUSAL = "llsubmit: This job has not been submitted to LoadLeveler.\n"


def llq(stdout, stderr="", status=0):
    return steps.rows(Completed("llq", status, stdout, stderr), "abc", ["s1.example.org.9.0"])


def seen(state, code=""):
    [row] = llq(f"s1.4711.0!ann!{state}!{code}!jobd_abc1!model\n")
    return steps.sight(row)


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("I D NQ V", Phase.QUEUED),
        ("H S HS X SX", Phase.BLOCKED),
        ("P ST R CK", Phase.RUNNING),
        ("EP E MP", Phase.SUSPENDED),
        ("CP RP VP XP", Phase.LEAVING),
        ("HU T", Phase.UNFAMILIAR),
    ],
)
def test_states_that_are_not_known_to_be_final(states, phase):
    assert {seen(state).phase for state in states.split()} == {phase}


def test_endings():
    endings = [seen(*end).outcome.ending for end in [("C", "0"), ("C", "256"), ("CA",), ("RM",)]]
    assert endings == [Ending.COMPLETED, Ending.FAILED, Ending.CANCELLED, Ending.FAILED]
    assert seen("TX").outcome is None


def test_a_host_has_two_spellings_and_its_own_counter():
    assert steps.identity("s1.example.org.4711.0") == steps.identity("s1.4711.0")
    assert steps.identity("s2.4711.0") != steps.identity("s1.4711.0")
    assert steps.identity("10.0.0.1.4711.0") != steps.identity("10.0.0.2.4711.0")


def test_absence_needs_an_answer_that_is_fully_understood():
    assert llq(NOTHING).absent == llq(ROW).absent == {"s1.9.0"}
    for spoilt in ROW + OUTAGE, ROW + "s1.9.0!an", ROW[:-3]:
        assert llq(spoilt).doubt
        assert not llq(spoilt).absent
    for failure in ("",), (OUTAGE,), (OUTAGE + NOTHING,), (NOTHING, OUTAGE), (ROW, "", 1):
        with pytest.raises(DriverError):
            llq(*failure)


def test_a_name_is_never_taken_for_an_error_or_a_field():
    rows = llq("s1.1.0!ann!R!!0!2539-463 a!C!0!jobd_abc1!jobd-abc1\n")
    assert rows.doubt is None
    assert [row.token for row in rows] == [None]


def test_the_mark_is_on_the_step_or_else_where_earlier_versions_put_it():
    names = "jobd_abc1!jobd-abc2", "0!jobd-abc3", "mine!jobd_abc4"
    rows = llq("".join(f"s1.{job}.0!ann!R!!{each}\n" for job, each in enumerate(names)))
    assert [row.token for row in rows] == ["abc1", "abc3", None]


def test_submissions():
    def answer(stdout="", stderr=""):
        return replies.submitted(Completed("llsubmit", 1, stdout, stderr))

    taken = answer('llsubmit: The job "s1.example.org.4711" has been submitted.\n')
    assert taken.native_ids == ["s1.example.org.4711.0"]
    assert answer(stderr='Class "x" is not valid.\n' + REFUSAL).lasting is Lasting.FOR_GOOD
    no_schedd = "llsubmit: Unable to find a schedd.\n"
    assert answer(stderr=no_schedd + REFUSAL).lasting is Lasting.FOR_NOW
    filtered = 'Ask to be let in after the drain.\nllsubmit: Submit Filter: "/schedd/filter".\n'
    assert answer(stderr=filtered + REFUSAL).lasting is Lasting.UNCLEAR
    assert answer(REFUSAL).lasting is Lasting.UNCLEAR
    assert isinstance(answer(stderr="Error transmitting the job.\n" + REFUSAL), Unknown)
    assert isinstance(answer(), Unknown)


def test_machines():
    rows = "a!1!1!Busy!8!1024!8\nb!1!0!Drain!8!1024!0\nc!0!0!Idle!!!\n"
    a, b, c = replies.machines(rows)
    assert [each.node.state for each in (a, b, c)] == ["up", "drained", "down"]
    assert (a.node.memory_bytes, a.has_schedd, b.has_schedd) == (1 << 30, True, False)
    with pytest.raises(DriverError, match="cannot understand"):
        replies.machines("llstatus: There is currently no machine status to report.\n")
