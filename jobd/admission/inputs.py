"""Noticing a command that names a file which its new working directory will not have."""

import re

from jobd.jobdirs.inputs import name_of
from jobd.jobdirs.results import is_declared
from jobd.wire.spec import Spec

_LIKE_A_FILE = re.compile(r"[^:]*/[^/:]+\.[A-Za-z]\w*")  # Not a fraction, nor an address.


def notice(spec: Spec) -> str | None:
    """For a job that runs in its working directory, where each input has only its last name."""
    names = {name_of(source) for source in spec.inputs}
    if any("{" in name for name in names):  # It is filled in later, and could be any name.
        return None
    has_program = spec.script is None and spec.application is None and spec.shell is None
    for position, word in enumerate(spec.command):
        path = word.removeprefix("./")
        if "/" not in word or path.partition("/")[0] in ("", "..", *names) or "{" in word:
            continue
        if any(source.endswith(f"/{path}") for source in spec.inputs):
            return (
                f"the input {word} will be just {name_of(path)} in the job's directory, so call it"
                " that in the command; in a sweep, that is {COLUMN.name}"
            )
        if position == 0 and has_program:
            return (
                f"the job runs in a new directory, which will not have {word};"
                f" send it along with --input {path.partition('/')[0]}"
            )
        column = next((key for key, cell in spec.labels.items() if cell == word), None)
        if column and _LIKE_A_FILE.fullmatch(word) and not is_declared(path, spec.creates):
            return (
                f"the job runs in a new directory, which will not have {word}; if it reads that,"
                f" add --input {{{column}}}, and call it {{{column}.name}} in the command"
            )
    return None
