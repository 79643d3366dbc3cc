"""The suite can fail: each classic mistake is caught by the case that is there for it."""

import re
from functools import partial

import pytest
from msgspec.structs import replace

from jobd.conformance.cluster import open_cluster
from jobd.conformance.queue import Fault
from jobd.conformance.suite import Conformance
from jobd.drivers.contract import (
    Action,
    DriverError,
    Ending,
    Gone,
    Health,
    Listing,
    NodeHealth,
    NodeSurvey,
    Outcome,
    Refused,
    Verb,
)
from tests.conformance.in_process import InProcess
from tests.conformance.plugins.thorough import Thorough
from tests.conformance.plugins.toy import Toy
from tests.conformance.variants import AnyName, Complete

MISTAKES = []


def caught_by(case, complaint, **settings):
    def register(driver):
        MISTAKES.append(pytest.param(driver, case, complaint, settings, id=driver.__name__))
        return driver

    return register


@caught_by(Conformance.test_plain_run, "exit 3 was told as")
class CallsEveryEndASuccess(Toy):
    def verdict(self, attempt, rows):
        return super().verdict(attempt, rows) if rows else Gone(Outcome(Ending.COMPLETED, 0))


@caught_by(Conformance.test_plain_run, "never said Gone")
class NeverLetsGo(Toy):
    def ended(self, row):
        return False


@caught_by(Conformance.test_finding_by_token, "called a job gone that is running")
class NeedsItsHandle(Toy):
    def matches(self, attempt, row):
        return attempt.handle is not None and super().matches(attempt, row)


@caught_by(Conformance.test_one_listing_for_many_jobs, "one look ran")
class ListsOncePerJob(Toy):
    async def observe(self, attempts):
        seen = {}
        for attempt in attempts:
            seen |= (await super().observe([attempt])).observations
        return Listing(seen)


@caught_by(Conformance.test_cancelling_one_slot_of_an_array, "cancelled another job too")
class CancelsTheWholeArray(Toy):
    def target(self, row):
        return row.id


@caught_by(Conformance.test_what_it_cannot_do, "did not raise Unsupported")
class TakesEveryVerbForCancel(Toy):
    async def control(self, action, attempts):
        await super().control(Action(Verb.CANCEL), attempts)


@caught_by(Conformance.test_outage, "called a job gone that is running")
class ReadsAnOutageAsGone(Toy):
    async def listing(self):
        return (await self.command("mystat")).stdout


@caught_by(Conformance.test_outage, "called a job gone that is running")
class GivesUpAtTheThirdError(Toy):
    errors = 0

    async def listing(self):
        try:
            return await super().listing()
        except DriverError:
            self.errors += 1
            if self.errors < 3:
                raise
            return ""


@caught_by(Conformance.test_outage, "no DriverError")
class RaisesSomethingElse(Toy):
    async def listing(self):
        try:
            return await super().listing()
        except DriverError as error:
            raise OSError(str(error)) from None


@caught_by(Conformance.test_frozen_server, "no answer within", patience=3)
class HasNoDeadline(Toy):
    async def listing(self):
        return (await self.command("mystat", timeout=3600)).stdout


@caught_by(Conformance.test_answer_cut_short, "called a job gone that is queued")
class BelievesHalfAnAnswer(Toy):
    async def listing(self):
        done = await self.command("mystat")
        if done.status and not done.stdout:
            raise DriverError(done.complaint)
        return done.stdout


@caught_by(Conformance.test_unknown_state_word, "called a job gone that is strange")
class TakesAnUnknownWordAsEnded(Toy):
    def ended(self, row):
        return row.state not in ("WAIT", "HOLD", "RUN", "STOP", "DYING")


@caught_by(Conformance.test_reused_id, "cancelled the job that now has the id")
class MatchesByIdAlone(Toy):
    def matches(self, attempt, row):
        return row.id == attempt.handle["id"]


@caught_by(Conformance.test_foreign_job_with_a_hostile_name, "acted on others")
class IgnoresTheOwner(Toy):
    def matches(self, attempt, row):
        return super().matches(attempt, row._replace(uid=attempt.uid))


@caught_by(Conformance.test_foreign_job_with_a_hostile_name, "never said Gone", stand_in=AnyName)
class BelievesAForgedRow(Toy):
    """Reading by lines is sound only where a name cannot hold a newline."""


@caught_by(Conformance.test_slow_cancel, "called a job gone that is leaving")
class TrustsTheCancelCommand(Toy):
    cancelled = ()

    async def control(self, action, attempts):
        await super().control(action, attempts)
        self.cancelled = [attempt.job for attempt in attempts]

    def verdict(self, attempt, rows):
        return Gone() if attempt.job in self.cancelled else super().verdict(attempt, rows)


@caught_by(
    partial(Conformance.test_submit_with_an_unknown_outcome, fault=Fault.LATE),
    "the job was queued, yet it said Refused",
)
class TakesATimeOutForARefusal(Toy):
    async def send(self, submission, description):
        try:
            return await super().send(submission, description)
        except DriverError as error:
            return Refused(str(error))


@caught_by(Conformance.test_requeue, "called a job gone that is queued")
class TrustsTheExitMarker(Toy):
    def verdict(self, attempt, rows):
        return Gone() if attempt.exited else super().verdict(attempt, rows)


# The optional cases

caught_in_full_by = partial(caught_by, stand_in=Complete, has_fixed_mark=False)


@caught_in_full_by(Conformance.test_job_on_several_nodes, "it told of the nodes ('node1',)")
class KnowsOnlyTheFirstNode(Thorough):
    nodes_variable = None


@caught_in_full_by(Conformance.test_node_that_is_down, "called a node that is down")
class DropsTheDomain(Thorough):
    async def node_health(self, attempts):
        nodes = {node.name.partition(".")[0]: node for node in await self.nodes()}
        return NodeSurvey.of(replace(node, name=name) for name, node in nodes.items())


@caught_in_full_by(Conformance.test_node_that_is_down, "called a node up during an outage")
class TakesNoNewsOfNodesForGoodNews(Thorough):
    async def node_health(self, attempts):
        try:
            return await super().node_health(attempts)
        except DriverError:
            return NodeSurvey(unlisted=Health.UP)


@caught_in_full_by(Conformance.test_node_that_is_down, "called a node that is back")
class NeverTrustsANode(Thorough):
    async def node_health(self, attempts):
        return NodeSurvey([NodeHealth(node.name, Health.DOWN) for node in await self.nodes()])


@caught_in_full_by(Conformance.test_renamed_job, "called a job gone that is running")
class KnowsItsJobsByNameAlone(Toy):
    pass


@caught_in_full_by(Conformance.test_row_that_may_be_anothers, "nothing shows to be its own")
class FollowsARenamedJobByItsId(Toy):
    def matches(self, attempt, row):
        return (row.id, int(row.uid)) == (attempt.handle["id"], attempt.uid)


@caught_in_full_by(Conformance.test_listing_that_cannot_be_read, "called a job gone")
class SkipsWhatItCannotRead(Toy):
    pass


@caught_in_full_by(Conformance.test_listing_that_cannot_be_read, "reported no trouble")
class KeepsItsDoubtsToItself(Thorough):
    async def observe(self, attempts):
        return replace(await super().observe(attempts), trouble=None)


@caught_in_full_by(Conformance.test_listing_that_cannot_be_read, "check() passed")
class ChecksOnlyTheVersion(Thorough):
    async def check(self):
        return await self.version()


@caught_in_full_by(
    Conformance.test_full_queue,
    "and it said Unknown",
    backend={"driver": "toy", "command_timeout": "0.5s"},
)
class SleepsAtAFullQueue(Thorough):
    sleeping = None


@pytest.mark.parametrize(("driver", "case", "complaint", "settings"), MISTAKES)
def test_the_mistake_is_caught(tmp_path, driver, case, complaint, settings):
    suite = type("Suite", (InProcess,), {"driver": driver, "most_looks": 3, **settings})()
    with (
        open_cluster(suite.stand_in, tmp_path / "cluster") as cluster,
        suite.open_bench(cluster, tmp_path) as bench,
        pytest.raises(AssertionError, match=re.escape(complaint)),
    ):
        case(suite, bench)
