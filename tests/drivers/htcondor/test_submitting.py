"""What may go into a submit description."""

import pytest

from jobd.drivers.htcondor import submitting
from jobd.wire.terms import Resources


def test_the_spec_comes_after_native_and_the_site():
    resources = Resources(
        cpus=2, memory=2**20 + 1, gpus=1, nodes=1, time_limit=61, account="physics",
        native=("Request_Cpus=8", '+Project = "a b"'),
    )  # fmt: skip
    assert submitting.commands(resources, -3, ["request_disk = 1G"]) == [
        "request_disk = 1G", "request_cpus = 8", 'MY.Project = "a b"', "request_cpus = 2",
        "request_memory = 2", "request_gpus = 1", "accounting_group = physics", "priority = -3",
        "MY.JobdTimeLimit = 120",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("queue 5", "not a submit command"),
        ("include : /etc/passwd", "not a submit command"),
        ("request_memroy =", "not a submit command"),
        ("executable = /bin/true", "not safe"),
        ("max_retries = 3", "not safe"),
        ("ProcId = 0", "not safe"),
        ("+Cmd = 1", "supervision rests on it"),
        ("my.jobdname = 1", "supervision rests on it"),
        ("+OnExitRemove = false", "supervision rests on it"),
        ("rank = $(x)", "macro"),
        ("rank = $$(x)", "macro"),
        ("+A = $ENV(HOME)", "macro"),
        ("rank = 1 \\", "backslash"),
        ("rank = 1\nqueue", "line break"),
    ],
)
def test_native_lines_that_are_refused(line, why):
    with pytest.raises(ValueError, match=why):
        submitting.commands(Resources(native=(line,)), 0, ())


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"queue": "a"}, "no queues"),
        ({"nodes": 2}, "one machine"),
        ({"account": "$(x)"}, "account"),
    ],
)
def test_resources_that_are_refused(asked, why):
    with pytest.raises(ValueError, match=why):
        submitting.commands(Resources(**asked), 0, ())
