"""Scripts under qsub and under jobd."""

import re

import pytest

from tests.clusters.gridengine import PROGRAMS, SYSTEM, GridEngine
from tests.differential.both import Case, Native, compare

FIRST_ID = 70_001  # So that a job's id can be told from any other number.
IN_GROUP_1 = "setpriv --regid=1 --keep-groups"
PROLOG = '#!/bin/sh\necho SCRATCH=/site >>"$SGE_JOB_SPOOL_DIR/environment"\n'


def script(lines, *options, **case):
    directives = "".join(f"#$ {option}\n" for option in ("-cwd", *options))
    return Case("job.sh", f"#!/bin/sh\n{directives}{lines}\n", **case)


VARIABLES = "env | grep -vE '^(JOBD_|JOB_SCRIPT=|OLDPWD=)' | sort; tail -n 1 \"$JOB_SCRIPT\""
MINE = "export MINE=1 SGE_MINE=2 SCRATCH=/mine MAIL=/m SHELL=/bin/zsh NSLOTS=9 TZ=CET LOGNAME=me"
AT_HOME = '#$ -o /dev/null -j y\npwd >"$SGE_O_WORKDIR/where"\n'
CHILD = """echo 'echo begun; while qstat -j $1; do sleep 0.1; done >&- 2>&-; sleep 1; echo ends' >c
qsub -cwd -V -j y -o child c $JOB_ID >/dev/null; until [ -s child ]; do sleep 0.1; done"""

CASES = {
    "array": Case("sge-array.sh", before="mkdir logs", leaves="task 4 of 6 job ID"),
    "array-range": script(VARIABLES, "-t 10-1:4", before=MINE, leaves="SGE_TASK_LAST=10"),
    "array-of-one": script("echo $SGE_TASK_ID; exit 3", "-t 7", leaves="7"),
    "array-one-id": script("echo $JOB_ID >>ids; [ $(sort -u ids | wc -l) = 1 ]", "-t 1-3 -tc 1"),
    "append": script("echo today", "-o log", before="echo old >log", leaves="old\ntoday"),
    "basic": Case("sge-basic.sh", before="export LOGIN_ONLY=leaked", leaves="LOGIN_ONLY=unset"),
    "default-output": Case("sge-default-output.sh", leaves="name=sge-default-output.sh"),
    "patterns": script("echo out", "-N n -o $JOB_NAME.$USER.$HOSTNAME.$TASK_ID.$$.$X.$JOB_ID"),
    "folders": script("echo out; echo err >&2", "-o a -e b/", before="mkdir a b", leaves="err"),
    "input": script("cat", "-i data", before="echo piped >data", leaves="piped\n"),
    "home": Case("job.sh", AT_HOME, leaves="/root"),
    "no-export": script(VARIABLES, "-pe smp 2", before=MINE, leaves="SGE_O_MAIL=/m"),
    "export-all": script(VARIABLES, "-v MINE=0 -V", before=MINE, leaves="SCRATCH=/site"),
    "export-some": script(VARIABLES, '-v MINE,A="x y",NONE,JOB_ID=1', before=MINE, leaves="A=x y"),
    "request-file": script(
        "echo $A $B $NSLOTS",
        "-v B=script",
        before="echo '-N dflt -j y -v A=1,B=2 -@ more' >.sge_request; echo '-pe smp 3' >more",
        leaves="1 script 3",
    ),
    "cleared": script("echo $NSLOTS", "-clear -cwd", before="echo '-pe smp 3' >.sge_request"),
    "queues-shell": Case("job.sh", "#!/bin/bash -e\n#$ -cwd\nfalse; echo $SHELL ${BASH-no} bash"),
    "login-shell": script("shopt login_shell", "-S /bin/bash", leaves="\ton"),
    "login-csh": script("echo $?loginsh $1", "-S /bin/tcsh", arguments=("a",), leaves="1 a"),
    "limits": script("ulimit -Ss; ulimit -Sc", "-l s_stack=9M", before="ulimit -Sc 7"),
    "group": script("id -gn", through=IN_GROUP_1, leaves="daemon"),
    "exit-99": Case("sge-exit-99.sh", leaves="half done\nall done"),
    "restarted": script("echo $RESTARTED; [ $RESTARTED = 1 ] || exit 99", "-j y -o log"),
    "hold-name": Case("sge-hold-name.sh", leaves="ran"),
    "job-name": script("qstat -j $JOB_ID | grep job_name", "-N a<b>", leaves="a<b>"),
    "resubmit": script(f"PATH={PROGRAMS}:$PATH\n{CHILD}", leaves="ends"),
    "soft-limit": Case("sge-soft-limit.sh", leaves="warned"),
    "soft-limit-fails": script("trap 'exit 4' USR1; sleep 100 & wait", "-l s_rt=8"),
}  # fmt: skip


def scrub(text):
    return re.sub(rf"{FIRST_ID // 1000}[0-9]{{3}}", "ID", text)


def native(cluster):
    def records(job):
        shown = cluster.run("qacct", "-j", job)
        found = re.findall(r"(?ms)^jobname +(\S+).*?^taskid +(\S+).*?^exit_status +(\d+)", shown)
        return list({task: (name, int(status)) for name, task, status in found}.values())

    def is_idle():
        return not cluster.run(*SYSTEM.unfinished)

    return Native(f"{PROGRAMS}/qsub -terse", cluster.env, is_idle, records, scrub)


@pytest.mark.timeout(420)
def test_scripts_behave_as_under_qsub(make_daemon, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text(PROLOG)
    prolog.chmod(0o755)
    settings = {"prolog": prolog, "login_shells": "bash,tcsh", "execd_params": "USE_QSUB_GID=true"}
    with GridEngine(FIRST_ID, **settings) as cluster:
        daemon = make_daemon(tmp_path / "daemon", backends={"cluster": cluster.backend}).start()
        ids = compare(CASES, native(cluster), daemon, tmp_path)

        assert daemon.logs(ids["default-output"]) == "name=sge-default-output.sh\n"
        assert daemon.show(ids["soft-limit-fails"])["reason"] == "time-limit"
        assert daemon.show(ids["exit-99"])["state"] == "succeeded"
