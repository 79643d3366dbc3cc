"""What one submission tells sbatch, and how its frame is to behave. Pure."""

import re
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from shlex import quote

from msgspec.structs import replace

from jobd.drivers.batch import job_name, native_name
from jobd.drivers.contract import Submission
from jobd.drivers.slurm import filenames, options, variables
from jobd.drivers.slurm.replies import Site, limits_named
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import variable
from jobd.wire.units import format_ids, parse_signal

_NOWHERE = "/dev/null"
# Slurm warns with this one, and the frame gives the command the signal that it asked for. So a
# warning by TERM is not taken for an order to stop.
_CARRIER = signal.SIGXFSZ
_EARLIEST_WARNING = 35  # Slurm looks at time limits every 30 seconds, and would rather be early.
# A script's output can hold earlier jobs' kill lines too.
_CAUSE = (
    'sed -n "/[*] JOB $SLURM_JOB_ID ON .* CANCELLED AT .* DUE TO /{ s/.*JOB REQUEUE.*/requeue/p; '
    's/.*PREEMPTION.*/preemption/p; s/.*NODE FAILURE.*/node-failure/p; q; }"'
)


def must_go_alone(request: Mapping[str, str | None]) -> bool:
    """Slurm sends one mail for an array, and these dependencies go by name or by index."""
    mails = (request.get("mail-type") or "NONE").upper() != "NONE"
    return mails or bool(re.search("(?i)singleton|aftercorr", request.get("dependency") or ""))


def slots_for(indices: Sequence[int], bound: int) -> list[int] | None:
    """Scripts name their task by their index, so no task's number may be another job's index."""
    if len(indices) > bound:
        return None
    taken = set(indices)
    unused = (slot for slot in range(bound) if slot not in taken)
    return [index if index < bound else next(unused) for index in indices]


def on_site(launch: Launch, site: Site, scripted: bool) -> Launch:
    """With the habits that a script would meet in this Slurm."""
    if not scripted:
        return launch
    appends = site.appends and launch.notes.get("open_mode") != "t"
    # Such a file is new, and what Slurm or a prolog has written there must stay.
    is_new = all(
        path == _NOWHERE or re.search(rf"(SLURM_JOB_ID|{variables.ARRAY})\}}", path)
        for path in (launch.stdout, launch.stderr)
    )
    return replace(
        launch,
        truncate=launch.truncate and not (appends or is_new),
        makes_folders=launch.makes_folders or site.makes_folders,
    )


class Sending:
    def __init__(self, submission: Submission, site: Site, directives: Sequence[str]) -> None:
        self.submission, self.site = submission, site
        self._launches, self._scripted = submission.launches, submission.resources.scripted
        self.request = dict(options.request(submission.resources, 0, directives))
        count = len(self._launches)
        # The numbers of its tasks, if it is an array.
        self.slots = submission.slots or range(count if count > 1 else 0)
        # The last task to start keeps the array's own id, and a cancel of that id takes every task.
        # So where the jobs are unrelated, the last task is one that does nothing.
        unrelated = count > 1 and any(each.index is None for each in self._launches)
        self.spare = count if unrelated else None
        self._hears_slurm = self._scripted or "requeue" in self.request
        self._may_requeue = self._hears_slurm and "no-requeue" not in self.request
        # Slurm may be the first to open the output.
        self.umask = 0o022 if self._launches[0].umask is None else self._launches[0].umask
        self._relay = f"{submission.layout.submission(submission.token)}/messages."

    def arguments(self, files: tuple[str, str] | None = None) -> list[str]:
        """The command line beats directives, so no template can undo what supervision rests on."""
        arguments = [
            "--parsable", f"--job-name={native_name(self.submission)}", "--ignore-pbs",
            f"--export={self.request.get('export') or 'ALL'}",
            "--wait-all-nodes=1",  # So that a node's boot after the job's start is a reboot.
            *self._files(files),
        ]  # fmt: skip
        if "comment" not in self.request:
            arguments.append(f"--comment={job_name(self.submission.token)}")
        if not self._may_requeue:
            arguments.append("--no-requeue")
        if self.slots:
            tasks = format_ids(self.slots) if self.spare is None else f"0-{self.spare}"
            most = self.submission.most_running
            arguments.append(f"--array={tasks}%{most}" if most else f"--array={tasks}")
        if warning := self._warning():
            arguments.append(f"--signal={warning[1]}:{_CARRIER.value}{warning[3] or ''}")
        elif "signal" not in self.request and self._wants_early_notice():
            arguments.append("--signal=B:TERM@0")
        return arguments

    def _files(self, files: tuple[str, str] | None) -> list[str]:
        cwd, (output, error) = self._launches[0].cwd if files else "/", files or (_NOWHERE,) * 2
        if error == _NOWHERE and self._hears_slurm:
            relay = filenames.as_pattern(self._relay, {}, False)
            error = f"{relay}%j" if relay else error
        # A late copy must not empty a file, so that is left to the frame that wins the claim.
        return [f"--chdir={cwd}", f"--output={output}", f"--error={error}", "--open-mode=append"]

    def own_files(self) -> tuple[str, str] | None:
        """Patterns with which Slurm could open a script's own files, and so show and write them."""
        if not self._scripted or self.spare is not None:
            return None
        in_array = list(self.submission.slots) == [each.index for each in self._launches]
        home = self.submission.layout.home + "/"
        found = set()
        for each in self._launches:
            # For a late copy, Slurm would make a working directory again after its deletion.
            if any(path.startswith(home) for path in (each.cwd, each.stdout, each.stderr)):
                return None
            env = variables.of_launch(each)
            paths = (each.stdout, each.stderr)
            found.add((each.cwd, *(filenames.as_pattern(path, env, in_array) for path in paths)))
        (_, output, error), *others = found
        return (output, error) if output and error and not others else None

    def variables(self) -> dict[str, str]:
        """For sbatch's environment."""
        given = self.submission.environments
        wanted = {(given[each.environment] | each.env).get("TMPDIR") for each in self._launches}
        # Slurm makes this folder on the node. Without one it sets its own, as a prolog would.
        common = next(iter(wanted)) if len(wanted) == 1 else "/tmp"
        return {"TMPDIR": common} if common else {}

    def setup(self) -> list[str]:
        """Lines of shell that come before a site's prologue."""
        lines = []
        if self.spare is not None:
            lines.append(f'[ "${variables.INDEX}" != {self.spare} ] || exit 0')
        if self._hears_slurm:
            relay = f"{quote(self._relay)}$SLURM_JOB_ID"
            lines.append("exec >/dev/null 2>&1")
            lines.append(f"[ ! -f {relay} ] || export {variables.MESSAGES}={relay}")
        return lines + variables.on_the_node(self._launches, self.site.version)

    def frame_settings(
        self, kill_grace: float, poll_interval: float, sbatch_env: dict[str, str]
    ) -> FrameSettings:
        # The frame has to write its exit marker before Slurm's own SIGKILL arrives.
        longest_grace = max(self.site.kill_wait - 5, self.site.kill_wait / 3)
        exports_all = not self.request.keys() & {"export", "get-user-env"}
        warning = self._warning()
        return FrameSettings(
            kill_grace=min(kill_grace, longest_grace),
            stop_grace=longest_grace if self._scripted else None,
            poll_interval=poll_interval,
            slot_variable=variables.INDEX,
            node_variable="SLURMD_NODENAME",
            nodes_variable="SLURM_JOB_NODELIST",
            forward_signals=True,  # Even `scancel --full` misses the command's process group.
            stop_signals=("TERM",),
            unset=variables.HIDDEN,
            limits=self._limits(),
            baseline=sbatch_env | self.variables() if exports_all else None,
            warning=(_CARRIER.name[3:], _signal_name(warning[2]) or "") if warning else None,
            # Without `B:`, a warning goes to the job's steps and the frame does not hear it.
            warned_after=None if warning else self._warning_due(),
            run_variable=variables.RUN if self._may_requeue else None,
            messages=variable(variables.MESSAGES),
            cause_command=self._cause_command() if self._may_requeue else None,
        )

    def _limits(self) -> tuple[str, ...]:
        if "propagate" not in self.request:
            return self.site.limits
        return limits_named(self.request["propagate"] or "ALL")

    def _warning(self) -> re.Match[str] | None:
        """A `--signal` for the script itself: its flags, its signal, and `@SECONDS`."""
        asked = re.fullmatch(r"(?i)(R?BR?):(\w+)(@[0-9]+)?", self.request.get("signal") or "")
        return asked if asked and _signal_name(asked[2]) else None

    def _cause_command(self) -> str:
        if not (self.site.signals_at_grace and self._warning() and (due := self._warning_due())):
            return _CAUSE
        # Slurm writes nothing of a job that leaves within its GraceTime, but it has warned early.
        early = f'[ "$warned" ] && [ "$wall" -lt {due * 100} ] && echo preemption'
        return f"{_CAUSE} | grep . || {{ {early}; }}"

    def _warning_due(self) -> int | None:
        """The fewest seconds for which the job runs before the warning of its time limit."""
        asked = re.fullmatch(r"[^@]+(?:@([0-9]{1,5}))?", self.request.get("signal") or "")
        limit = options.seconds_in(self.request.get("time") or "")
        if not (asked and limit):
            return None
        return max(limit - int(asked[1] or 60) - _EARLIEST_WARNING, 1)

    def _wants_early_notice(self) -> bool:
        """Only a job with a `--signal` can hear that its GraceTime has begun."""
        return self.site.signals_at_grace and all(each.eviction_grace for each in self._launches)


def _signal_name(given: str) -> str | None:
    """None for one that is left for sbatch to judge."""
    with suppress(ValueError):
        return parse_signal(given)
    return None
