"""Grid Engine 8.1.9's commands, over the simulated queue."""

import time
from fnmatch import fnmatchcase
from html import escape
from pathlib import Path

from jobd.conformance import Feature, Reply, Stage, StandIn

STATES = {
    Stage.QUEUED: "qw",
    Stage.HELD: "hqw",
    Stage.RUNNING: "r",
    Stage.SUSPENDED: "s",
    Stage.LEAVING: "dr",
    Stage.ENDED: "z",
    Stage.STRANGE: "Pr",
}
REFUSED = "error: commlib error: got select error (Connection refused)\n"
NO_MASTER = 'unable to send message to qmaster using port 6444 on host "master": got send error'


def element(tag, *children, **fields):
    own = (f"<{k}>{escape(str(v))}</{k}>\n" for k, v in fields.items() if v is not None)
    return f"<{tag}>\n{''.join(own)}{''.join(children)}</{tag}>\n"


def document(*parts, **fields):
    return f"<?xml version='1.0'?>\n{element(*parts, **fields)}"


class GridEngine(StandIn):
    submit_command, list_command, cancel_command = "qsub", "qstat", "qdel"
    other_commands = ("qacct", "qconf", "qhost")
    stop_signal = "USR2"
    features = frozenset(Feature)

    def variables(self, entry):
        variables = {
            "JOB_ID": str(entry.id), "SGE_TASK_ID": str(entry.slot or "undefined"),
            "HOSTNAME": entry.node, "NHOSTS": str(len(entry.nodes)),
        }  # fmt: skip
        if entry.later_nodes:
            path = Path(self.queue.folder, f"pe_hostfile.{entry.id}.{entry.slot}")
            path.write_text("".join(f"{node} 2 all.q@{node} UNDEFINED\n" for node in entry.nodes))
            variables["PE_HOSTFILE"] = str(path)
        return variables

    def garbled(self, call):
        return Reply(self.qstat(call).stdout.replace("state>", "status>"))

    def full(self, call):
        words = "job rejected: only 2 jobs are allowed per user (current job count: 2)"
        return Reply("", f"Unable to run job: {words}\nExiting.\n", 25)

    def outage(self, call):
        if call.command == "qacct":
            return None
        if call.command == "qsub":
            return Reply("", f"{REFUSED}Unable to run job: {NO_MASTER}\nExiting.\n", 1)
        if call.command == "qdel":
            return Reply(f"{NO_MASTER}\n", REFUSED, 1)
        if call.option("-j"):
            return Reply(document("comunication_error", AN_status=11, AN_text=NO_MASTER), REFUSED)
        return Reply("", f"{REFUSED}error: {NO_MASTER}\n", 1)

    def allowed(self, name):
        return "".join(each for each in name if each not in "\n\t\r/:@\\*? ")[:511]

    def qsub(self, call):
        if call.option("-w") == "v":
            return Reply("verification: found suitable queue(s)\n")
        tasks, slots = call.option("-t"), None
        if tasks:
            first, last, step = map(int, f"{tasks.replace('-', ':')}:1".split(":")[:3])
            tasks, slots = f".{first}-{last}:{step}", range(first, last + 1, step)
        job = self.queue.submit(
            Path(call.arguments[-1]).read_text(),
            extra={"script": call.arguments[-1]},
            name=call.option("-N"),
            comment=call.option("-ac").partition("=")[2],
            slots=slots,
        )
        what = f"job-array {job}{tasks}" if tasks else f"job {job}"
        return Reply(f'Your {what} ("{call.option("-N")}") has been submitted\n')

    def qstat(self, call):
        if wanted := call.option("-j"):
            return self._look_up(wanted.split(","))
        users = call.option("-u").split(",")
        entries = [entry for entry in self.queue.entries if entry.owner in users]
        running = (
            self._row(entry, f"all.q@{node}", "MASTER" if node == entry.node else "SLAVE")
            for entry in entries
            if entry.on_node
            for node in reversed(entry.nodes if call.option("-g") == "t" else [entry.node])
        )
        others = (self._row(entry) for entry in entries if not entry.on_node)
        return Reply(
            document("job_info", element("queue_info", *running), element("job_info", *others))
        )

    def _row(self, entry, queue="", role=""):
        again = "R" if entry.requeues and not entry.ended else ""
        return element(
            "job_list", JB_job_number=entry.id, JB_name=entry.name, JB_owner=entry.owner,
            state=again + STATES[entry.stage], queue_name=queue, master=role, slots=1,
            tasks=entry.slot,
        )  # fmt: skip

    def _look_up(self, wanted):
        jobs = {e.id: e for e in self.queue.live if {str(e.id), e.name, "*"} & set(wanted)}
        if not jobs:
            return Reply(document("unknown_jobs", ST_name=wanted[0]))
        shown = element("djob_info", *map(self._job, jobs.values()))
        return Reply(document("detailed_job_info", shown))

    def _job(self, job):
        tasks = (
            element("ulong_sublist", JAT_status=128, JAT_task_number=entry.slot or 1)
            for entry in self.queue.find(job.id)
            if entry.on_node
        )
        mark = element("context_list", VA_variable="jobd", VA_value=job.comment)
        return element(
            "element", element("JB_context", mark), element("JB_ja_tasks", *tasks),
            JB_job_number=job.id, JB_owner=job.owner, JB_job_name=job.name,
            JB_script_file=job.extra["script"],
        )  # fmt: skip

    def qdel(self, call):
        lines, status = [], 0
        for target in call.arguments:
            job, _, tasks = target.partition(".")
            ends = [int(number) for number in tasks.split("-") if number]
            entries = [
                entry
                for entry in self.queue.live
                if entry.id == int(job) and (not ends or ends[0] <= entry.slot <= ends[-1])
            ]
            for entry in entries:
                self.queue.cancel(entry)
                lines.append(f"{entry.owner} has registered the job {job} for deletion\n")
            if not entries:
                lines.append(f'denied: job "{job}" does not exist\n')
                status = 1
        return Reply("".join(lines), status=status)

    def qacct(self, call):
        pattern = call.option("-j")
        records = [
            self._record(entry)
            for entry in self.queue.entries
            if entry.ended and entry.started_at and fnmatchcase(entry.name, pattern)
        ]
        if not records:
            return Reply("", f"error: job name {pattern} not found\n", 1)
        return Reply("".join(records))

    def _record(self, entry):
        # A bystander may have a job's id, which comes round again only after a long time.
        submitted = time.time() - (86400 if entry.script is None else 0)
        fields = {
            "qsub_time": time.ctime(submitted),
            "owner": entry.owner, "jobname": entry.name, "jobnumber": entry.id,
            "taskid": entry.slot or "undefined", "slots": 1,
            "failed": "100 : assumedly after job" if entry.signal else 0,
            "exit_status": 128 + entry.signal if entry.signal else entry.exit_code,
            "ru_wallclock": "1s", "ru_maxrss": "4.465KB", "cpu": "0.024s",
        }  # fmt: skip
        return "=" * 62 + "\n" + "".join(f"{k:<13}{v!s:<20}\n" for k, v in fields.items())

    def qconf(self, call):
        return Reply(
            {
                "-help": "SGE 8.1.9\n",
                "-sconf": "reporting_params  accounting=true flush_time=00:00:15\n"
                "max_aj_tasks      75000\n",
                "-sq": "qname   all.q\nnotify  00:00:10\n",
            }[call.arguments[0]]
        )

    def qhost(self, call):
        hosts = (
            f"<host name='{name}'>"
            f"<hostvalue name='load_avg'>{0.5 if up else '-'}</hostvalue></host>"
            for name, up in self.queue.nodes.items()
        )
        return Reply(document("qhost", *hosts))
