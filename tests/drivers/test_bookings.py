"""A queue, an account and a time limit count for jobd when a script or `--native` names them."""

import json

import pytest
from msgspec.structs import astuple, replace

from jobd.drivers.base import Driver
from jobd.drivers.contract import Booking
from jobd.wire.terms import Resources
from tests.drivers.lsf import test_conformance
from tests.drivers.simulated import daemon_for
from tests.harness import ApiError
from tests.plugins.support import driver_for

pytestmark = pytest.mark.anyio

PREFIXES = {
    "slurm": "#SBATCH", "gridengine": "#$", "pbs": "#PBS", "torque": "#PBS", "lsf": "#BSUB",
    "loadleveler": "# @",
}  # fmt: skip
# The queue `long`, the account `proj` and half an hour.
LINES = {
    "slurm": ("-p long", "-A proj", "-t 30"),
    "gridengine": ("-q long", "-A proj", "-l h_rt=0:30:0"),
    "pbs": ("-q long", "-A proj", "-l walltime=30:00"),
    "torque": ("-q long", "-A proj", "-l walltime=00:30:00"),
    "lsf": ("-q long", "-P proj", "-W 30"),
    "loadleveler": ("class = long", "account_no = proj", "wall_clock_limit = 30:00"),
}
NOTHING = (None, None, None)


def script(name, *lines):
    end = ["queue"] if name == "loadleveler" else []
    return "".join(f"{PREFIXES[name]} {line}\n" for line in (*lines, *end)) + "true\n"


async def admitted(driver, text, **spec):
    vetting = await driver.vet(Resources(**spec), text)
    assert (vetting.objection, vetting.wishes.notices) == (None, ())
    return vetting.booking.added_to(Resources(**spec, directives=vetting.wishes.directives))


def values(found):
    return found.queue, found.account, found.time_limit


def description(driver, resources):
    return driver.describe(replace(driver._sample(), resources=resources))


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        *((name, lines, ("long", "proj", 1800)) for name, lines in LINES.items()),
        ("slurm", ["-p a --part=b", "--account abc@gpu"], ("b", "abc@gpu", None)),
        ("slurm", ["-t 2:01"], (None, None, 180)),
        ("slurm", ["--time=1:02:00"], (None, None, 3720)),
        ("slurm", ["-t 2-3"], (None, None, 183600)),
        ("slurm", ["-t 1-0:30"], (None, None, 88200)),
        ("slurm", ["-t 1-01:01:01"], (None, None, 90120)),
        ("slurm", ["-p a,b -t UNLIMITED -A 'a b'"], NOTHING),
        ("slurm", ["-t 0 -q high --time-min=5"], NOTHING),
        ("slurm", ["-t 5", "-t -1"], NOTHING),
        ("slurm", [f"-t 999999-0 -p {'q' * 1025}"], NOTHING),
        ("gridengine", ["-l s_rt=80,h_rt=90 -q all.q -soft -q fast"], ("all.q", None, 90)),
        ("gridengine", ["-l h_rt=2::"], (None, None, 7200)),
        ("gridengine", ["-q a -A x -clear -q b"], ("b", None, None)),
        ("gridengine", ["-q all.q@node1 -l h_rt=INFINITY"], NOTHING),
        ("gridengine", ["-q a", "-q b -l h_rt=010"], NOTHING),
        ("gridengine", ["-q *.q -soft -l h_rt=5"], NOTHING),
        ("pbs", ["-l select=2,walltime=90"], (None, None, 90)),
        ("pbs", ["-l max_walltime=1:00:00 -P project"], NOTHING),
        ("lsf", ["-W 2:30"], (None, None, 9000)),
        ("lsf", ["-q 'a b' -W 30/model -We 5"], NOTHING),
        ("lsf", ["-q a", "-q b"], NOTHING),
        ("loadleveler", ["Wall_Clock_Limit = 90"], (None, None, 90)),
        ("loadleveler", ["wall_clock_limit = 30:00,25:00"], NOTHING),
        ("loadleveler", ["wall_clock_limit = unlimited"], NOTHING),
    ],
)
async def test_a_scripts_lines_count_and_reach_the_system_unchanged(
    name, lines, expected, tmp_path
):
    driver, text = driver_for({"driver": name}, tmp_path), script(name, *lines)
    resources = await admitted(driver, text)
    assert values(driver.read_script(text)) == values(resources) == expected
    plain = Resources(directives=resources.directives)
    assert description(driver, resources) == description(driver, plain)


@pytest.mark.parametrize(
    ("name", "native", "expected"),
    [
        ("slurm", ("--partition=short", "-t 0"), ("short", "proj", None)),
        ("slurm", ("-p a,b",), (None, "proj", 1800)),
        ("gridengine", ("-q short -l h_rt=60",), ("short", "proj", 60)),
        ("gridengine", ("-soft -q short",), ("long", "proj", 1800)),
        ("pbs", ("-A other -l walltime=60",), ("long", "other", 60)),
        ("torque", ("-q short",), ("short", "proj", 1800)),
        ("lsf", ("-q 'a b' -W 1",), (None, "proj", 60)),
        ("loadleveler", ("class = short", "wall_clock_limit = 9,8"), ("short", "proj", None)),
    ],
)
async def test_native_overrides_the_script(name, native, expected, tmp_path):
    driver = driver_for({"driver": name}, tmp_path)
    resources = await admitted(driver, script(name, *LINES[name]), native=native)
    assert values(resources) == expected
    plain = Resources(native=native, directives=resources.directives)
    assert description(driver, resources) == description(driver, plain)


@pytest.mark.parametrize("name", LINES)
async def test_the_spec_overrides_both_and_the_site_neither(name, tmp_path):
    queue, *others = LINES[name]
    driver = driver_for({"driver": name, "directives": [queue.replace("long", "usual")]}, tmp_path)
    assert values(await admitted(driver, script(name, *others))) == (None, "proj", 1800)

    text = script(name, *LINES[name])
    resources = await admitted(driver, text, native=(queue,), queue="short", time_limit=60)
    assert values(resources) == ("short", "proj", 60)
    sent = description(driver, resources).replace(str(tmp_path), "")
    assert [word for word in ("short", "proj", "long", "usual") if word in sent] == [
        "short",
        "proj",
    ]


async def test_native_counts_without_a_script(tmp_path):
    driver = driver_for({"driver": "slurm"}, tmp_path)
    vetting = await driver.vet(Resources(native=LINES["slurm"]), None)
    assert astuple(vetting.booking) == ("long", "proj", 1800)
    assert "needs a value" in (await driver.vet(Resources(native=("-p",)), None)).objection


async def test_a_driver_that_cannot_read_native_does_not_let_the_script_beat_it(
    tmp_path, monkeypatch
):
    driver = driver_for({"driver": "slurm"}, tmp_path)
    monkeypatch.setattr(type(driver), "read_booking", Driver.read_booking)
    assert (await admitted(driver, "#SBATCH -p long")).queue == "long"
    assert (await driver.vet(Resources(native=("-p b",)), "#SBATCH -p long")).booking == Booking()


def test_a_scripts_job_is_listed_drained_and_accounted_for(tmp_path, make_daemon):
    text = script("lsf", *LINES["lsf"])
    with daemon_for(test_conformance.TestLsf(), tmp_path, make_daemon) as (daemon, cluster):
        daemon.jobd("backend", "drain", "cluster", "--queue", "long")
        job, other = daemon.submit(script=text), daemon.submit(script="#BSUB -q normal\ntrue")
        assert daemon.ended(other)["state"] == "succeeded"
        daemon.reach(job, state="waiting", reason="drained")
        assert [each["id"] for each in daemon.jobs("queue=long")] == [job]
        listed = daemon.jobd("list", "--all", "--queue", "long", "--columns", "id,time_limit")
        assert listed.stdout.splitlines()[-1].split() == [str(job), "30m"]

        daemon.jobd("backend", "drain", "cluster", "--intake", "--queue", "long")
        with pytest.raises(ApiError, match="it is drained"):
            daemon.submit(script=text)
        daemon.ended(daemon.submit(script=text, queue="normal", account="other"))

        daemon.jobd("backend", "resume", "cluster")
        assert daemon.ended(job)["state"] == "succeeded"
        assert "#BSUB -q long\n#BSUB -P proj\n#BSUB -W 30\n" in cluster.entries()[-1].script
        rows = json.loads(daemon.jobd("usage", "--by", "account", "--json").stdout)
        assert {row["key"]: row["attempts"] for row in rows if row["key"]} == {
            "proj": 1,
            "other": 1,
        }
