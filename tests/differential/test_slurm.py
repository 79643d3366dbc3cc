"""Scripts under sbatch and under jobd, on each generation of Slurm."""

import re

import pytest

from tests.clusters.fixtures import slurm_of
from tests.clusters.generations import CHOSEN, GENERATIONS, NEWEST
from tests.differential.both import Case, Native, compare

FIRST_ID = 70_001  # So that a job's id can be told from any other number.
IN_GROUP_1 = "setpriv --regid=1 --keep-groups"
PROLOG = """#!/bin/sh
[ "$SLURM_JOB_NAME" != site-tmpdir.sh ] || echo export TMPDIR=/var/tmp
[ "$SLURM_JOB_NAME" != greeted ] || { echo print BANNER; echo export A=site; }
echo "export PATH=/site/bin:$PATH"
"""


def script(lines, *options, **case):
    directives = "".join(f"#SBATCH {option}\n" for option in options)
    return Case("job.sh", f"#!/bin/bash\n{directives}{lines}\n", **case)


def exporting(value, leaves):
    lines = 'echo "$A|$B|$C|$SLURM_EXPORT_ENV"; srun /bin/sh -c \'echo "$A|$B|$C"\''
    before = r"export A=1 B=2; printf 'B=file\0PATH=%s\0' $PATH >vars"
    return script(lines, value, before=before, leaves=leaves)


# Those that name jobd, a process or a time, or that describe sbatch's own place, are left out.
VARIABLES = r"""env | grep -E '^(SLURM|SBATCH|SRUN|TMPDIR|ENVIRONMENT|PATH|PWD|MINE)' |
    grep -vE '_(PID|TIME|SLUID|CONF)=' | sort"""

CASES = {
    "append": Case("append.sh", before="echo yesterday >history.log", leaves="yesterday\ntoday"),
    "truncate": script("echo new", "-o log", before="echo old >log", leaves="new"),
    "array-brackets": Case("array-brackets.sh", leaves="3"),
    "array-throttled": Case("array-id-throttled.sh"),
    "array-output": script("echo $SLURM_ARRAY_TASK_ID; exit 3", "-a 2,11,2", leaves="11"),
    "array-of-one": script(VARIABLES, "-a 7", leaves="SLURM_ARRAY_TASK_ID=7"),
    "csh": Case("csh.sh", arguments=("first",), leaves="csh 1 1 first"),
    "default-name": Case("default-name.sh", leaves="hello"),
    "default-output": Case("default-output.sh", leaves="slurm-ID.out"),
    "error-apart": script("echo out; echo err >&2; exit 4", "-e err-%j", leaves="err"),
    "patterns": script("echo out", "-o %x.%u.%N.%n.%2t.%%.%q.%8j.%A.%a.%J", "-J 'a b'"),
    "patterns-in-array": script("echo out", "-o %A_%3a", "-e %j.%a", "--array=9-10"),
    "backslash": script("echo out", r"-o a\\%j"),
    "folder-by-id": script("echo out", "-o logs/%x/out", before="mkdir -p logs/job.sh"),
    "chdir": script('echo "$PWD $SLURM_SUBMIT_DIR"', "-D sub", before="mkdir sub", leaves="sub "),
    "input": script("cat", "-i data", before="echo piped >data", leaves="piped\n"),
    "words": script("echo $SLURM_JOB_NAME", r"-J a\#'b c'#d", leaves="a#b c"),
    "export-none": Case("export-none.sh", before="export LOGIN_ONLY=leaked", leaves="=unset"),
    "export-some": exporting("--export=A,C=3", "1||3"),
    "export-more": exporting("--export=ALL,A=9,C=3", "|2|3"),
    "export-file": exporting("--export-file=vars", "|file|"),
    "variables": script(VARIABLES, "-n2", before="export MINE=1 SRUN_DEBUG=0", leaves="MINE=1"),
    "slurm-wins": script(
        "echo $SLURM_NTASKS $SLURM_JOB_NODELIST $SLURM_MPI_TYPE",
        "-n2",
        before="export SLURM_NTASKS=1 SLURM_JOB_NODELIST=laptop SLURM_MPI_TYPE=none",
        leaves="2 localhost none",
    ),
    "prolog-wins": script("echo $A", "-J greeted --export=ALL,A=mine", leaves="BANNER\nsite"),
    "group": script("stat -c %G out", "-o out", through=IN_GROUP_1, leaves="daemon"),
    "job-name": script("squeue -h -n s7 -j $SLURM_JOB_ID -o found:%j", "-J s7", leaves="found:s7"),
    "limits": Case("limits.sh", before="ulimit -Ss unlimited -Sn 999", leaves="ed, files 999"),
    "umask-private": Case("umask.sh", before="umask 077", leaves="600 out.txt"),
    "umask-shared": Case("umask.sh", before="umask 002", leaves="664 result"),
    "own-paths": Case("own-paths.sh", leaves="StdOut=HERE/out.txt"),
    "pbs-lines": Case("pbs-lines-on-slurm.sh", leaves="limit=7:00"),
    "resubmit": Case("resubmit-killed.sh", leaves="round 2 ends"),
    "sbatch-variables": Case(
        "sbatch-variables.sh",
        before="export SBATCH_PARTITION=other SBATCH_ACCOUNT=lab SBATCH_TIMELIMIT=9",
        leaves="partition=other account=lab limit=9:00",
    ),
    "self-requeue": Case("self-requeue.sh", leaves="all done"),
    "singleton": Case("singleton.sh"),
    "site-tmpdir": Case("site-tmpdir.sh", before="export TMPDIR=/tmp", leaves="=/var/tmp"),
    "slurm-says": Case("slurm-says.sh", leaves="DUE TO TIME LIMIT"),
    "step-output": Case("step-output.sh", leaves="index 7"),
    "steps": Case(
        "steps.sh",
        before="export MINE=mine; greet() { echo hi; }; export -f greet",
        arguments=("a b",),
        leaves="false gave 1",
    ),
    "tee-left": Case("tee-left.sh"),
    "term-warning": Case("term-warning.sh", leaves="warned\nsaved"),
    "usr1-warning": Case("usr1-warning.sh", leaves="warned\nsaved"),
    "usr2-before-limit": Case("usr2-before-limit.sh", leaves="warned"),
}  # fmt: skip


def scrub(text):
    text = re.sub(r"[0-9]{4}-[0-9-]+T[0-9:.]+", "TIME", text)
    text = re.sub("Command=.*", "Command", text)  # It is jobd's job description.
    # A script races with Slurm's signals, so these lines come and go under sbatch too.
    text = re.sub(
        "(?m)^(Terminated|requeue gave 0|.*(No such process|JOB REQUEUE ...))\n", "", text
    )
    # So do these, when a step begins before the controller has heard that the last one ended.
    text = re.sub(r"(?m)^srun: (.* step creation \w+ disabled, |Step created for ).*\n", "", text)
    # Slurm says this of a warning by TERM too, which jobd asks for as another signal.
    text = re.sub(r".*CANCELLED AT TIME.*\n(?=warned)", "", text)
    return re.sub(rf"{FIRST_ID // 1000}[0-9]{{3}}", "ID", text)


def native(slurm):
    def records(job):
        listed = slurm.run("squeue", "-hr", "-t", "all", "-O", "ArrayJobID:|,exit_code:|,Name:")
        rows = [line.split("|") for line in listed.splitlines()]
        return [(name, status(code)) for array, code, name in rows if array == job]

    def status(text):
        code, colon, signal = text.partition(":")
        code, signal = (int(code), int(signal)) if colon else divmod(int(code), 256)
        return 128 + signal if signal else code

    return Native(
        "sbatch --parsable", slurm.env, lambda: not slurm.run("squeue", "-h"), records, scrub
    )


@pytest.mark.timeout(420)
@pytest.mark.parametrize(
    "generation",
    [
        pytest.param(each, id=name, marks=() if each is CHOSEN else pytest.mark.soak)
        for name, each in GENERATIONS.items()
    ],
)
def test_scripts_behave_as_under_sbatch(generation, make_daemon, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text(PROLOG)
    prolog.chmod(0o755)
    settings = {"TaskProlog": prolog, "FirstJobId": FIRST_ID, "MinJobAge": 900}
    with slurm_of(generation, settings) as slurm:
        slurm.run("scontrol", "create", "PartitionName=other", "Nodes=localhost")
        daemon = make_daemon(tmp_path / "daemon", backends={"cluster": slurm.backend}).start()
        # The newest sbatch reads the file of --export-file, and then forgets it.
        cases = {k: v for k, v in CASES.items() if (k, generation) != ("export-file", NEWEST)}
        ids = compare(cases, native(slurm), daemon, tmp_path)

        assert daemon.logs(ids["default-output"]).startswith("hello\nslurm-")
        for name in ("slurm-says", "usr2-before-limit"):
            assert daemon.show(ids[name])["reason"] == "time-limit"
        assert daemon.show(ids["self-requeue"])["state"] == "succeeded"
