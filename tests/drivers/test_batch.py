"""The base of the batch drivers, through Slurm's, with no cluster."""

import signal
import subprocess

import pytest

from jobd.config import ConfigError
from jobd.drivers.batch import chunks
from jobd.drivers.contract import DriverError, Lasting, Refused
from jobd.drivers.descriptions import Template
from jobd.wire.terms import Resources
from tests.drivers.bench import open_bench

pytestmark = pytest.mark.anyio


@pytest.fixture
async def bench(tmp_path):
    async with open_bench({"driver": "slurm", "bin_dir": str(tmp_path)}) as bench:
        yield bench


async def test_a_missing_program_is_named_and_sends_nothing(bench, tmp_path):
    cause = "No such file or directory; check bin_dir in [backends.cluster]"
    assert await bench.driver.submit([await bench.submission("true")]) == [
        Refused(f"cannot run {tmp_path}/sbatch: {cause}", Lasting.FOR_NOW)
    ]
    with pytest.raises(DriverError, match="scontrol: No such file"):
        await bench.driver.check()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bin_dir": "bin"}, "bin_dir must be an absolute path"),
        ({"directives": ["--wait"]}, "directives: sbatch's --wait cannot be used"),
        ({"prolog": ""}, "did you mean 'prologue'"),
    ],
)
async def test_bad_settings_are_named(bench, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        bench.configure(**settings)


async def test_admission_gives_the_reason(bench):
    assert bench.driver.admit(Resources(queue="batch")) is None
    assert "use its --array" in bench.driver.admit(Resources(native=("-a 1-2",)))


async def test_a_site_can_replace_the_template(bench, tmp_path):
    template = tmp_path / "site.j2"
    template.write_text('#!/bin/bash\n#SBATCH -n {{ count }}\n: ${#x}\n{% include "run.j2" %}')
    bench.configure(template=str(template), prologue="module load x")
    description = bench.driver.describe(await bench.submission("secret", "secret"))
    assert description.startswith("#!/bin/bash\n#SBATCH -n 2\n: ${#x}\n")
    assert "\nmodule load x\nexec " in description
    assert "secret" not in description


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, ": No such file"),
        ("#!/bin/sh\n{% if %}", ", line 2: Expected an expression"),
        ("#!/bin/sh\n\n{{ nosuch }}", ", line 3: 'nosuch' is undefined"),
        ('{% include "nosuch.j2" %}', ": cannot find .*nosuch.j2"),
        ("#!/bin/sh\n", ": it never runs the job"),
    ],
)
async def test_check_explains_a_bad_template(bench, tmp_path, text, cause):
    if text is not None:
        (tmp_path / "site.j2").write_text(text)
    bench.configure(template=str(tmp_path / "site.j2"))
    with pytest.raises(DriverError, match=f"template {tmp_path}/site.j2{cause}"):
        await bench.driver.check()


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
def test_an_epilogue_costs_the_frame_no_signal(tmp_path, shell, name):
    frame = tmp_path / "a=b 'frame'"
    frame.write_text(
        f"#!/bin/sh\ntrap 'echo {name}; exit 7' {name}\necho ready\nwhile :; do sleep 0.05; done\n"
    )
    frame.chmod(0o755)
    text = Template("run.j2", None).fill(
        str(frame),
        setup=[],
        prologue="set -e; echo before",
        epilogue="echo after $jobd_status; exit",
    )
    with subprocess.Popen([shell, "-c", text], stdout=subprocess.PIPE, text=True) as job:
        assert [job.stdout.readline(), job.stdout.readline()] == ["before\n", "ready\n"]
        job.send_signal(signal.Signals[f"SIG{name}"])
        assert (job.stdout.read(), job.wait()) == (f"{name}\nafter 7\n", 7)


def test_long_lists_are_cut_to_fit():
    assert list(chunks(["aa", "bb", "cc", "toolongalone"], 6)) == [
        ["aa", "bb"],
        ["cc"],
        ["toolongalone"],
    ]
    assert list(chunks([])) == []


@pytest.mark.parametrize(
    ("name", "prefix"),
    {
        "slurm": "#SBATCH",
        "pbs": "#PBS",
        "torque": "#PBS",
        "lsf": "#BSUB",
        "gridengine": "#$",
    }.items(),
)
def test_a_plugin_may_name_a_built_in_drivers_template(name, prefix):
    values = {"directives": ["-q a"], "setup": [], "prologue": "", "epilogue": "", "prefix": "#"}
    assert (
        Template(f"{name}.j2", None)
        .fill("/frame", **values)
        .startswith(f"#!/bin/sh\n{prefix} -q a\n")
    )
