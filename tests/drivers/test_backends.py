"""What holds across the built-in drivers, and what the manual says of them."""

import re
from pathlib import Path

import pytest

from jobd.config import ConfigError
from jobd.drivers.batch import BatchSettings
from jobd.drivers.contract import Verb
from jobd.drivers.registry import BUILT_IN, make_driver
from jobd.wire.terms import Resources
from tests.plugins.support import driver_for

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "backends.md").read_text()


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_table_has_what_each_driver_can_do(name, tmp_path):
    [(page, cells)] = re.findall(rf"^\| \[`{name}`\]\((.*?)\) \|(.*)\|$", PAGE, re.MULTILINE)
    verbs, tasks = (set(re.findall("[a-z-]+", cell)) for cell in cells.split("|")[:2])
    is_packed = name == "workers"  # Their usage comes with their ends, and is never asked for.
    parent = driver_for({"driver": "local"}, tmp_path)
    table = {"driver": name} | ({"on": "here"} if is_packed else {})
    can = make_driver(table, parent.context, others={"here": parent}).capabilities
    assert (verbs | {Verb.CANCEL}, tasks, not is_packed) == (can.verbs, can.tasks, can.usage)
    assert (DOCS / page).exists()


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("gridengine", "-N x", "qsub's -N"),
        ("htcondor", "getenv = true", "the submit command getenv"),
        ("pbs", "-r y", "qsub's -r"),
        ("torque", "-t 1-3", "qsub's -t"),
        ("lsf", "-r", "bsub's -r"),
        ("loadleveler", "restart = yes", "LoadLeveler's restart"),
    ],
)
def test_a_sites_directives_are_checked_with_the_configuration(name, line, words, tmp_path):
    with pytest.raises(ConfigError, match=rf"\[backends.site\] directives: {words}"):
        driver_for({"driver": name, "directives": [line]}, tmp_path)


def test_every_common_setting_is_documented():
    assert [name for name in BatchSettings.__struct_fields__ if f"`{name}`" not in PAGE] == []


@pytest.mark.parametrize(
    ("name", "native", "line"),
    [
        ("gridengine", (), "-soft -l hostname=!(n1|n2.site) -hard"),
        ("lsf", (), '-m "n1 n2.site others+1"'),
        ("lsf", ("-m big",), "-m big"),
        (
            "loadleveler",
            ("preferences = Memory > 9",),
            'preferences = (Memory > 9) && (Machine != "n1") && (Machine != "n2.site")',
        ),
    ],
)
def test_nodes_are_avoided_as_a_wish(name, native, line, tmp_path):
    resources = Resources(native=native, avoid_nodes=("n1", 'odd"\nname', "n2.site"))
    lines = driver_for({"driver": name}, tmp_path).directives(resources, 0)
    assert [each for each in lines if re.search("n1|odd|big", each)] == [line]
