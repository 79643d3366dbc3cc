from jobd.conformance import Reply, Stage, StandIn

WORDS = {
    Stage.QUEUED: "WAIT",
    Stage.HELD: "HOLD",
    Stage.RUNNING: "RUN",
    Stage.SUSPENDED: "STOP",
    Stage.LEAVING: "DYING",
    Stage.ENDED: "DONE",
    Stage.STRANGE: "MOVING",  # Any word that the driver does not know.
}


class Mine(StandIn):
    submit_command, list_command, cancel_command = "mysub", "mystat", "mydel"

    def variables(self, entry):
        return {"MY_SLOT": str(entry.slot), "MY_NODE": entry.node}

    def outage(self, call):
        return Reply(stderr=f"{call.command}: cannot reach the server\n", status=2)

    def allowed(self, name):
        return "".join(name.split())  # This system refuses white space in names.

    def mysub(self, call):
        slots = range(int(call.option("--count")))
        job = self.queue.submit(call.stdin, name=call.option("--name"), slots=slots)
        return Reply(f"{job}\n")

    def mystat(self, call):
        rows = (f"{e.id}.{e.slot} {e.uid} {WORDS[e.stage]} {e.name}\n" for e in self.queue.entries)
        return Reply("".join(rows))

    def mydel(self, call):
        for target in call.arguments:
            for entry in self.queue.find(*map(int, target.split("."))):
                self.queue.cancel(entry)
        return Reply()
