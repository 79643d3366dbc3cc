"""The toy passes as a plugin, and so does a variant that has nothing optional."""

import time
from pathlib import Path

from jobd.conformance.suite import Conformance
from jobd.drivers.contract import Gone, Listing, Unknown
from tests.conformance.in_process import InProcess
from tests.conformance.plugins.toy import Toy
from tests.conformance.standin import Mine
from tests.conformance.variants import Complete, Forgetful


class TestToy(Conformance):
    stand_in = Mine
    backend = {"driver": "toy"}  # noqa: RUF012
    plugin_dirs = (Path(__file__).parent / "plugins",)


class TestThorough(Conformance):
    stand_in = Complete
    backend = {"driver": "thorough"}  # noqa: RUF012
    plugin_dirs = TestToy.plugin_dirs
    has_fixed_mark = False


class Modest(Toy):
    """It has no arrays, asks for each job by its handle, and doubts an absence for a while."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self._absent_since = {}

    async def observe(self, attempts):
        return Listing({attempt.job: await self._observe(attempt) for attempt in attempts})

    async def _observe(self, attempt):
        if attempt.handle is None:
            return Gone() if attempt.exited else Unknown("it has no id")
        seen = self.verdict(attempt, self.live(attempt, await self.rows()))
        if not isinstance(seen, Gone):
            return seen
        since = self._absent_since.setdefault(attempt.job, time.monotonic())
        return seen if time.monotonic() - since > 0.1 else Unknown("it is not listed")


class TestModest(InProcess):
    stand_in = Forgetful
    driver = Modest
    finds_by_token = lists_in_one_call = False
    hesitation = 0.1
