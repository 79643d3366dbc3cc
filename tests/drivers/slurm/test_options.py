"""sbatch's options, from `--native` and from a script."""

import pytest

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.slurm.options import request
from jobd.drivers.slurm.scripts import read_script
from jobd.wire.terms import Resources


def lines(priority=0, site=(), **resources):
    return " ".join(map(str, request(Resources(**resources), priority, site)))


def test_jobd_adds_no_defaults():
    assert lines() == lines(priority=5) == ""
    assert lines(priority=-5) == "--nice=5"


def test_amounts_are_rounded_up():
    assert lines(memory=1, time_limit=0.5) == "--mem=1M --time=1"


def test_every_spelling_becomes_the_long_one():
    native = ("-Hvp debug", "-C", "a&b", "--part=x", "--exclusive", "--nice -3", "--spank=a#b")
    assert lines(native=native) == (
        "--hold --verbose --partition=debug --constraint=a&b --partition=x --exclusive --nice=-3 "
        '--spank="a#b"'
    )


def test_later_sources_remove_their_rivals():
    script = ("--mem-per-cpu=1G", "--gres=gpu:a100:4,scratch:1", "--qos=script", "--ntasks=4")
    assert lines(site=("--qos=site", "-A all"), directives=script, memory=1 << 30, gpus=1) == (
        "--account=all --gres=scratch:1 --qos=script --ntasks=4 --mem=1024M --gpus-per-node=1"
    )


@pytest.mark.parametrize(
    "native",
    [
        "--array=1-3", "--arr 1-3", "-a1-3", "-vJ name", "-HW", "--wait", "--req", "--comm=x",
        "-o x", "--err=x", "-D/tmp", "--workdir=/", "-M other", "--cluster=other", "--wrap true",
        "--export=NONE", "--uid=0", "--test", "-Q", "-d singleton", "--qos=a --job-name=b",
    ],
)  # fmt: skip
def test_options_that_would_break_supervision_are_refused(native):
    with pytest.raises(ValueError, match="cannot be used"):
        lines(native=(native,))


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"native": ("--qos=a\ntouch x",)}, "line break"),
        ({"native": ("--qos='a",)}, "no closing quotation"),
        ({"native": ("--qos=a b",)}, "'b' is not an sbatch option"),
        ({"native": ("-p",)}, "needs a value"),
        ({"native": ("-Z",)}, "no option -Z"),
        ({"native": ("--ex=ALL",)}, "could mean"),
        ({"native": ("--exclusive : -n2",)}, "heterogeneous"),
        ({"queue": "a --wait"}, "the queue"),
        ({"account": "a\n"}, "the account"),
    ],
)
def test_malformed_values_are_refused(resources, cause):
    with pytest.raises(ValueError, match=cause):
        lines(**resources)


def test_a_script_without_directives_wishes_nothing():
    assert read_script("#!/bin/sh\n# SBATCH -n1\n##SBATCH -n2\n #SBATCH -n3\n") is None


def test_a_scripts_directives_are_shared_out():
    script = """#!/bin/bash
#SBATCH -J "my job" -t 10  # Isn't that enough?

  # A comment does not end them.
#SBATCH --array=1-9:2%3 --chdir /data
#SBATCH -o logs/%x-%j_%a.out
#SBATCH --export=ALL --requeue --mail-user="a b"
echo
#SBATCH --mem=1G
"""
    output = "logs/my job-{env:SLURM_JOB_ID}_{index}.out"
    assert read_script(script) == ScriptWishes(
        directives=("--time=10", '--mail-user="a b"'),
        time_limit=600,
        name="my job",
        array="1-9:2%3",
        cwd="/data",
        stdout=output,
        stderr=output,
        notices=(
            "#SBATCH lines after the first command are ignored, from line 9 on",
            "#SBATCH --requeue is ignored: an attempt must never run twice",
        ),
    )


def test_a_backslash_turns_patterns_off():
    wishes = read_script("#SBATCH -e a\\\\%j\n")
    assert (wishes.stdout, wishes.stderr) == (None, "a%j")


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("--clusters=other", "could not follow"),
        ("--export=ALL,A=1", "use --env"),
        ("--input=data", "redirect it"),
        ("hetjob", "heterogeneous"),
        ("--array=x", "not an array"),
        ("--output", "needs a value"),
    ],
)
def test_a_script_that_would_not_do_the_same_work_is_refused(directive, cause):
    with pytest.raises(ValueError, match=cause):
        read_script(f"#SBATCH {directive}\n")
