"""OpenPBS's commands, as version 23.06 answers them. Job history is off, as it is by default."""

import re

from jobd.conformance import Feature, Reply, Stage, StandIn

SERVER = "pbs01"
STATES = {
    Stage.QUEUED: "Q",
    Stage.HELD: "H",
    Stage.RUNNING: "R",
    Stage.SUSPENDED: "S",
    Stage.LEAVING: "R",  # Only the comment shows a deletion.
    Stage.STRANGE: "Z",
}


def block(heading, fields):
    """As `-w` prints it, with line breaks escaped."""
    lines = (f"    {key} = {value}".replace("\n", "\\n") for key, value in fields.items())
    return "\n".join([heading, *lines, "", ""])


def ids_in(call):
    return [word for word in call.arguments if re.fullmatch(rf"[0-9]+(\[.*\])?\.{SERVER}", word)]


class Family(StandIn):
    """What Torque's stand-in shares. `extra` in the queue may hold a `node_state`, and
    a `warning` for qsub to print.
    """

    submit_command, list_command, cancel_command = "qsub", "qstat", "qdel"
    other_commands = (
        "pbsnodes", "qhold", "qrls", "qsig", "qalter", "qmove", "qrun", "qstop", "qstart",
    )  # fmt: skip

    features = tuple(Feature)

    def node_file(self, entry):
        """As for a job with two ranks on each node."""
        path = f"{self.queue.folder}/nodes.{entry.id}.{entry.slot}"
        with open(path, "w") as file:
            file.writelines(f"{node}\n" * 2 for node in entry.nodes)
        return path

    def warning(self):
        return self.queue.extra.get("warning", "")

    def garbled(self, call):
        """A site's wrapper of qstat answers with a table."""
        if {"--version", "-B", "-Q"} & set(call.arguments):
            return self.qstat(call)
        return Reply("".join(f"{e.id}.{SERVER}  {e.name}  R\n" for e in self.queue.live))

    def entries(self, name):
        number, first, last = re.match(r"([0-9]+)(?:\[([0-9]*)-?([0-9]*)\])?", name).groups()
        span = range(int(first), int(last or first) + 1) if first else None
        return [each for each in self.queue.find(int(number)) if not span or each.slot in span]

    def site(self, call, **server):
        if "-B" in call.arguments:
            return Reply(block(f"Server: {SERVER}", {"default_queue": "workq", **server}))
        queue = {"queue_type": "Execution", "enabled": True, "started": True}
        return Reply(block("Queue: workq", queue))

    def each(self, call, act):
        complaints = ""
        for name in ids_in(call):
            if live := [entry for entry in self.entries(name) if not entry.ended]:
                for entry in live:
                    act(entry)
            else:
                complaints += f"{call.command}: Unknown Job Id {name}\n"
        return Reply(stderr=complaints, status=153 if complaints else 0)

    def qdel(self, call):
        assert call.arguments == ids_in(call), "qdel was given an option, such as one for force"
        return self.each(call, self.queue.cancel)

    def qhold(self, call):
        return self.each(call, self.queue.hold)

    def qrls(self, call):
        return self.each(call, self.queue.release)

    def qsig(self, call):
        name = call.option("-s")
        if name in ("suspend", "resume"):
            return self.each(call, getattr(self.queue, name))
        return self.each(call, lambda entry: self.queue.signal(entry, name.removeprefix("SIG")))

    def qalter(self, call):
        if refused := self.queue.extra.get("refuses"):
            return Reply(stderr=f"{call.command}: Unauthorized Request  {refused}\n", status=159)
        return Reply()

    qmove = qrun = qstop = qstart = qalter

    def pbsnodes(self, call):
        if not call.arguments[0].startswith("-a"):
            return Reply()
        usual = self.queue.extra.get("node_state", "free")
        states = {name: usual if up else "down" for name, up in self.queue.nodes.items()}
        return Reply("".join(self.node(*each) for each in states.items()))


class Pbs(Family):
    """`extra` may also turn on `history`, and hold `unlisted` ids and qsub's `defaults`."""

    def node(self, name, state):
        fields = {"Mom": name, "state": state, "resources_available.ncpus": 16}
        return block(name, fields) + block(f"{name}[0]", fields)

    def rename(self, entry):
        entry.name = entry.extra["line"] = entry.extra["shell"] = "renamed"

    def full(self, call):
        return Reply(stderr="qsub: would exceed queue generic's per-user limit\n", status=38)

    def variables(self, entry):
        own = {"PBS_JOBID": self.name(entry), "PBS_NODEFILE": self.node_file(entry)}
        if entry.slot is None:
            return own
        return own | {"PBS_ARRAY_INDEX": str(entry.slot), "PBS_ARRAY_ID": f"{entry.id}[].{SERVER}"}

    def outage(self, call):
        if "--version" in call.arguments:
            return None
        words = f"{call.command}: cannot connect to server {SERVER} (errno=15010)"
        return Reply("", f"Connection refused\n{words}\n", 255 if call.command == "qstat" else 162)

    def name(self, entry):
        return f"{entry.id}{'' if entry.slot is None else f'[{entry.slot}]'}.{SERVER}"

    def qsub(self, call):
        array = call.option("-J")
        if array and call.option("-r") == "n":
            return Reply(stderr="qsub:  cannot submit non-rerunable Array Job\n", status=2)
        first, last, step = re.match(r"([0-9]+)-([0-9]+):?([0-9]*)", array or "0-0").groups()
        job = self.queue.submit(
            call.stdin,
            name=call.option("-N"),
            slots=array and range(int(first), int(last) + 1, int(step or 1)),
            extra={"line": " ".join(call.arguments), "shell": call.option("-S")},
        )
        return Reply(f"{job}{'[]' if array else ''}.{SERVER}\n", self.warning())

    def qstat(self, call):
        history = self.queue.extra.get("history", False)
        if "--version" in call.arguments:
            return Reply("pbs_version = 23.06.06\n")
        if {"-B", "-Q"} & set(call.arguments):
            defaults = self.queue.extra.get("defaults", "")
            return self.site(
                call, max_array_size=10000, job_history_enable=history,
                default_qsub_arguments=defaults,
            )  # fmt: skip
        finished = "-x" in call.arguments
        if finished and not history:
            return Reply(stderr="qstat: PBS is not configured to maintain job history \n")
        live = {entry.id for entry in self.queue.live}
        if users := call.option("-u"):
            listed = live - set(self.queue.extra.get("unlisted", ()))
            own = [e for e in self.queue.entries if e.id in listed and e.owner in users.split(",")]
            return Reply("".join(self.record(entry, live) for entry in own))

        shown, complaints, status = "", [], 0
        for name in ids_in(call):
            entries = self.entries(name)
            if entries and (finished or entries[0].id in live):
                shown += "".join(self.record(entry, live) for entry in entries)
            elif entries and history:
                hint = "use -x or -H to obtain historical job information"
                complaints, status = [*complaints, f"qstat: {name} Job has finished, {hint}\n"], 35
            else:
                complaints, status = [*complaints, f"qstat: Unknown Job Id {name}\n"], 153
        if "-E" in call.arguments:
            return Reply(shown) if shown else Reply("", complaints[-1], status)
        return Reply(shown, "".join(complaints), status)

    def record(self, entry, live):
        fields = {
            "Job_Name": entry.name,
            "Job_Owner": f"{entry.owner}@{SERVER}",
            "job_state": STATES.get(entry.stage, "X" if entry.id in live else "F"),
            "Hold_Types": "u" if entry.stage is Stage.HELD else "n",
            "Resource_List.select": "1:ncpus=1:mem=1gb",
            "Variable_List": "PBS_O_HOME=/home",
            "Submit_arguments": entry.extra["line"],
            "Shell_Path_List": entry.extra["shell"],
        }
        if entry.node:
            fields |= {"resources_used.cput": "00:00:02", "resources_used.mem": "7164kb"}
            fields["exec_host"] = "+".join(f"{node}/0*2" for node in entry.nodes)
            fields["exec_vnode"] = "+".join(f"({node}[0]:ncpus=2)" for node in entry.nodes)
        if entry.ended and entry.slot is not None and not entry.node:
            fields |= {"comment": "Subjob finished", "Exit_status": 0}
        elif entry.ended:
            fields["substate"] = 91 if entry.cancelled else 93 if entry.exit_code else 92
            if entry.node:
                fields["Exit_status"] = 256 + entry.signal if entry.signal else entry.exit_code
        return block(f"Job Id: {self.name(entry)}", fields)
