"""Slurm's patterns for file names, into jobd's placeholders and back."""

import os
import re
from collections.abc import Mapping

from jobd.drivers.slurm import variables
from jobd.wire.placeholders import escape, variable, variable_pieces
from jobd.wire.sbatch.lookalikes import OWN_ID

# What only the node knows, or what differs among the tasks of an array.
_LETTERS = {
    variables.ARRAY: "A", variables.INDEX: "a", "SLURM_JOB_ID": "j", "SLURM_JOB_USER": "u",
    variables.HOST: "N",
}  # fmt: skip
_NUMBERS = {
    "A": variables.ARRAY, "a": variables.INDEX, "j": "SLURM_JOB_ID", "J": "SLURM_JOB_ID",
    "b": variables.LAST_DIGIT, "r": variables.RESTARTS,
}  # fmt: skip
_OWN_IDS = {"A": variables.OWN_ARRAY, "j": OWN_ID, "J": OWN_ID}
_TEXTS = {
    "x": "SLURM_JOB_NAME",
    "u": "SLURM_JOB_USER",
    "N": variables.HOST,
    "S": "SLURM_JOB_SLUID",
}
_NO_INDEX = 2**32 - 2  # Slurm's "not set".


def in_placeholders(pattern: str, is_array: bool, own_ids: bool = False) -> str:
    """With `own_ids`, a job's id and its array's are jobd's, and not Slurm's."""
    numbers = _NUMBERS | _OWN_IDS if own_ids else _NUMBERS
    if pattern.lower() == "none":
        return os.devnull
    if "\\" in pattern:
        # A backslash anywhere turns patterns off.
        return escape(re.sub(r"\\(.?)", r"\1", pattern))

    def expand(found: re.Match[str]) -> str:
        width, letter = min(int(found[1] or 0), 10), found[2]
        if letter in "ab" and not is_array:
            return str(_NO_INDEX if letter == "a" else _NO_INDEX % 10).zfill(width)
        if name := numbers.get(letter):
            return variable(variables.padded(name, width) if width else name)
        if name := _TEXTS.get(letter):
            return variable(name)
        zero = "0".zfill(width)
        return {"%": "%", "s": "batch", "n": zero, "t": zero}.get(letter, found[0])

    return re.sub("%([0-9]{0,9})(.)", expand, escape(pattern))


def as_pattern(path: str, env: Mapping[str, str], in_array: bool) -> str | None:
    """What makes Slurm open that file for a job with those variables, if anything does."""
    pattern = ""
    for text, name in variable_pieces(path.replace("%", "%%")):
        pattern += text
        if name is None:
            break
        width, plain = variables.unpadded(name)
        if name in env and not (in_array and plain == variables.INDEX):
            pattern += env[name].replace("%", "%%")
        elif plain in _LETTERS:
            pattern += f"%{width or ''}{_LETTERS[plain]}"
        else:
            return None
    return None if "\\" in pattern else pattern
