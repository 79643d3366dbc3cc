"""Reading condor_status, which has an ad for each slot of each machine that reports."""

from collections import defaultdict
from collections.abc import Container, Iterable

from jobd.drivers.contract import Health, NodeHealth
from jobd.drivers.htcondor.ads import Ad
from jobd.wire.views import Node

ATTRIBUTES = (
    "Machine,Name,MyAddress,State,Cpus,TotalCpus,TotalMemory,Draining,DrainReason,Offline,"
    "JobId,RemoteUser"
)


class Machines:
    def __init__(self, slots: Iterable[Ad]) -> None:
        self._slots: defaultdict[str, list[Ad]] = defaultdict(list)
        for slot in slots:
            if machine := slot.text("Machine"):
                self._slots[machine].append(slot)

    def nodes(self) -> list[Node]:
        return [_node(name, slots) for name, slots in sorted(self._slots.items())]

    def startds(self, machine: str) -> list[str]:
        """One slot's name for each daemon on it, which is how commands address them."""
        slots = self._slots.get(machine, ())
        names = {slot.text("MyAddress"): slot.text("Name") for slot in reversed(slots)}
        return list(filter(None, names.values()))

    def health(self, machine: str, gone: Container[tuple[str | None, str]]) -> NodeHealth:
        """Up once it has reported without the jobs that are `gone`, by their ids and owners.

        A silent machine's last ads linger, and then the collector drops them.
        """
        jobs = [
            (slot.text("JobId"), (slot.text("RemoteUser") or "").partition("@")[0])
            for slot in self._slots.get(machine, ())
            if not slot.whole("Offline")
        ]
        has_let_go = jobs and not any(job in gone for job in jobs)
        return NodeHealth(machine, Health.UP if has_let_go else Health.DOWN)


def _node(name: str, slots: list[Ad]) -> Node:
    states = {slot.text("State") or "Unknown" for slot in slots}
    busy = [slot for slot in slots if slot.text("State") in ("Claimed", "Preempting")]
    draining = "Drained" in states or any(slot.whole("Draining") for slot in slots)
    offline = all(slot.whole("Offline") for slot in slots)
    memory = slots[0].whole("TotalMemory")
    return Node(
        name=name,
        # "Owner" means that the machine's own policy takes no jobs just now.
        state="down" if offline else "drained" if draining or states == {"Owner"} else "up",
        native_state=",".join(sorted(states)),
        reason=next(filter(None, (slot.text("DrainReason") for slot in slots)), None),
        cpus=slots[0].whole("TotalCpus"),
        cpus_used=sum(slot.whole("Cpus") or 0 for slot in busy),
        memory_bytes=memory and memory * 2**20,
    )
