"""The options that Torque's commands take.

Jobs are never packed. Torque makes an array's jobs in the background after qsub has returned, so
a slot that is missing from a listing might be yet to come.
"""

import re
from collections.abc import Sequence

from jobd.drivers.pbsfamily import node, replies
from jobd.drivers.pbsfamily.dialect import Fields
from jobd.drivers.pbsfamily.driver import ONE_BY_ONE, FamilyDriver, Inquiry
from jobd.drivers.printed import size
from jobd.drivers.torque.dialect import TORQUE
from jobd.wire.views import Node


class TorqueDriver(FamilyDriver):
    dialect = TORQUE
    locating_variables = ("PBS_DEFAULT", "PBS_SERVER")
    dropped_variables = node.ENCLOSING
    list_nodes = "-a"

    def submit_options(self, count: int) -> list[str]:
        return ["-r", "n"]

    def listing(self, owners: Sequence[str]) -> list[str]:
        return ["-x"]  # Its -u would turn the answer into a table.

    def inquiries(self) -> list[Inquiry]:
        return [Inquiry(["-x"], ONE_BY_ONE)]

    def node(self, name: str, fields: Fields) -> Node:
        memory = re.search(r"\bphysmem=(\w+)", fields.get("status", ""))
        return Node(
            name=name,
            state=replies.node_state(fields),
            native_state=fields.get("state", ""),
            reason=fields.get("note") or None,
            cpus=replies.number(fields.get("np")),
            cpus_used=_slots_in(fields.get("jobs", "")),
            memory_bytes=size(memory[1] if memory else None),
        )

    def node_options(self, drain: bool, reason: str) -> list[str]:
        return ["-o" if drain else "-c", "-N", reason]


def _slots_in(jobs: str) -> int:
    """From a list such as `0-1,3/41.head,2/42.head`."""
    spans = re.findall(r"(?:^|,) *([0-9]+)(?:-([0-9]+))?(?=[,/])", jobs)
    return sum(int(last or first) - int(first) + 1 for first, last in spans)
