"""A real daemon beside a plugin that breaks, and is mended."""

from pathlib import Path

import pytest

from tests.harness import LOCAL, ApiError, alive, until
from tests.plugins.support import (
    RESISTS,
    WAITS,
    miniq,
    pid_of,
    put,
    release,
    says,
    trouble,
    variant,
    workers_of,
)


@pytest.fixture
def site(make_daemon, tmp_path):
    backends = {"site": miniq(tmp_path), "here": LOCAL}
    return make_daemon(plugin_dirs=[tmp_path], backends=backends)


def test_a_broken_plugin_takes_down_only_its_backend_until_it_is_mended(site, tmp_path):
    put(tmp_path / "miniq.py", "def (")
    site.start()
    words = f"plugin miniq ({tmp_path}/miniq.py): loading it raised SyntaxError"
    says(lambda: trouble(site, "site"), words)
    assert words in site.jobd("status", "--json", status=None).stdout
    assert words in site.jobd("check", "--config", site.config, "--json", status=1).stdout

    named, unfit = site.submit("true", backend="site"), site.submit("true", backend="site", gpus=1)
    with pytest.raises(ApiError, match="the script's directives cannot be read now"):
        site.submit(script="#!/bin/sh\n#MQ queue=big\ntrue\n", backend="site")
    routed = site.ended(site.submit("true"))
    assert (routed["backend"], routed["state"]) == ("here", "succeeded")
    assert site.show(named)["state"] == "waiting"
    assert words in site.show(named)["message"]

    variant(tmp_path, "miniq")
    assert site.ended(named)["state"] == "succeeded"
    refused = site.ended(unfit)
    assert (refused["reason"], refused["message"]) == ("rejected", "miniq has no GPUs")
    assert trouble(site, "site") == ""


def test_nothing_is_gone_while_the_plugin_crashes(site, tmp_path):
    variant(tmp_path, "miniq")
    site.start()
    stubborn, patient = site.submit(RESISTS, backend="site"), site.submit(WAITS, backend="site")
    pid = pid_of(site, stubborn)
    site.reach(patient, state="running")

    segfault = "async def list_owners(self, uids): ctypes.string_at(0)"
    variant(tmp_path, "miniq", segfault, top="import ctypes")
    says(lambda: trouble(site, "site"), "died of signal 11")
    site.act(stubborn, "cancel")
    release(site, patient)
    until(lambda: not alive(pid))  # The frame finds `.CANCEL` by itself.
    site.reach(patient, state="finishing")
    assert site.show(stubborn)["state"] == "cancelling"
    assert Path(site.show(stubborn)["workdir"]).exists()

    variant(tmp_path, "miniq")
    assert site.ended(stubborn)["state"] == "cancelled"
    assert site.ended(patient)["state"] == "succeeded"


def test_a_crash_after_submitting_neither_loses_the_job_nor_runs_it_twice(site, tmp_path):
    body = """
        async def send(self, submission, description):
            await super().send(submission, description)
            os._exit(9)
    """
    variant(tmp_path, "miniq", body)
    site.start()
    job = site.submit(f"echo ran >>{tmp_path}/runs", backend="site")
    says(site.log.read_text, "exited with status 9 during ")
    variant(tmp_path, "miniq")
    assert site.ended(job)["state"] == "succeeded"
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_jobs_wait_for_a_plugin_that_lists_but_cannot_submit(site, tmp_path):
    variant(tmp_path, "miniq", "async def send(self, submission, description): return misspelt")
    site.start()
    job = site.submit("true", backend="site")
    words = "submit raised NameError: name 'misspelt' is not defined (miniq.py, line "
    says(lambda: trouble(site, "site"), words)
    says(lambda: site.show(job)["message"], words)
    variant(tmp_path, "miniq")
    assert site.ended(job)["state"] == "succeeded"
    assert trouble(site, "site") == ""


def test_a_stuck_worker_holds_up_no_other_backend_and_dies_with_the_daemon(site, tmp_path):
    # This never lets go of the interpreter, so no thread in the worker could end it.
    body = f"""
        async def observe(self, attempts):
            open("{tmp_path}/stuck", "w").close()
            sum(range(10**15))
    """
    variant(tmp_path, "miniq", body)
    site.start()
    until((tmp_path / "stuck").exists)
    assert site.ended(site.submit("true", backend="here"))["state"] == "succeeded"
    workers = workers_of(site)
    assert workers
    site.kill()
    until(lambda: not any(map(alive, workers)))
