"""Reading what qconf, qhost and qstat say of the cluster itself."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from msgspec import Struct

from jobd.drivers.contract import DriverError
from jobd.drivers.gridengine.replies import document
from jobd.drivers.printed import count, seconds, size
from jobd.host.commands import Completed
from jobd.wire.limits import MAX_ARRAY_SIZE
from jobd.wire.views import Node, Queue


class Shell(NamedTuple):
    """How a queue starts scripts."""

    heeds_first_line: bool
    path: str


class Site(Struct, frozen=True):
    """What matters of the configuration. The defaults serve until it has been read."""

    max_array: int = 1
    notify: float = 60  # The shortest time that a queue allows between its warning and SIGKILL.
    accounting_lag: float = math.inf
    shells: dict[str, Shell | None] = {}  # By queue. None where its hosts differ.
    login_shells: tuple[str, ...] = ()
    reruns: bool = True  # After exit 99.
    honours_group: bool = False
    has_prolog: bool = False  # Or an epilog.

    def shells_in(self, queue: str | None) -> set[Shell | None]:
        """Those that a job may meet."""
        return {self.shells[queue]} if queue and queue in self.shells else {*self.shells.values()}


def read_site(configuration: str, queues: str) -> Site:
    """From `qconf -sconf` and `qconf -sq '*'`."""
    values = _settings(configuration)
    reporting = dict(re.findall(r"(\w+)=([^\s,]+)", values.get("reporting_params", "")))
    flush = reporting.get("accounting_flush_time", reporting.get("flush_time", "15"))
    accounting = reporting.get("accounting", "true").lower() == "true"
    by_queue = _queue_settings(queues)
    scripts = (v.get(k, "none") for v in (values, *by_queue.values()) for k in ("prolog", "epilog"))
    try:
        notices = [_seconds(each["notify"]) for each in by_queue.values()]
        return Site(
            max_array=int(values["max_aj_tasks"]) or MAX_ARRAY_SIZE,
            notify=min(notices, default=Site().notify),
            accounting_lag=2 * _seconds(flush) + 0.5 if accounting else math.inf,
            shells={name: _shell(each, values) for name, each in by_queue.items()},
            login_shells=tuple(re.findall(r"[^\s,]+", values.get("login_shells", ""))),
            reruns=not _is_set("FORBID_RESCHEDULE", values.get("qmaster_params", "")),
            honours_group=_is_set("USE_QSUB_GID", values.get("execd_params", "")),
            has_prolog=any(script.strip().lower() != "none" for script in scripts),
        )
    except KeyError as error:
        raise DriverError(f"cannot find {error} in what qconf shows") from None


def _shell(queue: dict[str, str], cluster: dict[str, str]) -> Shell | None:
    mode, path = (queue.get(key, "").strip() for key in ("shell_start_mode", "shell"))
    if mode.lower() == "none":
        mode = cluster.get("shell_start_mode", "").strip()
    return Shell(mode == "unix_behavior", path) if path and "[" not in mode + path else None


def _is_set(name: str, parameters: str) -> bool:
    return re.search(rf"(?i)(^|[\s,;]){name}(=(1|true))?($|[\s,;])", parameters) is not None


def read_nodes(done: Completed) -> list[Node]:
    """From `qhost -q -xml`."""
    hosts = document(done, "qhost").iterfind("host")
    return [_node(host) for host in hosts if host.get("name") != "global"]


def _node(host: Element) -> Node:
    values = _named(host, "hostvalue")
    queues = {each.get("name", ""): _named(each, "queuevalue") for each in host.iterfind("queue")}
    states = [queue.get("state_string", "") for queue in queues.values()]
    silent = values.get("load_avg", "-") == "-" or any("u" in state for state in states)
    closed = all(set(state) & set("dDsSCEco") for state in states)
    return Node(
        name=host.get("name", ""),
        state="down" if silent else "drained" if closed else "up",
        native_state="".join(sorted(set("".join(states)))) or "ok",
        cpus=count(values.get("num_proc")),
        cpus_used=sum(int(queue.get("slots_used", 0)) for queue in queues.values()),
        memory_bytes=size(values.get("mem_total")) or None,
        queues=tuple(queues),
    )


def read_queues(done: Completed, configuration: str) -> Iterator[Queue]:
    """From `qstat -g c -xml` and `qconf -sq '*'`."""
    settings = _queue_settings(configuration)
    for summary in document(done, "job_info").iter("cluster_queue_summary"):
        name = summary.findtext("name", "")
        total, used, closed = (
            int(summary.findtext(field, "0")) for field in ("total", "used", "manual_intervention")
        )
        limit = _seconds(settings.get(name, {}).get("h_rt", "INFINITY"))
        yield Queue(
            name=name,
            accepting=True,  # Jobs wait in the cluster, and not in a queue.
            starting=closed < total,
            cpus=total,
            cpus_used=used,
            time_limit_seconds=limit if limit < math.inf else None,
        )


def _named(parent: Element, tag: str) -> dict[str, str]:
    return {each.get("name", ""): each.text or "" for each in parent.iterfind(tag)}


def _settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) +(.*)$", text.replace("\\\n", ""), re.MULTILINE))


def _queue_settings(text: str) -> dict[str, dict[str, str]]:
    queues = map(_settings, re.split("^(?=qname )", text, flags=re.MULTILINE))
    return {queue["qname"]: queue for queue in queues if "qname" in queue}


def _seconds(text: str) -> float:
    """From `[[HH:]MM:]SS` or `INFINITY`, which exceptions for some hosts may follow."""
    first = ":".join(part or "0" for part in text.partition(",")[0].split(":"))
    if (found := math.inf if first.upper() == "INFINITY" else seconds(first)) is None:
        raise DriverError(f"cannot understand the time {text!r} that qconf shows")
    return found
