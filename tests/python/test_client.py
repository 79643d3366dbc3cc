"""The blocking client, and the asynchronous one under asyncio and trio."""

import os
import queue
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from jobd import AsyncClient, Client, Code, JobdError, ReplyLost, Selector, Spec, State, Unreachable
from jobd.operations import Abandon, Hold, Modify, Release
from jobd.wire import places
from tests.harness import alive, until
from tests.python.support import gated, reply_dropper, sh


def test_a_job_from_submission_to_its_end(client, tmp_path):
    job = client.submit(sh("pwd; echo oops >&2; exit 3", cwd=tmp_path, hold=True))
    assert job.show().state is State.HELD
    job.apply(Release())
    view = job.wait()
    assert (view.state, view.exit_code) == (State.FAILED, 3)
    assert (job.logs(), job.logs("stderr", offset=1)) == (f"{tmp_path}\n".encode(), b"ops\n")
    assert [attempt.exit_code for attempt in job.attempts()] == [3]
    assert list(job.changes()) == [event for event in job.history() if event.kind == "state"]
    assert job.cancel().state is State.FAILED


def test_cancel_returns_when_a_stubborn_job_is_gone(client):
    job = client.submit(sh("trap '' TERM; echo $$; while :; do sleep 0.1; done"))
    pid = int(until(job.logs))

    def complaint():  # A daemon that is slow to reply gives another.
        with pytest.raises(TimeoutError) as caught:
            job.wait(0)
        return str(caught.value)

    until(lambda: "timed out with 1 " in complaint())
    assert job.cancel().state is State.CANCELLED
    assert not alive(pid)


def test_many_jobs_are_selected_and_paged(client):
    labels = {"run": f"a b&c={uuid.uuid4()}"}
    jobs = client.submit_many([sh("true", hold=True, array="1-1100", labels=labels)])
    ids, select = [job.id for job in jobs], Selector(labels=labels, state=(State.HELD,))
    assert [view.id for view in client.jobs(select)] == ids
    assert [view.id for view in client.jobs(jobs[::2])] == ids[::2]
    assert [event.job for event in client.events(select)] == ids
    assert [result.error for result in client.apply(jobs[:2], Modify(priority=4))] == [None] * 2
    assert client.cancel(select).counts == {State.CANCELLED: 1100}


def test_an_empty_selection_is_never_every_job(client):
    job = client.submit(sh("true", hold=True))
    for nothing in ([], "", iter(())):
        assert client.cancel(nothing).counts == {}
        assert client.apply(nothing, Release()) == list(client.jobs(nothing)) == []
    with pytest.raises(JobdError, match="say which jobs"):
        client.cancel(Selector())
    assert job.show().state is State.HELD


def test_refusals_name_their_cause(client):
    with pytest.raises(JobdError, match="needs a unit") as refusal:
        client.submit_many([sh("true"), sh("true", memory=4)])
    assert (refusal.value.code, refusal.value.item) == (Code.INVALID, 1)
    for spec, cause in (
        (sh("true", array="1-2"), "submit_many"),
        (sh("true", dry_run=True), "use plan"),
        (Spec(command=(object(),)), "is not text"),
    ):
        with pytest.raises(JobdError, match=cause):
            client.submit(spec)
    with pytest.raises(JobdError) as refusal:
        client.job(10**9).wait()
    assert refusal.value.code is Code.NOT_FOUND


def test_a_scripts_own_array_is_not_taken_for_one_job(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    client, spec = Client(daemon.socket), Spec(script="#SBATCH --array=1-3\ntrue", hold=True)
    with pytest.raises(JobdError, match="submit_many"):
        client.submit(spec)
    assert [job.id for job in client.submit_many([spec])] == [1, 2, 3]


def test_cancelling_an_abandoned_job_is_no_success(make_daemon):
    daemon = make_daemon(backends={"here": {"driver": "local", "kill_grace": "1h"}}).start()
    gate = daemon.root / "gate"
    job = Client(daemon.socket).submit(sh(f"trap '' TERM; echo $$; {gated(gate)}"))
    pid = int(until(job.logs))
    try:
        with pytest.raises(TimeoutError):
            job.cancel(timeout=0)
        job.apply(Abandon())
        with pytest.raises(JobdError, match="abandoned"):
            job.cancel()
    finally:
        gate.touch()
    until(lambda: not alive(pid))


def test_a_submit_whose_reply_is_lost_makes_one_job(connect, shared):
    name = uuid.uuid4().hex
    with reply_dropper(shared, drops=2, only="POST") as (socket, answered):
        job = connect(socket).submit(sh("true", name=name, hold=True))
    assert answered == ["GET /v1/host", *["POST /v1/batches"] * 3]
    assert [view["id"] for view in shared.jobs(f"name={name}")] == [job.id]


def test_a_change_that_is_unsafe_to_repeat_is_sent_once(connect, shared):
    job = shared.submit("true", hold=True)
    with reply_dropper(shared, drops=1) as (socket, _), pytest.raises(ReplyLost):
        connect(socket).job(job).apply(Modify(adjust_priority=1))
    assert shared.show(job)["priority"] == 1


def test_changes_and_waits_go_on_through_restarts(connect, daemon):
    client, gate = connect(daemon.socket, patience=0), daemon.root / "gate"
    first, last = client.submit_many([sh(gated(gate)), sh("true", hold=True)])
    seen = []

    def follow():
        for event in client.changes():
            seen.append(event)
            if (event.job, event.state) == (last.id, State.SUCCEEDED):
                return

    with ThreadPoolExecutor() as threads:
        following, waiting = threads.submit(follow), threads.submit(first.wait)
        until(lambda: State.RUNNING in [event.state for event in seen])
        daemon.kill()
        gate.touch()
        daemon.start()
        assert waiting.result(60).state is State.SUCCEEDED
        daemon.stop()
        daemon.start().act(last.id, "release")
        following.result(60)
    stored = daemon.api("GET", "/v1/events")["events"]
    assert [event.seq for event in seen] == [e["seq"] for e in stored if e["kind"] == "state"]


def test_a_listener_misses_nothing_and_reports_its_failure(daemon):
    client, seen = Client(daemon.socket), queue.Queue()
    job = client.submit(sh("true", hold=True))
    with client.listen(seen.put, job):
        states = [seen.get(timeout=60).state]
        daemon.kill()
        daemon.start().act(job.id, "release")
        while states[-1] is not State.SUCCEEDED:
            states.append(seen.get(timeout=60).state)
    assert states == daemon.states(job.id)

    broken = client.listen(lambda event: 1 / 0)
    until(lambda: broken.error)
    with pytest.raises(ZeroDivisionError):
        broken.stop()


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_an_async_listener_and_a_wait_end_with_their_tasks(shared, library):
    async def main():
        client = AsyncClient(shared.socket)
        job = await client.submit(sh("true", hold=True))
        async with anyio.create_task_group() as tasks:

            async def hear(event):
                assert event.state is State.HELD
                tasks.cancel_scope.cancel()

            tasks.start_soon(job.wait)
            tasks.start_soon(client.listen, hear, job)
        return await job.apply(Hold())

    assert anyio.run(main, backend=library).state is State.HELD


def test_no_daemon_is_a_clear_error(connect, tmp_path):
    with pytest.raises(Unreachable, match=r"no daemon answers at .*nothing"):
        connect(tmp_path / "nothing", patience=0).submit(sh("true"))


@pytest.fixture
def new_user(monkeypatch, tmp_path):
    monkeypatch.delenv("JOBD_SOCKET", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(places, "SYSTEM_SOCKET", str(tmp_path / "no-system/jobd.sock"))


def test_the_systems_daemon_is_found(new_user, monkeypatch, shared):
    monkeypatch.setattr(places, "SYSTEM_SOCKET", str(shared.socket))
    assert Client().status().pid == shared.process.pid


def test_a_submission_starts_the_users_own_daemon(new_user, connect):
    with pytest.raises(Unreachable, match="jobd serve"):
        connect(start=False, patience=0).submit(sh("true"))
    client = connect()
    job = client.submit(sh("true"))
    pid = client.status().pid
    try:
        assert job.wait().state is State.SUCCEEDED
    finally:
        os.kill(pid, signal.SIGTERM)
        until(lambda: not alive(pid))


def test_a_submission_is_summed_up_with_its_failures_and_last_lines(client):
    jobs = client.submit_many([sh("seq 3; echo bad >&2; exit $JOBD_INDEX", array="0-1")])
    client.wait(jobs)
    [failure], [batch] = client.failures(jobs), client.batches(jobs)
    assert (failure.id, failure.last_line) == (jobs[1].id, "bad")
    assert batch.counts == {State.SUCCEEDED: 1, State.FAILED: 1}
    assert [part.data for part in client.tails(jobs, lines=2)] == [b"2\n3\n"] * 2
    assert list(client.batches(jobs, live=True)) == list(client.failures([])) == []
