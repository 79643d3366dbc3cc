"""The same calls go to Slurm's own commands and to the look-alikes, and must give the same."""

import re
import socket

import pytest

from tests.harness import LOCAL, until
from tests.lookalikes.shell import GATED, Shell

WHERE = ("-p", "batch", "-A", "root")  # Slurm would fill these in, and jobd has no defaults.
JOBS = {
    "ok": ("--wrap", "echo $SLURM_JOB_NAME"),
    "bad": ("--wrap", "exit 3"),
    "shot": ("--wrap", "kill -9 $$"),
    "long": ("-J", "a-long-running-job", "-t", "1-2", "--wrap", GATED),
    "held": ("-H", "-t", "90", "--mem=100M", "-c", "2", "--comment", "hi", "--wrap", "true"),
    "tasks": ("-H", "-a", "1-5,8%2", "--wrap", "true"),
    "later": ("-d", "afterok:{held}", "--wrap", "true"),
    "pair": ("-a", "0-1", "--wrap", "exit $SLURM_ARRAY_TASK_ID"),
    "dropped": ("-H", "--wrap", "true"),
}
ENDED = {"ok": "COMPLETED", "bad": "FAILED", "shot": "FAILED", "pair": "COMPLETED\nFAILED"}
# Slurm orders pending jobs by priority, so a call for several says how to sort them.
CALLS = """
squeue -S i
squeue -S i -l
squeue -S i -r -h
squeue -S -i --me -o %i
squeue -S i --noheader -o %i_%t -t all -p batch -u root
squeue -S i -a -o %A.%t -j {held},{long}
squeue -S i -t PD,R -o %.12i|%10T|%r
squeue -S i -t running
squeue -j {held} -o %F|%K|%j|%u|%t|%T|%M|%l|%L|%D|%C|%c|%m|%P|%a|%k|%N|%r|%R|%B|%S|%e|%Z
squeue -j {long} -o %i|%l|%D|%C|%m|%k|%N|%r|%R|%B|%E
squeue -j {held} -o <%.3j>%7t%1T.
squeue -j {tasks} -o %F|%K
squeue -j {tasks}_2
squeue -j {tasks}_7
squeue -j {ok}
squeue -j {bad} -t all
squeue -j {bad} -t all -O JobArrayID,StateCompact,Reason,name:.9|,exit_code,NumTasks,RestartCnt
squeue -j {dropped} -t all -h -o %i|%t|%R
squeue --noheader --format=%i.%t --job {long}
squeue -n a-long-running-job -h
squeue -n nothing
squeue -p nowhere
squeue -j 999999
squeue -j 999998,999999
squeue -j abc
squeue -t bogus
squeue --bogus
sacct -j {ok},{bad},{shot},{long}
sacct -j {ok},{bad} -X -b
sacct -j {held},{later} -X -o jobid,state,alloccpus,nodelist,start,end,elapsed
sacct -X --noheader --format=jobid,state%20 --job {ok},{long}
sacct -o JobIDRaw,State -P -n -j {bad}
sacct -j {bad}.batch -p
sacct -j {pair} -X -o jobid,state,exitcode
sacct -j {pair}_1 -n -P -o jobid,state
sacct -j {tasks} -X -P -o jobid,state
sacct -j {held} -P -o jobid,jobname,user,timelimit,timelimitraw,reqcpus,reqmem,nnodes,workdir
sacct -j {held} -P -o reqmem --units=G
sacct -j {long} -P --delimiter=; -o jobid,timelimit,ncpus,ntasks,nodelist,end,derivedexitcode
sacct -j {long} -o jobname%4,state%-12
sacct -j {long},{ok} -X -s R
sacct -j {long},{ok},{bad} -X -s CD,F
sacct -X -s R -o jobid
sacct -X -S now-1hours -E now --name a-long-running-job -n -P
sacct -j 999999
sacct -j abc
sacct -o bogus
scancel 999999
scancel {ok}
scancel abc
scancel
scancel -n nothing
scancel -n nothing 999999
scancel -b -s USR1 999999
scancel --bogus
sbatch --bogus
sbatch -t never --wrap true
sbatch missing.sh
sbatch plain.txt
sbatch
sbatch --wrap true extra
sbatch -d afterok:999999 --wrap true
sbatch -d bogus --wrap true
sbatch --test-only --wrap true
sbatch -Q --wrap true
sbatch -W -Q --wrap false
sbatch -W -Q -a 1-2 wait.sh
"""


def transcript(shell, is_real):
    (shell.cwd / "plain.txt").write_text("echo no interpreter\n")
    (shell.cwd / "wait.sh").write_text("#!/bin/sh\nexit $((SLURM_ARRAY_TASK_ID * 2))\n")
    ids = {}
    for name, options in JOBS.items():
        said = shell.run("sbatch", *WHERE, *(each.format(**ids) for each in options)).stdout
        ids[name] = re.fullmatch(r"Submitted batch job ([0-9]+)\n", said)[1]
    shell.run("scancel", ids["dropped"])
    # Slurm's accounting lags, so this waits until it has everything.
    for name, state in (ENDED | dict.fromkeys(("held", "tasks", "later"), "PENDING")).items():
        shell.reach(ids[name], state)
    shell.reach(ids["long"], "RUNNING")
    until(lambda: shell.run("sacct", "-n", "-j", f"{ids['long']}.batch").stdout)
    until(lambda: shell.run("squeue", "-h", "-o%r", "-j", ids["later"]).stdout == "Dependency\n")
    until(lambda: not shell.run("squeue", "-h", "-t", "CG").stdout)

    shown = {}
    for call in CALLS.strip().splitlines():
        done = shell.run(*call.format(**ids).split(), status=None)
        lines = done.stdout.splitlines()
        if is_real and re.search("-t all -p|--name", call):  # It still has earlier tests' jobs.
            lines = [line for line in lines if re.match("[0-9]+", line)[0] in ids.values()]
        shown[call] = done.returncode, [comparable(line, ids, shell) for line in lines]
        assert done.returncode == 0 or done.stderr or "-W" in call, call
    parsable = shell.run("sbatch", "--parsable", "--wrap", "true").stdout
    shown["--parsable"] = re.sub("[0-9]+", "ID", parsable)
    shown["output"] = shell.read(f"slurm-{ids['ok']}.out")
    shell.open_gate()
    return shown


def comparable(line, ids, shell):
    """Ids, times and places differ. An id's width also changes the spaces beside it."""
    names = {number: name for name, number in ids.items()}
    if (found := re.match(r" *([0-9]+)(\S*) *", line)) and found[1] in names:
        line = f"<{names[found[1]]}>{found[2]} {line[found.end() :]}"
    line = re.sub(r"^\w{3} \w{3} [ 0-9:]+$", "DATE", line)
    line = re.sub(r"(?<= )[0-9]:[0-9]{2}(?= )", "M:SS", line)
    return re.sub(rf"\b{socket.gethostname()}\b", "localhost", line).replace(str(shell.cwd), ".")


@pytest.mark.parametrize("backend", ["local", pytest.param("slurm", marks=pytest.mark.soak)])
def test_the_output_and_the_exit_status(backend, slurm_with_accounting, make_daemon, tmp_path):
    slurm = slurm_with_accounting
    (tmp_path / "real").mkdir()
    expected = transcript(Shell(slurm.patient_env(), tmp_path / "real"), is_real=True)
    slurm.reset()

    daemon = make_daemon(backends={"only": LOCAL if backend == "local" else slurm.backend}).start()
    found = transcript(Shell.of(daemon), is_real=False)

    assert {call: each for call, each in found.items() if each != expected[call]} == {}, {
        call: each for call, each in expected.items() if each != found[call]
    }
