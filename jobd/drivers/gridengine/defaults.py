"""Reading the files in which qsub finds more options. An agent does it, as the job's owner."""

import os
import re

from jobd.jobdirs.inputs import read_file
from jobd.jobdirs.records import Trouble

_LARGEST = 1 << 20
_MOST_FILES = 20
_DEBIAN_ROOT = "/var/lib/gridengine"  # Its wrappers supply this.


def request_files(env: dict[str, str], home: str, cwd: str | None) -> list[str]:
    """The weakest first. `env` is that of Grid Engine's commands."""
    cell = os.path.join(env.get("SGE_ROOT", _DEBIAN_ROOT), env.get("SGE_CELL", "default"))
    own = (os.path.join(folder, ".sge_request") for folder in (home, cwd) if folder)
    return list(dict.fromkeys([f"{cell}/common/sge_request", *own]))


def included(text: str, cwd: str) -> list[str]:
    """At least the files that its `-@` options name."""
    words = re.findall(r"""-@[ \t]+((?:"[^"\n#]*"|'[^'\n#]*'|[^\s#])+)""", text)
    return [os.path.join(cwd, re.sub("[\"']", "", word)) for word in words[:_MOST_FILES]]


def read(paths: list[str], cwd: str) -> dict[str, str]:
    """Those files, and the ones that they include. What cannot be read is left out."""
    found: dict[str, str] = {}
    waiting = list(paths)
    while waiting and len(found) < _MOST_FILES:
        if (path := waiting.pop(0)) not in found and (text := _text(path)) is not None:
            found[path] = text
            waiting += included(text, cwd)
    return found


def _text(path: str) -> str | None:
    if "\0" in path or isinstance(data := read_file(path, _LARGEST + 1), Trouble):
        return None
    if len(data) > _LARGEST:
        raise ValueError(f"{path} is too large for a file of options")
    return data.decode(errors="replace")
