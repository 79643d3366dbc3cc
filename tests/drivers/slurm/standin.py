"""Slurm 22.05's commands, without accounting, over the simulated queue."""

import re

from jobd.conformance import NODE, Reply, Stage, StandIn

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
SLURM_VERSION           = 22.05.8
"""


class Slurm(StandIn):
    submit_command = "sbatch"
    list_command = "squeue"
    cancel_command = "scancel"
    other_commands = ("scontrol", "sinfo")

    def variables(self, entry):
        variables = {"SLURM_JOB_ID": str(entry.id), "SLURMD_NODENAME": entry.node}
        if entry.slot is not None:
            variables["SLURM_ARRAY_JOB_ID"] = str(entry.id)
            variables["SLURM_ARRAY_TASK_ID"] = str(entry.slot)
        return variables

    def outage(self, call):
        words, status = OUTAGES[call.command]
        return Reply(stderr=f"{words.format(*call.arguments[-1:])}: {UNREACHABLE}\n", status=status)

    def sbatch(self, call):
        array = call.option("--array")
        job = self.queue.submit(
            call.stdin,
            name=call.option("--job-name"),
            comment=call.option("--comment") or "(null)",
            slots=numbers(array) if array else None,
            held="--hold" in call.arguments,
            arguments=operands(call)[1:],
        )
        return Reply(f"{job}\n")

    def squeue(self, call):
        users, jobs = call.option("--user"), call.option("--jobs")
        entries = self.queue.entries if "--states=all" in call.arguments else self.queue.live
        entries = [each for each in entries if jobs is None or str(each.id) in jobs.split(",")]
        if jobs and jobs.isdigit() and not entries:
            return Reply(stderr="slurm_load_jobs error: Invalid job id specified\n", status=1)
        columns = [column.split(":", 1) for column in call.env["SQUEUE_FORMAT2"].split(",")]
        # Names and comments are printed raw, newlines and all.
        rows = [
            "".join(f"{fields(entry)[name]}{suffix}" for name, suffix in columns) + "\n"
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
        return {("show", "config"): Reply(CONFIG)}[tuple(call.arguments)]

    def sinfo(self, call):
        values = {"%N": NODE, "%n": NODE, "%T": "mixed"}
        return Reply(re.sub("%.", lambda code: values[code[0]], call.option("--format")) + "\n")


def operands(call):
    return [word for word in call.arguments if not word.startswith("-")]


def numbers(text):
    """From `0-2` or `[1,3-5]`."""
    ranges = re.findall("([0-9]+)(?:-([0-9]+))?", text)
    return [n for first, last in ranges for n in range(int(first), int(last or first) + 1)]


def fields(entry):
    status = entry.signal or (entry.exit_code or 0) << 8
    ending = "CANCELLED" if entry.cancelled else "FAILED" if status else "COMPLETED"
    return {
        "JobArrayID": entry.id if entry.slot is None else f"{entry.id}_{entry.slot}",
        "UserID": entry.uid,
        "State": STATES.get(entry.stage, ending),
        "Reason": "JobHeldUser" if entry.stage is Stage.HELD else "None",
        "exit_code": status,
        "Name": entry.name,
        "Comment": entry.comment,
        "Command": " ".join(["/dev/stdin", *entry.arguments]),
    }
