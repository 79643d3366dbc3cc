"""One task of a job. It takes its rank and its log files, and leaves the rest to submitit."""

import atexit
import json
import os
import signal
import sys
from pathlib import Path

from submitit.core.submission import process_job
from submitit.core.utils import JobPaths

from jobd.workflows.submitit import files
from jobd.workflows.submitit.environment import JobdJobEnvironment
from jobd.workflows.submitit.launcher import Plan


def main(plan: Plan, rank: int) -> None:
    # submitit listens only after it has loaded the function, which can take minutes.
    signal.signal(JobdJobEnvironment._usr_sig(), signal.SIG_IGN)
    node, local_rank = divmod(rank, plan.tasks_per_node)
    facts = {
        "num_tasks": plan.nodes * plan.tasks_per_node, "num_nodes": plan.nodes, "node": node,
        "global_rank": rank, "local_rank": local_rank,
    }  # fmt: skip
    os.environ.update({JobdJobEnvironment._env[name]: str(fact) for name, fact in facts.items()})
    os.environ["SUBMITIT_EXECUTOR"] = JobdJobEnvironment.name()
    os.environ.pop("SUBMITIT_DEBUG_JOB_ID", None)  # A submitter's would make this a debug job.
    if rank:  # The first task's files are the job's own, where `jobd logs` reads them.
        paths = JobPaths(plan.folder, os.environ["JOBD_ID"], rank)
        _redirect(1, paths.stdout)
        _redirect(2, paths.stdout if plan.stderr_to_stdout else paths.stderr)
    else:
        atexit.register(files.mark, files.FIRST_LEFT)
    try:
        process_job(plan.folder)
    except Exception:
        if not rank:
            files.mark(files.FIRST_FAILED)
        raise


def _redirect(descriptor: int, path: Path) -> None:
    with path.open("ab") as file:
        os.dup2(file.fileno(), descriptor)


if __name__ == "__main__":
    main(
        Plan(*json.loads(sys.argv[1])),
        int(sys.argv[2] if sys.argv[2:] else os.environ["SLURM_PROCID"]),
    )
