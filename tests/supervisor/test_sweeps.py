"""A suspended or flushed backend is a standing order."""

from contextlib import closing

from jobd.drivers.contract import Capabilities, Verb
from jobd.jobdirs.records import Markers
from jobd.wire import management, spec
from jobd.wire.errors import Code
from jobd.wire.views import ErrorView
from tests.supervisor.rig import CALLER, CLAIM, RUNNING, SUSPENDED, Rig

STARTED = Markers(CLAIM)
SUSPEND, FLUSH, RESUME = management.Sweeping(), management.Flush(), management.ResumeBackend()


def verbs(rig, answer=None):
    return [action.verb for action in rig.obey(answer)]


def test_a_job_that_was_just_starting_is_suspended_when_it_is_seen(rig):
    rig.queued()
    assert rig.order(SUSPEND).results == {}
    rig.restart("one")
    rig.answer_inspections(STARTED)
    assert verbs(rig) == [Verb.SUSPEND]


def test_a_job_that_was_just_starting_is_flushed_when_it_is_seen(rig):
    job = rig.queued()
    rig.order(management.Flush(grace="5s"))
    rig.restart("one")
    rig.answer_inspections(STARTED)
    assert (rig.state(job), '"grace":5' in rig.row(job)["notice"]) == ("vacating", True)


def test_a_vacating_job_is_suspended_and_its_grace_stands_still(rig):
    job = rig.running()
    rig.change(spec.Vacate(grace="20s"), job)
    rig.step(after=5)
    assert (list(rig.order(SUSPEND).results), verbs(rig)) == ([job], [Verb.SUSPEND])
    rig.look(SUSPENDED, STARTED)
    rig.order(RESUME)
    assert verbs(rig) == [Verb.RESUME]

    rig.look(RUNNING, STARTED, after=1)
    rig.step(after=14)
    assert rig.row(job)["stop"] is None
    rig.step(after=2)
    assert "grace ran out" in rig.row(job)["stop"]


def test_a_suspended_job_is_thawed_to_be_flushed(rig):
    job = rig.running()
    rig.look(SUSPENDED, STARTED)
    assert (list(rig.order(FLUSH).results), verbs(rig)) == ([job], [Verb.RESUME])
    rig.look(RUNNING, STARTED, after=1)
    assert rig.state(job) == "vacating"


def test_only_an_administrators_own_resume_outlasts_the_order(rig):
    job = rig.running()
    rig.order(SUSPEND)
    rig.obey()
    rig.look(RUNNING, STARTED)
    assert verbs(rig) == [Verb.SUSPEND]

    rig.change(spec.Resume(), job)
    rig.restart("one", seen=RUNNING)
    rig.look(RUNNING, STARTED)
    assert verbs(rig) == []


def test_a_job_that_fails_to_thaw_is_asked_until_it_has(rig):
    job = rig.running()
    rig.order(SUSPEND)
    rig.obey()
    request = rig.order(RESUME)
    rig.obey({job: ErrorView(Code.REFUSED, "busy")})
    assert "busy" in request.results[job].error.message
    rig.look(SUSPENDED, STARTED)
    assert verbs(rig) == [Verb.RESUME]

    rig.look(RUNNING, STARTED)
    rig.look(SUSPENDED, STARTED)  # This time it is somebody else's doing.
    assert verbs(rig) == []


def test_a_dry_run_changes_nothing(rig):
    job = rig.running()
    assert list(rig.order(management.Sweeping(dry_run=True)).results) == [job]
    rig.look(RUNNING, STARTED)
    assert verbs(rig) == []


def test_an_owner_cannot_sit_out_a_flush():
    rig = Rig("one", can=Capabilities(verbs=frozenset(Verb), slots=1))
    with closing(rig.database):
        job = rig.running()
        rig.order(FLUSH)
        refusal = rig.change(spec.Suspend(), job, caller=CALLER._replace(admin=False)).error
        assert "only administrators" in refusal.message
