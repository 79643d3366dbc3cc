"""Files as people write them, and the line that a refusal names."""

import re

import pytest

from jobd.cli.command import Failure
from jobd.cli.spec_files import read_specs
from jobd.daemon.settings import StartError, load
from jobd.jobdirs import attrs
from tests.harness import Daemon

CONFIGURATION = """# cpus, failed and driver are all set below.
plugin_dirs = [
    "a",
]
[cleanup]
failed = "1h"
[backends.a]
driver = "slurm"
prologue = '''
poll_interval = "0s"
'''
poll_interval = "5s"
[backends."a.b"]
driver = "local"
cpus = 1
[[hooks]]
event = "submit"
path = "one.py"
[[hooks]]
event = "pre_cleanup"
path = "two.py"
[applications.app]
dir = "."
start = "go"
"""


def loaded(tmp_path, data):
    (tmp_path / "c.toml").write_bytes(data)
    return load(str(tmp_path / "c.toml"))


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ('"a",', "1,", 2, "must be text"),
        ('"a",', r'"\n",', 2, "control character"),
        ('"1h"', '"1:30"', 6, "ambiguous"),
        ("failed =", "Faild =", 6, "did you mean 'failed'"),
        ('failed = "1h"', 'failed = "1h"\nFAILED = "2h"', 6, "given twice"),
        ('"slurm"', '"slrum"', 8, "no driver"),
        ('driver = "slurm"', "", 7, "needs a driver"),
        ('"5s"', '"0s"', 12, "longer than 0s"),
        ("cpus = 1", "cpus = 1\nMemory = 4", 16, "needs a unit"),
        ('"pre_cleanup"', '"cleanup"', 20, "not 'cleanup'"),
        ('start = "go"', 'strat = "go"', 24, "did you mean 'start'"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(tmp_path, old, new, line, words):
    with pytest.raises(StartError, match=rf"c\.toml, line {line}: .*{re.escape(words)}"):
        loaded(tmp_path, CONFIGURATION.replace(old, new).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_configuration_in_other_letters_means_the_same(tmp_path, encoding):
    text = """[CleanUp]\rFailed = "1 H"\r\ufeff[Backends.Big]\rDRIVER = "Slurm"\r
        Bin-Dir = "/Opt"\renv = { Slurm_Conf = "X" }\r[[Hooks]]\rEvent = "Pre-Cleanup"\r
        Path = "H.py"\r\x1a"""
    config = loaded(tmp_path, text.encode(encoding))
    assert config.cleanup.failed == 3600
    assert config.backends["Big"]["env"] == {"Slurm_Conf": "X"}
    assert (config.hooks[0].event, config.hooks[0].name) == ("pre_cleanup", "H")


def test_a_specs_keys_may_be_in_any_case_but_not_twice(tmp_path):
    file = tmp_path / "jobs.jsonl"
    file.write_text('\n{"Time-Limit": "1 H", "ENV": {"Aa": "B"}, "retry_on": ["EXIT"]}')
    spec = {"time_limit": "1 H", "env": {"Aa": "B"}, "retry_on": ["exit"]}
    assert read_specs(str(file)) == [(2, spec)]
    file.write_text('\n{"cpus": 1, "CPUS": 2}')
    with pytest.raises(Failure, match="line 2: the key 'cpus' is given twice"):
        read_specs(str(file))


@pytest.mark.parametrize("value", ['"40"', "'40'", "40  # checked"])
def test_progress_may_be_quoted_or_have_a_comment_and_other_values_are_kept(value):
    read = attrs.parse(f"progress={value}\nnote={value}".encode())
    assert read.values == {"progress": "40", "note": value}


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """Reading a script takes none of a batch system's commands, so these have none."""
    root = tmp_path_factory.mktemp("clusters")
    names = ("slurm", "gridengine", "pbs", "torque", "lsf", "loadleveler")
    daemon = Daemon(root, backends={name: {"driver": name, "bin_dir": root} for name in names})
    yield daemon.start()
    daemon.close()


@pytest.mark.parametrize(
    ("backend", "good", "bad"),
    [
        ("slurm", "#SBATCH -J name", "#SBATCH --array=5-1"),
        ("slurm", "#SBATCH -J name", "#SBATCH -o " + "x" * 9000),
        ("gridengine", "#$ -N name", "#$ -t 0-3"),
        ("pbs", "#PBS -N name", "#PBS -j maybe"),
        ("torque", "#PBS -N name", "#PBS -t 5-1"),
        ("lsf", "#BSUB -q long", "#BSUB -cwd %J"),
        ("loadleveler", "# @ class = long", "# @ output = $(what)"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_directive_is_named_with_its_file_and_line(clusters, tmp_path, backend, good, bad):
    end = "# @ queue" if backend == "loadleveler" else good
    script = tmp_path / "job.sh"
    script.write_text(f"#!/bin/sh\n{good}\n\n{bad}\n{end}\ntrue\n", newline="\r\n")
    refusal = clusters.jobd("submit", "--backend", backend, "--script", script, status=2)
    assert f"{script}, line 4: " in refusal.stderr
