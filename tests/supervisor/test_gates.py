"""An attempt ends through one gate, and a directory goes through another."""

import re
from pathlib import Path

import pytest

import jobd
from jobd.drivers.contract import Finished, Gone
from jobd.jobdirs.records import Exit, Markers, WrapperOutput
from jobd.state import reads
from jobd.state.machine import IllegalMove
from jobd.supervisor.common import messages
from jobd.supervisor.ending import gate, verdict, workdirs
from jobd.supervisor.ending.workdirs import WorkdirEvent
from jobd.wire import spec
from jobd.wire.errors import JobdError
from tests.supervisor.rig import CLAIM, RUNNING


@pytest.mark.parametrize(
    ("pattern", "only_in"),
    [
        (r"books\.end\(|\.confirmed_at = ", {"gate.py"}),
        (r"\.workdir_state = ", {"workdirs.py"}),
        (r"\.complete = ", {"confirmation.py"}),
        (r"removal\.remove\b", {"effects.py"}),
    ],
)
def test_there_is_no_way_round(pattern, only_in):
    sources = Path(jobd.__file__).parent.rglob("*.py")
    assert {path.name for path in sources if re.search(pattern, path.read_text())} == only_in


def test_evidence_that_does_not_hold_ends_nothing(rig):
    number, other = rig.running(), rig.running()
    backend, job = rig.core.backends["one"], rig.core.books.jobs[number]
    anothers = backend.tracker.trails[other].proof
    anothers.complete = True
    for evidence in (
        gate.NoAttempt(),
        gate.NeverSent(),
        gate.Proved(backend.tracker.trails[number].proof),
        gate.Proved(anothers),
        gate.Reaped(Finished(number, "an earlier token", CLAIM, Exit(0))),
    ):
        with pytest.raises(gate.Unconfirmed):
            backend.end(job, evidence, verdict.failure("lost", "gone"))


def test_a_sign_of_life_during_an_applications_last_report_undoes_the_proof(rig):
    job = rig.running(application="blender")
    unlocked = Markers(CLAIM, lock_held=False)
    while rig.core.backends["one"].tracker.trails[job].evidence is None:
        rig.look(Gone(), unlocked)
    rig.look(RUNNING, unlocked)
    while calls := rig.take(messages.RunWrappers):
        rig.step(*(messages.WrappersRan(call, WrapperOutput()) for call in calls))
    assert rig.state(job) == "running"


@pytest.mark.parametrize("event", [WorkdirEvent.REMOVAL_BEGUN, WorkdirEvent.REMOVAL_DONE])
def test_a_live_jobs_directory_has_no_move_towards_deletion(rig, event):
    job = rig.running()
    with pytest.raises(IllegalMove):
        workdirs.move(rig.core.books.jobs[job], event)
    [facts] = rig.read(reads.removal_facts([job]))
    assert "confirmed gone" in workdirs.why_it_must_stay(facts)


@pytest.fixture
def owner_and_user(rig):
    """Two failed jobs, of which the second works in the directory of the first."""
    owner = rig.queued()
    user = rig.queued(uses=(owner,))
    for job in (owner, user):
        rig.finish(job, code=1)
    return owner, user


@pytest.mark.parametrize("restart", [False, True])
def test_no_job_becomes_live_in_a_directory_that_is_being_removed(rig, owner_and_user, restart):
    owner, user = owner_and_user
    rig.change(spec.Remove(), owner)
    if restart:
        rig.restart("one")
    assert f"job {owner}, which is being removed" in rig.change(spec.Retry(), user).error.message
    with pytest.raises(JobdError, match="being removed"):
        rig.add("one", uses=(owner,))


def test_a_directory_stays_for_a_job_that_became_live_first(rig, owner_and_user):
    owner, user = owner_and_user
    rig.change(spec.Retry(), user)
    rig.change(spec.Remove(), owner)
    [facts] = rig.read(reads.removal_facts([owner]))
    assert f"job {user} uses it" in workdirs.why_it_must_stay(facts)
