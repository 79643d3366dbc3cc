"""Slurm 24.11's commands, without accounting, over the simulated queue."""

import re
from pathlib import Path

from jobd.conformance import Feature, Reply, Stage, StandIn

STATES = {
    Stage.QUEUED: "PENDING",
    Stage.HELD: "PENDING",
    Stage.RUNNING: "RUNNING",
    Stage.SUSPENDED: "SUSPENDED",
    Stage.LEAVING: "COMPLETING",
    Stage.STRANGE: "MIGRATING",
}
UNREACHABLE = "Unable to contact slurm controller (connect failure)"
OUTAGES = {
    "sbatch": ("sbatch: error: Batch job submission failed", 1),
    "squeue": ("slurm_load_jobs error", 1),
    "scancel": ("scancel: error: Kill job error on job id {}", 8),
    "scontrol": ("slurm_load_ctl_conf error", 1),
    "sinfo": ("slurm_load_partitions", 1),
}
CONFIG = """\
AccountingStorageType   = accounting_storage/none
KillWait                = 10 sec
MaxArraySize            = 1001
MaxJobCount             = 10000
SLURM_VERSION           = 24.11.5
"""


class Slurm(StandIn):
    submit_command = "sbatch"
    list_command = "squeue"
    cancel_command = "scancel"
    other_commands = ("scontrol", "sinfo")
    features = tuple(Feature)
    sleeps_when_full = True

    def variables(self, entry):
        variables = {"SLURM_JOB_ID": str(entry.id), "SLURMD_NODENAME": entry.node}
        variables["SLURM_JOB_NODELIST"] = ",".join(entry.nodes)
        if entry.slot is not None:
            variables["SLURM_ARRAY_JOB_ID"] = str(entry.id)
            variables["SLURM_ARRAY_TASK_ID"] = str(entry.slot)
        return variables

    def outage(self, call):
        words, status = OUTAGES[call.command]
        return Reply(stderr=f"{words.format(*call.arguments[-1:])}: {UNREACHABLE}\n", status=status)

    def garbled(self, call):
        return self.squeue(call, exit_code="SUCCESS")

    def full(self, call):
        return Reply(stderr="sbatch: error: Slurm job queue full, sleeping and retrying\n")

    def sbatch(self, call):
        script, *arguments = operands(call)
        array = call.option("--array")
        job = self.queue.submit(
            Path(script).read_text(),
            name=call.option("--job-name"),
            comment=call.option("--comment") or "(null)",
            slots=numbers(array) if array else None,
            held="--hold" in call.arguments,
            arguments=arguments,
            extra={"command": script},
        )
        return Reply(f"{job}\n")

    def squeue(self, call, **changes):
        users, jobs = call.option("--user"), call.option("--jobs")
        entries = self.queue.entries if "--states=all" in call.arguments else self.queue.live
        entries = [each for each in entries if jobs is None or str(each.id) in jobs.split(",")]
        if jobs and jobs.isdigit() and not entries:
            return Reply(stderr="slurm_load_jobs error: Invalid job id specified\n", status=1)
        columns = [column.split(":", 1) for column in call.env["SQUEUE_FORMAT2"].split(",")]
        # Names and comments are printed raw, newlines and all.
        rows = [
            "".join(f"{(fields(entry) | changes)[name]}{suffix}" for name, suffix in columns) + "\n"
            for entry in entries
            if users is None or str(entry.uid) in users.split(",")
        ]
        return Reply("".join(rows))

    def scancel(self, call):
        """It is silent, and succeeds, for finished and unknown ids too."""
        for target in operands(call):
            job, _, tasks = target.partition("_")
            for entry in self.queue.find(int(job)):
                named = call.option("--name") in (None, entry.name)
                if named and (not tasks or entry.slot in numbers(tasks)):
                    self.queue.cancel(entry)
        return Reply()

    def scontrol(self, call):
        if operands(call) == ["show", "config"]:
            return Reply(CONFIG)
        if operands(call)[:2] == ["write", "batch_script"]:
            scripts = [entry.script for entry in self.queue.find(int(operands(call)[2]))]
            return Reply(next(filter(None, scripts), ""))
        assert operands(call) == ["show", "node"]
        return Reply(
            "".join(
                f"NodeName={name} State={'MIXED' if up else 'DOWN+NOT_RESPONDING'} BootTime=1\n"
                for name, up in self.queue.nodes.items()
            )
        )

    def sinfo(self, call):
        rows = [
            {"%N": name, "%R": "batch", "%T": "mixed" if up else "down*", "%E": "none"}
            for name, up in self.queue.nodes.items()
        ]
        layout = re.split("(%.)", call.option("--format") + "\n")
        return Reply("".join(row.get(part, part) for row in rows for part in layout))


def operands(call):
    return [word for word in call.arguments if not word.startswith("-")]


def numbers(text):
    """From `0-2` or `[1,3-5]`."""
    ranges = re.findall("([0-9]+)(?:-([0-9]+))?", text)
    return [n for first, last in ranges for n in range(int(first), int(last or first) + 1)]


def fields(entry):
    failed = entry.signal or entry.exit_code
    ending = "CANCELLED" if entry.cancelled else "FAILED" if failed else "COMPLETED"
    return {
        "JobArrayID": entry.id if entry.slot is None else f"{entry.id}_{entry.slot}",
        "JobID": entry.id,
        "UserID": entry.uid,
        "State": STATES.get(entry.stage, ending),
        "Reason": "JobHeldUser" if entry.stage is Stage.HELD else "None",
        "exit_code": f"{entry.exit_code or 0}:{entry.signal or 0}",
        "NodeList": ",".join(entry.nodes),
        "SubmitTime": int(entry.submitted_at),
        "StartTime": int(entry.started_at) if entry.started_at else "N/A",
        "PreemptTime": "N/A",
        "TimeUsed": "0:00",
        "TimeLimit": "NOT_SET",
        "NumTasks": 1,
        "NumNodes": len(entry.nodes) or 1,
        "RestartCnt": 0,
        "Name": entry.name,
        "Comment": entry.comment,
        "Command": entry.extra.get("command", "(null)"),
    }
