"""Python's own values in specs and operations, and the fields of sweeps, on every client."""

from datetime import timedelta
from pathlib import Path

import pytest

from jobd import Client, JobdError, Selector, Spec, State
from jobd.client import given
from jobd.operations import Modify, Retry
from tests.python.support import sh


def test_a_timedelta_is_a_duration(client):
    hour = timedelta(hours=1)
    spec = sh("true", hold=True, time_limit=hour, grace=timedelta(0), retry_delay=hour / 7200)
    job = client.submit(spec)
    view = job.apply(Modify(add_time=hour))
    assert view.resources.time_limit_seconds == 7200
    assert (view.policy.grace_seconds, view.policy.retry_delay_seconds) == (0, 0.5)
    assert job.id in [each.id for each in client.jobs(Selector(since=hour))]
    with pytest.raises(TimeoutError):
        job.wait(timedelta(0))
    assert client.cancel(job, timeout=hour).done
    with pytest.raises(JobdError, match="negative"):
        client.submit(sh("true", time_limit=-hour))


def test_results_come_to_the_caller_and_a_resumed_array_keeps_its_order(
    client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    line = 'echo "$1" >$JOBD_INDEX.txt'
    spec = Spec(
        shell=line, command=(tmp_path,), array="1-3", creates=(Path("{index}.txt"),), resume=True
    )
    first = client.submit_many([spec])
    assert client.wait(first).counts == {State.SUCCEEDED: 3}
    (tmp_path / "2.txt").unlink()
    second = client.submit_many([spec])
    assert [job.show().index for job in second] == [1, 2, 3]
    assert [a.id == b.id for a, b in zip(first, second, strict=True)] == [True, False, True]
    client.wait(second)
    assert (tmp_path / "2.txt").read_text() == f"{tmp_path}\n"


def test_jobs_are_dependencies_and_a_retry_takes_variables(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = Client(shared.socket)
    bad, good = client.submit_many([sh('test "$MENDED"'), sh("true")])
    each = client.submit_many([sh("true", array="1-2", after_each=[good, bad])])
    rescue = client.submit(sh("touch x", after_failure=bad, creates=("x",), collect_to=Path("to")))
    assert [job.wait().state is State.SUCCEEDED for job in (*each, rescue)] == [True, False, True]
    assert (tmp_path / "to" / "x").exists()
    bad.apply(Retry(env={"MENDED": "yes"}))
    assert bad.wait().state is State.SUCCEEDED


def test_an_operation_sends_no_field_that_an_older_daemon_lacks_unless_it_is_set():
    assert given.options(Retry(gpus=0)) == {"gpus": 0}
    assert given.options(Retry(refresh=True, base_env={})) == {"refresh": True, "base_env": {}}
