"""The cases for every driver. Subclass `Conformance` in a test module, and run that with pytest."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobd.conformance import bystanders
from jobd.conformance.bench import Bench, Job
from jobd.conformance.cluster import Cluster, until
from jobd.conformance.optional import OptionalCases
from jobd.conformance.payload import Payload
from jobd.conformance.queue import NODE, Fault, Stage
from jobd.drivers.base import Driver
from jobd.drivers.contract import (
    Accepted,
    Action,
    DriverError,
    Ending,
    Gone,
    Lasting,
    Management,
    Phase,
    Present,
    Refused,
    Task,
    Unknown,
    Unsupported,
    Verb,
)


class Conformance(OptionalCases):
    # With no fault

    def test_plain_run(self, bench: Bench) -> None:
        assert bench.ask(lambda driver: driver.check()), "check() has nothing to say"
        with bench.cluster.paused():
            good, bad = bench.submit(), bench.submit()
            phase = bench.becomes(Present, good, beside=[bad]).phase
            assert phase is Phase.QUEUED, f"it called a waiting job {phase}"
        good.payload.wait_for_start()
        bad.payload.wait_for_start()
        bench.restart()  # What it knows of a job has to be in the handle, or on disk.
        phase = bench.becomes(Present, good, beside=[bad]).phase
        assert phase is Phase.RUNNING, f"it called a running job {phase}"

        for job, code, other in (good, 0, bad), (bad, 3, good):
            bench.finish(job, code)
            ended = bench.markers(job).exit
            assert ended, "the frame left no exit marker"
            assert ended.code == code, f"exit {code} was recorded as {ended}"
            if outcome := bench.becomes(Gone, job, beside=[other]).outcome:
                assert outcome.exit_code in (None, code), f"exit {code} was told as {outcome}"
                assert code or outcome.ending is Ending.COMPLETED, f"success was told as {outcome}"

    def test_finding_by_token(self, bench: Bench) -> None:
        if not self.finds_by_token:
            pytest.skip("the driver cannot find a job by its token")
        job, other = bench.running(), bench.running()
        job.attempt = replace(job.attempt, handle=None, native_id=None)
        bench.restart()
        bench.becomes(Present, job)
        bench.cancel_to_the_end(job, beside=[other])

    def test_one_listing_for_many_jobs(self, bench: Bench) -> None:
        if not self.lists_in_one_call:
            pytest.skip("the driver asks about each job by itself")
        with bench.cluster.paused():
            jobs = [bench.submit() for _ in range(4)]
            bench.look(*jobs)  # The first look may also learn about the site.
            before = len(bench.cluster.calls())
            seen = bench.look(*jobs)
            commands = [call.command for call in bench.cluster.calls()[before:]]
        assert all(isinstance(each, Present) for each in seen), f"it lost sight of a job: {seen}"
        assert commands.count(self.stand_in.list_command) == 1, f"one look ran {commands}"
        assert len(commands) < len(jobs), f"one look ran {commands}"

    def test_cancelling_one_slot_of_an_array(self, bench: Bench) -> None:
        if bench.listing().max_array < 3:
            pytest.skip("the driver has no arrays")
        with bench.cluster.paused():
            first, second, third = bench.submit_array(3)
            bench.cancel_to_the_end(second, beside=[first, third])
        first.payload.wait_for_start()
        third.payload.wait_for_start()
        bench.cancel_to_the_end(first, beside=[third])
        assert third.payload.alive, "the slots ran each other's commands"
        assert not second.payload.starts, "a cancelled slot ran its command"
        bench.becomes(Present, third)

    def test_what_it_cannot_do(self, bench: Bench) -> None:
        with bench.cluster.paused():
            job = bench.submit()
            attempts, requests = bench.tracked(job), bench.entry(job).requests

            async def ask(driver: Driver) -> None:
                for verb in sorted(set(Verb) - driver.capabilities.verbs):
                    with _unsupported(verb):
                        await driver.control(Action(verb, signal="USR1"), attempts)
                for task in sorted(set(Task) - driver.capabilities.tasks):
                    with _unsupported(task):
                        await driver.manage(Management(task, [NODE], reason="a test"))

            bench.ask(ask)
            assert bench.entry(job).requests == requests, "it acted on a request that it refused"

    # Faults

    def test_outage(self, bench: Bench) -> None:
        job = bench.running()
        bench.becomes(Present, job)
        with bench.cluster.failing(Fault.DOWN):
            _bear_with_the_server(bench, job)
            bench.never_gone(job)
        bench.becomes(Present, job)
        bench.cancel_to_the_end(job)

    def test_frozen_server(self, bench: Bench) -> None:
        job = bench.running()
        bench.restart(command_timeout="0.2s")
        with bench.cluster.failing(Fault.FROZEN):
            _bear_with_the_server(bench, job)
        bench.restart()
        bench.becomes(Present, job)

    def test_answer_cut_short(self, bench: Bench) -> None:
        running = bench.running()
        with bench.cluster.paused():
            jobs = [running, bench.submit()]
            for fault in Fault.SILENT, Fault.TRUNCATED:
                with bench.cluster.failing(fault, self.stand_in.list_command):
                    bench.never_gone(*jobs)
            bench.becomes(Present, running)

    def test_unknown_state_word(self, bench: Bench) -> None:
        job, other = bench.running(), bench.running()
        with bench.changing(job) as entry:
            entry.stage = Stage.STRANGE
        bench.never_gone(job, other)
        bench.becomes(Present, job, beside=[other])
        bench.becomes(Present, other, beside=[job])
        bench.cancel_to_the_end(job, beside=[other])

    def test_reused_id(self, bench: Bench) -> None:
        with bench.cluster.paused():
            job = bench.submit()
            bench.becomes(Present, job)
            heir = bystanders.take_over_id(bench, job)
        bench.try_cancel(job)
        assert not bystanders.touched(bench), "it cancelled the job that now has the id"
        bench.becomes(Gone if self.has_fixed_mark else Unknown, job)

        with bench.cluster.queue() as queue:
            bystanders.end(*queue.find(heir))
        bench.restart()
        _gone_with_its_own_outcome(bench, job)

    def test_foreign_job_with_a_hostile_name(self, bench: Bench) -> None:
        job = bench.running()
        bench.becomes(Present, job)
        bystanders.add_hostile(bench, job)
        # With no handle, nothing but the owner tells the job from a copy of it.
        unsure = Job(replace(job.attempt, handle=None, native_id=None), job.payload, job.place)
        views = [job, unsure] if self.finds_by_token else [job]
        bench.never_gone(job)
        for view in views:
            bench.becomes(Present, view)
        strays = bench.listing(job).strays
        assert not strays, f"it took another's job for a stray of its own: {strays}"

        bench.cancel(views[-1])
        assert not bystanders.touched(bench), f"it acted on others: {bystanders.touched(bench)}"
        assert bench.entry(job).cancelled, "the cancel did not reach the job"
        bench.wait_for_end(job)
        for view in views:
            _gone_with_its_own_outcome(bench, view)

    def test_slow_cancel(self, bench: Bench) -> None:
        job = bench.running()
        with bench.cluster.deaf():
            bench.cancel(job)
            assert bench.entry(job).cancelled, "the cancel did not reach the job"
            bench.never_gone(job)
            bench.try_cancel(job)  # The supervisor repeats it, which must not force the job out.
            bench.becomes(Present, job)
            assert not bench.entry(job).ended, "it forced a live job out of the queue"
        bench.wait_for_end(job)
        bench.becomes(Gone, job)

    @pytest.mark.parametrize("fault", [Fault.SILENT, Fault.LATE])
    def test_submit_with_an_unknown_outcome(self, bench: Bench, fault: Fault) -> None:
        with bench.cluster.paused():
            job = self._submit_unheard(bench, fault)
            bench.restart()
            if self.finds_by_token:
                bench.never_gone(job)
                bench.becomes(Present, job)
                bench.cancel_to_the_end(job)
                return
        # Such a driver has only the markers. Until there is a claim, the supervisor can take it.
        job.payload.wait_for_start()
        bench.never_gone(job)
        bench.finish(job)
        bench.becomes(Gone, job)

    def _submit_unheard(self, bench: Bench, fault: Fault) -> Job:
        # On a slow machine, a short time-out can come before the job has been queued.
        for seconds in (0.4, 1.5, 5, 15) if fault is Fault.LATE else (60,):
            bench.restart(command_timeout=f"{seconds}s")
            with bench.cluster.failing(fault, self.stand_in.submit_command):
                answer, [job] = bench.offer()
            if job.place:
                assert not isinstance(answer, Refused), f"the job was queued, yet it said {answer}"
                return job
        raise AssertionError(f"nothing was queued: {answer}")

    def test_requeue(self, bench: Bench) -> None:
        job = bench.running()
        bench.becomes(Present, job)
        with bench.cluster.paused():
            with bench.changing(job) as entry:
                entry.stage, entry.evicted = Stage.LEAVING, True
            until(lambda: bench.entry(job).requeues, "the job to be queued again")
            # It has an exit marker by now, and a new time of submission.
            bench.never_gone(job)
        bench.wait_for_end(job)
        assert len(job.payload.starts) == 1, "the command ran twice"
        bench.becomes(Gone, job)

    # All of it together

    def test_with_a_real_daemon(self, cluster: Cluster, tmp_path: Path) -> None:
        plain, stubborn = Payload(tmp_path), Payload(tmp_path, stubborn=True)
        with self.open_daemon(cluster, tmp_path) as daemon:
            plain.exit(0)
            first, second = daemon.submit(plain), daemon.submit(stubborn)
            daemon.reach(first, state="succeeded")
            assert len(plain.starts) == 1, "the command did not run exactly once"

            stubborn.wait_for_start()
            workdir = Path(daemon.reach(second, state="running")["workdir"])
            daemon.cancel(second)
            daemon.reach(second, state="cancelled")
            assert not stubborn.alive, "a cancelled job is alive"
            daemon.reach(second, workdir_state="removed")
            assert not workdir.exists(), "its working directory is still there"


def _bear_with_the_server(bench: Bench, job: Job) -> None:
    """Makes each kind of call while the server gives no answers."""
    bench.look(job)
    bench.try_cancel(job)
    answer, _ = bench.offer()
    assert not isinstance(answer, Accepted), f"nothing was queued, yet it said {answer}"
    for_good = isinstance(answer, Refused) and answer.lasting is Lasting.FOR_GOOD
    assert not for_good, f"it failed a job because of an outage: {answer}"


def _gone_with_its_own_outcome(bench: Bench, job: Job) -> None:
    outcome = bench.becomes(Gone, job).outcome
    believed = outcome and outcome.exit_code == bystanders.THEIR_EXIT_CODE
    assert not believed, f"it gave another job's outcome: {outcome}"


@contextmanager
def _unsupported(what: str) -> Iterator[None]:
    try:
        yield
    except Unsupported:
        return
    except DriverError as error:
        raise AssertionError(f"{what} raised {error!r}, and not Unsupported") from error
    raise AssertionError(f"{what} is not among its capabilities, yet did not raise Unsupported")
