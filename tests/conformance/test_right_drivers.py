"""The toy passes before mistakes are added to it, and so does one with nothing optional."""

import time

from jobd.drivers.contract import Gone, Listing, Unknown
from tests.conformance.toy import Toy, ToyConformance
from tests.conformance.variants import Forgetful


class TestToy(ToyConformance):
    pass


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


class TestModest(ToyConformance):
    stand_in = Forgetful
    driver = Modest
    finds_by_token = lists_in_one_call = False
    hesitation = 0.1
