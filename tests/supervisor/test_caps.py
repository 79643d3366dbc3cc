"""A batch system that limits how many jobs one user may queue."""

import pytest

from jobd.drivers.contract import Gone, Lasting, Refused
from jobd.jobdirs.records import Claim, Maker, Markers, Ready
from jobd.supervisor.common import messages
from jobd.wire.terms import Resources
from tests.supervisor.rig import ACCEPTED, QUEUED

FULL = Refused("MaxSubmitJobs", Lasting.FOR_NOW, capped=True)


class Capped:
    def __init__(self, rig, cap):
        self.rig, self.cap = rig, cap
        self.queue, self.answers = [], []
        rig.max_array = 1000

    def pass_seconds(self, seconds, ends_each_second=0):
        rig = self.rig
        for _ in range(seconds):
            for job in self.queue[:ends_each_second]:
                self.queue.remove(job)
                rig.finish(job, code=0)
            rig.step(after=1)
            while preparing := rig.take(messages.Prepare):
                for effect in preparing:
                    rig.step(messages.Prepared(effect, [Ready("inode")] * len(effect.parcel.jobs)))
                for effect in rig.take(messages.Submit):
                    rig.step(messages.Submitted(effect, [*map(self._answer, effect.parcels)]))
            rig.list_each(lambda job: QUEUED if job in self.queue else Gone())
            rig.answer_inspections(Markers(Claim(Maker.DAEMON), lock_held=False))

    def _answer(self, parcel):
        fits = len(self.queue) + len(parcel.jobs) <= self.cap
        self.queue += [job for job, _ in parcel.jobs] * fits
        self.answers.append(ACCEPTED if fits else FULL)
        return self.answers[-1]

    @property
    def learned(self):
        return [cap.jobs for cap in self.rig.core.backends["one"].dispatcher.caps.views()]


def sweep(rig, count):
    rig.look(QUEUED, Markers(), after=30)
    return rig.add("one", indices=list(range(count)))


@pytest.mark.parametrize("cap", [1, 10, 77])
def test_the_cap_is_learned_and_then_seldom_hit(rig, cap):
    site = Capped(rig, cap)
    first = sweep(rig, 500)
    site.pass_seconds(100)
    assert (len(site.queue), site.learned) == (cap, [cap])
    assert site.answers.count(FULL) <= 8
    reason, message = rig.core.backends["one"].why(rig.core.books.jobs[first + 499])
    assert reason == "capacity"
    assert f"at most {cap} of" in message
    assert FULL.message in message

    site.answers.clear()
    site.pass_seconds(300, ends_each_second=1)
    assert site.answers.count(FULL) <= 3 < 250 <= site.answers.count(ACCEPTED)
    assert rig.database.execute("SELECT total(setbacks) FROM jobs").fetchone()[0] == 0


def test_a_cap_that_changes_is_followed_and_one_that_is_lifted_is_forgotten(rig):
    site = Capped(rig, 20)
    sweep(rig, 300)
    site.pass_seconds(100)
    site.cap = 5
    site.pass_seconds(60, ends_each_second=2)
    site.pass_seconds(310)
    assert (len(site.queue), site.learned) == (5, [5])
    site.cap = 1000
    site.pass_seconds(310)
    assert (rig.core.books.counts["one", "waiting"], site.learned) == (0, [])


def test_a_queue_with_no_room_at_all_never_fails_a_job(rig):
    site = Capped(rig, 0)
    job = sweep(rig, 1)
    site.pass_seconds(2000)
    assert rig.state(job) == "waiting"
    assert 9 < len(site.answers) < 20
    site.cap = 1
    site.pass_seconds(310)
    assert site.queue == [job]


def test_a_cap_holds_for_all_of_a_users_jobs_in_that_queue_and_for_no_others(rig):
    site = Capped(rig, 3)
    sweep(rig, 10)
    site.pass_seconds(20)
    alike = rig.add("one", resources=Resources(cpus=2))
    elsewhere = rig.add("one", resources=Resources(queue="other"))
    assert (rig.state(alike), rig.state(elsewhere)) == ("waiting", "submitting")
