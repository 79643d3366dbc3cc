"""How the simulated batch system holds, freezes, signals and changes its jobs."""

import math
from collections import Counter

from jobd.drivers.contract import DriverError, NoAnswer, PartlyRefused, Phase, Verb

_WAITING, _STARTED = (Phase.QUEUED, Phase.BLOCKED), (Phase.RUNNING, Phase.SUSPENDED)


def rounded(limit):
    return limit and math.ceil(limit / 60) * 60.0


class Terms:
    """What the batch system has of one entry."""

    def __init__(self, submission):
        self.priority, self.cpus = submission.priority, submission.resources.cpus
        self.sent_limit = submission.resources.time_limit
        self.listed_limit = rounded(self.sent_limit)
        self.earlier_limits = []  # Each with the time at which it was replaced.

    @property
    def limit(self):
        """jobd's exact one stands, unless someone has set another."""
        return (
            self.sent_limit if self.listed_limit == rounded(self.sent_limit) else self.listed_limit
        )

    def set_limit(self, now, listed, sent=None):
        self.earlier_limits.append((now, self.limit))
        self.listed_limit, self.sent_limit = listed, sent or self.sent_limit


class Controls:
    def __init__(self, batch):
        self.batch, self.clock = batch, batch.clock
        self.signals = Counter()  # By job.

    def obey(self, action, attempts):
        if not self.batch.answering:
            raise DriverError("no answer")
        if self.clock.fault("lost control", 0.03):
            raise NoAnswer("timed out")
        refused = {}
        for asked in attempts:
            entries = [e for e in self.batch.entries[asked.token, asked.slot] if e.phase]
            if self.clock.fault("refused control", 0.03) or not self._apply(action, entries):
                refused[asked.job] = "it cannot be done"
        if self.clock.fault("lost answer to a control", 0.05):
            raise NoAnswer("timed out")
        if refused:
            raise PartlyRefused(refused)

    def _apply(self, action, entries):
        """Says whether it suits the attempt. It is then done to every copy in the queue."""
        running = [e for e in entries if e.phase in _STARTED and e.run and e.run.alive]
        verb = action.verb
        if verb in (Verb.SUSPEND, Verb.RESUME, Verb.SIGNAL):
            entries = running
        elif verb is not Verb.MODIFY and any(each.phase not in _WAITING for each in entries):
            return False
        for entry in entries:
            terms = entry.terms
            if verb in (Verb.HOLD, Verb.SYSTEM_HOLD):
                entry.phase = Phase.BLOCKED
            elif verb in (Verb.RELEASE, Verb.SYSTEM_RELEASE) and entry.phase is Phase.BLOCKED:
                entry.phase = Phase.QUEUED
                self.batch.start_soon(entry)
            elif verb in (Verb.SUSPEND, Verb.RESUME):
                self.freeze(entry, verb is Verb.SUSPEND)
            elif verb is Verb.SIGNAL:
                self.signals[entry.job] += 1
            elif verb is Verb.PRIORITY:
                terms.priority = action.priority
            elif verb is Verb.START:
                self.batch.start_soon(entry)
            elif verb is Verb.MODIFY:
                terms.cpus = action.resources.cpus or terms.cpus
                if limit := action.resources.time_limit:
                    terms.set_limit(self.clock.now, rounded(limit), limit)
        return bool(entries)

    def freeze(self, entry, frozen):
        entry.phase = Phase.SUSPENDED if frozen else Phase.RUNNING
        entry.run.set_frozen(frozen)

    def meddle(self, how):
        """As an administrator does, behind jobd's back."""
        started = [e for e in self.batch.queue if e.phase in _STARTED and e.run and e.run.alive]
        for entry in self.clock.random.sample(started, min(5, len(started))):
            if how == "suspend":
                self.freeze(entry, entry.phase is Phase.RUNNING)
            elif entry.terms.sent_limit:
                entry.terms.set_limit(self.clock.now, 240.0)
