"""The options that PBS's commands take."""

from collections.abc import Sequence

from jobd.drivers.contract import Submission
from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily import node, replies
from jobd.drivers.pbsfamily.dialect import Fields
from jobd.drivers.pbsfamily.driver import ONE_BY_ONE, FamilyDriver, Inquiry
from jobd.drivers.printed import size
from jobd.wire.views import Node

# Text with one value to a line, since one job's odd value can spoil the whole of a JSON answer.
_IN_FULL = ("-f", "-w", "-t")


class PbsDriver(FamilyDriver):
    dialect = PBS
    locating_variables = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT", "PBS_EXEC")
    dropped_variables = (*node.ENCLOSING, "TMPDIR")
    list_nodes = "-av"

    async def version(self) -> str:
        name = await super().version()
        return f"{name}, {'with' if self.site.current.history else 'without'} job history"

    def max_array(self) -> int:
        return self.site.current.max_array

    def setup(self, submission: Submission) -> list[str]:
        return [*super().setup(submission), node.showing_the_array(submission.launches)]

    def submit_options(self, count: int) -> list[str]:
        # An array cannot refuse to be rerun, but a second run finds its claim taken.
        shape = ["-J", f"0-{count - 1}"] if count > 1 else ["-r", "n"]
        # Without -f, a background copy of qsub can queue the job long after we gave up.
        return ["-f", "-k", "oed", *shape]

    def listing(self, owners: Sequence[str]) -> list[str]:
        return [*_IN_FULL, "-u", ",".join(owners)]

    def inquiries(self) -> list[Inquiry]:
        # -E makes one request of them all, but passes over unknown ids in silence.
        history = [Inquiry((*_IN_FULL, "-x", "-E"))] if self.site.current.history else []
        return [*history, Inquiry(_IN_FULL, ONE_BY_ONE)]

    def node(self, name: str, fields: Fields) -> Node:
        return Node(
            name=name,
            state=replies.node_state(fields),
            native_state=fields.get("state", ""),
            reason=fields.get("comment") or None,
            cpus=replies.number(fields.get("resources_available.ncpus")),
            cpus_used=replies.number(fields.get("resources_assigned.ncpus")),
            memory_bytes=size(fields.get("resources_available.mem")),
            queues=(fields["queue"],) if "queue" in fields else (),
        )

    def node_options(self, drain: bool, reason: str) -> list[str]:
        return ["-o" if drain else "-r", "-C", reason]
