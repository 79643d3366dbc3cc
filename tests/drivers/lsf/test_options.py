"""bsub's options, from the spec, `--native` and a script."""

import pytest

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.lsf.request import for_bmod, for_bsub
from jobd.drivers.lsf.scripts import read_script
from jobd.drivers.lsf.settings import LsfSettings
from jobd.wire.terms import Resources


def lines(priority=0, site=None, **resources):
    settings = LsfSettings(driver="lsf", **site or {})
    return " ".join(map(str, for_bsub(Resources(**resources), priority, settings)))


def test_the_spec():
    assert lines() == ""
    assert lines(cpus=4, queue="q", account="p") == '-q q -P p -n 4 -R "span[hosts=1]"'
    assert lines(cpus=4, nodes=3, gpus=2) == '-n 12 -R "span[ptile=4]" -gpu num=2'
    assert lines(memory=1, time_limit=0.5) == '-M 1MB -R "rusage[mem=1MB]" -W 1'


def test_what_varies_by_site():
    site = {"memory_unit": "KB", "memory_per_slot": True}
    assert lines(site=site, memory=4096, native=("-n4",)) == '-n 4 -M 4 -R "rusage[mem=1]"'
    assert [lines(priority) for priority in (-99, 5, 99)] == ["-sp 1", "-sp 55", "-sp 100"]
    assert lines(5, site={"max_priority": 0}) == ""


def test_later_sources_remove_their_rivals():
    script = ("-q script", "-n 8", '-R "select[mem>9] rusage[mem=9:tmp=1] span[ptile=4]"', "-M9")
    assert lines(site={"directives": ("-q site", "-x")}, directives=script, cpus=2, memory=1) == (
        '-x -q script -R "select[mem>9] rusage[tmp=1]" -n 2 -R "span[hosts=1]" '
        '-M 1MB -R "rusage[mem=1MB]"'
    )


def test_a_change_keeps_what_it_does_not_name():
    def change(**resources):
        site = LsfSettings(driver="lsf")
        return list(
            map(str, for_bmod(Resources(**resources), "4", "select[a] span[hosts=1]", site))
        )

    assert change(nodes=2) == ["-n 8", '-R "select[a] span[ptile=4]"']
    assert change(time_limit=60) == ["-W 1"]


def test_spellings():
    native = ("-W30 -qlong -nnodes 2", "-w 'done(7) && exit(8, > 1)'", "-E 'test \"a\"'")
    assert lines(native=native) == (
        '-W 30 -q long -nnodes 2 -w "done(7) && exit(8, > 1)" -E \'test "a"\''
    )


@pytest.mark.parametrize(
    "native",
    [
        "-J x", "-Jx", "-oo x", "-ofile", "-r", "-K", "-Is", "-Q 1", "-Ep x", "-cwd /", "-xK",
        "-w done(first)", "sleep 9", "-q", "-q 'a", "-q a\n#BSUB -r", "-R 'a\\'",
    ],
)  # fmt: skip
def test_options_that_are_refused(native):
    with pytest.raises(ValueError, match=r"cannot|not a bsub option|needs|holds"):
        lines(native=(native,))


def test_a_scripts_wishes():
    script = """#!/bin/sh
#BSUB -J sim[1-9:2,20]%3 -cwd run
#BSUB -oo %J_%I.log
#BSUB -env "all, MODE=fast" -x
echo
#BSUB -q late
"""
    assert read_script(script) == ScriptWishes(
        directives=("-x",),
        name="sim",
        array="1-9:2,20%3",
        cwd="run",
        stdout="{env:LSB_JOBID}_{index}.log",
        stderr="{env:LSB_JOBID}_{index}.log",
        env={"MODE": "fast"},
        notices=("#BSUB lines after the first command are ignored, from line 6 on",),
    )
    assert read_script("##BSUB -q a\n#SBATCH -p a\n") is None
    assert len(read_script("#BSUB -K -Q 9 -env none -Jd text").notices) == 4


@pytest.mark.parametrize("line", ["-i data", "-Is", "-J a[5-1]", "-cwd %J", "-clusters far"])
def test_a_script_that_cannot_be_supervised_is_refused(line):
    with pytest.raises(ValueError, match=r"cannot|backwards"):
        read_script(f"#BSUB {line}\n")
