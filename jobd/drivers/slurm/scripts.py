"""What sbatch would make of a script, with its caller's variables."""

import os

from msgspec.structs import asdict

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.slurm import exports, filenames, options
from jobd.wire.sbatch import environment, request, syntax
from jobd.wire.sbatch.request import Request
from jobd.wire.sbatch.syntax import Option

_CARRIED_OUT = {
    "job-name", "array", "chdir", "output", "error", "input", "open-mode", "export", "export-file",
    "umask",
}  # fmt: skip
_FOR_SBATCH_ALONE = {"quiet", "verbose", "parsable", "ignore-pbs", "wait"}
_NOTICES = {
    "wait": "--wait is ignored; use `jobd wait`, or `jobd run --script`",
    "requeue": "a requeued job gets a new Slurm id; use $JOBD_ID, and --after for jobs that wait",
}
_NO_CALLER = Origin()


def read_script(script: str, origin: Origin = _NO_CALLER) -> ScriptWishes | None:
    is_from_look_alike = origin.sbatch is not None
    if origin.sbatch is not None:
        read = Request(syntax.parse(origin.sbatch, strict=True), [], True, False)
    else:
        read = request.of_script(script, _defaults(origin))
    if not (read.has_own_lines or read.has_foreign_lines):
        return None
    asked = read.options
    given = dict(options.permitted(asked, in_script=True))
    own = {name: value for name, value in given.items() if name in _CARRIED_OUT}
    if missing := [name for name, value in own.items() if not value]:
        raise ValueError(f"#SBATCH --{missing[0]} needs a value")

    export = exports.exported(own.get("export"), origin.env)
    kept = [
        _anywhere(each, origin) for each in asked if each.name not in {*own, *_FOR_SBATCH_ALONE}
    ]
    if not export.inherits:
        # Slurm itself gives such a job the variables of a login on its node.
        kept.append(Option("export", "NIL" if f"{own['export']}".upper() == "NIL" else "NONE"))
    lines = tuple(map(str, kept))

    array = request.array_in(own["array"] or "") if "array" in own else None
    is_array = origin.is_array or array is not None
    usual = "slurm-%A_%a.out" if is_array else "slurm-%j.out"
    output = own.get("output", usual if origin.cwd or "chdir" in own else None)
    stdout, stderr, stdin = (
        pattern and filenames.in_placeholders(pattern, is_array, is_from_look_alike)
        for pattern in (output, own.get("error"), own.get("input"))
    )
    mode = (own.get("open-mode") or "")[:1].lower()
    if mode not in ("", "a", "t"):
        raise ValueError("--open-mode is either append or truncate")
    notes = {
        "submit_dir": origin.cwd,
        "open_mode": mode,
        "export_file": own.get("export-file") and _path(own["export-file"] or "", origin),
    }
    return ScriptWishes(
        **asdict(options.booking(lines)),
        directives=lines,
        name=own.get("job-name"),
        array=array,
        cwd=own.get("chdir"),
        stdout=stdout,
        stderr=stderr,
        joined=stderr is None,
        append=mode == "a",
        stdin=stdin,
        env={"SLURM_EXPORT_ENV": own["export"] or ""} if "export" in own else {},
        inherited=export.chosen,
        inherits=export.inherits,
        umask=_umask(own["umask"] or "") if "umask" in own else None,
        notes={name: value for name, value in notes.items() if value},
        notices=(
            *read.notices,
            *(notice for name, notice in _NOTICES.items() if name in given),
        ),
        translated=not read.has_own_lines,
    )


def _defaults(origin: Origin) -> list[Option]:
    defaults = environment.defaults(origin.env)
    for variable, option in defaults.items():
        try:
            syntax.words_of(str(option))
            options.permitted([option], in_script=True)
        except ValueError as error:
            raise ValueError(f"${variable} is set, and {error}") from None
    return list(defaults.values())


def _anywhere(option: Option, origin: Origin) -> Option:
    """sbatch will not run in the caller's directory, so a file for it to read needs a full path."""
    name, value = option
    if value and (
        name in ("nodefile", "bbf") or (name in ("nodelist", "exclude") and "/" in value)
    ):
        return Option(name, _path(value, origin))
    return option


def _path(given: str, origin: Origin) -> str:
    if not (origin.cwd or os.path.isabs(given)):
        raise ValueError(f"the file {given!r} needs a cwd to start from")
    return os.path.join(origin.cwd or "/", given)


def _umask(text: str) -> int:
    try:
        # It is read as C reads a number, so only a leading zero makes it octal.
        if 0 <= (mask := int(text, 8 if text.startswith("0") else 10)) <= 0o777:
            return mask
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a umask")
