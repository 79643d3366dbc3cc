"""LSF's commands, from its manuals and from what other drivers report of it.

An entry's `extra` can have a `state`, a `reason`, or `unlisted`. The queue's can have what an
`esub` says, and the variables that a job `starter` sets. With `drops_variables`, bsub is wrapped.
"""

import json
import os
import re
from fnmatch import fnmatchcase

from jobd.conformance import Feature, Reply, Stage, StandIn

STATES = {
    Stage.QUEUED: "PEND",
    Stage.HELD: "PSUSP",
    Stage.RUNNING: "RUN",
    Stage.LEAVING: "RUN",  # bkill returns before the job ends, and nothing shows that it came.
    Stage.SUSPENDED: "USUSP",
    Stage.STRANGE: "FWD_PEND",
}
WAITING = "Cannot connect to LSF. Please wait ...\n"
FULL = "User <ann>: Pending job threshold reached. Retrying in 60 seconds...\n"
HOSTS = "HOST_NAME          STATUS          JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV\n"
HOST = "{}.example.org  {}                 -      8      1      1      0      0      0\n"
QUEUES = """\
QUEUE_NAME      PRIO STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN  SUSP
normal           30  Open:Active       -    -    -    -     3     2     1     0
"""


def _id_of(entry):
    return f"{entry.id}[{entry.slot}]" if entry.slot else str(entry.id)


def _ids(call):
    """Those among its arguments, each with its number and its index."""
    found = (re.fullmatch(r"([0-9]+)(?:\[([0-9]+)\])?", word) for word in call.arguments)
    return {each[0]: (int(each[1]), each[2] and int(each[2])) for each in found if each}


class Lsf(StandIn):
    submit_command, list_command, cancel_command = "bsub", "bjobs", "bkill"
    other_commands = (
        "lsid", "bhosts", "bqueues", "bstop", "bresume", "bmod", "bswitch", "btop", "bbot", "brun",
        "badmin", "brequeue",
    )  # fmt: skip
    stop_signal = "INT"
    features = tuple(Feature)
    sleeps_when_full = True

    def variables(self, entry):
        return {
            "LSB_JOBID": str(entry.id),
            "LSB_JOBINDEX": str(entry.slot or 0),
            "LSB_JOBNAME": entry.name,
            "LSB_MCPU_HOSTS": "".join(f"{node} 2 " for node in entry.nodes),
            "LS_SUBCWD": "/",
        } | self.queue.extra.get("starter", {})

    def outage(self, call):
        if call.command == "lsid":
            return None
        assert "LSB_NTRIES" in call.env, "it would try for ever"
        return Reply(stderr="batch system daemon not responding ... still trying\n", status=255)

    def full(self, call):
        return Reply(stderr=FULL)

    def garbled(self, call):
        return Reply(self.bjobs(call).stdout.replace('"STAT"', '"STATUS"'))

    def lsid(self, call):
        return Reply("IBM Spectrum LSF Standard 10.1.0.13, Apr 15 2022\n\nMy cluster name is c1\n")

    def bsub(self, call):
        if "BSUB_CHK_RESREQ" in call.env:
            if self.queue.extra.get("drops_variables"):
                job = self.queue.submit("true", held="-H" in call.arguments)
                return Reply(f"Job <{job}> is submitted to default queue <normal>.\n")
            if "&& ]" in call.option("-R"):
                return Reply(
                    stderr='Error near "]": incorrect usage. Job not submitted.\n', status=255
                )
            return Reply("Resource requirement string is valid.\n")
        assert "-rn" in call.arguments, "a queue may make its jobs rerunnable"
        assert not {"-oo", "-eo"} & {*call.arguments}, "a late copy would empty the file"
        if "#BSUB -q nosuch\n" in call.stdin:
            return Reply(stderr="nosuch: No such queue. Job not submitted.\n", status=255)
        named = re.fullmatch(r"([^][]+)(?:\[([0-9,-]+)\](%[0-9]+)?)?", call.option("-J"))
        spans = [span.split("-") for span in named[2].split(",")] if named[2] else []
        indices = [index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)]
        assert 0 not in indices, "an array's indices start at 1"
        cwd = call.option("-cwd")
        job = self.queue.submit(
            call.stdin, name=named[1], comment=call.option("-Jd") or "", slots=indices or None,
            held="#BSUB -H\n" in call.stdin, env=call.env, cwd=cwd if os.path.isdir(cwd) else "/",
            extra={"gid": os.getegid(), "umask": os.umask(0o22)},
        )  # fmt: skip
        taken = f"{WAITING}Job <{job}> is submitted to default queue <normal>.\n"
        return Reply(taken, self.queue.extra.get("esub", ""))

    def bjobs(self, call):
        ids = _ids(call)
        listed = self.queue.entries if "-a" in call.arguments else self.queue.live
        if ids:
            entries = [entry for entry in listed if ids.keys() & {str(entry.id), _id_of(entry)}]
        else:
            entries = [
                entry
                for entry in listed
                if call.option("-u") in ("all", entry.owner)
                if fnmatchcase(entry.comment, call.option("-Jd") or "*")
                if not entry.extra.get("unlisted")
            ]
            if not entries:
                return Reply(stderr="No job found\n", status=255)
        fields = call.option("-o").upper().split()
        records = [
            {field: record.get(field, "") for field in fields}
            for record in map(self._record, entries)
        ]
        unknown = [job for job, place in ids.items() if not self.queue.find(*place)]
        records += [{"JOBID": str(job), "ERROR": f"Job <{job}> is not found"} for job in unknown]
        whole = json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2)
        return Reply(f"{WAITING}{whole}\n", status=255 if unknown and entries else 0)

    def _record(self, entry):
        code = 128 + entry.signal if entry.signal else entry.exit_code
        state = STATES.get(entry.stage) or ("DONE" if code == 0 and not entry.cancelled else "EXIT")
        killed = "TERM_OWNER: job killed by owner" if entry.ended and entry.cancelled else ""
        used = {"CPU_USED": "1.5 second(s)", "RUN_TIME": "2 second(s)", "MAX_MEM": "3 Mbytes"}
        return {
            "JOBID": str(entry.id),
            "JOBINDEX": str(entry.slot or 0),
            "STAT": entry.extra.get("state", state),
            "USER": entry.owner,
            "JOB_NAME": f"{entry.name}[{entry.slot}]" if entry.slot else entry.name,
            "JOB_DESCRIPTION": entry.comment,
            "EXIT_CODE": str(code or ""),
            "EXIT_REASON": entry.extra.get("reason", killed),
            "EXEC_HOST": ":".join(f"2*{node}" for node in entry.nodes),
            "QUEUE": "normal",
            "NREQ_SLOT": "8",
            "COMBINED_RESREQ": "select[gpfs] rusage[mem=64.00:tmp=5] span[ptile=4]",
        } | (used if entry.node else {})

    def _each(self, call, doing, request):
        stdout = stderr = ""
        for job, place in _ids(call).items():
            assert place[0], "the id 0 means every job"
            [entry] = self.queue.find(*place) or [None]  # Never a whole array.
            if entry is None or entry.ended:
                trouble = "Job has already finished" if entry else "No matching job found"
                stderr += f"Job <{job}>: {trouble}\n"
            elif entry.extra.get("protected"):
                stderr += f"Job <{job}>: User permission denied\n"
            else:
                request(entry)
                stdout += f"Job <{job}> is being {doing}\n"
        return Reply(stdout, stderr, 255 if stderr else 0)

    def bkill(self, call):
        assert "-r" not in call.arguments, "it would not wait for the job's processes"
        if name := call.option("-s"):
            return self._each(call, "signaled", lambda entry: self.queue.signal(entry, name))
        return self._each(call, "terminated", self.queue.cancel)

    def brequeue(self, call):
        def requeue(entry):
            entry.evicted = True
            self.queue.signal(entry, self.stop_signal)

        return self._each(call, "requeued", requeue)

    def bstop(self, call):
        queue = self.queue
        return self._each(call, "stopped", lambda e: (queue.suspend if e.node else queue.hold)(e))

    def bresume(self, call):
        queue = self.queue
        return self._each(call, "resumed", lambda e: (queue.resume if e.node else queue.release)(e))

    def bhosts(self, call):
        states = {name: "ok" if up else "unreach" for name, up in self.queue.nodes.items()}
        return Reply(HOSTS + "".join(HOST.format(*each) for each in states.items()))

    def bqueues(self, call):
        return Reply(QUEUES)

    def _agree(self, call):
        return Reply()

    bmod = bswitch = btop = bbot = brun = badmin = _agree
