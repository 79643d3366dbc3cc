"""No damaged listing makes a live job gone. Each driver's whole `observe` reads the damage.

Some damage cannot be seen in the text: a digit changed for another, or a cut between rows by a
command that still exits 0. So every driver asks again about what a listing lacks.
"""

import os
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobd.conformance.cluster import open_cluster
from jobd.conformance.suite import Conformance
from jobd.drivers.contract import DriverError, Gone, Present, Unknown
from jobd.drivers.slurm import client
from tests.drivers.gridengine.standin import GridEngine
from tests.drivers.htcondor.standin import HTCondor
from tests.drivers.loadleveler.standin import LoadLeveler
from tests.drivers.lsf.standin import Lsf
from tests.drivers.pbs.standin import Pbs
from tests.drivers.slurm.standin import Slurm
from tests.drivers.torque.standin import Torque

SYSTEMS = [Slurm, GridEngine, HTCondor, Pbs, Torque, Lsf, LoadLeveler]
NOISE = st.sampled_from(
    ["", "Welcome to the cluster!", "warning: your quota is nearly used", "[]", "{}", "<a/>", "\0"]
) | st.text(max_size=20)
# Commands' output is decoded with U+FFFD for each byte that is not text.
JUNK = st.text("\ufffd\0\x01\x7f", min_size=1, max_size=4)

seeded = settings(
    max_examples=60, derandomize=True, database=None, deadline=None,
    suppress_health_check=list(HealthCheck), phases=[Phase.generate],
)  # fmt: skip


class Scene:
    """Three live jobs. Each command runs once, and from then on its answer is replayed."""

    def __init__(self, bench):
        self.bench, self.system = bench, bench.cluster.stand_in
        self.attempts = bench.tracked(*self._jobs())
        self._command, self._answers = bench.driver.command, {}
        assert {type(seen) for seen in self.observe(lambda done: done)} == {Present}
        self.listing = next(
            done.stdout for done in self._answers.values() if self._is_listing(done)
        )

    def _jobs(self):
        running = self.bench.running()
        with self.bench.cluster.queue() as queue:
            queue.paused = True
        return running, self.bench.submit(), self.bench.submit()

    def _is_listing(self, done):
        return done.program == self.system.list_command

    def observe(self, damage, attempts=None, then_fail=False):
        """Only the first listing is damaged. The driver is new, so that it remembers nothing."""
        used = self.bench.driver
        driver, pending = type(used)(used.settings, used.context), [damage]

        async def command(*argv, **options):
            if argv not in self._answers:
                self._answers[argv] = await self._command(*argv, **options)
            done = self._answers[argv]
            if then_fail and not pending and self._is_listing(done):
                raise DriverError("it timed out")
            return pending.pop()(done) if pending and self._is_listing(done) else done

        driver.command = command
        with suppress(DriverError):
            listing = self.bench.ask(lambda _: driver.observe(attempts or self.attempts))
            return list(listing.observations.values())
        return []

    def loses_a_job(self, stdout, status=0, attempts=None):
        seen = self.observe(lambda done: replace(done, stdout=stdout, status=status), attempts)
        return any(isinstance(each, Gone) for each in seen)


@pytest.fixture(scope="module", params=SYSTEMS, ids=lambda system: system.__name__.lower())
def scene(request, tmp_path_factory):
    folder, suite = tmp_path_factory.mktemp("listings"), Conformance()
    suite.backend = {"driver": request.param.__name__.lower()}
    with pytest.MonkeyPatch.context() as patch:
        separator = client._separator()
        patch.setattr(client, "_separator", lambda: separator)
        with (
            open_cluster(request.param, folder / "cluster") as cluster,
            suite.open_bench(cluster, folder) as bench,
        ):
            yield Scene(bench)


def around(text, at):
    return text[:at][-40:], text[at:][:40]


def places(text):
    return st.integers(0, len(text) - 1)


@seeded
@given(data=st.data(), status=st.sampled_from([1, 255, -9]))
def test_a_listing_cut_short_by_a_failure(scene, data, status):
    assert not scene.loses_a_job(scene.listing[: data.draw(places(scene.listing))], status)


def test_a_listing_cut_short_without_a_word(scene):
    text = scene.listing
    line_ends = {at + 1 for at, letter in enumerate(text[:-1]) if letter == "\n"}
    cuts = sorted({0, *line_ends, *range(1, len(text), 1 + len(text) // 200)})
    assert [cut for cut in cuts if scene.loses_a_job(text[:cut])] == []


@seeded
@given(data=st.data(), junk=JUNK, overwrite=st.booleans())
def test_a_listing_with_bytes_that_are_not_text(scene, data, junk, overwrite):
    text, at = scene.listing, data.draw(places(scene.listing))
    assert not scene.loses_a_job(text[:at] + junk + text[at + len(junk) * overwrite :]), around(
        text, at
    )


@seeded
@given(data=st.data(), bit=st.integers(0, 6))
def test_a_listing_with_a_flipped_bit(scene, data, bit):
    text, at = scene.listing, data.draw(places(scene.listing))
    flipped = chr(ord(text[at]) ^ 1 << bit)
    assert not scene.loses_a_job(text[:at] + flipped + text[at + 1 :]), around(text, at)


@seeded
@given(data=st.data(), noise=NOISE)
def test_a_listing_with_a_line_of_noise_anywhere(scene, data, noise):
    text, at = scene.listing, data.draw(places(scene.listing))
    assert not scene.loses_a_job(f"{text[:at]}{noise}\n{text[at:]}"), around(text, at)


@seeded
@given(data=st.data(), noise=NOISE.filter(str.strip))
def test_a_listing_with_a_garbled_line(scene, data, noise):
    lines = scene.listing.splitlines()
    at = data.draw(places(lines))
    line, cut = lines[at], data.draw(places(lines[at] or " "))
    lines[at] = data.draw(st.sampled_from([noise, line[::-1], line * 2, line[:cut] + noise]))
    assert not scene.loses_a_job("\n".join(lines) + "\n"), (line, lines[at])


def test_a_second_question_that_fails_proves_nothing_and_spoils_no_other_answer(scene):
    *listed, last = scene.attempts
    unlisted = replace(last, token=f"{last.token}{os.getpid()}")
    seen = scene.observe(lambda done: done, [*listed, unlisted], then_fail=True)
    assert Counter(map(type, seen)) == {Present: 2, Unknown: 1}


def test_an_id_that_was_learned_from_a_listing_is_asked_about_too(scene):
    sent = scene.attempts[-1]
    [seen] = scene.observe(lambda done: done, [sent])
    learned = replace(sent, handle=None, native_id=seen.native_id)
    assert not scene.loses_a_job("", attempts=[learned])


def test_these_tests_would_notice_a_job_that_is_gone(scene):
    first = scene.attempts[-1]
    never_sent = replace(first, token=f"{first.token}{os.getpid()}", handle=None, native_id=None)
    assert scene.loses_a_job(scene.listing, attempts=[never_sent])
