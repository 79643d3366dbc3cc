"""The options that Torque's commands take, and how it shows jobs, nodes and ends."""

import re

from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Ending, Outcome
from jobd.drivers.directives import gpu_type, mebibytes
from jobd.drivers.pbsfamily import options, replies, states
from jobd.drivers.pbsfamily.dialect import ONE_BY_ONE, Dialect, Fields, Inquiry, Options
from jobd.drivers.printed import size
from jobd.wire.placeholders import INDEX, escape, variable
from jobd.wire.terms import Resources
from jobd.wire.views import Node

_DELETED = 256 + 15  # Its shell died of qdel's SIGTERM.
_OWN_CODES = {
    -4: (Ending.NODE_FAILURE, "Torque was restarted on its node"),
    -8: (Ending.FAILED, "the node could not start its shell; jobs_dir may not be shared with it"),
    -9: (Ending.FAILED, "the node could not open its output"),
    -10: (Ending.OUT_OF_MEMORY, "it went over its memory"),
    -11: (Ending.TIME_LIMIT, "it went over its walltime"),
    -12: (Ending.TIME_LIMIT, "it went over its cput"),
}
_ELEMENT = re.compile(r"<([^<>/\s]+)>(.*?)</\1>", re.DOTALL)


def _shape(given: Options, wanted: Resources) -> Options:
    given = dict(given)
    if rival := next((key for key in ("-l procs", "-L") if key in given), None):
        sizes = "--nodes, --tasks, --cpus, --memory or --gpus"
        raise ValueError(f"{rival} cannot be used with {sizes}")
    if wanted.nodes or wanted.tasks or wanted.cpus or wanted.gpus:
        nodes, parts = given.get("-l nodes", ""), []
        # A type of GPU is a property that the site gives to its nodes.
        kind = wanted.gpu_type and gpu_type(wanted.gpu_type)
        added = f":{kind}" if kind and kind not in nodes.split(":") else ""
        for count, tasks in options.spread(nodes, wanted):
            cpus = tasks * options.cpus_of_a_task(nodes, "ppn", wanted) if tasks else wanted.cpus
            values = {"ppn": cpus, "gpus": wanted.gpus}
            parts.append(options.resized("nodes", nodes or "1", count, values) + added)
        given["-l nodes"] = "+".join(parts)
    if wanted.memory:
        # Torque's `mem` is for the whole job. Each part of `nodes` is a count or a host's name.
        parts = given.get("-l nodes", "1").split("+")
        count = sum(replies.number(part.partition(":")[0]) or 1 for part in parts)
        given["-l mem"] = f"{mebibytes(wanted.memory * count)}mb"
    return given


def _output_path(path: str, array: bool) -> str:
    parts = re.split(r"\$(\{\w+\}|\w+)", path)  # Text, a name, text, and so on.
    path = "".join(variable(p.strip("{}")) if at % 2 else escape(p) for at, p in enumerate(parts))
    return f"{path}-{INDEX}" if array else path


def _jobs(text: str) -> list[tuple[str, Fields]]:
    """From `qstat -x`, which no XML parser would take, since it leaves `&` as it is.

    It turns `<` in a value into another byte, so no job can forge a tag. The plain form could
    not promise that: it prints line breaks raw.
    """
    if text and not re.search(r"(</Data>|<Data ?/>)\s*\Z", text):
        raise DriverError(f"qstat's answer is not whole XML: it ends in {text[-80:]!r}")
    jobs = [_flattened(body) for body in re.findall(r"<Job>(.*?)</Job>", text, re.DOTALL)]
    if len(jobs) != text.count("<Job>") or not all("Job_Id" in job for job in jobs):
        raise DriverError("cannot understand a job in qstat's answer")
    return [(job["Job_Id"], job) for job in jobs]


def _flattened(xml: str, prefix: str = "") -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, body in _ELEMENT.findall(xml):
        if "<" in body:
            fields |= _flattened(body, f"{prefix}{name}.")
        else:
            fields[prefix + name] = body.replace("\x0e", "<")
    return fields


def _outcome(job: Fields, claimed: bool) -> Outcome | None:
    status = replies.number(job.get("exit_status"))
    if status is None:
        return None if claimed or "exec_host" in job else Outcome(Ending.CANCELLED)
    outcome = states.outcome(status, _OWN_CODES, claimed, replies.usage(job))
    return replace(outcome, ending=Ending.CANCELLED) if status == _DELETED else outcome


def _node(name: str, fields: Fields) -> Node:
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


def _slots_in(jobs: str) -> int:
    """From a list such as `0-1,3/41.head,2/42.head`."""
    spans = re.findall(r"(?:^|,) *([0-9]+)(?:-([0-9]+))?(?=[,/])", jobs)
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


TORQUE = Dialect(
    name="Torque",
    driver="torque",
    letters="a:A:b:c:C:d:D:e:EfF:hi:Ij:J:k:K:l:L:m:M:nN:o:p:P:q:r:S:t:T:u:v:Vw:W:Xxz",
    reserved=options.reserved(
        ("-t", options.ARRAYS),
        ("-d, -D, -w", options.DIRECTORY),
        ("-F", "give the arguments with the command"),
        ("-J", "the server chooses the job's id"),
        ("-P", options.OWNER),
        ("-x", options.TERMINAL),
    ),
    shape=_shape,
    site_refused=lambda done: "qsub: submit filter returned an error code" in done.stderr,
    has_defaults=False,
    reads_variables=False,
    first_resource_stands=False,
    needs_listed_variables=False,
    node_variables=frozenset({"HOME", "LOGNAME", "USER", "SHELL", "ENVIRONMENT"}),
    umask_base=10,
    array_option="-t",
    array_notice=(
        "on Torque each job of an array has an id of its own, with no [INDEX] in it; use"
        " $PBS_ARRAYID for the index, and jobd cancel or --after for the whole array"
    ),
    index_separator="-",
    indexed_names=True,
    index_variable="PBS_ARRAYID",
    output_path=_output_path,
    keeps_spool_names=False,
    listing=lambda owners: ["-x"],  # Its -u would turn the answer into a table.
    inquiries=lambda history: [Inquiry(["-x"], ONE_BY_ONE)],
    jobs=_jobs,
    # The server's own words, which vary with its version, or qstat's when it has none.
    denial=(
        r"(?m)^qstat: (?:Unknown Job Id(?: Error)?|Error \(15001 - [^)]*\) getting status of job)"
        r" +([0-9]\S*)$"
    ),
    fixed_mark="submit_args",
    final_states=frozenset("C"),
    outcome=_outcome,
    kill_delay=2,
    watches_root=True,
    list_nodes="-a",
    resume_node="-c",
    note_on_node="-N",
    node=_node,
    node_form="%s",
)
