"""Requests and scripts, without a cluster."""

import pytest

from jobd.drivers.gridengine.request import GridEngineSettings, request
from jobd.drivers.gridengine.scripts import read_script
from jobd.wire.terms import Resources

GIB = 1 << 30


def asked(resources, priority=0, **site):
    settings = GridEngineSettings(driver="gridengine", **site)
    return " ".join(map(str, request(resources, priority, settings)))


def test_memory_is_shared_out_among_the_slots():
    assert asked(Resources(cpus=3, memory=GIB)) == "-pe smp 3 -l h_vmem=342M -w e"
    assert "h_vmem=256M" in asked(Resources(memory=GIB, directives=("-pe threads 4-8",)))


def test_a_site_has_its_own_names():
    job = Resources(cpus=4, nodes=2, memory=GIB, gpus=4)
    assert asked(
        job, multi_node_environment="mpi{cpus}", memory_resource="mem_free", memory_per_slot=False,
        gpu_resource="ngpus", gpus_per_slot=True,
    ) == "-pe mpi4 8 -l mem_free=1024M -l ngpus=1"  # fmt: skip


def test_each_source_overrides_the_one_before_it_resource_by_resource():
    job = Resources(
        time_limit=0.5, native=("-P mine -soft -q fast",), directives=("-l h_rt=9,a=2 -P script",)
    )
    assert asked(job, -5000, directives=("-l a=1,b=1 -w n",)) == (
        "-p -1023 -l b=1 -w n -l a=2 -P mine -soft -q fast -hard -l h_rt=1"
    )


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"gpus": 1}, "no gpu_resource"),
        ({"nodes": 2}, "no multi_node_environment"),
        ({"queue": "a -t 1-9"}, "may hold only"),
        ({"native": ("-r y",)}, "never run twice"),
        ({"native": ("-w v",)}, "nothing would be submitted"),
        ({"native": ("-P 'a -t 1-9'",)}, "misread"),
        ({"native": ("-P a\nreboot",)}, "line break"),
        ({"native": ("--mem=1G",)}, "not a qsub option"),
    ],
)
def test_what_cannot_be_asked_for_is_refused_with_a_reason(resources, words):
    with pytest.raises(ValueError, match=words):
        asked(Resources(**resources))


def test_a_bad_setting_is_named():
    with pytest.raises(ValueError, match="memory_resource"):
        asked(Resources(), memory_resource="a b")


def test_a_script_is_read_to_its_end():
    wishes = read_script(
        "#!/bin/sh\n#$-cwd -V\n#$ -t 2-8:3 -tc 2 # three\ndate\n#$HOME/old\n"
        "#$ -r y -l h_rt=1:0:0 -o ~/$JOB_NAME.$TASK_ID -e :err -wd sub\n"
    )
    assert (wishes.array, wishes.cwd, wishes.directives) == ("2-8:3%2", "sub", ("-l h_rt=1:0:0",))
    assert (wishes.stdout, wishes.stderr) == ("{env:HOME}/{env:JOB_NAME}.{env:SGE_TASK_ID}", "err")
    assert wishes.notices == ("#$ -r y is ignored: an attempt must never run twice",)
    assert read_script("#!/bin/sh\n#$HOME/old\n") is None


def test_a_first_line_keeps_its_options_when_it_names_the_same_shell():
    assert read_script("#!/usr/bin/bash -l\n#$ -S /bin/bash\n").interpreter == ()


@pytest.mark.parametrize(
    "line", ["-i input", "-hold_jid first", "-t 9-1", "-o a:x,b:y", "-wd $HOME", "-N", "-@ file"]
)
def test_a_script_that_would_not_run_as_written_is_refused(line):
    with pytest.raises(ValueError, match=r"cannot|backwards|one path|needs a value"):
        read_script(f"#$ {line}\n")
