"""HTCondor's commands, over the conformance suite's queue.

Constraints are not evaluated, so the driver sees every job and has to pick out its own.
"""

import json
import re

from jobd.conformance import Feature, Reply, Stage, StandIn

STATUS = {
    Stage.QUEUED: 1, Stage.RUNNING: 2, Stage.LEAVING: 3, Stage.ENDED: 4, Stage.HELD: 5,
    Stage.SUSPENDED: 7, Stage.STRANGE: 9,
}  # fmt: skip
OUTAGES = {
    "condor_q": "Error: Can't find address for schedd vm\n",
    "condor_rm": "condor_rm: Can't find address for schedd vm\n",
    "condor_submit": "\nERROR: Can't find address of local schedd\n",
}


class HTCondor(StandIn):
    submit_command, list_command, cancel_command = "condor_submit", "condor_q", "condor_rm"
    other_commands = ("condor_history", "condor_status", "condor_version")
    features = frozenset(Feature) - {Feature.SEVERAL_NODES}

    def variables(self, entry):
        text = entry.extra["environment"].replace("$(ProcId)", str(entry.slot))
        return dict(word.split("=", 1) for word in words(text.replace("$$(Machine)", entry.node)))

    def outage(self, call):
        return Reply(stderr=OUTAGES[call.command], status=1) if call.command in OUTAGES else None

    def rename(self, entry):
        super().rename(entry)
        entry.extra["arguments"] = "renamed"

    def garbled(self, call):
        return Reply(self.condor_q(call).stdout.replace('"ProcId"', '"Process"'))

    def full(self, call):
        words = "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER"
        return Reply(stderr=f"\nERROR: Failed to create proc\n{words}\n", status=1)

    def condor_submit(self, call):
        *lines, last = call.stdin.splitlines()
        given = dict(line.split(" = ", 1) for line in lines)
        count = int(last.removeprefix("queue "))
        cluster = self.queue.submit(
            'exec "$@"',
            arguments=[given["executable"], *words(given["arguments"])],
            name=given["batch_name"],
            comment=given["MY.JobdName"].strip('"'),
            slots=range(count),
            extra={"environment": given["environment"], "arguments": given["arguments"][1:-1]},
        )
        return Reply(f"{cluster}.0 - {cluster}.{count - 1}\n")

    def condor_q(self, call):
        return Reply(as_json(map(job_ad, self.queue.live)) if self.queue.live else "")

    def condor_history(self, call):
        return Reply(as_json(job_ad(entry) for entry in self.queue.entries if entry.ended))

    def condor_rm(self, call):
        done = missed = ""
        for job in call.arguments:
            found = self.queue.find(*map(int, job.split(".")))
            if not found or found[0].ended:
                missed += f"Job {job} not found\n"
            else:
                self.queue.cancel(found[0])
                done += f"Job {job} marked for removal\n"
        return Reply(done, missed, 0 if done else 1)

    def condor_status(self, call):
        names = (name for name, answers in self.queue.nodes.items() if answers)
        slots = ({"Machine": name, "Name": f"slot1@{name}", "State": "Unclaimed"} for name in names)
        return Reply(as_json(slots))

    def condor_version(self, call):
        return Reply("$CondorVersion: 23.9.6 2026-07-12 $\n$CondorPlatform: X86_64-Debian_13 $\n")


def words(value):
    """As `arguments` and `environment` are read."""
    found = re.findall(r"'([^']*)'|(\S+)", value[1:-1].replace('""', '"'))
    return [quoted or bare for quoted, bare in found]


def job_ad(entry):
    ad = {
        "ClusterId": entry.id,
        "ProcId": entry.slot,
        "Owner": entry.owner,
        "Arguments": entry.extra["arguments"],
        "JobBatchName": entry.name,
        "JobdName": entry.comment,
        "JobStatus": 3 if entry.cancelled else STATUS[entry.stage],
        "NumJobStarts": entry.requeues + (entry.node is not None),
        "ExitBySignal": entry.signal is not None,
        "ExitCode": entry.exit_code,
        "ExitSignal": entry.signal,
    }
    return {name: value for name, value in ad.items() if value is not None}


def as_json(ads):
    return "[\n" + ",\n".join(json.dumps(ad, indent=2) + "\n" for ad in ads) + "]\n"
