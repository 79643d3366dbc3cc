"""LoadLeveler's commands, from its manuals and from what other drivers report of it.

The real one refuses root, who runs these tests, so this one does only with `refuse_root` in the
queue's `extra`. That can also have `schedd_down`, `host_variables`, a `prolog`'s variables and a
`filter`'s words, and an entry's a `state`. An entry's comment is its step's name.
"""

import os
import re
from itertools import takewhile
from pathlib import Path

from jobd.conformance import Feature, Reply, Stage, StandIn

SCHEDD = "sched1.example.org"
STATES = {
    Stage.QUEUED: "I",
    Stage.RUNNING: "R",
    Stage.LEAVING: "RP",
    Stage.SUSPENDED: "E",
    Stage.STRANGE: "HU",
}
NOTHING = Reply("llq: There is currently no job status to report.\n")
NOT_SUBMITTED = "llsubmit: This job has not been submitted to LoadLeveler.\n"
STEP = """\
===== Job Step sched1.{0.id}.0 =====
        Job Step Id: sched1.{0.id}.0
           Job Name: {0.name}
          Step Name: {0.comment}
              Owner: {0.owner}
    Completion Code:
                Env: SECRET=1
Wall Clk Hard Limit: 01:01:00 (3660 seconds)
"""
ACCOUNTING = "    Step Total Time: 0+00:01:02.500000\n        Step maxrss: 2048\n"
CLASSES = """\
=============== Class normal ===============
                    Name: normal
                 Maxjobs: -1
        Wall_clock_limit: 01:00:10, 01:00:00 (3610 seconds, 3600 seconds)
              Free_slots: 6
           Maximum_slots: 8
"""


class LoadLeveler(StandIn):
    submit_command, list_command, cancel_command = "llsubmit", "llq", "llcancel"
    other_commands = (
        "llstatus", "llclass", "llhold", "llprio", "llfavorjob", "llfavoruser", "llpreempt",
        "llmodify", "llctl",
    )  # fmt: skip
    features = (
        Feature.SEVERAL_NODES,
        Feature.DOWN_NODES,
        Feature.RENAMING,
        Feature.GARBLED_LISTING,
    )

    def variables(self, entry):
        hosts = Path(self.queue.folder, f"hosts.{entry.id}")
        hosts.write_text("".join(f"{node}\n" for node in entry.nodes * 2))  # A line for each task.
        return {
            "LOADL_STEP_ID": f"{SCHEDD}.{entry.id}.0",
            "LOADL_STEP_INITDIR": entry.cwd,
            "LOADL_JOB_NAME": entry.name,
            "LOADL_STEP_NAME": entry.comment,
            "LOADL_STEP_OUT": os.devnull,
            **self.queue.extra.get("prolog", {}),
        } | self.queue.extra.get("host_variables", {"LOADL_HOSTFILE": str(hosts)})

    def garbled(self, call):
        return Reply(self.llq(call).stdout.replace("!", " "))

    def outage(self, call):
        words = f'{call.command}: 2539-463 Cannot connect to cm "LoadL_negotiator" on port 9614\n'
        if call.command == "llsubmit":
            return Reply(stderr=words + NOT_SUBMITTED, status=1)
        return Reply(words)  # The status of a failure is not known, so this is the worst case.

    def allowed(self, name):
        return " ".join(name.splitlines())  # A name is the value of a keyword, which is one line.

    def llsubmit(self, call):
        assert call.arguments == ["-"]
        keywords = dict(re.findall(r"^# @ (\w+) = (.*)", call.stdin, re.MULTILINE))
        assert keywords["restart"] == "no", "by default a vacated job runs again"
        assert call.stdin.count("# @ queue\n") == 1
        if self.queue.extra.get("refuse_root"):
            words = "llsubmit: 2512-016 Jobs may not be run by users with uid=0 or gid=0.\n"
            return Reply(stderr=words + NOT_SUBMITTED, status=1)
        step = keywords.get("step_name", "0")
        assert re.fullmatch(r"0|[A-Za-z_.][\w.]*", step), "it is no name for a step"
        copied = call.env if "COPY_ALL" in keywords.get("environment", "") else {}
        job = self.queue.submit(
            call.stdin, name=keywords["job_name"].replace("$(jobid)", str(self.queue.last_id + 1)),
            comment=step, cwd=keywords["initialdir"], extra={"gid": os.getegid()},
            env={k: v for k, v in copied.items() if f"!{k}" not in keywords["environment"]},
        )  # fmt: skip
        return Reply(
            f'llsubmit: The job "{SCHEDD}.{job}" has been submitted.\n',
            self.queue.extra.get("filter", "")
            + 'llsubmit: Processed command file through Submit Filter: "/site/filter".\n',
        )

    def _named(self, call):
        steps = (re.fullmatch(r"sched1(?:\.example\.org)?\.(\d+)\.0", w) for w in call.arguments)
        return {int(step[1]) for step in steps if step}

    def _steps(self, call):
        return [entry for entry in self.queue.live if entry.id in self._named(call)]

    def llq(self, call):
        entries = self._steps(call)
        if "-u" in call.arguments:
            after = call.arguments[call.arguments.index("-u") + 1 :]
            users = list(takewhile(lambda word: not word.startswith("-"), after))
            entries = [entry for entry in self.queue.live if entry.owner in users]
        if not entries:
            return NOTHING
        if "-l" in call.arguments:
            extra = ACCOUNTING if "-x" in call.arguments else ""
            return Reply("".join(STEP.format(entry) + extra for entry in entries))
        codes = [word for word in call.arguments if word.startswith("%")]
        rows = ("!".join(map(self._fields(entry).get, codes)) for entry in entries)
        return Reply("".join(f"{row}\n" for row in rows))

    def _fields(self, entry):
        state = entry.extra.get("holds") if entry.stage is Stage.HELD else STATES[entry.stage]
        return {
            "%id": f"sched1.{entry.id}.0",  # Without the domain that llsubmit printed.
            "%o": entry.owner,
            "%st": entry.extra.get("state", state),
            "%cc": "",
            "%sn": re.sub(r"[^\w.]", "_", entry.comment),
            "%jn": entry.name,
        }

    def llcancel(self, call):
        for entry in self._steps(call):
            self.queue.cancel(entry)
        return Reply("llcancel: Cancel command has been sent to the central manager.\n")

    def llhold(self, call):
        """The caller is an administrator, whose release lifts the system hold first."""
        for entry in self._steps(call):
            holds = entry.extra.get("holds", "")
            if "-r" in call.arguments:
                holds = holds[:-1]
            else:
                holds = "".join(sorted({*holds, "S" if "-s" in call.arguments else "H"}))
            entry.extra["holds"] = holds
            (self.queue.hold if holds else self.queue.release)(entry)
        return Reply("llhold: Hold command has been sent to the central manager.\n")

    def llpreempt(self, call):
        for entry in self._steps(call):
            (self.queue.resume if "-r" in call.arguments else self.queue.suspend)(entry)
        return Reply()

    def llstatus(self, call):
        if call.arguments == ["-v"]:
            return Reply("llstatus 5.1.0.16 rsat2s016a 2013/07/25 RHEL 6.0 250\n")
        assert call.arguments == ["-r", "%n", "%sta", "%sca", "%sts", "%cpu", "%m", "%r"]
        # Its jobs run here, and the claim of a parallel one has the host's own name.
        nodes = (self.queue.nodes | {os.uname().nodename: True}).items()
        rows = [f"{name}!{'1!0!Run' if up else '0!0!Down'}!8!16384!1\n" for name, up in nodes]
        answers = int(not self.queue.extra.get("schedd_down"))
        return Reply("".join(rows) + f"{SCHEDD}!0!{answers}!Down!2!4096!0\n")

    def llclass(self, call):
        return Reply(CLASSES)

    def llctl(self, call):
        if call.option("-h") == "nosuch":
            return Reply(stderr="llctl: 2512-028 nosuch is not in the administration file.\n")
        return Reply()

    def _agree(self, call):
        return Reply()

    llprio = llfavorjob = llfavoruser = llmodify = _agree
