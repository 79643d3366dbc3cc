"""Grid Engine's variables as a job sees them: as if it were alone, or in its own array."""

from collections.abc import Sequence

from jobd.jobdirs.records import Launch

SLOT = "JOBD_SGE_SLOT"  # The task that Grid Engine started, whatever the job is told.
SUFFIX = "JOBD_SGE_SUFFIX"  # What follows the id in the name of an output file.
HOSTS = "JOBD_SGE_HOSTS"
HIDDEN = (SLOT, SUFFIX, HOSTS)
# What describes an enclosing job. Grid Engine sets each of these anew.
ENCLOSING = (
    "SGE_*", "JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NHOSTS", "NQUEUES", "NSLOTS", "PE", "PE_HOSTFILE",
    "QUEUE", "REQNAME", "RESTARTED", "TMP", "TMPDIR",
)  # fmt: skip


def of_launch(launch: Launch) -> dict[str, str]:
    # Scripts often begin with `cd $SGE_O_WORKDIR`, and qsub runs in `/`.
    values: dict[str, object] = {"SGE_O_WORKDIR": launch.cwd, "SGE_CWD_PATH": launch.cwd}
    if (index := launch.index) is not None:
        array = launch.array
        values |= {
            "SGE_TASK_ID": index,
            "SGE_TASK_FIRST": array.lowest if array else index,
            "SGE_TASK_LAST": array.highest if array else index,
            "SGE_TASK_STEPSIZE": array.step if array else 1,
            SUFFIX: f".{index}",
        }
    return {name: str(value) for name, value in values.items()}


def on_the_node(launches: Sequence[Launch]) -> list[str]:
    """Lines of shell that name a parallel job's hosts, and hide the native array."""
    hosts = f"""[ -z "${{PE_HOSTFILE-}}" ] || export {HOSTS}="$(cut -d ' ' -f 1 "$PE_HOSTFILE")\""""
    if len(launches) == 1:
        return [hosts]
    hide = [f"SGE_TASK_{part}=undefined" for part in ("ID", "FIRST", "LAST", "STEPSIZE")]
    indices = {launch.index for launch in launches}
    if None in indices or len(indices) < len(launches):
        # Jobs name their files after it, so unrelated ones must not share it.
        hide.insert(0, f"JOB_ID=$JOB_ID.${SLOT}")
    # `qrsh -inherit` needs the true values to reach a job's other nodes.
    hidden = f'[ "$NHOSTS" -gt 1 ] || export {" ".join(hide)}'
    return [hosts, f"export {SLOT}=$SGE_TASK_ID", hidden]


def output_names(merged: bool) -> tuple[str, str]:
    """As Grid Engine names the files in a directory that is given for the output."""
    out, err = (f"{{env:JOB_NAME}}.{kind}{{env:JOB_ID}}{{env:{SUFFIX}}}" for kind in "oe")
    return out, out if merged else err
