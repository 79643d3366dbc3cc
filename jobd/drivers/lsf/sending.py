"""What one submission tells bsub, and how its frame is to behave."""

import os
from collections.abc import Mapping
from contextlib import suppress

from jobd.drivers.batch import job_name, native_name, noticing_a_rerun
from jobd.drivers.contract import Submission
from jobd.drivers.directives import clock_seconds
from jobd.drivers.lsf import request
from jobd.drivers.lsf.scripts import LEFT_OUT, REPORT_MAIL, REQUEUES, SUBMIT_DIR
from jobd.drivers.lsf.settings import LsfSettings
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import variable
from jobd.wire.units import format_ids, parse_signal

_HOST, _HOSTS, _RUN = "JOBD_LSF_HOST", "JOBD_LSF_HOSTS", "JOBD_LSF_RUN"
# Brackets would make an array, and a site's esub gives the name to a shell.
_UNSAFE_IN_NAMES = r'[][%$`"\\]|^[-/]'
# Each limit, with the option that sets it.
_USUAL_LIMITS = {"core": "C", "fsize": "F", "nofile": None, "stack": "S"}
_ALL_LIMITS = _USUAL_LIMITS | {"as": "v", "cpu": "c", "data": "D", "nproc": "p", "rss": "M"}
_START_UP = 5  # LSF's clock starts before the frame's.


def job_variables(launch: Launch) -> dict[str, str]:
    # Scripts often begin with `cd $LS_SUBCWD`, and bsub runs in `/`.
    variables = {
        "LS_SUBCWD": launch.notes.get(SUBMIT_DIR, launch.cwd),
        "LS_EXECCWD": launch.cwd,
        "LSB_JOBINDEX": str(launch.index or 0),
        "LSB_JOBNAME": launch.name if launch.index is None else f"{launch.name}[{launch.index}]",
    }
    if launch.array:
        variables["LSB_JOBINDEX_END"] = str(launch.array.highest)
        variables["LSB_JOBINDEX_STEP"] = str(launch.array.step)
    return variables


class Sending:
    """The launches are one job, or jobs of one script's array. So they have the same notes."""

    def __init__(self, submission: Submission, site: LsfSettings) -> None:
        self._submission, self._site = submission, site
        self._first, self._scripted = submission.launches[0], submission.resources.scripted
        self._notes = self._first.notes
        self._asked = dict(request.stated(submission.resources, site))
        # LSF may be the first to open the output.
        self.umask = 0o022 if self._first.umask is None else self._first.umask
        count = len(submission.launches)
        is_array = count > 1 or (self._scripted and submission.slots)
        # LSF's index for each launch, if they are an array.
        self.indices = [slot + 1 for slot in submission.slots or range(count)] if is_array else []

    def arguments(self) -> list[str]:
        """The command line beats directives, so no template can undo what supervision rests on."""
        name = native_name(self._submission, _UNSAFE_IN_NAMES)
        if self.indices:
            most = self._submission.most_running
            name += f"[{format_ids(sorted(self.indices))}]{f'%{most}' if most else ''}"
        outdir = ["-outdir", self._notes["outdir"]] if "outdir" in self._notes else []
        return ["-J", name, "-Jd", job_name(self._submission.token), "-rn", *self._files(), *outdir]

    def _files(self) -> list[str]:
        """LSF gets a script's own, to show them and to add its report. It never empties one."""
        cwd, home = self._first.cwd, f"{self._submission.layout.home}/"
        # For a late copy, LSF could make a working directory again after its deletion.
        if not self._scripted or "%" in cwd or cwd.startswith(home):
            return ["-cwd", "/", "-o", os.devnull, "-e", os.devnull]
        files = {"o": os.devnull}
        for stream in "oe":
            path = os.path.join(cwd, self._notes.get(stream, ""))
            if not self.indices:
                path = path.replace("%I", str(self._first.index or 0))
            # Without slots, LSF's indices are not the jobs' own.
            misnumbered = "%I" in path and not self._submission.slots
            if stream in self._notes and not (misnumbered or path.startswith(home)):
                files[stream] = path
        return ["-cwd", cwd, *(word for name, path in files.items() for word in (f"-{name}", path))]

    def variables(self) -> dict[str, str]:
        """For bsub's environment."""
        return {REPORT_MAIL: self._notes[REPORT_MAIL]} if REPORT_MAIL in self._notes else {}

    def setup(self) -> list[str]:
        # Each host is followed by its count of slots. LSB_HOSTS is unset for a large job.
        hosts = """$(printf '%s %.0s' ${LSB_MCPU_HOSTS-})"""
        lines = [f'export {_HOST}="${{LSB_MCPU_HOSTS%% *}}" {_HOSTS}="{hosts}"']
        if self._scripted:
            lines.append("exec >/dev/null 2>&1")
        if REQUEUES in self._notes:
            # brequeue starts a job again under its old id, and no variable says so.
            lines.append(noticing_a_rerun(self._submission, "$LSB_JOBID.${LSB_JOBINDEX-}", _RUN))
        return lines

    def frame_settings(self, bsub_env: Mapping[str, str]) -> FrameSettings:
        site, warning = self._site, self._warning()
        # bkill sends INT, TERM and KILL, and the exit marker has to be written before the last.
        longest_grace = 1.5 * site.terminate_interval
        limits = _ALL_LIMITS if "ul" in self._asked else _USUAL_LIMITS
        return FrameSettings(
            kill_grace=min(float(site.kill_grace), longest_grace),
            stop_grace=longest_grace if self._scripted else None,
            poll_interval=float(site.poll_interval),
            slot_variable="LSB_JOBINDEX",
            first_slot=1 if len(self.indices) > 1 else 0,
            node_variable=_HOST,
            nodes_variable=_HOSTS,
            unset=(_HOST, _HOSTS, _RUN, "LSB_NTRIES", *self._notes.get(LEFT_OUT, "").split()),
            output_names=(variable("LSB_JOBID") + ".out", variable("LSB_JOBID") + ".err"),
            limits=tuple(name for name, option in limits.items() if option not in self._asked),
            baseline={**bsub_env, **self.variables()},
            rerun_codes=tuple(map(int, self._notes.get("Q", "").split())),
            run_variable=_RUN if REQUEUES in self._notes else None,
            # A warning is to reach every process, and once. So the command stays beside the frame,
            # which only takes note: the signal 0 is none.
            shared_session=bool(warning),
            forward_signals=not warning,
            follow_suspension=not warning,
            stop_signals=tuple(name for name in ("TERM", "INT", "HUP") if name != warning),
            warning=(warning, "0") if warning and warning != "URG" else None,
            warned_after=self._time_to_warning() if warning == "URG" else None,
        )

    def _warning(self) -> str | None:
        """The signal that `-wa` names, if a program can catch it."""
        with suppress(ValueError):
            name = parse_signal(self._asked.get("wa") or "")
            return None if name in ("KILL", "STOP", "CHLD") else name
        return None

    def _time_to_warning(self) -> float | None:
        """The frame cannot tell URG from the one with which it is told to look at its markers."""
        limit = self._submission.resources.time_limit
        ahead = clock_seconds(self._asked.get("wt"), (3600, 60))
        return max(limit - ahead - _START_UP, 1) if limit and ahead else None
