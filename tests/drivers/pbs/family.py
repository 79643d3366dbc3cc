"""The conformance suite, and what both drivers of the family must do beyond it."""

import pytest
from msgspec.structs import replace

from jobd.conformance import NODE, Stage
from jobd.conformance.suite import Conformance
from jobd.drivers.contract import (
    Action,
    DriverError,
    Health,
    Management,
    PartlyRefused,
    Phase,
    Present,
    Stray,
    Task,
    Tracked,
    Verb,
)
from jobd.wire.views import Usage
from tests.drivers.pbs.standin import SERVER


def commands_run(bench, call):
    """The command lines that one call to the driver runs."""
    before = len(bench.cluster.calls())
    bench.ask(call)
    return [" ".join([each.command, *each.arguments]) for each in bench.cluster.calls()[before:]]


def control(bench, action, *jobs):
    """The commands that follow the listing."""
    attempts = bench.tracked(*jobs)
    return commands_run(bench, lambda driver: driver.control(action, attempts))[1:]


def stage(bench, **extra):
    with bench.cluster.queue() as queue:
        queue.extra.update(extra)


class FamilyCases(Conformance):
    other_driver: str

    def test_the_other_driver_says_what_to_configure(self, bench):
        advice = f'set driver = "{self.backend["driver"]}"'
        bench.restart(driver=self.other_driver)
        with pytest.raises(DriverError, match=advice):
            bench.ask(lambda driver: driver.check())
        with pytest.raises(DriverError):
            bench.listing()

    def test_holds_show_and_each_request_has_its_command(self, bench):
        with bench.cluster.paused():
            job = bench.submit()
            name = job.attempt.native_id
            assert control(bench, Action(Verb.HOLD), job) == [f"qhold -h u {name}"]
            assert bench.becomes(Present, job).phase is Phase.BLOCKED
            assert control(bench, Action(Verb.RELEASE), job) == [f"qrls -h u {name}"]
        job.payload.wait_for_start()
        assert control(bench, Action(Verb.SUSPEND), job) == [f"qsig -s suspend {name}"]
        assert bench.becomes(Present, job).phase is Phase.SUSPENDED
        assert control(bench, Action(Verb.SUSPEND), job) == []
        assert control(bench, Action(Verb.RESUME), job) == [f"qsig -s resume {name}"]
        assert control(bench, Action(Verb.RESUME), job) == []

        number, [attempt] = job.attempt.job, bench.tracked(job)
        assert bench.ask(lambda d: d.usage([attempt])) == {number: Usage(2, None, 7164 << 10)}
        details = bench.ask(lambda driver: driver.details(attempt))
        assert (details["job_state"], "Variable_List" in details) == ("R", False)

    def test_a_refusal_names_only_its_own_job(self, bench):
        with bench.cluster.paused():
            first, second = bench.submit(), bench.submit()
            stage(bench, refuses=second.attempt.native_id)
            with pytest.raises(PartlyRefused, match="Unauthorized") as refused:
                control(bench, Action(Verb.PRIORITY, priority=5), first, second)
        assert list(refused.value.by_job) == [second.attempt.job]

    def test_a_renamed_job_is_still_found_and_an_unclaimed_one_is_a_stray(self, bench):
        with bench.cluster.paused():
            job, forgotten = bench.submit(), bench.submit()
            with bench.changing(job) as entry:
                entry.name = "mine"
            listing, lost = bench.listing(job), forgotten.attempt
            assert isinstance(listing.observations[job.attempt.job], Present)
            assert listing.strays == [Stray(lost.token, 0, lost.native_id)]

            stray = Tracked(0, lost.token, 0, lost.uid, native_id=lost.native_id)
            bench.ask(lambda driver: driver.control(Action(Verb.CANCEL), [stray]))
            assert [bench.entry(each).stage for each in (job, forgotten)] == [
                Stage.QUEUED,
                Stage.ENDED,
            ]

    def test_jobs_that_the_last_release_sent_are_followed_and_cancelled(self, bench):
        """Their shell had another name, and their claims name only the first node."""
        bench.cluster.set_nodes({NODE: True, "node2": True})
        bench.cluster.place_jobs_on(NODE, "node2")
        job = bench.running()
        token = job.attempt.token
        with bench.changing(job) as entry:
            entry.name = "mine"
            entry.extra["line"] = f"-N jobd-{token} -S /jobs/0/submissions/{token}/shell -r n"
        job.attempt = replace(job.attempt, handle={"version": 1, "id": f"{entry.id}.{SERVER}"})
        bench.restart()
        assert bench.becomes(Present, job).nodes == (NODE, "node2")
        bench.cancel_to_the_end(job)

    def test_an_offline_node_is_up_and_an_unlisted_one_is_unknown(self, bench):
        def health(host):
            return bench.ask(lambda driver: driver.node_health([])).find(host).health

        stage(bench, node_state="offline")
        assert (health(f"{NODE}.example.org"), health("elsewhere")) == (Health.UP, Health.UNKNOWN)
        stage(bench, node_state="down,offline")
        assert health(NODE) is Health.DOWN

    def test_managing_needs_names(self, bench):
        drain = Management(Task.DRAIN_QUEUE, ["workq"])
        assert commands_run(bench, lambda driver: driver.manage(drain)) == ["qstop workq"]
        for names in ([], ["-a"]):
            with pytest.raises(DriverError, match="name"):
                bench.ask(lambda d, names=names: d.manage(Management(Task.DRAIN_NODE, names)))
        assert len(bench.cluster.calls()) == 1
