"""Requests and scripts, for both systems."""

import os
import signal
import subprocess

import pytest

from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily import node, options
from jobd.drivers.pbsfamily.scripts import read_script
from jobd.drivers.torque.dialect import TORQUE
from jobd.wire.terms import Resources

GIB = 1 << 30
EVERYTHING = {"nodes": 2, "cpus": 4, "memory": GIB, "gpus": 1, "time_limit": 90.5, "queue": "q"}


def request(dialect, site=(), priority=0, **resources):
    given = options.request(Resources(**resources), priority, site, dialect)
    return " ".join(options.as_directives(given)).removeprefix("-m n ")


@pytest.mark.parametrize(
    ("dialect", "asked", "expected"),
    [
        (
            PBS,
            EVERYTHING,
            "-l select=2:ncpus=4:mem=1024mb:ngpus=1 -l place=scatter -q q -l walltime=91",
        ),
        (TORQUE, EVERYTHING, "-l nodes=2:ppn=4:gpus=1 -l mem=2048mb -q q -l walltime=91"),
        (PBS, {"priority": -5000, "memory": 1}, "-p -1024 -l select=1:mem=1mb"),
        (
            PBS,
            {"nodes": 3, "directives": ("-l select=ncpus=2:fast=true,place=pack:excl",)},
            "-l select=3:ncpus=2:fast=true -l place=scatter:excl",
        ),
        (PBS, {"cpus": 2, "site": ["-lmem=1gb"]}, "-l select=1:ncpus=2:mem=1gb"),
        (PBS, {"site": ["-l select=1"], "native": ("-l nodes=2",)}, "-l nodes=2"),
        (
            PBS,
            {"site": ["-q a -A x"], "directives": ("-q b -A y",), "native": ("-q c",)},
            "-q c -A y",
        ),
        (
            TORQUE,
            {"native": ("-W depend=afterok:1,afterany:2,x=y -A 'a b'",)},
            "-W depend=afterok:1,afterany:2 -W x=y -A 'a b'",
        ),
        (TORQUE, {"memory": GIB, "native": ("-l nodes=a+2",)}, "-l nodes=a+2 -l mem=3072mb"),
    ],
)
def test_requests(dialect, asked, expected):
    assert request(dialect, **asked) == expected


@pytest.mark.parametrize(
    ("dialect", "asked", "why"),
    [
        (PBS, {"native": ("-hNname",)}, "by their name"),
        (PBS, {"native": ("-W umask=0,BLOCK=true",)}, "umask"),
        (PBS, {"native": ("-W BLOCK=true",)}, "id at once"),
        (PBS, {"native": ("-t 1-3",)}, "not recognized"),
        (TORQUE, {"native": ("-t 1-3",)}, "--array"),
        (TORQUE, {"native": ("-P root",)}, "its owner"),
        (PBS, {"native": ("-A a\n#PBS -N x",)}, "line break"),
        (PBS, {"native": ("job.sh",)}, "not a qsub option"),
        (PBS, {"queue": "q@elsewhere"}, "another server"),
        (PBS, {"cpus": 2, "native": ("-l select=1+1",)}, "unlike nodes"),
        (PBS, {"cpus": 2, "native": ("-l nodes=1:ppn=4",)}, "write it as -l select"),
        (TORQUE, {"cpus": 2, "native": ("-l procs=4",)}, "cannot be used with"),
    ],
)
def test_what_cannot_be_asked_for(dialect, asked, why):
    with pytest.raises(ValueError, match=why):
        request(dialect, **asked)


def test_a_pbs_script():
    wishes = read_script(
        """#!/bin/bash
#PBS -N sim -S /bin/csh  # it's a comment
  #PBS -l walltime=1:00:00,\\
select=2 -V
#PBS -J 1-9:2 -W max_run_subjobs=2 -r y
#PBS -j oe -o head:logs/out.^array_index^
#PBS -v A=1,HOME -v "B='x,y'"
true
#PBS -q late
""",
        PBS,
    )
    assert wishes.directives == ("-l walltime=1:00:00", "-l select=2")
    assert (wishes.name, wishes.array, wishes.interpreter) == ("sim", "1-9:2%2", ())
    assert wishes.stdout == wishes.stderr == "logs/out.{index}"
    assert wishes.env == {"PBS_JOBNAME": "sim", "A": "1", "B": "x,y"}
    assert ["first command" in wishes.notices[0], "-r is" in wishes.notices[1]] == [True, True]


def test_a_torque_script():
    wishes = read_script(
        "#PBS -t 1,5-7%2 -o out.$PBS_JOBID -e errors/ -d /data -F 'a \"b c\"' -S /bin/zsh\n", TORQUE
    )
    assert (wishes.array, wishes.cwd, wishes.arguments) == ("1,5-7%2", "/data", ("a", "b c"))
    assert (wishes.stdout, wishes.stderr) == ("out.{env:PBS_JOBID}-{index}", "errors/")
    assert wishes.interpreter == ("/bin/zsh",)


def test_joined_output_with_no_path_gets_the_usual_name():
    wishes = read_script("#PBS -j eo -o ignored\n", PBS)
    assert wishes.stdout == wishes.stderr == "{env:PBS_JOBNAME}.e{env:JOBD_ID}"


def test_other_scripts():
    assert read_script("#!/bin/sh\n#PBSX\n#SBATCH -N 1\n", PBS) is None
    for line, why in ("-I", "terminal"), ("-J 5-1", "backwards"), ("-j x", "oe, eo or n"):
        with pytest.raises(ValueError, match=why):
            read_script(f"#PBS {line}\n", PBS)


@pytest.mark.parametrize("as_argument", [False, True])
def test_the_shell_outlives_a_warning_and_dies_of_a_deletion_after_its_script(
    tmp_path, as_argument
):
    shell, script = tmp_path / "shell", tmp_path / "script"
    shell.write_text(node.SHELL)
    script.write_text("trap 'echo warned' USR1; trap 'echo saved; exit' TERM; echo ready\n"
                      "while :; do sleep 0.05; done\n")  # fmt: skip
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = ["sh", shell, script] if as_argument else ["sh", shell]
    with subprocess.Popen(argv, start_new_session=True, **pipes) as job:
        job.stdin.write("" if as_argument else f"sh {script}\n")
        job.stdin.close()
        try:
            assert job.stdout.readline() == "ready\n"
            os.killpg(job.pid, signal.SIGUSR1)
            assert job.stdout.readline() == "warned\n"
        finally:
            os.killpg(job.pid, signal.SIGTERM)
        assert (job.stdout.read(), job.wait()) == ("saved\n", -signal.SIGTERM)


@pytest.mark.parametrize(("hosts", "ranks"), [(2, 3), (20_000, 1)])
def test_the_node_file_names_each_host_once_and_a_huge_one_stops_no_job(tmp_path, hosts, ranks):
    names = [f"node{number}.example.org" for number in range(hosts)]
    (tmp_path / "nodes").write_text("".join(f"{name}\n" * ranks for name in names))
    shell = f"{node.NAMING_THE_NODES}\nexec printenv {node.NAME} {node.NAMES}"
    env = {"PATH": os.defpath, "PBS_NODEFILE": tmp_path / "nodes"}
    seen = subprocess.check_output(["sh", "-c", shell], env=env, text=True)
    assert seen.split() == [names[0], ",".join(names)[:100_000]]


def test_only_a_plain_path_is_given_to_qsub():
    assert node.shell_for("/a-b/7/submissions/t/jobd-t") == "/a-b/7/submissions/t/jobd-t"
    assert node.shell_for("/a,b/7/submissions/t/jobd-t") == node.LOGIN_SHELL
