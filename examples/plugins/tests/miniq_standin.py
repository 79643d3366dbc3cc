"""miniq's commands, over the conformance suite's simulated queue."""

from jobd.conformance import Call, Entry, Feature, Reply, Stage, StandIn

WORDS = {Stage.QUEUED: "WAIT", Stage.HELD: "WAIT", Stage.ENDED: "DONE", Stage.STRANGE: "ODD"}


class MiniqStandIn(StandIn):
    submit_command, list_command, cancel_command = "mqsub", "mqstat", "mqdel"
    features = (Feature.GARBLED_LISTING,)

    def variables(self, entry: Entry) -> dict[str, str]:
        return {}

    def outage(self, call: Call) -> Reply:
        return Reply(stderr=f"{call.command}: cannot enter the spool\n", status=2)

    def allowed(self, name: str) -> str:
        return "".join(name.split())

    def garbled(self, call: Call) -> Reply:
        return Reply(self.mqstat(call).stdout.replace(" ", "|"))

    def mqsub(self, call: Call) -> Reply:
        return Reply(f"{self.queue.submit(call.stdin, name=call.arguments[0])}\n")

    def mqstat(self, call: Call) -> Reply:
        rows = [(e.id, e.owner, WORDS.get(e.stage, "RUN"), e.name) for e in self.queue.entries]
        return Reply("".join("{} {} {} {}\n".format(*row) for row in rows))

    def mqdel(self, call: Call) -> Reply:
        for job in call.arguments:
            for entry in self.queue.find(int(job)):
                self.queue.cancel(entry)
        return Reply()
