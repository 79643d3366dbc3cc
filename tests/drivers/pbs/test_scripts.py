"""Reading a script as each system's qsub does."""

import pytest

from jobd.drivers.contract import Origin
from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily.dialect import Submitter
from jobd.drivers.pbsfamily.scripts import read_script
from jobd.drivers.torque.dialect import TORQUE

LOGIN = {"HOME": "/home/ann", "USER": "ann", "SHELL": "/bin/bash"}
OUT, ERR = (f"{{env:JOBD_PBS_NAME}}.{stream}{{env:JOBD_PBS_ID}}" for stream in "oe")


def read(script, dialect=PBS, env=(), defaults="", **origin):
    origin = Origin(**{"cwd": "/here", "env": {"PATH": "/mine", **dict(env)}} | origin)
    return read_script(script, dialect, Submitter(origin, LOGIN, ["head.example.org"], defaults))


def test_a_pbs_script():
    wishes = read(
        """#!/bin/bash
: no command
#PBS -N sim -S /bin/csh  # it's a comment
  #PBS -l walltime=1:00:00,\\
select=2 -V
#PBS-J 1-9:2 -W max_run_subjobs=2 -r y -l walltime=5
#PBS -j oe -o logs/out.^array_index^
#PBS -v LOST=1
#PBS -v "A=1,HOME,B='x,y',PATH=/listed"
true
#PBS -q late
"""
    )
    assert wishes.directives == ("-l walltime=1:00:00", "-l select=2")
    assert (wishes.name, wishes.array, wishes.interpreter) == ("sim", "1-9:2%2", ())
    assert wishes.stdout == wishes.stderr == "/here/logs/out.{index}"
    assert (wishes.cwd, wishes.umask, wishes.inherits) == ("/home/ann", 0o077, True)
    assert wishes.env == {
        "A": "1", "B": "x,y", "SHELL": "/bin/csh", "PBS_O_PATH": "/mine", "PBS_O_WORKDIR": "/here",
    }  # fmt: skip
    told = "first command", "is continued", "first #PBS -l walltime", "last #PBS -v", "--retries"
    assert all(words in notice for words, notice in zip(told, wishes.notices, strict=True))


def test_a_torque_script():
    wishes = read(
        "#PBS -t 1,5-7%2 -d data -o out.$PBS_JOBID -e errors/ -F 'a \"b c\"' -S /bin/zsh\n"
        "#PBS -l mem=1gb -l mem=2gb -v UNSET,PATH -W umask=18\n",
        TORQUE,
    )
    assert (wishes.array, wishes.cwd, wishes.arguments) == ("1,5-7%2", "data", ("a", "b c"))
    assert wishes.stdout == "/here/data/out.{env:PBS_JOBID}-{index}"
    assert wishes.stderr == f"/here/data/errors/{ERR}-{{index}}"
    assert (wishes.interpreter, wishes.directives) == (("/bin/zsh",), ("-l mem=2gb",))
    assert (wishes.inherits, wishes.umask) == (False, 0o022)
    assert wishes.env.items() >= {"UNSET": "", "PATH": "/mine"}.items()
    assert wishes.env["PBS_O_INITDIR"] == wishes.env["PBS_O_WORKDIR"] == "/here/data"
    assert ["id of its own" in notice for notice in wishes.notices] == [True]


@pytest.mark.parametrize(
    ("line", "how", "stdout", "stderr"),
    [
        ("", {}, f"/here/{OUT}", f"/here/{ERR}"),
        ("", {"is_array": True}, f"/here/{OUT}.{{index}}", f"/here/{ERR}.{{index}}"),
        ("", {"cwd": None}, None, None),
        ("", {"defaults": "-j oe"}, f"/here/{OUT}", f"/here/{OUT}"),
        ("-j eo -o ignored", {"defaults": "-j oe"}, f"/here/{ERR}", f"/here/{ERR}"),
        ("-k o -o ignored -e head:err", {}, f"/home/ann/{OUT}", "/home/ann/err"),
        ("-k oed -o logs/ -e /dev/null", {}, "/here/logs/{env:PBS_JOBID}.OU", "/dev/null"),
    ],
)
def test_where_the_output_goes(line, how, stdout, stderr):
    wishes = read(f"#PBS {line}\n", **how)
    assert (wishes.stdout, wishes.stderr, wishes.append) == (stdout, stderr, "oed" in line)


def test_a_directory_that_was_chosen_is_where_the_job_starts():
    assert read("#PBS\n", cwd_is_chosen=True).cwd is read("#PBS\n", cwd=None).cwd is None


def test_the_callers_variables_count():
    env = {"PBS_DPREFIX": "#MY", "PBS_SHELL": "/bin/ksh", "PBS_DEFAULT": "other"}
    wishes = read("#PBS -N theirs\n#MY -N mine\n", env=env)
    assert (wishes.name, wishes.interpreter) == ("mine", ("/bin/ksh",))
    prefix, server = wishes.notices
    assert ("PBS_DPREFIX" in prefix, "--backend" in server) == (True, True)
    assert read("#PBS\n", env={"PBS_DEFAULT": "head:15001"}).notices == ()


def test_what_changes_nothing_is_accepted():
    wishes = read("#PBS -u ann@head -q long@head -z -C X -r n -W block=false,interactive=False\n")
    assert (wishes.directives, wishes.queue, wishes.notices) == (("-q long",), "long", ())


def test_only_a_script_that_reruns_itself_may_be_rerun():
    scripts = "#PBS\nqrerun $PBS_JOBID\n", "#PBS -r n\nqrerun $PBS_JOBID\n", "#PBS\n# qrerun\n"
    assert ["reruns" in read(script).notes for script in scripts] == [True, False, False]


def test_another_systems_script_is_not_read():
    assert read_script("#!/bin/sh\n#PBSX\n#SBATCH -N 1\n", PBS) is None


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("-I", "terminal"),
        ("-J 5-1", "backwards"),
        ("-j x", "oe, eo or n"),
        ("-k x", "some of o, e and d"),
        ("-W umask=9", "a mask such as"),
        ("-v UNSET", "not set"),
        ("-u bob", "its owner"),
        ("-q long@other", "another server"),
        ("-N 'a", "closing quotation"),
    ],
)
def test_what_is_refused(line, why):
    with pytest.raises(ValueError, match=why):
        read(f"#PBS {line}\n")
