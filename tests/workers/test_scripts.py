"""A script's directives and variables, inside a worker."""

import re
from contextlib import closing

import pytest

from jobd.conformance.cluster import open_cluster
from tests.drivers.loadleveler.standin import LoadLeveler
from tests.drivers.lsf.standin import Lsf
from tests.drivers.pbs.standin import Pbs
from tests.drivers.torque.standin import Torque
from tests.harness import ApiError, Daemon

G = 1 << 30
SIZE = {"cpus": 8, "memory": "16G", "time_limit": "4h"}
PARENTS = {
    "slurm": {},
    "gridengine": {"gpu_resource": "gpu"},
    "pbs": {},
    "torque": {},
    "lsf": {},
    "loadleveler": {"gpu_resource": "gpu"},
}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """What would be made of a script. No batch system is there, and none is needed."""
    root, backends = tmp_path_factory.mktemp("scripts"), {}
    for name, table in PARENTS.items():
        backends[f"in-{name}"] = {"driver": "workers", "on": name, "worker": SIZE | {"gpus": 2}}
        backends[name] = {"driver": name, "bin_dir": str(root / "none"), **table}

    with closing(Daemon(root, backends=backends)) as daemon:
        daemon.start()

        def plan(parent, lines, **spec):
            spec |= {"script": f"{lines}\ntrue\n", "backend": parent and f"in-{parent}"}
            answer = daemon.api("POST", "/v1/batches", {"jobs": [spec | {"dry_run": True}]})
            return answer["plans"][0] | {"notices": answer["notices"]}

        yield plan


def terms(plan):
    asked = plan["resources"]
    cpus = (asked["cpus"] or 1) * (asked["tasks"] or 1)
    return cpus, asked["memory_bytes"], asked["gpus"], asked["time_limit_seconds"]


@pytest.mark.parametrize(
    ("parent", "lines"),
    [
        ("slurm", "#SBATCH -c 4 --mem=8G --gres=gpu -t 10"),
        ("slurm", "#SBATCH -N 1-2 -n 2 -c 2 --mem-per-cpu=2048 -G 1 --time=0:10:00"),
        ("slurm", "#SBATCH --gpus-per-node=1 --mincpus=4 --mem-per-gpu=8g -t 10"),
        ("gridengine", "#$ -pe smp 4 -l h_vmem=2G,gpu=1,h_rt=600"),
        ("pbs", "#PBS -l select=1:ncpus=4:mem=8gb:ngpus=1 -l walltime=10:00"),
        ("torque", "#PBS -l nodes=1:ppn=4:gpus=1,pmem=2gb,walltime=600"),
        ("lsf", '#BSUB -n 4 -M 8GB -R "span[hosts=1]" -gpu num=1 -W 10'),
        (
            "loadleveler",
            "# @ resources = ConsumableCpus(4) ConsumableMemory(8 gb) gpu(1)\n"
            "# @ wall_clock_limit = 600\n# @ queue",
        ),
    ],
)
def test_sizes_are_honoured_unless_the_spec_has_its_own(plan, parent, lines):
    assert terms(plan(parent, lines)) == (4, 8 * G, 1, 600)
    assert terms(plan(parent, lines, memory="1G", gpus=2, time_limit="1m")) == (4, G, 2, 60)


@pytest.mark.parametrize(
    ("parent", "lines", "why"),
    [
        ("slurm", "#SBATCH -N 2", "2 nodes"),
        ("slurm", "#SBATCH -c 9", "9 CPUs"),
        ("slurm", "#SBATCH -t 1-0", "has time for"),
        ("slurm", "#SBATCH -A other", "account 'other'"),
        ("slurm", "#SBATCH -d afterok:7", "cannot have #SBATCH --dependency=afterok:7"),
        ("slurm", "#SBATCH --gres=gpu:a100:1", "type of GPU"),
        ("slurm", "#SBATCH --mem=lots", "line 1: --mem=lots needs a size"),
        ("slurm", "#SBATCH -t soon", "not a time limit"),
        ("gridengine", "#$ -hold_jid 7", "cannot have #$ -hold_jid 7"),
        ("gridengine", "#$ -pe mpi 4", "cannot have #$ -pe mpi 4"),
        ("pbs", "#PBS -l select=2:ncpus=1", "2 nodes"),
        ("torque", "#PBS -W depend=afterok:7", "cannot have #PBS -W depend"),
        ("lsf", '#BSUB -n 4 -R "span[ptile=2]"', "cannot have #BSUB -R"),
        ("loadleveler", "# @ node = 2\n# @ queue", "cannot have # @ node = 2"),
    ],
)
def test_what_would_go_wrong_is_refused(plan, parent, lines, why):
    with pytest.raises(ApiError, match=re.escape(why)):
        plan(parent, lines)


def test_other_lines_get_a_notice_or_send_the_job_to_the_next_backend(plan):
    packed = plan(None, "#SBATCH -p long --mail-type=END")
    assert packed["backend"] == "in-slurm"
    assert packed["notices"] == [
        "#SBATCH --mail-type=END is ignored in a worker",
        "the script's queue long is ignored: it runs where a worker does",
    ]
    assert plan(None, "#SBATCH -N 2")["notices"][0] == (
        "it goes to slurm, and not to in-slurm: it asks for 2 nodes, and a worker has 1"
    )


def test_slurm(slurm, make_packed, tmp_path):
    daemon = make_packed(slurm.backend, max_workers=1)
    (tmp_path / "input").write_text("fed\n")
    script = """#!/bin/sh
#SBATCH -J sweep -a 3-4 -c 2 -o %x.%A.%3a.%j.%N -i input --export=NONE
echo "$SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK"
echo "$SLURM_SUBMIT_DIR $(cat) $SLURMD_NODENAME"
"""
    ids = set()
    for job in daemon.submit(script=script, cwd=str(tmp_path)):
        view = daemon.ended(job)
        own, array, *rest, node = daemon.logs(job).split()
        assert rest == [str(view["index"]), "2", str(tmp_path), "fed"]
        assert view["stdout"] == f"{tmp_path}/sweep.{array}.00{view['index']}.{own}.{node}"
        ids.add(own)
    assert len(ids) == 2

    daemon.jobd("retry", job, "--to", "parent")
    daemon.reach(job, attempt=2, state="succeeded", worker=None)
    assert re.fullmatch(r"[0-9]+ [0-9]+ 4 2", daemon.logs(job).split("\n")[0])

    worker = daemon.show(view["worker"])
    enclosing = {"PATH": daemon.env["PATH"], "SLURM_JOB_ID": worker["native_id"]}
    reckless = """scancel $SLURM_JOB_ID; scontrol requeue $SLURM_JOB_ID; scancel "$SLURM_JOBID"
        srun true && echo stepped; squeue --noheader --format=%i.%T"""
    job = daemon.ended(daemon.submit(reckless, base_env=enclosing))["id"]
    assert daemon.logs(job) == f"{worker['native_id']}.RUNNING\n", daemon.logs(job, "stderr")


@pytest.mark.soak
def test_grid_engine(gridengine, make_packed, tmp_path):
    daemon = make_packed(gridengine.backend, {"cpus": 1}, max_workers=1)
    (tmp_path / "logs").mkdir()
    script = """#$ -N sweep -t 1-2 -cwd -j y -o logs -S /bin/sh
echo $JOB_ID $SGE_TASK_ID $NSLOTS ${SGE_JOB_SPOOL_DIR-none} $(qstat | grep -c jobd-work)
"""
    for job in daemon.submit(script=script, cwd=str(tmp_path)):
        view = daemon.ended(job)
        own, *rest = daemon.logs(job).split()
        assert rest == [str(view["index"]), "1", "none", "1"]
        assert view["stdout"] == f"{tmp_path}/logs/sweep.o{own}.{view['index']}"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("driver", "stand_in", "script", "name"),
    [
        ("pbs", Pbs, "#PBS -N a -S /bin/sh\necho $PBS_JOBID", "a.o{}"),
        ("torque", Torque, "#PBS -N a -S /bin/sh\necho $PBS_JOBID", "a.o{}"),
        ("lsf", Lsf, "#BSUB -o a.%J\necho $LSB_JOBID", "a.{}"),
        (
            "loadleveler",
            LoadLeveler,
            "# @ output = a.$(jobid)\n# @ queue\necho ${LOADL_STEP_ID%.0}",
            "a.{}",
        ),
    ],
)
def test_stand_ins(make_packed, tmp_path, driver, stand_in, script, name):
    with open_cluster(stand_in, tmp_path / "cluster") as cluster:
        parent = {"driver": driver, "bin_dir": str(cluster.bin_dir), "poll_interval": "0.5s"}
        daemon = make_packed(parent, {"cpus": 1}, idle="0.5s")
        view = daemon.ended(daemon.submit(script=script, cwd=str(tmp_path)))
        own = daemon.logs(view["id"]).split()[-1]
        assert own.startswith("jobd-")
        assert view["stdout"] == str(tmp_path / name.format(own))
        daemon.ended(view["worker"])
