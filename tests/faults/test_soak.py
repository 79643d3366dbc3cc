"""A very small soak, and proof that its judge can say no."""

import pytest

from tests.faults.soak import judge
from tests.faults.soak.run import Soak
from tests.faults.soak.users import Order


def test_a_small_soak(slurm, gridengine, tmp_path):
    counts = {"local": 80, "workers": 40, "slurm": 10, "gridengine": 10}
    soak = Soak(tmp_path, counts, {"slurm": slurm, "gridengine": gridengine}, kills=4)
    assert soak.run() == []
    assert soak.outcomes.total() == 140
    assert soak.faults["daemons killed"] == 4


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ("start 1, lost 1, end 1, final 0", "lost its directory while it ran"),
        ("start 1, end 1, start 1, end 1, final 0", "ran twice"),
        ("start 1, start 2, end 1, final 0", "had two attempts at once"),
        ("start 1, final 0, end 1", "still ran when it was called succeeded"),
        ("start 1, final 0", "is said to have succeeded, and did not"),
    ],
)
def test_the_judge_finds_a_broken_promise(lines, fault):
    told = judge.stories("\n".join(line.replace(" ", " 7 ") for line in lines.split(", ")))
    orders = dict.fromkeys((7, 8), Order("local", code=0, retries=1, keep=False))
    view = {"state": "succeeded", "reason": None, "attempt": 1, "workdir_state": "kept"}
    found = judge.broken_promises(orders, {7: view}, told)
    assert list(found) == ["job 8 was lost", f"job 7 {fault}"]


def test_the_judge_finds_a_leak():
    samples = [judge.Sample(60, 30 + n, 8) for n in range(100)]
    assert list(judge.leaks(samples)) == ["the daemon's descriptors grew from 67 to 117"]
