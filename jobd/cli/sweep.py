"""`--each`: from a table and the options, a spec for each row."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from jobd.cli import outlook, sheets, shell_text
from jobd.cli.command import Failure
from jobd.cli.output import say
from jobd.cli.spec_files import label
from jobd.cli.templates import Columns, Fill, Parts, Slot, columns_named, filler, with_environment
from jobd.client.connection import Json
from jobd.wire.placeholders import ALL, NUMBERS, words_in

# The fields that take a row's cells, each with the words that are filled in after that.
_PATHS = {
    "cwd": None, "collect_to": None, "inputs": NUMBERS, "creates": NUMBERS, "stdout": ALL,
    "stderr": ALL,
}  # fmt: skip
_FIELDS = ("command", "shell", "name", "env", "labels", *_PATHS)
_USED_WHERE_IT_RUNS = ("command", "env", "cwd", "creates")
_OPTIONS = {"command": "the command", "labels": "--label", "inputs": "--input"}
_SHELLS = ("sh", "dash", "bash", "ksh", "zsh")
_MAX_LABELS, _MAX_LABEL = 256, 4096


def read(path: str, given: Json) -> tuple[Json, Iterator[tuple[int, Json]]]:
    """Returns the fields that all rows share, and each row's own with its line."""
    varying = {
        field: given[field]
        for field in _FIELDS
        if field in ("command", "env") or any("{" in text for text in _texts(given.get(field)))
        if field in given
    }
    wanted = {c for value in varying.values() for t in _texts(value) for c in columns_named(t)}
    names, rows = sheets.read(path, wanted)
    if not names:
        raise Failure(f"{label(path)} holds no jobs")
    sweep = _Sweep(Columns(names), given, varying)
    shared = {field: value for field, value in given.items() if field not in varying}
    return shared | sweep.shared, sweep.specs(rows, label(path))


def _texts(value: str | list[str] | dict[str, str] | None) -> list[str]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value or []


@contextmanager
def _reading(field: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        option = _OPTIONS.get(field, f"--{field.replace('_', '-')}")
        raise Failure(f"{option}: {error}") from None


class _Sweep:
    def __init__(self, columns: Columns, given: Json, varying: Json) -> None:
        self._columns, self._given = columns, given
        self.shared: Json = {}
        parsed: dict[str, list[Parts]] = {}
        for field, value in varying.items():
            with _reading(field):
                parsed[field] = [columns.parse(text, field in _PATHS) for text in _texts(value)]
        self._take_values_out_of_shell_text(parsed)

        for_the_program = (*parsed["command"], *parsed.get("env", ()))
        words = {slot.word for parts in for_the_program for _, slot in parts if slot}
        later = dict(_PATHS)
        if words & {"id", "attempt"}:
            self.shared["templated"] = True
            later |= {"command": NUMBERS, "env": NUMBERS}
        self._fills: dict[str, list[Fill]] = {}
        for field, texts in parsed.items():
            with _reading(field):
                if later.get(field) != ALL:
                    texts = self._with_environment(field, texts)
                self._fills[field] = [
                    filler(parts, later.get(field), field == "creates") for parts in texts
                ]
        room = _MAX_LABELS - len(given.get("labels", ()))
        unlabelled = (c for c in columns.positions.items() if c[0] not in given.get("labels", ()))
        self._labels = list(islice(unlabelled, max(room, 0)))
        self._results: dict[str, int] = {}  # These two have the line that first named each.
        self._outputs: dict[str, int] | None = None
        # Whether each job has a directory of its own, and whether its results then leave that.
        is_far = "cwd" not in given and outlook.is_far()
        self._is_scratch = bool(given.get("scratch")) or is_far
        if "creates" in given and not self._is_scratch and "cwd" not in given:
            self._is_scratch = outlook.is_remote(given.get("backend"))
        self._results_meet = "creates" in given and (not is_far or "collect_to" in given)
        if given.keys() & {"stdout", "stderr"} and not self._is_scratch:
            self._outputs = {}
        self._advise()

    def _with_environment(self, field: str, texts: list[Parts]) -> list[Parts]:
        variables = {k: v for k, v in self._given.get("env", {}).items() if "{" not in v}
        words = (slot.word for parts in texts for _, slot in parts if slot)
        names = (word.removeprefix("env:") for word in words if word.startswith("env:"))
        name = next((name for name in names if name not in variables), None)
        is_for_there = name and field in _USED_WHERE_IT_RUNS
        if is_for_there and (outlook.is_far() or outlook.is_remote(self._given.get("backend"))):
            raise ValueError(
                f"{{env:{name}}} would be this machine's, but the job runs on another; give it"
                f" with --env {name}=VALUE, or use --shell to read it there"
            )
        return [with_environment(parts, os.environ | variables) for parts in texts]

    def _take_values_out_of_shell_text(self, parsed: dict[str, list[Parts]]) -> None:
        command = parsed["command"]
        if (at := _shell_text_in(self._given["command"])) and len(command[at]) > 1:
            with _reading("command"):
                text, values = _as_variables(command[at])
            own_name = command[at + 1 : at + 2] or [[("sh", None)]]
            command[at : at + 2] = [[(text, None)], *own_name, *values]
        if "shell" in parsed:
            with _reading("shell"):
                self.shared["shell"], values = _as_variables(parsed.pop("shell")[0])
            command[:0] = values
            if "name" not in self._given and (words := self._given["shell"].split()):
                self.shared["name"] = os.path.basename(words[0])[:1024] or "sh"

    def _advise(self) -> None:
        columns = self._columns
        for word in sorted(columns.used & columns.positions.keys()):
            if re.fullmatch(NUMBERS, word):
                say(f"{{{word}}} is jobd's own number; the column of that name is {{row.{word}}}")
        if not columns.used:
            say(f"no placeholder is used, so all jobs do alike; the file gives {columns.listed()}")

    def specs(self, rows: Iterator[sheets.Row], source: str) -> Iterator[tuple[int, Json]]:
        number = 0
        never_empty = {name: self._columns.positions[name] for name in sorted(self._columns.read)}
        for number, (line, cells) in enumerate(rows, 1):
            try:
                spec = self._spec(number, cells)
                self._note_results(line, spec)
            except ValueError as error:
                raise Failure(f"{source}, line {line}: {error}") from None
            self._note_outputs(line, spec)
            # This is how a row of units or of totals shows itself.
            for name in [name for name, at in never_empty.items() if not cells[at]]:
                say(f"{source}, line {line}: {name} is empty, so the job gets empty text for it")
                del never_empty[name]
            yield line, spec
        if not number:
            raise Failure(f"{source} holds no jobs")

    def _spec(self, number: int, cells: Sequence[str]) -> Json:
        spec: Json = {}
        for field, fills in self._fills.items():
            texts, form = [fill(number, cells) for fill in fills], self._given[field]
            if isinstance(form, dict):
                spec[field] = dict(zip(form, texts, strict=True))
            else:
                spec[field] = texts[0] if isinstance(form, str) else texts
        labels = {name: cells[at] for name, at in self._labels if len(cells[at]) <= _MAX_LABEL}
        spec["labels"] = labels | spec.get("labels", {})
        return spec

    def _field(self, spec: Json, name: str) -> list[str]:
        return _texts(spec.get(name) or self._given.get(name))

    def _note_results(self, line: int, spec: Json) -> None:
        is_scratch = self._is_scratch
        for path in self._field(spec, "creates") if self._results_meet else ():
            # Each scratch job makes these on its own, and they are merged.
            may_be_shared = is_scratch and re.search(r"[*?[]|/$", path)
            if may_be_shared or "id" in words_in(path):
                continue
            folder = self._field(spec, "collect_to" if is_scratch else "cwd")
            path = os.path.normpath(os.path.join(*folder, path))
            if (first := self._results.setdefault(path, line)) != line:
                raise ValueError(f"its result {path} is also that of line {first}")

    def _note_outputs(self, line: int, spec: Json) -> None:
        if self._outputs is None:
            return
        for path in self._field(spec, "stdout") + self._field(spec, "stderr"):
            if path.startswith("/dev/") or words_in(path, r"id|env:\w*ID"):
                continue
            if (first := self._outputs.setdefault(path, line)) != line:
                say(
                    f"the jobs of lines {first} and {line} both write to {path}, and each empties"
                    " it as it starts; put {index} in its name"
                )
                self._outputs = None
                return


def _shell_text_in(command: Sequence[str]) -> int | None:
    """The position of TEXT in a command such as `srun bash -ec TEXT`."""
    in_options = has_c = False
    for at, word in enumerate(command):
        if in_options and word.startswith(("-", "+")):
            has_c |= re.fullmatch("-[a-zA-Z]*c[a-zA-Z]*", word) is not None
        elif in_options and re.fullmatch("[-+][a-zA-Z]*[oO]", command[at - 1]):
            continue
        elif has_c:
            return at
        else:
            in_options = os.path.basename(word) in _SHELLS
    return None


def _as_variables(parts: Parts) -> tuple[str, list[Parts]]:
    """Shell text that first takes the placeholders' values from its arguments, and those."""
    slots: dict[str, Slot] = {}
    names: dict[str, str] = {}
    named: list[tuple[str, str | None]] = []
    for literal, slot in parts:
        if slot is None or slot.word.startswith("env:"):
            named.append((literal, slot and slot.word.removeprefix("env:")))
            continue
        name = names.setdefault(slot.word, f"jobd_{len(names) + 1}")
        if name not in slots or slot.is_path:
            slots[name] = slot
        named.append((literal, name))
    if len(parts) == 2 and slots and not (parts[0][0] + parts[1][0]).strip():
        [word] = names
        say(f"a value is one word; to run it as a command line, write 'eval {{{word}}}'")
    text, numbers = shell_text.with_variables(named)
    if slots:
        # Variables, unlike arguments, stay as they are after `shift` and inside a function.
        taken = " ".join(f"{name}=${{{at}}}" for at, name in enumerate(slots, 1))
        text = f"{taken}; shift {len(slots)}; {text}"
    return text, [
        [("", slot._replace(is_number=name in numbers)), ("", None)] for name, slot in slots.items()
    ]
