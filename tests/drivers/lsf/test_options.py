"""bsub's options, from the spec, `--native` and a script."""

import pytest

from jobd.drivers.contract import Origin, ScriptWishes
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


def test_a_task_is_a_slot():
    assert lines(tasks=8) == "-n 8"
    assert lines(tasks=5, nodes=2, cpus=4, native=("-R affinity[core(1)]",)) == (
        '-n 5 -R "span[ptile=3]" -R "affinity[core(4)]"'
    )
    assert lines(gpus=2, gpu_type="TeslaV100") == "-gpu num=2:gmodel=TeslaV100"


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
    assert change(time_limit=60) == change(time_limit=60, tasks=4) == ["-W 1"]
    assert change(tasks=4, cpus=2) == ["-n 4", '-R "select[a] span[hosts=1] affinity[core(2)]"']


def test_spellings():
    native = ("-W30 -qlong -nnodes 2", "-w 'done(7) && exit(8, > 1)'", "-E 'test \"a\"'")
    assert lines(native=native) == (
        '-W 30 -q long -nnodes 2 -w "done(7) && exit(8, > 1)" -E \'test "a"\''
    )


@pytest.mark.parametrize(
    "native",
    [
        "-J x", "-Jx", "-oo x", "-ofile", "-r", "-K", "-Is", "-Q 1", "-Ep x", "-cwd /", "-xK",
        "sleep 9", "-q", "-q 'a", "-q a\n#BSUB -r", "-R 'a\\'",
    ],
)  # fmt: skip
def test_options_that_are_refused(native):
    with pytest.raises(ValueError, match=r"cannot|not a bsub option|needs|holds"):
        lines(native=(native,))


def test_a_scripts_wishes():
    script = """#!/bin/sh
#BSUB -J sim[1-9:2,20]%3 -cwd run
#BSUB -oo %J_%I.log
#BSUB -env "all, ~DISPLAY, MODE='fast, loud'" \\
    -x # -q commented
#BSUB options follow
 # BSUB -P a#b -R"span[hosts=1]" -i in.%I -Q "EXCLUDE(9) 3"
echo
#BSUB -q late
"""
    assert read_script(script) == ScriptWishes(
        directives=("-x", '-P "a#b"', '-R "span[hosts=1]"', "-q late"),
        queue="late",
        name="sim",
        array="1-9:2,20%3",
        cwd="run",
        stdout="{env:LSB_JOBID}_{index}.log",
        joined=True,
        makes_folders=True,
        stdin="in.{index}",
        env={"MODE": "fast, loud"},
        notes={"o": "%J_%I.log", "Q": "3 9", "left_out": "DISPLAY"},
        notices=(
            "#BSUB lines after the first command count too, as for bsub, from line 9 on",
            "#BSUB -Q runs the job again on any host, and without end; --retries has a limit",
        ),
    )
    assert read_script("##BSUB -q a\n#SBATCH -p a\n") is None
    assert len(read_script("#BSUB -K -r -mig 5 -Jd text").notices) == 4


def test_bsubs_variables_are_defaults():
    env = {
        "LSB_DEFAULTQUEUE": "short", "LSB_DEFAULTPROJECT": "usual", "LSB_JOB_CWD": "/work",
        "LSB_DEFAULT_JOBGROUP": "/%p/%u", "LSB_DEFAULT_USERGROUP": "physics",
    }  # fmt: skip
    wishes = read_script("#BSUB -P mine\n", Origin(env=env))
    assert wishes.directives == ("-q short", "-g /mine/root", "-G physics", "-P mine")
    assert (wishes.queue, wishes.account, wishes.cwd, wishes.env) == ("short", "mine", "/work", env)
    with pytest.raises(ValueError, match="LSB_DEFAULTQUEUE"):
        read_script("#BSUB -x\n", Origin(env={"LSB_DEFAULTQUEUE": "a\n#BSUB -r"}))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-x", "LSF would mail"),
        ("-oo out -e err", "-oo appends"),
        ("-o out -w 'done(first) || started(second)'", "--after"),
        ("-o out -w 'done(first)'", None),
        ("-o out -is data", "makes no copy"),
        ("-o out -outdir results", "give those in full"),
        ("-o out -eo err.%J -w 'done(7)' -i data", None),
    ],
)
def test_what_differs_from_bsub_is_said(line, words):
    notices = read_script(f"#BSUB {line}\n", Origin(cwd="/home")).notices
    assert [words in notice for notice in notices] == ([True] if words else [])


def test_a_job_that_waits_for_a_name_waits_in_jobd_first():
    conditions = {'done("a*")': ("a*",), "first": ("first",), "ended(7)": (), "started(a)": ()}
    for condition, names in conditions.items():
        assert read_script(f"#BSUB -w '{condition}'").after_names == names


def test_an_address_gets_the_report_that_would_have_come_with_the_output():
    assert read_script("#BSUB -u ann").directives == ("-u ann", "-N")
    assert read_script("#BSUB -u ann -o out").directives == ("-u ann",)


@pytest.mark.parametrize(
    "line", ["-Is", "-J a[5-1]", "-cwd %J", "-clusters far", "-Q x", "-env ~A", "-J 'a"]
)
def test_a_script_that_cannot_be_supervised_is_refused(line):
    with pytest.raises(ValueError, match=r"cannot|backwards"):
        read_script(f"#BSUB {line}\n")
