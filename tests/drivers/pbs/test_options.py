"""Requests, and what runs on the node, for both systems."""

import os
import shutil
import signal
import subprocess

import pytest

from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily import node, options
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
        (PBS, {"tasks": 4, "cpus": 2}, "-l select=4:ncpus=2:mpiprocs=1:ompthreads=2"),
        (
            PBS,
            {"tasks": 5, "nodes": 2},
            "-l select=1:ncpus=3:mpiprocs=3:ompthreads=1+1:ncpus=2:mpiprocs=2:ompthreads=1"
            " -l place=scatter",
        ),
        (
            PBS,
            {"tasks": 2, "gpus": 2, "gpu_type": "a100"},
            "-l select=1:ncpus=2:ngpus=2:mpiprocs=2:ompthreads=1:gpu_type=a100",
        ),
        (
            PBS,
            {"tasks": 4, "directives": ("-l select=2:mem=1gb",)},
            "-l select=2:ncpus=2:mpiprocs=2:ompthreads=1:mem=1gb",
        ),
        (TORQUE, {"tasks": 5, "nodes": 2, "cpus": 2}, "-l nodes=1:ppn=6+1:ppn=4"),
        (
            TORQUE,
            {"tasks": 4, "gpus": 1, "gpu_type": "a100", "native": ("-l nodes=2:ppn=8:a100",)},
            "-l nodes=2:ppn=8:gpus=1:a100",
        ),
        (TORQUE, {"gpus": 2, "gpu_type": "a100"}, "-l nodes=1:gpus=2:a100"),
        (TORQUE, {"memory": GIB, "native": ("-l nodes=a+2",)}, "-l nodes=a+2 -l mem=3072mb"),
    ],
)
def test_requests(dialect, asked, expected):
    assert request(dialect, **asked) == expected


@pytest.mark.parametrize(
    ("dialect", "asked", "why"),
    [
        (PBS, {"native": ("-hNname",)}, "use --name"),
        (PBS, {"native": ("-W umask=0,BLOCK=true",)}, "umask"),
        (PBS, {"native": ("-W BLOCK=true",)}, "id at once"),
        (PBS, {"native": ("-t 1-3",)}, "not recognized"),
        (TORQUE, {"native": ("-t 1-3",)}, "--array"),
        (TORQUE, {"native": ("-P root",)}, "its owner"),
        (PBS, {"native": ("-A a\n#PBS -N x",)}, "line break"),
        (PBS, {"native": ("job.sh",)}, "not a qsub option"),
        (PBS, {"gpus": 1, "gpu_type": "a:ncpus=9"}, "GPU type"),
        (PBS, {"queue": "q@elsewhere"}, "another server"),
        (PBS, {"cpus": 2, "native": ("-l select=1+1",)}, "unlike nodes"),
        (PBS, {"cpus": 2, "native": ("-l nodes=1:ppn=4",)}, "write it as -l select"),
        (TORQUE, {"cpus": 2, "native": ("-l procs=4",)}, "cannot be used with"),
    ],
)
def test_what_cannot_be_asked_for(dialect, asked, why):
    with pytest.raises(ValueError, match=why):
        request(dialect, **asked)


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


@pytest.mark.parametrize("name", ["sh", "bash", "zsh", "tcsh", "fish"])
def test_a_login_shell_reads_its_profile_and_passes_on_every_word(tmp_path, name):
    if not (shell := shutil.which(name)):
        pytest.skip(f"there is no {name}")
    (tmp_path / ".config/fish").mkdir(parents=True)
    for file in ".profile", ".zprofile", ".config/fish/config.fish":
        (tmp_path / file).write_text("export SEEN=profile\n")
    (tmp_path / ".login").write_text("setenv SEEN profile\n")
    words = ["a 'b' \"c\"", "$HOME `id` !x *", ""]
    show = 'printf "%s\\n" "$SEEN" "$PWD" "$@" >"$HOME/seen"; exit 3'
    argv = node.after_login(shell, ["/bin/sh", "-c", show, "sh", *words], sandbox=True)
    env = {"HOME": tmp_path, "PATH": os.defpath, "PBS_JOBDIR": tmp_path / ".config"}
    assert subprocess.run(argv, env=env, stdin=subprocess.DEVNULL).returncode == 3
    assert (tmp_path / "seen").read_text().splitlines() == [
        "profile",
        f"{tmp_path}/.config",
        *words,
    ]


def test_only_a_plain_path_is_given_to_qsub():
    assert node.shell_for("/a-b/7/submissions/t/jobd-t") == "/a-b/7/submissions/t/jobd-t"
    assert node.shell_for("/a,b/7/submissions/t/jobd-t") == node.LOGIN_SHELL
