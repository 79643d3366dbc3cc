"""Reading the files of `--script` and `--from`, as people save them."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from jobd.cli.command import Failure
from jobd.client.connection import Json
from jobd.wire.text import decode_text, plain_key, script_fields

_DIRECTIVE = r"(?m)^\ufeff?[ \t]*#(SBATCH\s|PBS\s|BSUB\s|\$\s|[ \t]*@[ \t]*\w+[ \t]*=)"
_HEAD = 16 * 1024
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# These may stand between specs. Joining files leaves byte-order marks; DOS ends one with Ctrl-Z.
_BETWEEN = r"(?:[\s,\ufeff\x1a]+|(?:#|//).*)*"


def label(path: str) -> str:
    return "standard input" if path == "-" else path


def read_script(path: str) -> Json:
    """The spec fields for a script. The daemon mends its line ends, and says so."""
    try:
        fields = script_fields(_read(path))
    except ValueError as error:
        raise Failure(f"{label(path)} {error}") from None
    if path != "-":
        fields["script_name"] = os.path.basename(path)
        # The daemon has no need of this, but the keys that it has stored were compared with it.
        if not re.search(_DIRECTIVE, fields["script"]):
            fields["name"] = fields["script_name"]
    return fields


def advice_on(program: str) -> str | None:
    """Returns advice if a command line or a job script is named as a program."""
    if not os.path.isfile(program):
        if re.search(r"[\s|;&<>$]", program) and not _is_on_path(program):
            return f"{program!r} is taken as a program's name; to run a command line, use --shell"
        return None
    if "/" not in program:
        if _is_on_path(program):
            return None
        return f"{program} is not on PATH; you may mean ./{program} or --script {program}"
    with suppress(OSError), open(program, "rb") as file:
        if file.read(2) == b"#!" and re.search(_DIRECTIVE, file.read(_HEAD).decode("latin-1")):
            return f"the batch directives in {program} are ignored; they count with --script"
    return None


def advice_on_script(text: object) -> str | None:
    """For a spec whose `script` looks like a file's name. Refuses one that could only fail."""
    if not isinstance(text, str) or "\n" in text:
        return None
    advice = (
        f'"script" holds the text of a script, so {text!r} would be run as a line of shell;'
        ' name the file with --script, or as a program in "command"'
    )
    if not os.path.isfile(text):
        return advice if re.fullmatch(r"\S+\.(sh|sbatch|slurm|pbs|py)", text) else None
    if os.access(text, os.X_OK) if "/" in text else _is_on_path(text):
        return advice
    raise Failure(advice)


def _is_on_path(program: str) -> bool:
    return any(os.path.isfile(f"{folder or '.'}/{program}") for folder in os.get_exec_path())


def read_text(path: str) -> str:
    data = _read(path)
    if data.startswith(_WORKBOOKS):
        raise Failure(f"{label(path)} is a workbook or an archive, not text; save the sheet as CSV")
    try:
        return decode_text(data)
    except ValueError as error:
        raise Failure(f"{label(path)}, {error}") from None


def read_specs(path: str) -> list[tuple[int, Json]]:
    """The specs in JSON Lines or a JSON array, each with the line on which it starts."""
    try:
        specs = list(_specs(read_text(path)))
    except ValueError as error:
        raise Failure(f"{label(path)}, {error}") from None
    if not specs:
        raise Failure(f"{label(path)} holds no jobs")
    return specs


def _read(path: str) -> bytes:
    try:
        if path == "-":
            return sys.stdin.buffer.read()
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise Failure(f"cannot read {label(path)}: {error.strerror}") from None


def _specs(text: str) -> Iterator[tuple[int, Json]]:
    between = re.compile(_BETWEEN)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)

    def skip(at: int) -> int:
        found = between.match(text, at)
        return found.end() if found else at

    at, line, counted, in_array = skip(0), 1, 0, False
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        if text[at] == ("]" if in_array else "["):
            at, in_array = skip(at + 1), not in_array
            continue
        try:
            value, end = decoder.raw_decode(text, at)
            spec = _as_spec(value)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, " if error.lineno != line else ""
            cause = f"{error.msg.removesuffix(' at')} at {place}column {error.colno}"
            raise ValueError(f"line {line}: not valid JSON: {cause}") from None
        except RecursionError:
            raise ValueError(f"line {line}: nested too deeply") from None
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        yield line, spec
        at = skip(end)
    if in_array:
        raise ValueError(f"line {line}: the array is never closed; was the file cut short?")


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    table: Json = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table


def _as_spec(value: object) -> Json:
    if not isinstance(value, dict):
        raise ValueError('each job must be an object, such as {"command": ["echo", "hello"]}')
    try:
        # Python reads these, but the daemon would refuse the whole file and name no line.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise ValueError("a \\u escape is only half of a character") from None
    except ValueError:
        raise ValueError("NaN and Infinity are not valid JSON") from None
    # Exporters write null for an empty cell, and then 4.0 for the 4 in the cell below it.
    fields = [
        (plain_key(key), int(field) if isinstance(field, float) and field.is_integer() else field)
        for key, field in value.items()
        if field is not None
    ]
    spec = _without_repeats(fields)
    if isinstance(spec.get("retry_on"), list):  # The one field whose words the daemon takes as is.
        spec["retry_on"] = [str(reason).lower() for reason in spec["retry_on"]]
    return spec
