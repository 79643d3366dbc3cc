"""sbatch's options, from `--native` and from a script."""

import pytest

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.slurm.exports import for_slurms_commands
from jobd.drivers.slurm.options import request
from jobd.drivers.slurm.scripts import read_script
from jobd.drivers.slurm.sending import slots_for
from jobd.wire.terms import Resources


def lines(priority=0, site=(), **resources):
    return " ".join(map(str, request(Resources(**resources), priority, site)))


def test_jobd_adds_no_defaults():
    assert lines() == lines(priority=5) == ""
    assert lines(priority=-5) == "--nice=5"


def test_amounts_are_rounded_up():
    assert lines(memory=1, time_limit=0.5) == "--mem=1M --time=1"


def test_every_spelling_becomes_the_long_one():
    native = ("-Hvp debug", "-C", "a&b", "--part=x", "--exclusive", "--nice -3", "--spank=a#b")
    assert lines(native=native) == (
        "--hold --verbose --partition=debug --constraint=a&b --partition=x --exclusive --nice=-3 "
        '--spank="a#b"'
    )


def test_later_sources_remove_their_rivals():
    script = ("--mem-per-cpu=1G", "--gres=gpu:a100:4,scratch:1", "--qos=script", "--ntasks=4")
    assert lines(site=("--qos=site", "-A all"), directives=script, memory=1 << 30, gpus=1) == (
        "--account=all --gres=scratch:1 --qos=script --ntasks=4 --mem=1024M --gpus-per-node=1"
    )


@pytest.mark.parametrize(
    "native",
    [
        "--array=1-3", "--arr 1-3", "-a1-3", "-vJ name", "-HW", "--wait", "--inp=x", "--extern",
        "-o x", "--err=x", "-D/tmp", "--workdir=/", "-M other", "--cluster=other", "--wrap true",
        "--export=NONE", "--uid=0", "--test", "-Q", "--qos=a --job-name=b",
    ],
)  # fmt: skip
def test_options_that_would_break_supervision_are_refused(native):
    with pytest.raises(ValueError, match="cannot be used"):
        lines(native=(native,))


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"native": ("--qos=a\ntouch x",)}, "line break"),
        ({"native": ("--qos='a",)}, "no closing quotation"),
        ({"native": ("--qos=a b",)}, "'b' is not an sbatch option"),
        ({"native": ("-p",)}, "needs a value"),
        ({"native": ("-Z",)}, "no option -Z"),
        ({"native": ("--ex=ALL",)}, "could mean"),
        ({"native": ("--exclusive : -n2",)}, "heterogeneous"),
        ({"queue": "a --wait"}, "the queue"),
        ({"account": "a\n"}, "the account"),
    ],
)
def test_malformed_values_are_refused(resources, cause):
    with pytest.raises(ValueError, match=cause):
        lines(**resources)


def test_a_script_without_directives_wishes_nothing():
    assert read_script("#!/bin/sh\n# SBATCH -n1\n##SBATCH -n2\n #SBATCH -n3\n") is None


def test_a_scripts_directives_are_shared_out():
    script = """#!/bin/bash
#SBATCH -J "my job" -t 10  # Isn't that enough?

  # A comment does not end them.
#SBATCH --array=1-9:2%3 --chdir /data
#SBATCH -o logs/%x-%j_%a.out
#SBATCH --export=ALL --requeue --mail-user="a b"
echo
#SBATCH --mem=1G
"""
    output = "logs/{env:SLURM_JOB_NAME}-{env:SLURM_JOB_ID}_{env:SLURM_ARRAY_TASK_ID}.out"
    assert read_script(script) == ScriptWishes(
        directives=("--time=10", "--requeue", '--mail-user="a b"'),
        time_limit=600,
        name="my job",
        array="1-9:2%3",
        cwd="/data",
        stdout=output,
        joined=True,
        env={"SLURM_EXPORT_ENV": "ALL"},
        notices=(
            "#SBATCH lines after the first command are ignored, from line 9 on",
            "a requeued job gets a new Slurm id; use $JOBD_ID, and --after for jobs that wait",
        ),
    )


def test_a_backslash_turns_patterns_off():
    wishes = read_script("#SBATCH -e a\\\\%j\n")
    assert (wishes.stdout, wishes.stderr) == (None, "a%j")


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("--clusters=other", "could not follow"),
        ("--test-only", "use jobd's --dry-run"),
        ("--exclusive user", "'user' is not an sbatch option"),
        ("-J 'a", "no closing quotation"),
        ("--open-mode=never", "append or truncate"),
        ("--nodefile=hosts", "needs a cwd"),
        ("-t1\n#PBS -Z", "option -Z not recognized; add `#SBATCH --ignore-pbs`"),
        ("hetjob", "heterogeneous"),
        ("--array=x", "not an array"),
        ("--output", "needs a value"),
    ],
)
def test_a_script_that_would_not_do_the_same_work_is_refused(directive, cause):
    with pytest.raises(ValueError, match=cause):
        read_script(f"#SBATCH {directive}\n")


def test_a_directive_is_split_as_sbatch_splits_it():
    wishes = read_script('#SBATCH-J -x#y\n#SLURM --comment \'a#b\'\\ c"\\"" --nice --hold\n')
    assert (wishes.name, wishes.directives) == ("-x", (r'--comment="a#b c\""', "--nice", "--hold"))


@pytest.mark.parametrize(
    ("given", "array"), [("[1-3]", "1-3"), ("1-3,2,9%2", "1-3,9%2"), ("0-8:2%0", "0-8:2")]
)
def test_arrays_are_read_as_slurm_reads_them(given, array):
    assert read_script(f"#SBATCH -a {given}\n").array == array


def test_the_callers_variables_override_the_script_and_are_vetted():
    env = {"SBATCH_MEM_PER_NODE": "2G", "SBATCH_OUTPUT": "log", "SBATCH_REQUEUE": "0"}
    wishes = read_script("#SBATCH --mem-per-cpu=1G -o out -F n\n", Origin(env=env, cwd="/here"))
    assert (wishes.directives, wishes.stdout) == (("--nodefile=/here/n", "--mem=2G"), "log")

    for name, value, cause in [
        ("CLUSTERS", "b", "could not follow"),
        ("QOS", "a\nb", "line break"),
    ]:
        with pytest.raises(ValueError, match=rf"\$SBATCH_{name} is set, and .*{cause}"):
            read_script("#SBATCH -t1\n", Origin(env={f"SBATCH_{name}": value}))


def test_an_enclosing_jobs_variables_are_not_passed_on():
    env = {"SLURM_MPI_TYPE": "pmix", "SRUN_DEBUG": "1"}
    assert for_slurms_commands(env) == env
    assert for_slurms_commands(env | {"SLURM_JOB_ID": "7"}) == {"SRUN_DEBUG": "1"}


def test_no_tasks_number_is_another_jobs_index():
    assert slots_for([1, 2, 5000, 5001], 1001) == [1, 2, 0, 3]


@pytest.mark.parametrize(
    ("directive", "options"),
    [
        ("#PBS -l nodes=2:ppn=4,mem=2gb -m e", "--nodes=2 --ntasks=8 --mem=2g --mail-type=END"),
        ("#PBS -l select=2:ncpus=8:mpiprocs=4",
         "--nodes=2 --mincpus=8 --ntasks-per-node=4 --cpus-per-task=2"),
        ("#PBS -j oe -V -W depend=afterok:7 -q long", "--dependency=afterok:7 --partition=long"),
        ("#BSUB -n 2,4 -x -M 100\n#PBS -q unread", "--ntasks=4 --exclusive --mem-per-cpu=100K"),
    ],
)  # fmt: skip
def test_other_systems_lines_are_translated(directive, options):
    wishes = read_script(f"echo\n{directive}\n")
    assert (" ".join(wishes.directives), wishes.translated) == (options, True)
    assert read_script(f"#SBATCH --ignore-pbs\n{directive}\n").directives == ()


def test_tasks_and_typed_gpus():
    assert lines(tasks=4, gpus=2, gpu_type="a100") == "--ntasks=4 --gpus-per-node=a100:2"
