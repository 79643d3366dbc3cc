"""The manual's stand-in, with a difference each."""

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


class Broken(Mine):
    def mystat(self, call):
        raise LookupError("a slip of the author's")
