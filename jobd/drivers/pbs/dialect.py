"""The options that PBS's commands take, and how it shows nodes and records an end."""

import re

from jobd.drivers.contract import Ending, Outcome
from jobd.drivers.directives import gpu_type, mebibytes
from jobd.drivers.pbsfamily import options, replies, states
from jobd.drivers.pbsfamily.dialect import ONE_BY_ONE, Dialect, Fields, Inquiry, Options
from jobd.drivers.printed import size
from jobd.wire.placeholders import INDEX, escape
from jobd.wire.terms import Resources
from jobd.wire.views import Node

_DELETED = "91"  # A substate.
_HOOK_ERROR = 15136 % 256  # qsub exits with the server's error number.
_OWN_CODES = {
    -4: (Ending.NODE_FAILURE, "PBS was restarted on its node"),
    -10: (Ending.FAILED, "its owner has no valid account on the node"),
    -14: (Ending.NODE_FAILURE, "one of its nodes failed"),
    -17: (Ending.FAILED, "a hook on the node rejected it"),
    -19: (Ending.FAILED, "a hook on the node deleted it"),
    -20: (Ending.NODE_FAILURE, "the server lost its node"),
    -24: (Ending.FAILED, "it used more CPUs than it asked for"),
    -25: (Ending.FAILED, "it used more CPUs than it asked for"),
    -26: (Ending.OUT_OF_MEMORY, "it went over its vmem"),
    -27: (Ending.OUT_OF_MEMORY, "it went over its mem"),
    -28: (Ending.TIME_LIMIT, "it went over its cput"),
    -29: (Ending.TIME_LIMIT, "it went over its walltime"),
}
# Text with one value to a line, since one job's odd value can spoil the whole of a JSON answer.
_IN_FULL = ("-f", "-w", "-t")
# Beside `select`, qsub takes these only inside it.
_PER_CHUNK = ("ncpus", "mem", "ngpus", "vmem", "mpiprocs", "ompthreads")


def shape(given: Options, wanted: Resources, gpu_type_resource: str = "gpu_type") -> Options:
    given = dict(given)
    # The server has already turned a submitted job's `nodes` into a `select`.
    if "-l select" not in given and "-l nodes" in given:
        why = "write it as -l select, or leave out --nodes, --tasks, --cpus, --memory and --gpus"
        raise ValueError(f"jobd cannot add to -l nodes={given['-l nodes']}; {why}")
    values = {name: given.pop(f"-l {name}", None) for name in _PER_CHUNK}
    asked = {
        "ncpus": wanted.cpus,
        "mem": wanted.memory and f"{mebibytes(wanted.memory)}mb",
        "ngpus": wanted.gpus,
        gpu_type_resource: wanted.gpu_type and gpu_type(wanted.gpu_type),
    }
    values |= {name: str(value) for name, value in asked.items() if value}
    select, parts = given.get("-l select", ""), []
    cpus = options.cpus_of_a_task(select, "ncpus", wanted)
    for count, tasks in options.spread(select, wanted):
        ranks = {"ncpus": tasks * cpus, "mpiprocs": tasks, "ompthreads": cpus} if tasks else {}
        parts.append(options.resized("select", select or "1", count, values | ranks))
    given["-l select"] = "+".join(parts)
    if (wanted.nodes or 1) > 1:
        # Left to itself, PBS may put every chunk on one node.
        others = given.get("-l place", "").split(":")
        kept = [word for word in others if not re.fullmatch("|free|pack|v?scatter", word)]
        given["-l place"] = ":".join(["scatter", *kept])
    return given


def _outcome(job: Fields, claimed: bool) -> Outcome | None:
    deleted = job.get("substate") == _DELETED
    if job.get("comment", "").startswith("Subjob "):
        # No record of it was kept, so PBS shows the array's fields, exit status and all.
        unstarted = deleted and job["job_state"] == "F" and not claimed
        return Outcome(Ending.CANCELLED, message="its array was deleted") if unstarted else None
    status, usage = replies.number(job.get("Exit_status")), replies.usage(job)
    if deleted and status not in _OWN_CODES:
        by = re.search(r"terminated (by \S+)", job.get("comment", ""))
        return Outcome(Ending.CANCELLED, message=f"deleted {by[1]}" if by else None, usage=usage)
    return None if status is None else states.outcome(status, _OWN_CODES, claimed, usage)


def _node(name: str, fields: Fields) -> Node:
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


def _inquiries(history: bool) -> list[Inquiry]:
    # -E makes one request of them all, but passes over unknown ids in silence.
    together = [Inquiry((*_IN_FULL, "-x", "-E"))] if history else []
    return [*together, Inquiry(_IN_FULL, ONE_BY_ONE)]


PBS = Dialect(
    name="PBS",
    driver="pbs",
    letters="a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:P:q:r:R:S:u:v:VW:Xz",
    reserved=options.reserved(
        ("-J, -W max_run_subjobs", options.ARRAYS),
        ("-R", options.OUTPUT),
        ("-W block", options.NEEDS_ID),
        ("-W sandbox", options.DIRECTORY),
    ),
    shape=shape,
    site_refused=lambda done: done.status == _HOOK_ERROR,
    has_defaults=True,
    reads_variables=True,
    first_resource_stands=True,
    needs_listed_variables=True,
    node_variables=frozenset(
        {"HOME", "LOGNAME", "USER", "SHELL", "ENVIRONMENT", "TMPDIR", "NCPUS", "OMP_NUM_THREADS"}
    ),
    umask_base=8,
    array_option="-J",
    array_notice=None,
    index_separator=".",
    indexed_names=False,
    index_variable="PBS_ARRAY_INDEX",
    output_path=lambda path, array: (
        escape(path).replace("^array_index^", INDEX) if array else escape(path)
    ),
    keeps_spool_names=True,
    listing=lambda owners: [*_IN_FULL, "-u", ",".join(owners)],
    inquiries=_inquiries,
    jobs=lambda text: replies.blocks(text, "Job Id: "),
    denial=r"(?m)^qstat: (?:Unknown Job Id (?=\S+$)|(?=\S+ Job has finished, ))([0-9]\S*)",
    fixed_mark=None,  # The owner can set even Submit_arguments.
    final_states=frozenset("FX"),
    outcome=_outcome,
    kill_delay=10,
    watches_root=False,
    list_nodes="-av",
    resume_node="-r",
    note_on_node="-C",
    node=_node,
    node_form="(%s)",
)
