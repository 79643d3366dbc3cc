"""What becomes of a job that the sbatch look-alike is given."""

import subprocess

import pytest

from tests.harness import JOBD, LOCAL, asked, toml, until
from tests.lookalikes.shell import GATED, Shell
from tests.python.support import examples

SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=from-script --cpus-per-task=4 --mem-per-cpu=10M
#SBATCH --time=5 --output=logs/%x-%j.out
echo "$SLURM_JOB_ID $SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR $*"
"""


def test_the_manuals_example(shell):
    [example] = examples("slurm-commands.md", "sh")
    plain = {"PATH": shell.env["PATH"].partition(":")[2]}
    shown = shell.run("sh", "-ec", example, env=plain).stdout
    assert "COMPLETED" in shown
    assert shell.read("slurm-2.out") == "hello from 1\n"


def test_the_command_line_wins_over_variables_and_those_over_the_script(daemon, shell):
    (shell.cwd / "job.sh").write_text(SCRIPT)
    env = {"SBATCH_TIMELIMIT": "7", "SBATCH_JOB_NAME": "from-variable"}
    shell.run("sbatch", "-W", "-c2", "--mem=1G", "-J", "typed", "job.sh", "-c", "a b", env=env)

    view = daemon.show(1)
    assert asked(view) == {"cpus": 2, "memory_bytes": 2**30, "time_limit_seconds": 420}
    assert shell.read("logs/typed-1.out") == f"1 2 {shell.cwd} -c a b\n"
    assert daemon.logs(1) == shell.read("logs/typed-1.out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_from_windows_is_read_like_any_other(shell, encoding):
    text = SCRIPT.replace("--time=5", "--wait --parsable").replace("\n", "\r\n")
    (shell.cwd / "job.sh").write_bytes(text.encode(encoding))
    assert shell.run("sbatch", "job.sh").stdout == "1\n"
    assert shell.read("logs/from-script-1.out").startswith("1 4 ")


def test_a_script_on_standard_input_with_a_directory_an_input_and_few_variables(shell):
    (shell.cwd / "sub").mkdir()
    (shell.cwd / "sub/in").write_text("fed\n")
    script = '#!/bin/sh\ncat; echo "$SLURM_JOB_NAME $A $B $C $PWD"; echo oops >&2\n'
    options = "-W", "-D", "sub", "-i", "in", "-e", "err", "--export=A,B=2"
    shell.run("sbatch", *options, text=script, env={"A": "1", "C": "3"})
    assert shell.read("sub/slurm-1.out") == f"fed\nsbatch 1 2  {shell.cwd}/sub\n"
    assert shell.read("sub/err") == "oops\n"


def test_an_exported_function_reaches_the_job(shell):
    """That is how `module` does."""
    script = "#!/bin/bash\nmodule load"
    shell.run("bash", "-c", 'module() { echo "did $1"; }; export -f module; sbatch -W', text=script)
    assert shell.read("slurm-1.out") == "did load\n"


def test_text_stays_text(daemon, shell):
    name = "$(touch gotcha)\n#SBATCH -H \x1b[2J"
    job = shell.sbatch("-J", name, "--comment", 'a "b" #c', wrap='printf %s "$SLURM_JOB_NAME"')
    assert daemon.ended(job)["name"] == name == shell.read("slurm-1.out")
    listed = shell.run("squeue", "-h", "-t", "all", "-o", "%j|%k").stdout
    assert listed == '$(touch gotcha)\\n#SBATCH -H \\x1b[2J|a "b" #c\n'
    named = shell.run("sacct", "-nXP", "-o", "jobname", "-j", job).stdout
    assert named == listed.partition("|")[0] + "\n"
    assert not (shell.cwd / "gotcha").exists()


def test_what_cannot_be_done_is_refused_by_name(daemon, shell):
    (shell.cwd / "odd.sh").write_text("#!/bin/sh\n#SBATCH --colour=red\ntrue\n")
    first = shell.sbatch()
    for words, named in [
        ("sbatch odd.sh", "--colour"),
        ("sbatch -Z --wrap true", "-Z"),
        ("sbatch --wrap true --mem", "--mem"),
        ("sbatch --mem=lots --wrap true", "--mem=lots"),
        ("sbatch -t 1:2:3:4 --wrap true", "Invalid --time"),
        ("sbatch --begin=noon --wrap true", "--begin=noon"),
        ("sbatch -N2 --wrap true", "2 nodes"),
        ("sbatch -a 5-1 --wrap true", "5-1"),
        (f"sbatch --export-file={10**20} --wrap true", "cannot read --export-file"),
        ("sbatch -M elsewhere --wrap true", "elsewhere"),
        (f"sbatch -d after:{first} --wrap true", "'after'"),
        (f"sbatch -d afterok:{first}?afterany:{first} --wrap true", "`?`"),
        ("sbatch -d afterok: --wrap true", "afterok:"),
        (f"sbatch -d afterok:{first}_3 --wrap true", f"task {first}"),
        ("squeue --json", "--json"),
        ("squeue -o %i%X", "%X"),
        ("squeue -O tres-alloc", "tres-alloc"),
        ("sacct -o ConsumedEnergy", "ConsumedEnergy"),
        ("sacct -S whenever", "whenever"),
        ("sacct -S now-3months", "now-3months"),
        ("sacct -o ALL", "ALL"),
        ("squeue -o %all", "%all"),
        ("squeue -w node[1-", "node[1-"),
        ("sbatch -J \udcff --wrap true", "--job-name"),
        (f"scancel -s USR1 {first}", "--batch"),
        (f"scancel {first}.0", "step"),
    ]:
        done = shell.run(*words.split(), status=None)
        assert done.returncode, words
        assert named in done.stderr, done.stderr
        assert not done.stdout
    assert len(daemon.jobs()) == 1


def test_what_is_ignored_is_said_and_still_filters(shell):
    done = shell.run("sbatch", "-H", "-p", "big,huge", "--qos=high", "--wrap", "true")
    assert done.stderr == "sbatch: backend here ignores --qos=high, --partition=big,huge\n"
    assert shell.run("squeue", "-h", "-o%i", "-p", "huge", "-q", "high").stdout == "1\n"


def test_a_whole_node_is_the_whole_machine(daemon, shell):
    job = shell.sbatch("-H", "--exclusive", "--ntasks-per-node=2")
    assert asked(daemon.show(job)) == {"cpus": LOCAL["cpus"] // 2, "tasks": 2}


def test_a_cluster_is_a_backend(make_daemon):
    daemon = make_daemon(backends={"a": LOCAL, "b": LOCAL}).start()
    shell = Shell.of(daemon)
    assert shell.run("sbatch", "-HMb", "--parsable", "--wrap", "true").stdout == "1;b\n"
    assert daemon.show(1)["backend"] == "b"
    listed = {name: shell.run("squeue", "-ho%i", "-M", name).stdout for name in ("a", "b", "all")}
    assert listed == {"a": "", "b": "1\n", "all": "1\n"}
    assert "'c'" in shell.run("squeue", "-M", "c", status=1).stderr
    done = shell.run("sbatch", "--parsable", "--wrap", "true", env={"JOBD_SLURM_BACKEND": "b"})
    assert (done.stdout, daemon.show(2)["backend"]) == ("2\n", "b")


def test_dependencies(daemon, shell):
    tasks = shell.sbatch("-a", "1-3", wrap=f"{GATED}; [ $SLURM_ARRAY_TASK_ID != 2 ]")
    waiting = {
        f"afterok:{tasks}": "CANCELLED",
        f"afterok:{tasks}_1:{tasks}_3": "COMPLETED",
        f"afterany:{tasks}": "COMPLETED",
        f"{tasks}": "COMPLETED",
        f"afternotok:{tasks}": "COMPLETED",
        f"afternotok:{tasks}_1": "CANCELLED",
        f"afterany:{tasks}_2,afterok:{tasks}_1": "COMPLETED",
    }
    jobs = {text: shell.sbatch("-d", text) for text in waiting}
    paired = shell.sbatch("-a", "3,2", "-d", f"aftercorr:{tasks}")
    assert {view["reason"] for view in daemon.jobs()[3:]} == {"dependency"}

    shell.open_gate()
    daemon.all_ended()
    assert {text: shell.state(job) for text, job in jobs.items()} == waiting
    assert [shell.state(f"{paired}_{index}") for index in (2, 3)] == ["CANCELLED", "COMPLETED"]


def test_singletons_take_turns_even_if_submitted_at_once(daemon, shell):
    alone = f"mkdir turn && {GATED} && rmdir turn"
    words = "sbatch", "-J", "one", "-d", "singleton", "--wrap", alone
    for process in [shell.spawn(*words) for _ in range(3)]:
        assert process.communicate()[0].startswith("Submitted")
    until(lambda: (shell.cwd / "turn").exists())
    until(lambda: sum(view["reason"] in ("dependency", "throttled") for view in daemon.jobs()) == 2)
    shell.open_gate()
    assert [view["state"] for view in daemon.all_ended()] == ["succeeded"] * 3


def test_a_job_can_name_itself_and_submit_another(daemon, shell):
    child = "sbatch -d afterany:$SLURM_JOB_ID --wrap 'echo ${SLURM_ARRAY_TASK_ID-none}'"
    task = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    job = shell.sbatch("-a", "4", wrap=f"{child}; scancel {task}; {GATED}")
    shell.reach(job, "CANCELLED")
    assert daemon.ended(job + 1)["after_any"] == str(job)
    assert shell.read(f"slurm-{job + 1}.out") == "none\n"


def test_a_retry_keeps_what_sbatch_was_told(daemon, shell):
    (shell.cwd / "sub").mkdir()
    job = shell.sbatch(
        "-D", "sub", "-c", "3", wrap="echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK; [ $OK ]"
    )
    daemon.ended(job)
    daemon.jobd("retry", job, "--env", "OK=1")
    shell.reach(job, "COMPLETED")
    assert shell.read("sub/slurm-1.out") == "1 3\n1 3\n"


def test_a_task_that_cancels_itself_takes_no_other(shell):
    wrap = f"[ $SLURM_ARRAY_TASK_ID = 2 ] || {{ scancel $SLURM_JOB_ID; {GATED}; }}"
    job = shell.sbatch("-a", "1-2%1", wrap=wrap)
    shell.reach(job, "CANCELLED\nCOMPLETED")
    first = shell.run("sacct", "-nXP", "-o", "jobidraw", "-j", f"{job}_1").stdout.strip()
    assert shell.state(first) == "CANCELLED"


def test_without_slurm_srun_runs_one_task(shell):
    lines = """#!/bin/bash
        srun -l --ntasks 1 -c2 --cpu-bind=q echo 'one  task'
        PATH=/usr/bin:/bin srun echo with another PATH
        scontrol show hostnames $SLURM_JOB_NODELIST
        srun -n2 true; srun -o file true; scontrol requeue $SLURM_JOB_ID"""
    shell.run("sbatch", "-W", text=lines, status=1)
    assert shell.read("slurm-1.out").splitlines() == [
        "one  task",
        "with another PATH",
        "localhost",
        "srun: error: only Slurm can start 2 tasks; try mpirun",
        "srun: error: only Slurm can do -o",
        "scontrol: error: this job runs through jobd, where there is no Slurm",
    ]
    assert "srun" in shell.run("sbatch", "-n2", "--wrap", "srun ./a; echo done", status=1).stderr


def test_a_tool_that_merges_the_streams_gets_only_the_answer(shell):
    merged = shell.run("sh", "-c", "sbatch -p batch --wrap true 2>&1; sbatch -Z 2>&1 || :").stdout
    assert merged == "Submitted batch job 1\nsbatch: error: sbatch has no option -Z\n"


@pytest.mark.parametrize("kind", ["slurm", "workers", "gridengine", "htcondor"])
def test_on_any_backend_a_job_has_the_printed_ids_and_the_look_alikes(kind, daemon_on):
    daemon = daemon_on(kind)
    shell = Shell.of(daemon)
    daemon.submit("true", hold=True, array="1-50")  # So its ids are not a new cluster's.
    lines = """echo $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK
        squeue -h -o %i,%j -j $SLURM_JOB_ID,7
        srun /bin/echo a step"""
    options = "-W", "-a", "3-4", "-c1", "-n1", "-t", "5", "-o", "%A_%a-%6j.out"
    # A login's PATH would have the machine's srun, which is not of the tests' Slurm.
    export = "--export=PATH" if kind == "slurm" else "--export=NONE"
    assert shell.sbatch(*options, export, wrap=lines) == 51
    assert shell.read("51_4-000052.out") == "52 51 4 1\n7,sh\n51_4,wrap\na step\n"
    assert daemon.show(51)["backend"] == daemon.settings["default_backend"]


def test_on_slurm_its_own_commands_get_its_own_id(daemon_on, slurm):
    daemon = daemon_on("slurm")
    shell = Shell.of(daemon)
    daemon.submit("true", hold=True, array="1-50")
    lines = f"""#!/bin/bash
        PATH={slurm.env["PATH"]} srun printenv SLURM_JOB_ID
        scontrol show job $SLURM_JOB_ID | grep -o Comment=mine
        scontrol release 9999999 2>&1
        PATH={slurm.env["PATH"]} scancel $SLURM_JOB_ID 2>/dev/null || echo out of reach"""
    shell.run("sbatch", "-W", "--comment=mine", text=lines)
    assert shell.read("slurm-51.out").splitlines() == [
        daemon.show(51)["native_id"],
        "Comment=mine",
        "scontrol: error: 9999999 is not this job's id, and Slurm does not know jobd's ids",
        "out of reach",
    ]

    # Several tasks keep Slurm's id, which the look-alikes then take for the job's own.
    lines = "echo $SLURM_JOB_ID; squeue -ho%i -j $SLURM_JOB_ID; srun printenv SLURM_PROCID | sort"
    job = shell.sbatch("-W", "-n", "2", wrap=lines)
    native = daemon.show(job)["native_id"]
    assert shell.read(f"slurm-{job}.out").split() == [native, str(job), "0", "1"]


@pytest.mark.parametrize("way", ["PATH", "links", "bin_dir"])
def test_the_daemon_never_submits_to_itself(way, slurm, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": slurm.env["PATH"], "SLURM_CONF": slurm.env["SLURM_CONF"]}
    jobd = Shell(env, tmp_path)
    folder = jobd.run(*JOBD, "slurm-commands").stdout.strip()
    if way == "links":
        subprocess.run(["cp", "-rs", folder, tmp_path / "bin"], check=True)
        folder = tmp_path / "bin"
    table = {k: v for k, v in slurm.backend.items() if k != "env"}
    table |= {"bin_dir": folder} if way == "bin_dir" else {}
    config = tmp_path / ".config/jobd/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f"backends.cluster = {toml(table)}\n")
    shell = Shell(env | {"PATH": f"{folder}:{env['PATH']}"}, tmp_path)
    try:
        assert shell.run("sacct", "-n").stdout == ""  # This starts it, with that PATH.
        shell.sbatch("-W", "-J", f"by-{way}", wrap="echo $SLURMD_NODENAME")
        listed = shell.run("sacct", "-nXP", "-S", "now-1days", "-o", "jobid,state").stdout
        assert listed == "1|COMPLETED\n"
        assert f"by-{way}" in slurm.run("squeue", "-t", "all", "-o", "%j")
    finally:
        jobd.run(*JOBD, "stop", status=None)
