from jobd.supervisor.common.books import Standing
from jobd.supervisor.sending.preemption import Claimant, Room, choose, in_default_order, progress_in
from tests.harness import until
from tests.workload.jobs import noticed, on_slots, publishing, running


def job(number, priority=0, cpus=1, user="ann", rank=None, **more):
    standing = Standing(priority if rank is None else rank, priority)
    return Claimant(number, user, standing, Room(cpus=cpus), **{"started_at": 0.0, **more})


def test_the_default_order():
    expected = [
        job(1, priority=5, started_at=None),
        job(2, priority=5, progress=99, stalled=True),
        job(3, priority=-1, progress=70),
        job(4, progress=10),
        job(5, progress=20, started_at=9.0),
        job(6, progress=20, started_at=1.0),
    ]
    assert in_default_order(reversed(expected)) == expected


def test_no_more_leave_than_are_needed_and_none_in_vain():
    small, large, equal = job(1), job(2, cpus=4), job(3, priority=9, cpus=4)
    order = [small, large, equal]
    assert choose(Room(), [job(7, 9)], order) == {1: 7}
    assert choose(Room(), [job(7, 9, cpus=4)], order) == {2: 7}
    assert choose(Room(), [job(7, 9, cpus=3), job(8, 9)], order) == {2: 7}
    assert choose(Room(), [job(7, 9, cpus=6)], order) == {}
    assert choose(Room(cpus=1), [job(7, 9)], order) == {}


def test_a_priority_that_is_not_shared_preempts_only_its_own_users_jobs():
    urgent = job(7, priority=9, rank=0)
    assert choose(Room(), [urgent], [job(1, user="bob"), job(2)]) == {2: 7}


def test_progress_is_read_as_people_write_it():
    read = [progress_in({"progress": text}) for text in ("85", "85.5%", "85,5", "nan", "999", "x")]
    assert read == [85, 85.5, 85.5, 0, 0, 0]


def test_the_job_with_least_progress_makes_way(make_daemon):
    daemon = on_slots(make_daemon, 4)
    running(daemon)
    publishing(daemon, 50, preemptible=True)
    least = publishing(daemon, 10, preemptible=True)
    publishing(daemon, 5, preemptible=True, priority=1)

    assert daemon.ended(daemon.submit("true", priority=5))["state"] == "succeeded"
    assert noticed(daemon) == [least]
    assert daemon.ended(least)["attempt"] == 2


def test_a_job_that_is_nearly_done_is_spared_until_it_hangs(make_daemon):
    daemon = on_slots(make_daemon, 2, preemption={"stalled_after": "3s"})
    beat = (
        'n=0; while :; do n=$((n+1)); printf "progress=90\\nn=$n" >"$JOBD_ATTRS"; sleep 0.1; done'
    )
    busy = daemon.submit(beat, preemptible=True)
    until(lambda: daemon.show(busy)["attrs"].get("progress") == "90")
    hung = publishing(daemon, 95, preemptible=True)

    daemon.ended(daemon.submit("true", priority=5))
    assert noticed(daemon) == [hung]


def test_max_active_is_capacity_too(make_daemon):
    daemon = on_slots(make_daemon, 8, {"max_active": 1})
    victim = publishing(daemon, preemptible=True)
    daemon.ended(daemon.submit("true", priority=1))
    assert noticed(daemon) == [victim]


def test_a_hook_can_replace_the_order(make_daemon, tmp_path):
    hook = tmp_path / "rank.py"
    hook.write_text(
        "def hook(event):\n    event.candidates.sort(key=lambda j: -int(j.attrs['progress']))\n"
    )
    daemon = on_slots(make_daemon, 2, hooks=[{"event": "preempt_rank", "path": hook}])
    publishing(daemon, 10, preemptible=True)
    furthest = publishing(daemon, 99, preemptible=True)
    daemon.ended(daemon.submit("true", priority=1))
    assert noticed(daemon) == [furthest]
