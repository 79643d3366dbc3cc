"""Functions as jobs. They are defined inside the tests, so they are pickled by value."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import FIRST_COMPLETED, as_completed, wait
from pathlib import Path

import pytest

from jobd import Client, Executor, JobDied, Reason, Spec, State
from tests.harness import until
from tests.python.support import reply_dropper


@pytest.fixture
def executor(shared):
    with Executor(client=Client(shared.socket)) as executor:
        yield executor


def waiter(gate):
    def wait_for_gate():
        while not gate.exists():
            time.sleep(0.02)
        return "opened"

    return wait_for_gate


def test_calls_run_in_the_callers_place_and_may_print(shared, tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text("def twice(x): print('noise'); return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "red")
    with Executor(Spec(keep=True), client=Client(shared.socket)) as executor:
        large = executor.submit(__import__("neighbour").twice, x=b"\0\r\n" * 2**19)
        place = executor.submit(lambda: (Path.cwd(), os.environ["COLOUR"], os.environ["JOBD_ID"]))
    assert large.result(0) == b"\0\r\n" * 2**20
    assert large.job.logs("stderr") == b"noise\n"
    assert place.result(0) == (tmp_path, "red", str(place.job.id))


def test_wait_and_as_completed(executor, tmp_path):
    slow, quick = executor.submit(waiter(tmp_path / "gate")), executor.submit(int, "7")
    assert wait([slow, quick], return_when=FIRST_COMPLETED).done == {quick}
    until(slow.running)
    assert not slow.cancel()
    completed = as_completed([slow, quick])
    assert next(completed).result() == 7
    (tmp_path / "gate").touch()
    assert [future.result() for future in completed] == ["opened"]
    until(lambda: not Path(quick.job.show().stdout).exists())


def test_map_submits_in_one_request(shared):
    with reply_dropper(shared, drops=0) as (socket, answered):
        with Executor(client=Client(socket)) as executor:
            assert list(executor.map(pow, range(7), [2] * 9, chunksize=3)) == [
                n**2 for n in range(7)
            ]
            assert list(executor.map(abs, [])) == []
        assert answered.count("POST /v1/batches") == 1


def test_the_remote_exception_is_raised_with_its_traceback(executor):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.first = first

    def fail_deep_down():
        raise Odd(1, 2)

    def fail_with_a_lock():
        raise ValueError(threading.Lock())

    odd, locked, lock = map(executor.submit, (fail_deep_down, fail_with_a_lock, threading.Lock))
    with pytest.raises(Odd, match="1 and 2") as raised:
        odd.result()
    assert raised.value.first == 1
    assert "in fail_deep_down" in str(raised.value.__cause__)
    assert odd.job.show().state is State.FAILED
    with pytest.raises(pickle.PicklingError, match="ValueError"):
        locked.result()
    with pytest.raises(TypeError, match="cannot pickle"):
        lock.result()


def test_a_job_that_dies_says_how(executor, shared):
    killed = executor.submit(lambda: os.kill(os.getpid(), signal.SIGKILL))
    silent = executor.submit(os._exit, 0)
    with pytest.raises(JobDied, match=r"failed \(signal\)") as died:
        killed.result()
    assert died.value.job.reason is Reason.SIGNAL
    with pytest.raises(JobDied, match="no result"):
        silent.result()
    lacking = Executor(client=Client(shared.socket), python="/no such/python")
    with lacking, pytest.raises(JobDied, match="/no such/python"):
        lacking.submit(int).result()


def test_a_running_call_is_ended_through_its_job(executor, tmp_path):
    future = executor.submit(waiter(tmp_path / "never"))
    until(future.running)
    future.job.cancel()
    with pytest.raises(JobDied, match="cancelled"):
        future.result()


def test_cancel_timeout_and_shutdown_leave_no_job(daemon):
    executor = Executor(Spec(hold=True), client=Client(daemon.socket))
    first, second = executor.submit(int), executor.submit(int)
    assert first.cancel()
    assert wait([first]).done == {first}
    assert first.job.show().state is State.CANCELLED
    with pytest.raises(TimeoutError):
        next(executor.map(abs, [1, 2], timeout=0))
    executor.shutdown(cancel_futures=True)
    assert second.cancelled()
    assert [job["state"] for job in daemon.jobs()] == ["cancelled"] * 4
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


def test_bad_input_makes_no_job(executor, shared):
    before = len(shared.jobs())
    with pytest.raises(TypeError, match="cannot pickle"):
        executor.map(str, [1, threading.Lock()])
    with pytest.raises(ValueError, match="`array`"):
        Executor(Spec(array="1-2"))
    assert len(shared.jobs()) == before
    assert executor.submit(len, bytes(10 << 20)).result() == 10 << 20


def test_a_result_survives_a_restart_and_prompt_clean_up(make_daemon, tmp_path):
    daemon = make_daemon(cleanup={"succeeded": "0s", "failed": "0s"}).start()
    with Executor(Spec(scratch=True), client=Client(daemon.socket)) as executor:
        future = executor.submit(waiter(tmp_path / "gate"))
        until(future.running)
        daemon.kill()
        (tmp_path / "gate").touch()
        daemon.start()
        assert future.result() == "opened"


def test_only_the_job_unpickles_the_call(executor, tmp_path):
    class Witness:
        def __reduce__(self):
            return exec, (
                f"import os; print(os.getpid(), file=open('{tmp_path}/pids', 'a', 1))",
                {},
            )

    pid = executor.submit(lambda _: os.getpid(), Witness()).result()
    assert (tmp_path / "pids").read_text() == f"{pid}\n"


def test_calls_run_on_slurm(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    with Executor(Spec(cpus=1), client=Client(daemon.socket)) as executor:
        answers = executor.map(lambda n: (n, "SLURM_JOB_ID" in os.environ), range(2))
        assert list(answers) == [(0, True), (1, True)]
