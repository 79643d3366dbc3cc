"""Torque's commands, as the source of version 6 has them. No real server has confirmed this."""

from jobd.conformance import Reply, Stage
from tests.drivers.pbs.standin import SERVER, STATES, Family, block, ids_in


def element(name, value):
    if isinstance(value, dict):
        return f"<{name}>{''.join(element(*field) for field in value.items())}</{name}>"
    # This is all the escaping that there is.
    return f"<{name}>{str(value).replace('<', chr(14))}</{name}>"


class Torque(Family):
    """`extra` in the queue may say that it `forgets` ended jobs, as with `keep_completed = 0`,
    or that it was built with `shell_use_argv`.
    """

    def node(self, name, state):
        jobs, status = "0-1,3/41.head,2/42.head", "opsys=linux,physmem=2048kb,ncpus=8"
        return block(
            name, {"state": state, "np": 8, "note": "new disk", "jobs": jobs, "status": status}
        )

    def full(self, call):
        words = "Maximum number of jobs already in queue for user MSG=total number of jobs"
        return Reply(stderr=f"qsub: submit error ({words})\n", status=1)

    def variables(self, entry):
        return {"PBS_JOBID": f"{entry.id}.{SERVER}", "PBS_NODEFILE": self.node_file(entry)}

    def outage(self, call):
        if "--version" in call.arguments:
            return None
        words = f"cannot connect to server {SERVER} (errno=111) Connection refused"
        return Reply(stderr=f"Unable to communicate\n{call.command}: {words}\n", status=111)

    def qsub(self, call):
        assert "-f" not in call.arguments, "to Torque, that asks for a fault-tolerant job"
        line = " ".join(call.arguments)
        # The simulated node gives a script's path to the program on its first line.
        shell = f"#!{call.option('-S')}\n" if self.queue.extra.get("shell_use_argv") else ""
        job = self.queue.submit(shell + call.stdin, name=call.option("-N"), extra={"line": line})
        return Reply(f"{job}.{SERVER}\n", self.warning())

    def qstat(self, call):
        if "--version" in call.arguments:
            return Reply(stderr="Version: 6.1.3\nCommit: 0000000\n")
        if {"-B", "-Q"} & set(call.arguments):
            return self.site(call)
        if "-w" in call.arguments:
            return Reply(stderr="qstat: invalid option -- 'w'\n", status=2)
        known = self.queue.live if self.queue.extra.get("forgets") else self.queue.entries
        if not ids_in(call):
            return Reply(self.document(known))
        shown = complaints = ""
        for name in ids_in(call):
            if found := [entry for entry in self.entries(name) if entry in known]:
                shown += self.document(found)
            else:
                complaints += f"qstat: Unknown Job Id Error {name}\n"
        return Reply(shown, complaints, 153 if complaints else 0)

    def document(self, entries):
        jobs = "".join(element("Job", self.fields(entry)) for entry in entries)
        return f'<?xml version="1.0"?>\n<Data>{jobs}</Data>\n'

    def fields(self, entry):
        fields = {
            "Job_Id": f"{entry.id}.{SERVER}",
            "Job_Name": entry.name,
            "Job_Owner": f"{entry.owner}@{SERVER}",
            "job_state": STATES.get(entry.stage, "C"),
            "Hold_Types": "u" if entry.stage is Stage.HELD else "n",
            "Resource_List": {"nodes": "2:ppn=1:fast"},
            "Variable_List": "PBS_O_HOME=/home",
            "submit_args": entry.extra["line"],
        }
        if entry.node:
            fields["exec_host"] = "+".join(f"{node}/0-1,3" for node in entry.nodes)
            fields["resources_used"] = {"cput": "00:00:02", "mem": "7164kb"}
        if entry.node and entry.ended:
            signal = 15 if entry.cancelled else entry.signal
            fields["exit_status"] = 256 + signal if signal else entry.exit_code
        return fields
