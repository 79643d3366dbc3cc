"""How one submission is handed to qsub, and how its frame is to behave."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobd.drivers.batch import covering, job_name, native_name
from jobd.drivers.contract import Submission
from jobd.drivers.gridengine import jobs, variables
from jobd.drivers.gridengine.options import UNFIT_IN_NAMES, Option, is_on, last, time_limit
from jobd.drivers.gridengine.request import GridEngineSettings
from jobd.drivers.gridengine.site import Site
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch

_LAST_TASK = 2**31 - 1
_RUN_AGAIN = 99
_START_UP = 2.0  # Grid Engine's clock starts before the command does, and counts whole seconds.
# The submitter's limits that a command gets, each with the resource that would set it instead.
_LIMITS = {"core": "core", "fsize": "fsize", "nofile": "descriptors", "stack": "stack"}


def slots_for(indices: Sequence[int]) -> list[int] | None:
    """None unless one `-t` gives exactly those numbers."""
    numbers = covering(indices)
    fits = len(numbers) == len(indices) and numbers[0] >= 1 and numbers[-1] <= _LAST_TASK
    return [index - 1 for index in indices] if fits else None


def tasks(submission: Submission) -> list[int]:
    """Each launch's task, or nothing for a job that is no array."""
    count = len(submission.launches)
    return [slot + 1 for slot in submission.slots or (range(count) if count > 1 else ())]


def name(submission: Submission) -> str:
    return native_name(submission, UNFIT_IN_NAMES)


def arguments(submission: Submission, asked: Sequence[Option]) -> list[str]:
    """The command line beats directives and sge_request, so neither can undo any of this."""
    return [
        "-N", name(submission), "-ac", f"{jobs.MARK}={job_name(submission.token)}",
        "-r", "y" if is_on(asked, "r") else "n", "-notify", "-sync", "n", "-now", "n", "-b", "n",
        "-S", "/bin/sh", "-C", "#$", "-wd", "/", "-j", "y", "-o", "/dev/null",
    ]  # fmt: skip


def array_arguments(submission: Submission) -> list[str]:
    if not (numbers := tasks(submission)):
        return []
    # A job that was cancelled just now leaves a gap, whose task finds nothing to run.
    span = covering(numbers)
    step = f":{span.step}" if span.step > 1 else ""
    limit = ["-tc", str(submission.most_running)] if submission.most_running else []
    return ["-t", f"{span[0]}-{span[-1]}{step}", *limit]


def merged(submission: Submission) -> Submission:
    """Carries out `-j y`, also where the output is jobd's own log."""

    def joined(launch: Launch) -> Launch:
        log = submission.layout.log(launch.job, launch.attempt, "err")
        # A script's own files were joined at admission, so this is one that the spec names.
        is_chosen = submission.resources.scripted and launch.stderr != log
        return launch if is_chosen else replace(launch, stderr=launch.stdout)

    return replace(submission, launches=list(map(joined, submission.launches)))


def frame_settings(
    submission: Submission, asked: Sequence[Option], settings: GridEngineSettings, site: Site
) -> FrameSettings:
    scripted, launches = submission.resources.scripted, submission.launches
    # The warnings that -notify brings would kill a job that did not ask for them.
    wanted = {launch.notice_signal for launch in launches}
    if last(asked, "notify"):
        wanted |= {"USR1", "USR2"}
    resources = {option.resource for option in asked}
    if "s_rt" in resources:
        wanted.add("USR1")
    soft_limit = time_limit(asked, "s_rt")
    of_array = all(launch.index is not None for launch in launches)
    out, err = (variables.output_name(stream, of_array) for stream in "oe")
    unasked = (k for k, v in _LIMITS.items() if not resources & {f"s_{v}", f"h_{v}"})
    # The frame has to write its exit marker before Grid Engine's own SIGKILL arrives.
    longest_grace = max(site.notify - 5, site.notify / 3)
    # Such a script saves its work at SIGUSR2, and counts on the queue's time for that.
    is_notified = scripted and last(asked, "notify") is not None
    return FrameSettings(
        kill_grace=longest_grace if is_notified else min(float(settings.kill_grace), longest_grace),
        ends_with="USR2" if is_notified else "TERM",
        poll_interval=float(settings.poll_interval),
        slot_variable=variables.SLOT,
        first_slot=1,
        node_variable="HOSTNAME",
        nodes_variable=variables.HOSTS,
        forward_signals=True,
        stop_signals=("TERM", "INT", "HUP", "USR2"),
        unset=variables.HIDDEN,
        ignored_signals=tuple(each for each in ("USR1", "USR2") if each not in wanted),
        follow_suspension=True,
        output_names=(out, out if is_on(asked, "j") else err),
        path_variables=variables.PATHS,
        limits=() if scripted else tuple(unasked),  # Under qsub, a script has its queue's.
        # Its signal cannot be told from the warning of a suspension.
        warned_after=max(soft_limit - _START_UP, soft_limit / 2) if soft_limit else None,
        rerun_codes=(_RUN_AGAIN,) if scripted and site.reruns else (),
        run_variable="RESTARTED" if is_on(asked, "r") else None,
    )
