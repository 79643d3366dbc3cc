"""Having the kernel kill a child's process group when this process dies.

It needs no help from the child, which may be stopped, hung on a mount or in a busy loop.
PR_SET_PDEATHSIG would not do, since it follows the short-lived thread that starts a child.
"""

import fcntl
import os
import signal


class Lifeline:
    """A pipe that is never written to, so that its only event is the closing of our end."""

    def __init__(self) -> None:
        self.for_the_child, ours = os.pipe()  # The child has only to keep it open.
        # We keep the child's end too, so that what a dead child has left behind is still killed.
        self._open = [ours, self.for_the_child]

    def tie_to(self, group: int) -> None:
        fcntl.fcntl(self.for_the_child, fcntl.F_SETOWN, -group)
        fcntl.fcntl(self.for_the_child, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self.for_the_child, fcntl.F_SETFL, os.O_ASYNC)

    def cut(self) -> None:
        """Kills the group now. It may be called again."""
        while self._open:
            os.close(self._open.pop(0))
