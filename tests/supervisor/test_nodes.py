"""What an attempt's nodes have to show before it counts as gone."""

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import (
    Ending,
    Gone,
    Health,
    NodeHealth,
    NodeSurvey,
    Outcome,
    Phase,
    Present,
)
from jobd.jobdirs.records import Claim, Exit, Maker, Markers, Stopped, Trouble
from jobd.supervisor.common.requests import Manage, NodesDead
from jobd.wire import spec
from jobd.wire.terms import Resources
from jobd.wire.views import Usage
from tests.supervisor.rig import QUEUED, SETTINGS

START = 1000.0
CLAIM = Claim(Maker.FRAME, host="n1", boot_id="first", nodes="n[1-2]")
ALONE = replace(CLAIM, nodes="n1")
OBEYED = Exit(signal=15, stopped=Stopped.CANCEL)
HIDDEN, DELETED = NodeSurvey(hidden="access denied"), NodeSurvey([NodeHealth("n1", Health.UP)])


def survey(n1=Health.UP, n2=Health.UP, n3=Health.UP, booted_at=None):
    healths = {"n1": n1, "n2": n2, "n3": n3}
    return NodeSurvey([NodeHealth(*each, booted_at=booted_at) for each in healths.items()])


def running(rig, claim=CLAIM, nodes=(), **terms):
    job = rig.queued(**terms)
    rig.look(Present(Phase.RUNNING, nodes=nodes, started_at=START), Markers(claim), after=1)
    assert rig.state(job) == "running"
    return job


def cancelled(rig, claim=CLAIM, **options):
    job = running(rig, claim, **options)
    rig.change(spec.Cancel(), job)
    return job


def then(rig, job, nodes, markers, seen=None, settle=True):
    """The job's state and reason once it has been listed as gone, and with time to settle."""
    rig.survey = nodes
    for pause in (2, 2, *[SETTINGS.settle] * 2 * settle):
        rig.look(seen or Gone(), markers, after=pause)
    return rig.state(job), rig.row(job)["reason"]


def test_with_all_nodes_up_a_cancel_is_confirmed_at_once_by_one_survey(rig):
    jobs = [cancelled(rig) for _ in range(3)]
    exited = Markers(CLAIM, False, OBEYED)
    rig.look(Present(Phase.LEAVING), exited)
    assert rig.surveys == 0
    then(rig, jobs[0], survey(n3=Health.DOWN), exited, settle=False)
    assert ([*map(rig.state, jobs)], rig.surveys) == (["cancelled"] * 3, 1)


@pytest.mark.parametrize(
    ("health", "result"),
    [(Health.UP, ("cancelled", "requested")), (Health.DOWN, ("cancelling", "node-down"))],
)
def test_a_survey_from_before_the_exit_was_read_is_taken_again(rig, health, result):
    job, exited = cancelled(rig), Markers(CLAIM, False, OBEYED)
    rig.look(Present(Phase.LEAVING), Markers(CLAIM), after=1)
    rig.survey = survey()
    rig.look(Gone(), exited, after=2)
    assert (rig.state(job), rig.surveys) == ("cancelling", 1)
    assert then(rig, job, survey(n2=health), exited, settle=False) == result


@pytest.mark.parametrize("health", [Health.DOWN, Health.COULD_NOT_KILL])
@pytest.mark.parametrize("source", ["claim", "listing"])
def test_an_exit_marker_speaks_only_for_its_own_node(rig, health, source):
    claim, nodes = (CLAIM, ()) if source == "claim" else (replace(CLAIM, nodes=None), ("n1", "n2"))
    job, markers = cancelled(rig, claim, nodes=nodes), Markers(claim, False, OBEYED)
    assert then(rig, job, survey(n2=health), markers) == ("cancelling", "node-down")
    assert "`jobd node dead n2`" in rig.row(job)["message"]

    rig.restart("one", seen=Gone())
    assert then(rig, job, survey(), markers, settle=False) == ("cancelling", "settling")
    assert then(rig, job, survey(n1=health), markers) == ("cancelled", "requested")


def test_nodes_that_only_its_last_row_names_are_asked_about(rig):
    claim = replace(CLAIM, nodes=None)
    job, markers = cancelled(rig, claim), Markers(claim, False, OBEYED)
    seen = Gone(nodes=("n1", "n2"))
    assert then(rig, job, survey(n2=Health.DOWN), markers, seen) == ("cancelling", "node-down")


def test_nodes_that_cannot_be_asked_about_prove_nothing(rig):
    job, markers = running(rig), Markers(CLAIM, False, Exit(0))
    assert then(rig, job, Trouble("no answer"), markers) == ("finishing", "backend-down")
    assert then(rig, job, survey(), markers) == ("succeeded", None)


def test_a_namesake_in_another_domain_does_not_vouch_for_a_node(rig):
    claim = replace(CLAIM, nodes="n1 n2.east")
    job, markers = cancelled(rig, claim), Markers(claim, False, OBEYED)
    nodes = NodeSurvey([NodeHealth("n2.east", Health.DOWN), NodeHealth("n2.west", Health.UP)])
    rig.step(Manage(NodesDead("one", ["n2.west"])))
    assert then(rig, job, nodes, markers) == ("cancelling", "node-down")
    rig.step(Manage(NodesDead("one", ["n2"])))
    assert then(rig, job, nodes, markers) == ("cancelled", "requested")


@pytest.mark.parametrize("nodes", [HIDDEN, DELETED], ids=["hidden", "deleted"])
def test_where_a_node_cannot_be_seen_only_an_exit_of_its_own_is_believed(rig, nodes):
    job = running(rig)
    assert then(rig, job, nodes, Markers(CLAIM, False, Exit(3))) == ("failed", "exit")
    job = cancelled(rig, ALONE)
    assert then(rig, job, nodes, Markers(ALONE, False, OBEYED)) == ("cancelled", "requested")

    job, markers = cancelled(rig), Markers(CLAIM, False, OBEYED)
    assert then(rig, job, nodes, markers) == ("cancelling", "node-down")
    assert (nodes.hidden or "no longer lists it") in rig.row(job)["message"]
    rig.step(Manage(NodesDead("one", ["n2"])))
    assert then(rig, job, nodes, markers) == ("cancelled", "requested")


def test_an_exit_that_a_node_failure_caused_is_not_its_own(rig):
    job, seen = running(rig), Gone(Outcome(Ending.NODE_FAILURE))
    assert then(rig, job, HIDDEN, Markers(CLAIM, False, Exit(1)), seen)[1] == "node-down"


@pytest.mark.parametrize("named", [None, "?"])
def test_an_attempt_whose_other_nodes_are_unknown_could_be_on_any(rig, named):
    claim = replace(CLAIM, nodes=named)
    job = cancelled(rig, claim, resources=Resources(nodes=None if named else 2))
    markers = Markers(claim, False, OBEYED)
    assert then(rig, job, survey(n3=Health.DOWN), markers) == ("cancelling", "node-down")
    assert "n3, where it may have run" in rig.row(job)["message"]
    rig.step(Manage(NodesDead("one", ["n3"])))
    assert then(rig, job, survey(n3=Health.DOWN), markers) == ("cancelled", "requested")


@pytest.mark.parametrize("exited", [None, Exit(0)])
@pytest.mark.parametrize("proof", ["boot time", "boot id", "word", "node_down_after"])
def test_what_overrules_the_lock_of_a_crashed_node(rig, proof, exited):
    job, locked = running(rig, ALONE), Markers(ALONE, True, exited)
    down = survey(n1=Health.DOWN, booted_at=START)
    assert then(rig, job, down, locked) == ("finishing", "node-down")
    if proof == "boot time":
        down = survey(n1=Health.DOWN, booted_at=START + 1)
    elif proof == "word":
        rig.step(Manage(NodesDead("one", ["n1"])))
    elif proof == "node_down_after":
        rig.step(after=SETTINGS.node_down_after)
    else:
        rig.step(after=1)
        rig.start(rig.queued(), replace(ALONE, boot_id="second"))
    assert then(rig, job, down, locked)[0] == ("succeeded" if exited else "failed")
    assert not rig.row(job)["unproven"]


def test_a_lock_on_a_node_that_is_up_stands_for_good(rig):
    job, locked = running(rig, ALONE), Markers(ALONE, True)
    assert then(rig, job, survey(), locked) == ("running", "lock-held")
    rig.step(after=2 * SETTINGS.node_down_after)
    rig.start(rig.queued(), ALONE)
    assert then(rig, job, survey(), locked) == ("running", "lock-held")


def test_a_boot_id_from_an_attempt_that_may_be_older_proves_nothing(rig):
    older = rig.queued()
    job = rig.queued()
    rig.start(job, ALONE)
    rig.survey = survey(n1=Health.DOWN)
    for _ in range(2):
        rig.step(after=2)
        rig.list_each({job: Gone(), older: QUEUED}.get)
        rig.answer_inspections(Markers(ALONE, True))
    assert rig.row(job)["reason"] == "node-down"
    rig.start(older, replace(ALONE, boot_id="earlier"))
    assert rig.row(job)["dead_nodes"] is None


@pytest.mark.parametrize("error", [-3600, -20, 0, 20, 3600])
@pytest.mark.parametrize("seen_running", [True, False])
def test_a_nodes_wrong_clock_does_not_change_how_long_a_job_ran(rig, error, seen_running):
    job = rig.queued()
    rig.step(after=100)
    claim = replace(ALONE, at=rig.wall + error)
    if seen_running:
        rig.look(Present(Phase.RUNNING), Markers(claim), after=0)
    rig.step(after=50)
    exited = Exit(0, usage=Usage(wall_seconds=50), at=claim.at + 50)
    assert then(rig, job, survey(), Markers(claim, False, exited))[0] == "succeeded"
    times = rig.database.execute("SELECT started_at, ended_at, confirmed_at FROM attempts")
    started, ended, confirmed = times.fetchone()
    assert rig.row(job)["submitted_at"] <= started == ended - 50 <= confirmed - 50


@pytest.mark.parametrize("nodes", [survey(n1=Health.COULD_NOT_KILL), Trouble("no answer")])
def test_an_exit_marker_does_not_answer_for_what_could_not_be_killed_beside_it(rig, nodes):
    info = rig.core.backends["one"].info
    info.capabilities = replace(info.capabilities, reports_failed_kills=True)
    job, markers = cancelled(rig, ALONE), Markers(ALONE, False, OBEYED)
    assert then(rig, job, nodes, markers)[0] == "cancelling"
    assert then(rig, job, survey(), markers)[0] == "cancelled"


def on_unknown_nodes(rig):
    claim = replace(CLAIM, nodes=None)
    return cancelled(rig, claim, resources=Resources(nodes=2)), Markers(claim, False, OBEYED)


def test_a_word_on_one_node_and_a_failed_survey_do_not_clear_the_unknown_others(rig):
    job, markers = on_unknown_nodes(rig)
    rig.step(Manage(NodesDead("one", ["n1"])))
    assert then(rig, job, Trouble("no answer"), markers) == ("cancelling", "backend-down")


def test_a_node_that_it_may_have_run_on_has_to_settle_after_its_return(rig):
    job, markers = on_unknown_nodes(rig)
    assert then(rig, job, survey(n2=Health.DOWN), markers) == ("cancelling", "node-down")
    rig.time += SETTINGS.poll_interval
    assert then(rig, job, survey(), markers, settle=False) == ("cancelling", "settling")
    assert then(rig, job, survey(), markers)[0] == "cancelled"


def test_node_down_after_also_ends_the_wait_for_a_survey(rig):
    job, markers, silence = cancelled(rig), Markers(CLAIM, False, OBEYED), Trouble("no answer")
    assert then(rig, job, silence, markers) == ("cancelling", "backend-down")
    rig.time += SETTINGS.node_down_after
    assert then(rig, job, silence, markers)[0] == "cancelled"
