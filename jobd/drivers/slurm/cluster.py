"""Nodes and partitions: reading sinfo and scontrol, and the commands that drain and resume them."""

import re
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Health, Management, NodeHealth, Task
from jobd.drivers.printed import seconds
from jobd.wire.decoding import suggestion
from jobd.wire.directives import single_line
from jobd.wire.views import Node, Queue

NODE_FIELDS = ("%N", "%R", "%T", "%C", "%m", "%E")
QUEUE_FIELDS = ("%P", "%a", "%l", "%C")
_DRAINED = ("drain", "fail", "inval")


def nodes(text: str, separator: str) -> list[Node]:
    found: dict[str, Node] = {}
    for name, partition, state, cpus, memory, reason in _rows(text, separator, len(NODE_FIELDS)):
        used, total = _cpus(cpus)
        drained = state.startswith((*_DRAINED, "maint"))
        down = "*" in state or state.startswith(("down", "unk", "future"))
        node = found.get(name) or Node(
            name=name,
            state="down" if down else "drained" if drained else "up",
            native_state=state,
            reason=None if reason == "none" else reason,
            cpus=total,
            cpus_used=used,
            memory_bytes=int(memory) << 20 if memory.isdigit() else None,
        )
        found[name] = replace(node, queues=(*node.queues, partition))
    return list(found.values())


def health(text: str) -> list[NodeHealth]:
    """From `scontrol --oneliner show node`. A node's comment can hold line breaks."""
    found = []
    noise, *records = re.split("^(?=NodeName=)", text, flags=re.MULTILINE)
    for record in records:
        # The first of each wins, since free text comes last.
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", record)))
        if not fields.keys() >= {"State", "BootTime"}:
            raise DriverError(f"cannot understand scontrol's record of a node: {record[:200]!r}")
        state = _health(set(fields["State"].split("+")), record.partition(" Reason=")[2])
        booted_at = float(fields["BootTime"]) if fields["BootTime"].isdecimal() else None
        found.append(NodeHealth(fields["NodeName"], state, fields.get("NodeHostName"), booted_at))
    if not found and noise.strip() not in ("", "No nodes in the system"):
        raise DriverError(f"cannot understand scontrol's list of nodes: {noise[:200]!r}")
    return found


def _health(flags: set[str], reason: str) -> Health:
    if "POWERED_DOWN" in flags or ("POWERING_UP" in flags and "REBOOT_ISSUED" not in flags):
        return Health.UP  # It is off, or was a moment ago, so nothing is left on it.
    if flags & {"DOWN", "NOT_RESPONDING", "UNKNOWN", "FUTURE"} or "*" in "".join(flags):
        return Health.DOWN
    # The reason can outlast a resume, and from 25.05 the job's id follows it.
    if "DRAIN" in flags and "Kill task failed" in reason:
        return Health.COULD_NOT_KILL
    # As it begins to power a node down, Slurm forgets whether the node was answering.
    return Health.UNKNOWN if "POWERING_DOWN" in flags else Health.UP


def queues(text: str, separator: str) -> list[Queue]:
    found = []
    for name, state, limit, cpus in _rows(text, separator, len(QUEUE_FIELDS)):
        used, total = _cpus(cpus)
        found.append(
            Queue(
                name=name.removesuffix("*"),
                accepting=state in ("up", "down"),
                starting=state in ("up", "drain"),
                native_state=state,
                default=name.endswith("*"),
                cpus=total,
                cpus_used=used,
                time_limit_seconds=seconds(limit),
            )
        )
    return found


def _rows(text: str, separator: str, width: int) -> Iterator[list[str]]:
    """Every field ends with the separator, since a node's reason can hold a line break."""
    *words, rest = text.split(separator)
    if rest.strip() or len(words) % width:
        raise DriverError(f"cannot understand sinfo's answer, which ends in {text[-80:]!r}")
    for start in range(0, len(words), width):
        yield [word.strip() for word in words[start : start + width]]


def _cpus(text: str) -> tuple[int | None, int | None]:
    """Those in use and all, from `ALLOCATED/IDLE/OTHER/TOTAL`."""
    counts = text.split("/")
    return (int(counts[0]), int(counts[-1])) if all(map(str.isdigit, counts)) else (None, None)


def require(what: str, names: Sequence[str], known: Collection[str]) -> None:
    """scontrol passes over some unknown names in silence, and takes `ALL` for every node."""
    for name in names:
        if name not in known:
            raise DriverError(f"Slurm has no {what} {name!r}{suggestion(name, known)}")


def node_updates(order: Management, listed: Sequence[Node]) -> list[list[str]]:
    """The arguments of each `scontrol update`. Raises ValueError or DriverError."""
    states = {node.name: node.native_state for node in listed}
    require("node", order.names, states)
    if order.task is not Task.RESUME_NODE:
        state, done = ("DOWN", "given up") if order.task is Task.DEAD_NODE else ("DRAIN", "drained")
        reason = single_line("reason", order.reason or f"{done} through jobd")
        # scontrol takes off one pair of quotes, which would otherwise be the text's own.
        return [[f"NodeName={','.join(order.names)}", f"State={state}", f'Reason="{reason}"']]
    # Resuming a node that is in service is an error to Slurm.
    names = [name for name in order.names if states[name].startswith(("down", *_DRAINED))]
    return [[f"NodeName={','.join(names)}", "State=RESUME"]] if names else []


def queue_updates(order: Management, listed: Sequence[Queue]) -> list[list[str]]:
    require("partition", order.names, [each.name for each in listed])
    # Slurm's own DRAIN is the opposite: it starts the jobs that it has, and takes no more.
    state = "DOWN" if order.task is Task.DRAIN_QUEUE else "UP"
    return [[f"PartitionName={name}", f"State={state}"] for name in order.names]
