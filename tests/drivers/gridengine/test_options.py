"""Requests and scripts, without a cluster."""

import pytest

from jobd.drivers.contract import Origin
from jobd.drivers.gridengine.request import GridEngineSettings, request
from jobd.drivers.gridengine.scripts import Setting, read_script
from jobd.drivers.gridengine.sending import slots_for
from jobd.drivers.gridengine.site import Shell, Site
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
        ({"gpus": 1, "gpu_type": "a100"}, "no typed_gpu_request"),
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


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({"tasks": 6}, "-pe spread 6"),
        ({"tasks": 3, "cpus": 2}, "-pe smp 6"),
        ({"tasks": 3, "nodes": 1}, "-pe smp 3"),
        ({"tasks": 6, "cpus": 2, "nodes": 2, "memory": 6 * GIB}, "-pe mpi6 12 -l h_vmem=1024M"),
        ({"tasks": 6, "directives": ("-pe orte 2",)}, "-pe orte 6"),
        ({"gpus": 2, "gpu_type": "a100"}, "-l gpu=2 -l gpu_type=a100"),
    ],
)
def test_tasks_are_slots_and_a_type_of_gpu_is_the_sites_request(resources, expected):
    site = {
        "multi_node_environment": "mpi{cpus}", "task_environment": "spread",
        "typed_gpu_request": "gpu={gpus},gpu_type={type}",
    }  # fmt: skip
    assert asked(Resources(**resources), **site).removesuffix(" -w e") == expected


def test_tasks_that_cannot_be_shared_out_among_the_nodes_are_refused():
    with pytest.raises(ValueError, match="multiple of 2"):
        asked(Resources(tasks=3, nodes=2), multi_node_environment="mpi{cpus}")


@pytest.mark.parametrize(
    ("indices", "slots"),
    [([2, 4, 6], [1, 3, 5]), ([7], [6]), ([0, 1], None), ([1, 2, 4], None), ([2**31], None)],
)
def test_tasks_have_their_jobs_indices_where_one_range_can_say_so(indices, slots):
    assert slots_for(indices) == slots


def read(script, site=None, files=None, site_directives=(), **origin):
    texts = files or {}
    setting = Setting(
        origin=Origin(uid=0, cwd="/here", **origin), site=site, texts=texts,
        request_files=("/site", "/here/.sge_request"), site_directives=site_directives,
    )  # fmt: skip
    return read_script(script, setting)


def test_a_script_is_read_to_its_end():
    wishes = read(
        "#!/bin/sh\n#$-cwd -V\n#$ -t 2-8:3 -tc 2 # three\ndate\n"
        "#$ -sync y -l h_rt=1:0:0 -o ~/$JOB_NAME.$TASK_ID -e :err -wd $HOME/sub\n"
    )
    assert (wishes.array, wishes.cwd) == ("2-8:3%2", "/root/sub")
    assert wishes.directives == ("-l h_rt=1:0:0",)
    assert (wishes.stdout, wishes.stderr) == ("/root/{env:JOB_NAME}.{index}", "err")
    [notice] = wishes.notices
    assert notice.startswith("#$ -sync y is ignored")
    assert read_script("#!/bin/sh\n#$HOME/old\n") is None


def test_words_are_split_as_qsub_splits_them():
    wishes = read('#$ -cwd -soft -l a=1\n#$ -l b=2 -N it\'s\n#$ -o -x -v A="x y",B=a\\b#c\n')
    assert wishes.directives == ("-soft -l a=1 -hard", "-l b=2")
    assert (wishes.name, wishes.stdout) == ("its", "-x")
    assert (wishes.env["A"], wishes.env["B"]) == ("x y", "a\\b")


def test_without_cwd_a_script_starts_at_home_and_is_told_so():
    wishes = read("#$ -N a")
    assert (wishes.cwd, "has no #$ -cwd" in wishes.notices[0]) == ("/root", True)
    assert read("#$ -N a", cwd_is_chosen=True).cwd is None


def test_files_give_defaults_that_the_backend_and_the_script_override():
    files = {
        "/site": "# all\n-l h_rt=9,a=1,b=1 -cwd -q slow\n",
        "/here/.sge_request": "-@ more",
        "/here/more": "-t 1-2",
    }
    wishes = read("#$ -q fast", files=files, site_directives=("-l a=2",))
    assert (wishes.array, wishes.cwd, wishes.queue, wishes.time_limit) == ("1-2", None, "fast", 9)
    job = Resources(directives=wishes.directives, scripted=True)
    assert asked(job, directives=("-l a=2",)) == "-clear -l a=2 -l h_rt=9 -l b=1 -q fast"
    assert read("#$ -clear -cwd", files=files).directives == ("-clear",)
    for text, words in (("-w v", "nothing would be submitted"), ("-@ /site", "includes itself")):
        with pytest.raises(ValueError, match=words):
            read("#$ -cwd", files={"/site": text})


SITE = Site(
    shells={"posix": Shell(False, "/bin/csh"), "unix": Shell(True, "/bin/sh")},
    login_shells=("bash",),
)


@pytest.mark.parametrize(
    ("lines", "interpreter", "words"),
    [
        ("-q posix", ("/bin/csh",), "first line is ignored"),
        ("-q posix -S /bin/bash", ("/bin/bash", "-l"), ""),
        ("-q unix", (), ""),
        ("-q unix -S /bin/zsh", (), "first line decides"),
        ("-S /bin/zsh", ("/bin/zsh",), "cannot tell"),
        ("-S /bin/bash", (), "cannot tell"),
    ],
)
def test_the_queue_decides_which_shell_runs_a_script(lines, interpreter, words):
    wishes = read(f"#!/usr/bin/bash -e\n#$ -cwd {lines}\n", SITE)
    assert wishes.interpreter == interpreter
    assert [words in notice for notice in wishes.notices] == [True] * bool(words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-t 0-3", "cannot be 0"),
        ("-tc 2", "needs -t"),
        ("-wd $JOB_ID", "cannot expand"),
        ("-N", "needs a value"),
        ("-N 1st", "start with a digit"),
        ("-N a b", "not a qsub option"),
        ("-j oe", "y or n"),
        ("-@ file", "cannot read"),
        ("-verify", "--dry-run"),
    ],
)
def test_a_script_that_would_not_run_as_written_is_refused(line, words):
    with pytest.raises(ValueError, match=words):
        read_script(f"#$ {line}\n")
