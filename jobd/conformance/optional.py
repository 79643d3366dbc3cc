"""The cases that run only for a stand-in that declares the `Feature` which they need."""

from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobd.conformance import bystanders
from jobd.conformance.bench import Bench, Job
from jobd.conformance.cluster import Cluster, until
from jobd.conformance.fixtures import Fixtures
from jobd.conformance.payload import Payload
from jobd.conformance.queue import NODE, Fault
from jobd.conformance.standin import Feature
from jobd.drivers.contract import DriverError, Gone, Health, Lasting, Present, Refused
from jobd.wire.hosts import expand_hosts, merged_hosts, same_host

_LISTINGS_PAST_SETTLE = 4


class OptionalCases(Fixtures):
    def _needs(self, *features: Feature) -> None:
        for feature in features:
            if feature not in self.stand_in.features:
                pytest.skip(f"the stand-in does not declare {feature}")

    # Nodes

    def test_job_on_several_nodes(self, bench: Bench) -> None:
        self._needs(Feature.SEVERAL_NODES)
        used = NODE, "node2", "node10"
        bench.cluster.set_nodes(dict.fromkeys([*used, "node3"], True))
        bench.cluster.place_jobs_on(*used)

        def check(seen: Present | Gone) -> None:
            told = _nodes_of(bench, job, seen)
            all_there = all(any(same_host(node, name) for name in told) for node in used)
            assert all_there, f"it told of the nodes {told}, and not {used}, with {seen}"
            assert len(told) == len(used), f"it told of more nodes than {used}: {told}"

        job = bench.running()
        check(bench.becomes(Present, job))
        bench.finish(job)
        bench.restart()  # The daemon may be away for all of a job's life.
        check(bench.becomes(Gone, job))

    def test_node_that_is_down(self, bench: Bench) -> None:
        self._needs(Feature.DOWN_NODES)
        ours, namesake = "n1.west", "n1.east"
        bench.cluster.set_nodes({ours: True, namesake: True})
        bench.cluster.place_jobs_on(ours)
        job = bench.running()
        bench.finish(job)
        nodes = _nodes_of(bench, job, bench.becomes(Gone, job))
        assert nodes, "neither the listing nor the claim names the job's node"
        attempts = [replace(attempt, nodes=nodes) for attempt in bench.tracked(job)]

        def healths() -> set[Health]:
            survey = bench.ask(lambda driver: driver.node_health(attempts))
            return {survey.find(node).health for node in nodes}

        # In both orders, since a careless parser keeps either the first match or the last.
        for answering in {ours: False, namesake: True}, {namesake: True, ours: False}:
            bench.cluster.set_nodes(answering)
            assert (told := healths()) == {Health.DOWN}, f"it called a node that is down {told}"
        with bench.cluster.failing(Fault.DOWN), suppress(DriverError):
            assert Health.UP not in healths(), "it called a node up during an outage"
        bench.cluster.set_nodes({ours: True, namesake: True})
        assert (told := healths()) == {Health.UP}, f"it called a node that is back {told}"

    def test_cancel_with_a_later_node_down(self, cluster: Cluster, tmp_path: Path) -> None:
        self._needs(Feature.SEVERAL_NODES, Feature.DOWN_NODES)
        cluster.set_nodes({NODE: True, "node2": True})
        cluster.place_jobs_on(NODE, "node2")
        payload = Payload(tmp_path)

        def listings() -> int:
            return sum(call.command == self.stand_in.list_command for call in cluster.calls())

        def in_doubt() -> bool:
            view = daemon.show(job)
            assert view["state"] == "cancelling", f"it is {view['state']}, with a node down"
            assert workdir.exists(), "its working directory was removed, with a node down"
            return view.get("reason") == "node-down"

        with self.open_daemon(cluster, tmp_path) as daemon:
            job = daemon.submit(payload, nodes=2)
            payload.wait_for_start()
            workdir = Path(daemon.reach(job, state="running")["workdir"])
            cluster.set_nodes({NODE: True, "node2": False})
            daemon.cancel(job)
            until(in_doubt, "the reason node-down")
            enough = listings() + _LISTINGS_PAST_SETTLE
            until(lambda: in_doubt() and listings() >= enough, "more listings")

            cluster.set_nodes({NODE: True, "node2": True})
            daemon.reach(job, state="cancelled", workdir_state="removed")

    # Names

    def test_renamed_job(self, bench: Bench) -> None:
        self._needs(Feature.RENAMING)
        running = bench.running()
        with bench.cluster.paused():
            jobs = running, bench.submit()
            for job in jobs:
                self._rename(bench, job)
            bench.restart()
            bench.never_gone(*jobs)
            for job in jobs:
                if self.has_fixed_mark or isinstance(bench.look(job)[0], Present):
                    bench.becomes(Present, job)
                    bench.cancel_to_the_end(job)
                else:
                    assert job.place
                    with bench.cluster.queue() as queue:
                        queue.cancel(*queue.find(*job.place))
                    bench.wait_for_end(job)
                    bench.becomes(Gone, job)

    def test_row_that_may_be_anothers(self, bench: Bench) -> None:
        self._needs(Feature.RENAMING)
        with bench.cluster.paused():
            job = bench.submit()
            self._rename(bench, job)
            # Whatever an owner can change now looks just as it did while the row was the job's.
            bystanders.take_over_id(bench, job)
        bench.try_cancel(job)
        assert not bystanders.touched(bench), "it cancelled a row that nothing shows to be its own"
        [seen] = bench.look(job)
        assert not isinstance(seen, Present), f"it took another job for its own: {seen}"

    def _rename(self, bench: Bench, job: Job) -> None:
        assert job.place
        with bench.cluster.queue() as queue:
            self.stand_in(queue).rename(*queue.find(*job.place))

    # Answers

    def test_listing_that_cannot_be_read(self, bench: Bench) -> None:
        self._needs(Feature.GARBLED_LISTING)
        job = bench.running()

        def trouble() -> str | None:
            try:
                return bench.listing(job).trouble
            except DriverError as error:
                return str(error)

        with bench.cluster.failing(Fault.GARBLED, self.stand_in.list_command):
            bench.never_gone(job)
            assert trouble(), "it reported no trouble with a listing that cannot be read"
            try:
                words = bench.ask(lambda driver: driver.check())
            except DriverError:
                words = None
            assert words is None, f"check() passed, with {words!r}"
        assert not trouble(), f"the trouble outlasted its cause: {trouble()}"

    def test_full_queue(self, bench: Bench) -> None:
        self._needs(Feature.FULL_QUEUE)
        with bench.cluster.paused():
            with bench.cluster.failing(Fault.FULL, self.stand_in.submit_command):
                answer, _ = bench.offer()
            for_now = isinstance(answer, Refused) and answer.lasting is Lasting.FOR_NOW
            assert for_now, f"a full queue is a refusal for now, and it said {answer}"
            bench.submit()
            assert len(bench.cluster.entries()) == 1, "the refused job was queued after all"


def _nodes_of(bench: Bench, job: Job, seen: Present | Gone) -> tuple[str, ...]:
    """From one observation and the claim, as the supervisor puts them together."""
    claim = bench.markers(job).claim
    assert claim, "the frame left no claim"
    claimed = expand_hosts(f"{claim.node or ''} {claim.nodes or ''}")
    return merged_hosts(merged_hosts(claimed[:1], claimed[1:]), seen.nodes)
