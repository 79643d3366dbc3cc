"""The command lines for administrators."""

import pytest

from jobd.drivers.contract import Action, Management, Task, Verb
from jobd.drivers.loadleveler import controls
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.wire.terms import Resources


def lines(task, *names, **options):
    return list(map(" ".join, controls.management(Management(task, names, **options))))


def test_tasks():
    assert lines(Task.DRAIN_NODE, "a", "b") == [f"llctl -h {host} drain startd" for host in "ab"]
    assert lines(Task.RESUME_NODE, "a") == ["llctl -h a resume startd"]
    assert lines(Task.DRAIN_QUEUE, "x", "y") == ["llctl -g drain startd x y"]
    assert lines(Task.RESUME_QUEUE, "x") == ["llctl -g resume startd x"]
    assert lines(Task.FAVOR_USER, "ann", "bob") == ["llfavoruser ann bob"]
    assert lines(Task.UNFAVOR_USER, "ann") == ["llfavoruser -u ann"]


def test_every_llctl_operation():
    found = [lines(Task.NATIVE, "a", operation=name)[0] for name in controls.OPERATIONS]
    assert [line.removeprefix("llctl -h a ") for line in found] == [
        "start", "stop", "recycle", "reconfig", "flush", "suspend", "purgeschedd",
        "drain", "drain schedd", "drain startd", "resume", "resume schedd", "resume startd",
    ]  # fmt: skip
    everywhere = lines(Task.NATIVE, operation="drain-startd", all_hosts=True, queues=["x"])
    assert everywhere == ["llctl -g drain startd x"]


@pytest.mark.parametrize("task", Task)
def test_an_empty_list_never_means_all(task):
    with pytest.raises(ValueError, match="needs"):
        lines(task, operation="stop")


@pytest.mark.parametrize(
    ("names", "options", "why"),
    [
        (["a"], {"operation": "stop", "all_hosts": True}, "either"),
        (["-g"], {"operation": "stop"}, "may hold only"),
        (["a"], {"operation": "purge"}, "has no"),
        (["a"], {"operation": "flush", "queues": ["x"]}, "take classes"),
        ([], {"operation": "purge-schedd", "all_hosts": True}, "must be named"),
    ],
)
def test_orders_that_are_refused(names, options, why):
    with pytest.raises(ValueError, match=why):
        lines(Task.NATIVE, *names, **options)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"resources": Resources(nodes=2)}, "cannot change"),
        ({"native": {"execution_factor": "4"}}, "1, 2, 3, or 99"),
        ({"native": {"colour": "red"}}, "no setting colour"),
        ({"native": {"job_class": "-x"}}, "may hold only"),
    ],
)
def test_changes_that_are_refused(change, why):
    site = LoadLevelerSettings(driver="loadleveler")
    with pytest.raises(ValueError, match=why):
        controls.modifications(Action(Verb.MODIFY, **change), {}, site)
