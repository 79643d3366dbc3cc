"""What an executor's jobs do beyond one process and one script."""

import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from jobd import Client, Executor, JobdError, JobDied, Reason, Spec, State
from jobd.futures import call
from jobd.operations import Release
from tests.harness import until
from tests.python.support import gated, user_env


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache {id}"))
    return tmp_path / "cache {id}"


@pytest.fixture
def executor(shared):
    with Executor(client=Client(shared.socket)) as executor:
        yield executor


def program(shared, cache, code):
    """Runs it to its end, and returns the ids that it printed."""
    env = user_env(shared) | {"XDG_CACHE_HOME": str(cache)}
    command = [sys.executable, "-c", f"import jobd, os\n{code}"]
    return [*map(int, subprocess.check_output(command, env=env, cwd=shared.root).split())]


def test_another_process_takes_a_result_that_the_first_left(shared, cache, executor):
    code = """with jobd.Executor() as executor:
        print(executor.submit(lambda: print("noise") or 7).job.id, executor.submit(int, "x").job.id)
    """
    good, bad = map(executor.future, program(shared, cache, code))
    assert good.result(timedelta(minutes=1)) == 7
    until(lambda: not Path(good.job.show().stderr).exists())
    assert good.printed() == "noise\n"
    assert isinstance(bad.exception(), ValueError)
    assert "invalid literal" in bad.printed()
    with pytest.raises(JobDied, match="removed once it has been taken"):
        executor.future(good.job.id).result()
    with pytest.raises(JobdError, match="not made by an Executor"):
        executor.future(shared.submit("true"))
    theirs = shared.submit("true", for_user="ann", labels={"jobd.call": "script"})
    with pytest.raises(JobdError, match="is ann's"):
        executor.future(theirs)


def test_printing_shows_while_the_call_runs_and_may_be_thrown_away(shared, executor):
    future = executor.submit(lambda: print("begun") or time.sleep(600))
    until(lambda: future.printed() == "begun\n")
    assert executor.future(future.job.id) is future
    future.job.cancel()
    with Executor(Spec(stderr="/dev/null"), client=Client(shared.socket)) as quiet:
        future = quiet.submit(print, "noise")
    assert (future.result(), future.printed()) == (None, "")


def test_max_workers_holds_across_submits_after_the_program_has_exited(
    shared, cache, executor, tmp_path
):
    code = f"""executor = jobd.Executor(max_workers=2)
for n in range(4):
    print(executor.submit(os.system, {gated(f"{tmp_path}/%d")!r} % n).job.id)"""
    futures = [*map(executor.future, program(shared, cache, code))]
    try:
        until(lambda: futures[0].running() and futures[1].running())
        assert [future.job.show().reason for future in futures[2:]] == [Reason.THROTTLED] * 2
        (tmp_path / "1").touch()
        until(futures[2].running)
        assert futures[3].job.show().reason is Reason.THROTTLED
    finally:
        for name in "0123":
            (tmp_path / name).touch()
    assert [future.result() for future in futures] == [0] * 4
    with pytest.raises(ValueError, match="max_workers"):
        Executor(max_workers=0)


def test_a_large_call_waits_in_a_private_file_until_its_job_ends(shared, cache):
    data = os.urandom(call.MAX_IN_SCRIPT + 1)
    with Executor(Spec(hold=True), client=Client(shared.socket)) as executor:
        run, cancelled = executor.submit(lambda x: x * 2, data), executor.submit(len, data)
        modes = [(p.stat().st_mode, p.parent.stat().st_mode) for p in cache.rglob("*.pickle")]
        cancelled.cancel()
        run.job.apply(Release())
        assert modes == [(0o100600, 0o40700)] * 2
        assert run.result() == data * 2
        with pytest.raises(TypeError, match="cannot pickle"):
            executor.map(len, [data, (each for each in ())])
    assert list(cache.rglob("*.pickle")) == []
    until(lambda: not Path(run.job.show().workdir).exists())


def test_the_next_executor_deletes_the_files_of_jobs_that_have_ended(shared, cache, executor):
    code = """executor = jobd.Executor(jobd.Spec(hold=True))
for _ in range(2):
    print(executor.submit(len, bytes(12 << 20)).job.id)"""
    ended, waiting = map(Client(shared.socket).job, program(shared, cache, code))
    ended.cancel()
    executor.submit(int)
    assert len(list(cache.rglob("*.pickle"))) == 1
    waiting.apply(Release())
    assert executor.future(waiting.id).result() == 12 << 20
    assert list(cache.rglob("*.pickle")) == []
    assert waiting.show().state is State.SUCCEEDED


def test_a_job_waits_until_its_mount_shows_the_whole_call(tmp_path, monkeypatch):
    data = call.pickled(lambda: "whole", "call")
    views = [data, bytes(len(data)), data[:-1]]
    monkeypatch.setenv("JOBD_WORKDIR", str(tmp_path))
    monkeypatch.setattr(call, "time", clock := type("Clock", (), {"monotonic": time.monotonic}))
    clock.sleep = lambda _: (tmp_path / "call").write_bytes(views.pop())
    assert call.pickle.loads(call.by_way_of_input("call", data))() == "whole"
    assert views == []


def test_a_call_beyond_the_limit_is_refused(executor, monkeypatch):
    monkeypatch.setattr(call, "MAX_PICKLE", 1 << 20)
    with pytest.raises(ValueError, match="the call takes 2M when pickled, and a job can carry 1M"):
        executor.submit(len, bytes(2 << 20))
