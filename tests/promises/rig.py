"""A daemon on one backend, with the batch commands routed through scripts that stage faults."""

import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from tests.clusters.systems import System
from tests.harness import alive, until

_SHIM = """#!/bin/sh
here={here}
[ -e "$here/{name}.wrapped" ] && [ -z "$WRAPPED" ] && {{ WRAPPED=yes "$0" "$@"; exit; }}
echo {name} >>"$here/calls"
gate() {{ while [ -e "$here/$1" ]; do : >"$here/$1.reached"; sleep 0.02; done; }}
[ -e "$here/{name}.lie" ] && for word; do
    [ -f "$here/denial$word" ] && exec cat "$here/denial$word"
    case $word in [0-9]*) printf {unknown_id} "$word" >&2 ;; esac
done
[ -e "$here/{name}.lie" ] && exec cat "$here/{name}.lie"
[ -e "$here/{name}.mute" ] && {{ {real} "$@" >/dev/null; exit 1; }}
gate {name}.before
{real} "$@"
status=$?
echo {name} >>"$here/returns"
gate {name}.after
exit $status
"""


class Shims:
    def __init__(self, folder, system, search_path):
        self.folder = Path(folder)
        self.folder.mkdir()
        for name in (system.submit, system.listing, system.cancel, *system.others):
            real = shlex.quote(shutil.which(name, path=search_path))
            unknown_id = shlex.quote(system.unknown_id if name == system.listing else "")
            here = shlex.quote(str(folder))
            script = _SHIM.format(here=here, name=name, real=real, unknown_id=unknown_id)
            (self.folder / name).write_text(script)
            (self.folder / name).chmod(0o755)
        if system.lookup:  # A system that lies in its listing keeps to that story.
            option, denial = system.lookup
            (self.folder / f"denial{option}").write_text(denial)
        for record in ("calls", "returns"):
            (self.folder / record).touch()

    def calls(self, name=None, record="calls"):
        made = (self.folder / record).read_text().split()
        return made.count(name) if name else len(made)

    def stage(self, name, fault, text=""):
        """`before` and `after` stall the command, `lie` replaces it, `mute` loses its answer.

        `wrapped` runs it as a child, as a site's script may, so that it survives the daemon.
        """
        (self.folder / f"{name}.{fault}").write_text(text)

    def reached(self, name, fault):
        until((self.folder / f"{name}.{fault}.reached").exists)

    def clear(self):
        for path in self.folder.glob("*.*"):
            path.unlink(missing_ok=True)

    def more_calls(self, name, count):
        """Waits until that many more have begun: proof that the daemon has had its chances."""
        goal = self.calls(name) + count
        until(lambda: self.calls(name) >= goal, what=lambda: f"{count} more calls of {name}")


class Rig(NamedTuple):
    daemon: object
    system: System | None = None
    cluster: object = None
    shims: Shims | None = None


# It ignores SIGTERM, has a child in a new session, and both note any loss of their directory.
_STUBBORN = """
trap '' TERM USR2
watch='while :; do [ -d "$JOBD_WORKDIR" ] || echo lost >>"$NOTES/lost"; sleep 0.02; done'
(setsid sh -c "echo \\$\\$ >\\"\\$NOTES/child\\"; $watch" &)
echo started
echo $$ >"$NOTES/parent"
eval "$watch"
"""


class Stubborn:
    """A running job that resists its end."""

    def __init__(self, daemon, **spec):
        self.notes = daemon.root / f"notes-{len(daemon.jobs())}"
        self.notes.mkdir()
        self.id = daemon.submit(_STUBBORN, env={"NOTES": str(self.notes)}, **spec)
        self.pids = [int(until(lambda n=name: self._note(n))) for name in ("parent", "child")]
        self.workdir = Path(daemon.reach(self.id, state="running")["workdir"])

    def _note(self, name):
        path = self.notes / name
        return path.exists() and path.read_text().strip()

    @property
    def living(self):
        return [pid for pid in self.pids if alive(pid)]

    @property
    def lost_its_directory(self):
        return (self.notes / "lost").exists()


class Gated:
    """A job that notes each run, and exits with `code` once it is let go."""

    def __init__(self, daemon, code=0, **spec):
        number = len(daemon.jobs())
        self._gate, self._runs = daemon.root / f"gate-{number}", daemon.root / f"runs-{number}"
        self._runs.touch()
        script = f'echo $$ >>"$RUNS"; until [ -e "$GATE" ]; do sleep 0.02; done; exit {code}'
        env = {"GATE": str(self._gate), "RUNS": str(self._runs)}
        self.id = daemon.submit(script, env=env, **spec)

    @property
    def runs(self):
        return [int(pid) for pid in self._runs.read_text().split()]

    def let_go(self):
        self._gate.touch()

    def finish(self):
        self.let_go()
        until(lambda: self.runs and not alive(self.runs[0]))
