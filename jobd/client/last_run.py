"""How the user's own daemon was started, noted for as long as it is meant to run.

Only a deliberate stop takes the note away. So a note with no daemon means that it died.
"""

import json
import os
import re
from contextlib import suppress

from jobd.client.connection import Json

# These choose the configuration, the batch commands and their cluster. With those of whoever
# happens to start the daemon again, such as cron, it could look for its jobs in the wrong place.
_SETTING = (
    r"PATH|LD_LIBRARY_PATH|XDG_(CONFIG|STATE)_HOME|SLURM_(CONF|CONF_SERVER|CLUSTERS)"
    r"|SGE_(ROOT|CELL|QMASTER_PORT)|PBS_(CONF_FILE|SERVER|DEFAULT)|LSF_\w+DIR|CONDOR_CONFIG"
)


def _path(state_dir: str) -> str:
    return os.path.join(state_dir, "last-run.json")


def write(state_dir: str, socket: str, config: str | None) -> None:
    variables = {name: text for name, text in os.environ.items() if re.fullmatch(_SETTING, name)}
    note = {"host": os.uname().nodename, "socket": socket, "config": config, "env": variables}
    draft = f"{_path(state_dir)}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(note, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, _path(state_dir))


def read(state_dir: str, socket: str) -> Json:
    """It is empty unless a daemon is meant to be listening on that socket."""
    try:
        with open(_path(state_dir), "rb") as file:
            note = json.load(file)
        is_that_one = os.path.realpath(note["socket"]) == os.path.realpath(socket)
        found = {"host": note["host"], "config": note["config"], "env": dict(note["env"])}
    except (OSError, ValueError, TypeError, KeyError):
        return {}
    return found if is_that_one else {}


def forget(state_dir: str) -> None:
    with suppress(OSError):  # A broken disk must not keep a daemon from stopping.
        os.unlink(_path(state_dir))


def environment(note: Json, present: dict[str, str]) -> dict[str, str]:
    others = {name: text for name, text in present.items() if not re.fullmatch(_SETTING, name)}
    return others | dict(note["env"])
