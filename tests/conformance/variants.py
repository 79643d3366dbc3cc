"""The manual's stand-in, with a difference each."""

from jobd.conformance import Feature, Reply
from tests.conformance.standin import Mine


class AnyName(Mine):
    def allowed(self, name):
        return name


class Forgetful(Mine):
    def mystat(self, call):
        everything, self.queue.entries = self.queue.entries, self.queue.live
        reply = super().mystat(call)
        self.queue.entries = everything
        return reply


class Complete(Mine):
    """It stages all that is optional."""

    features = tuple(Feature)
    other_commands = ("mynodes",)
    sleeps_when_full = True

    def variables(self, entry):
        return super().variables(entry) | {"MY_NODES": ",".join(entry.nodes)}

    def mynodes(self, call):
        nodes = self.queue.nodes.items()
        return Reply("".join(f"{name} {'up' if up else 'down'}\n" for name, up in nodes))

    def garbled(self, call):
        return Reply(self.mystat(call).stdout.replace(" ", "|"))

    def full(self, call):
        return Reply(stderr="the queue is full; waiting\n")


class Broken(Mine):
    def mystat(self, call):
        raise LookupError("a slip of the author's")
