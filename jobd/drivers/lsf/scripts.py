"""What a script's `#BSUB` lines ask for, with the defaults that bsub takes from variables."""

import os
import re
from collections.abc import Iterator, Mapping

from msgspec.structs import asdict

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.lsf import options
from jobd.drivers.lsf.options import Option
from jobd.places.accounts import OWN_ACCOUNTS, Accounts
from jobd.wire.directives import find_directives, single_line
from jobd.wire.placeholders import INDEX, escape, variable
from jobd.wire.units import parse_array

# A script's notes are the values of its options, by their names, and these.
LEFT_OUT, SUBMIT_DIR, REPORT_MAIL = "left_out", "LS_SUBCWD", "LSB_JOB_REPORT_MAIL"
REQUEUES = "requeues"

_CARRIED_OUT = ("J", "cwd", "i", "is", "o", "oo", "e", "eo", "outdir", "env", "Q")
# The job does the same work without these. Any other reserved option is refused.
_OVERRIDDEN = ("Jd", "r", "k", "mig", "K")
_DEFAULTS = {
    "q": "LSB_DEFAULTQUEUE", "P": "LSB_DEFAULTPROJECT", "g": "LSB_DEFAULT_JOBGROUP",
    "G": "LSB_DEFAULT_USERGROUP", "cwd": "LSB_JOB_CWD",
}  # fmt: skip
_PATTERNS = {"J": variable("LSB_JOBID"), "I": INDEX}
# Quotes count only at the start of a word or straight after an option, and nothing is escaped.
_WORD = re.compile(r"""(#.*)|"([^"]*)"|'([^']*)'|(-\w+(?=["'])|\S+)""")
_NOTICES = {
    "is": "#BSUB -is makes no copy: leave the file as it is until the job ends, or use --input",
    "Q": "#BSUB -Q runs the job again on any host, and without end; --retries has a limit",
    "outdir": "#BSUB -outdir does not move a relative -o or -e; give those in full",
}
_NOWHERE = Origin()


def read_script(
    script: str, origin: Origin = _NOWHERE, accounts: Accounts = OWN_ACCOUNTS
) -> ScriptWishes | None:
    if not re.search(r"(?m)^#BSUB(?=\s|$)", script):
        return None
    given, notices = _options_in(script)
    wishes: dict[str, str] = {}
    kept = []
    for option in [*_defaults(origin, accounts.user_name(origin.uid), given), *given]:
        if option.name in _CARRIED_OUT:
            wishes[option.name] = option.value or ""
        elif option.name in _OVERRIDDEN:
            notices.append(f"#BSUB {option} is ignored: {options.RESERVED[option.name]}")
        elif option.name == "hostfile":  # bsub reads it, and runs in `/`.
            kept.append(Option("hostfile", os.path.join(origin.cwd or "", option.value or "")))
        else:
            kept.append(option)

    job_name, array = _name_and_array(wishes.get("J", ""))
    if "%" in wishes.get("cwd", ""):
        raise ValueError("#BSUB -cwd cannot hold a pattern; use --scratch for a fresh directory")
    stdout, stderr = wishes.get("oo", wishes.get("o")), wishes.get("eo", wishes.get("e"))
    names, condition = {option.name for option in kept}, dict(kept).get("w") or ""
    if stdout is None and "u" in names and not names & {"N", "Ne"}:
        kept.append(Option("N"))  # Without -o, bsub would send that address its report.
    inherits, env, left_out = _variables(wishes.get("env", "all"), origin.env)
    lines = tuple(map(str, options.permitted(kept)))
    notes = {
        "Q": " ".join(map(str, _exit_codes(wishes.get("Q", "")))),
        "outdir": "outdir" in wishes and os.path.join(origin.cwd or "", wishes["outdir"]),
        **({} if origin.names_output else {"o": stdout, "e": stderr}),
        LEFT_OUT: " ".join(left_out),
        SUBMIT_DIR: origin.cwd,
        # A queue's own requeues look the same, and a new attempt would start their count afresh.
        REQUEUES: "brequeue" in script and "yes",
        REPORT_MAIL: origin.env.get(REPORT_MAIL),
    }
    return ScriptWishes(
        **asdict(options.booking(lines)),
        directives=lines,
        name=job_name or None,
        array=array,
        cwd=wishes.get("cwd"),
        stdin=_path(wishes.get("is", wishes.get("i"))),
        stdout=_path(stdout),
        stderr=_path(stderr),
        joined=stderr is None,
        append=any(name in wishes and f"{name}o" not in wishes for name in "oe"),
        makes_folders=bool(stdout or stderr),  # Under LSF, the job would run without them.
        inherits=inherits and "L" not in names,
        env=env,
        notes={key: text for key, text in notes.items() if text},
        after_names=_awaited(condition),  # Until jobd has sent them, LSF could not know them.
        notices=(*notices, *_differences(wishes, condition, origin)),
    )


def _options_in(script: str) -> tuple[list[Option], list[str]]:
    """bsub reads them wherever they stand. Returns a notice too, since few expect that."""

    def joined(lines: re.Match[str]) -> str:
        return lines[0].replace("\\\n", "") + "\n" * lines[0].count("\n")

    prefix = r"[ \t]*#[ \t]*BSUB[ \t]*(?=-)"
    directives = find_directives(re.sub(rf"(?m)^{prefix}(?:.*\\\n)+.*", joined, script), prefix)
    words = [word for each in directives for word in _words(each.text)]
    late = [each.line for each in directives if each.late]
    notice = "#BSUB lines after the first command count too, as for bsub, from line {} on"
    return options.from_words(words), [notice.format(line) for line in late[:1]]


def _words(line: str) -> Iterator[str]:
    for comment, double, single, bare in _WORD.findall(single_line("option", line)):
        if bare[:1] in ("'", '"'):
            raise ValueError(f"cannot read {line!r}: no closing quotation")
        if not comment:
            yield double or single or bare


def _defaults(origin: Origin, user: str, given: list[Option]) -> Iterator[Option]:
    values = {name: origin.env.get(variable) for name, variable in _DEFAULTS.items()}
    project = (values | dict(given))["P"] or "default"
    for name, value in values.items():
        if value and name not in dict(given):
            if name == "g":
                value = value.replace("%p", project).replace("%u", user)
            yield Option(name, single_line(f"value of {_DEFAULTS[name]}", value))


def _differences(wishes: Mapping[str, str], condition: str, origin: Origin) -> Iterator[str]:
    yield from (notice for name, notice in _NOTICES.items() if name in wishes)
    if origin.cwd and not (origin.names_output or wishes.keys() & {"o", "oo"}):
        yield "LSF would mail this job's output; read it with `jobd logs`, or add #BSUB -o"
    for overwrites, appends in (("oo", "e"), ("eo", "o")):
        mixed = appends in wishes and f"{appends}o" not in wishes
        if mixed and "%J" not in wishes.get(overwrites, "%J"):
            yield f"#BSUB -{overwrites} appends, since -{appends} does; use -oo with -eo"
    # Without its functions' names, a condition on ids has no letters.
    if re.search("[A-Za-z_]", re.sub(r"\w+\s*\(", "(", condition)) and not _awaited(condition):
        yield "#BSUB -w knows only the jobs that jobd has sent to LSF by then; --after knows all"


def _awaited(condition: str) -> tuple[str, ...]:
    """The name, if `-w` is about the end of one. LSF could forget the first of two meanwhile."""
    ending = re.fullmatch(r"\s*(?:done|ended|exit)\s*\((.*)\)\s*", condition)
    name = (ending[1] if ending else condition).strip(" '\"")
    return (name,) if re.fullmatch(r"(?![0-9]+$)[\w.+*-]+", name) else ()


def _name_and_array(text: str) -> tuple[str, str | None]:
    """From `name[1-10:2]%3`."""
    if not (found := re.fullmatch(r"(.*?)\[(.*)\](%[0-9]+)?", text)):
        return text, None
    array = "".join(found[2].split()) + (found[3] or "")
    parse_array(array)
    return found[1], array


def _variables(text: str, given: Mapping[str, str]) -> tuple[bool, dict[str, str], list[str]]:
    """From `-env`: whether the job inherits, what else it gets, and what is left out."""
    entries = [each.strip() for each in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)]
    if entries == ["none"]:
        return False, {}, []
    inherits = entries[:1] == ["all"]
    values, left_out = {}, []
    for entry in filter(None, entries[inherits:]):
        found = re.fullmatch(r"(~?)\s*([A-Za-z_]\w*)(?:=(.*))?", entry, re.ASCII)
        if not found or entry in ("all", "none") or (found[1] and (found[3] or not inherits)):
            raise ValueError(f"#BSUB -env cannot have {entry!r} there")
        if found[1]:
            left_out.append(found[2])
        elif found[3] is not None:
            values[found[2]] = re.sub(r"""^(["'])(.*)\1$""", r"\2", found[3])
        elif found[2] in given and not found[2].startswith(("LSB_JOB", "JOBD_")):
            values[found[2]] = given[found[2]]
    # The driver drops LSF's other variables, and a bsub within the job reads these.
    passed = {*_DEFAULTS.values(), REPORT_MAIL}.difference(left_out) if inherits else ()
    return inherits, {name: given[name] for name in passed if name in given} | values, left_out


def _exit_codes(text: str) -> list[int]:
    """From `all ~1 EXCLUDE(9)`. With 0 among `all`, no job could ever end."""
    words = re.sub(r"(?i)EXCLUDE\s*\(([^()]*)\)", r" \1 ", text).split()
    if odd := [word for word in words if not re.fullmatch("all|~?[0-9]{1,3}", word)]:
        raise ValueError(f"#BSUB -Q cannot have {odd[0]!r} for an exit code")
    codes = set(range(1, 256) if "all" in words else ()) | {int(w) for w in words if w.isdigit()}
    return sorted(codes - {int(word[1:]) for word in words if word.startswith("~")})


def _path(pattern: str | None) -> str | None:
    """LSF's file name pattern, in jobd's placeholders."""
    return pattern and re.sub("%([JI])", lambda found: _PATTERNS[found[1]], escape(pattern))
