"""What a script's `#PBS` lines ask for, with the defaults that qsub would have added."""

import os
import re
import shlex

from msgspec.structs import asdict

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.pbsfamily import options, outputs, variables
from jobd.drivers.pbsfamily.dialect import Dialect, Options, Submitter
from jobd.wire.directives import find_directives, late_notices, single_line
from jobd.wire.units import parse_array

PREFIX, PREFIX_VARIABLE = "#PBS", "PBS_DPREFIX"
_START = r"[ \t]*%s(?=[\s-]|$)"
PATTERN = _START % PREFIX

# The job does the same work without these. Any other reserved option is carried out or refused.
_IGNORED = {
    "-R": "jobd keeps the output; use -o /dev/null or -e /dev/null to have none",
    "-W block": "jobd submit does not wait; use jobd run, or jobd wait",
    "-r": "jobd runs a job again after the loss of its node only with --retries",
}
# These ask for what happens anyway. qsub has chosen its prefix by the time that it reads -C.
_IDLE = {"-z": ".*", "-C": ".*", "-W block": "false", "-W interactive": "false"}
# qsub adds the rest of the server's defaults to jobd's own submission.
_DEFAULTED = ("-N", "-o", "-e", "-j", "-k", "-S", "-v", "-V", "-W umask", "-W sandbox")
_USUAL_UMASK = 0o077
_NOBODY = Submitter(Origin())


def read_script(script: str, dialect: Dialect, who: Submitter = _NOBODY) -> ScriptWishes | None:
    prefix = who.origin.env.get(PREFIX_VARIABLE, PREFIX) if dialect.reads_variables else PREFIX
    lines, notices = _lines(script, prefix)
    if prefix != PREFIX and _lines(script, PREFIX)[0]:
        notices.append(f"{PREFIX} lines are ignored, since {PREFIX_VARIABLE} is {prefix!r}")
    if not lines and not notices:
        return None
    given = _given(lines, dialect, who, notices)
    _drop_idle(given, who)

    # An attempt runs once, so a job may be rerun only where that can be its own doing.
    reruns = given.get("-r") != "n" and bool(re.search(r"(?m)^[^#\n]*\bqrerun\b", script))
    if given.get("-r") == "n" or reruns:
        given.pop("-r", None)
    for key, why in _IGNORED.items():
        if key in dialect.reserved and given.pop(key, None) is not None:
            notices.append(f"{PREFIX} {key} is ignored: {why}")

    array = _take_array(given, dialect)
    is_array = array is not None or who.origin.is_array
    if is_array and dialect.array_notice:
        notices.append(dialect.array_notice)
    start, workdir = _take_directories(given, who)
    stdout, stderr, joined, append = outputs.take(given, dialect, who, workdir, is_array)
    shell = _take_shell(given, dialect, who)
    # A caller who has sent no variables has only those of a login, which are as good.
    inherits = given.pop("-V", None) is not None or not who.origin.env
    env = variables.exported(given.pop("-v", ""), inherits, dialect, who)
    env |= variables.of_submitter(who, workdir) | {"SHELL": shell}
    if start and start != who.home:
        env["PBS_O_INITDIR"] = os.path.join(who.origin.cwd or "", start)
    sandbox = given.pop("-W sandbox", "").upper() == "PRIVATE"
    notes = {"shell": shell, "joined": joined, "reruns": reruns and "y", "sandbox": sandbox and "y"}
    name, arguments = given.pop("-N", None), shlex.split(given.pop("-F", ""))
    umask = _umask(given.pop("-W umask", None), dialect)
    kept = tuple(options.as_directives(options.permitted(given, dialect)))
    return ScriptWishes(
        **asdict(options.booking(dialect, kept)),
        directives=kept,
        name=name,
        array=array,
        cwd=start,
        stdout=stdout,
        stderr=stderr,
        joined=bool(joined),
        append=append,
        # The system delivers the output at the end, so a script may make its folder itself.
        makes_folders=True,
        # The shell is handed the script's path, so a `#!` line has the last word.
        interpreter=() if script.startswith("#!") else (shell,),
        arguments=tuple(arguments),
        env=env,
        inherits=inherits,
        umask=umask,
        notes={key: value for key, value in notes.items() if value},
        notices=(*notices, *_of_the_server(who)),
    )


def _lines(script: str, prefix: str) -> tuple[list[str], list[str]]:
    """The directives that count, and notices of the others."""
    if not prefix:
        return [], []
    start = _START % re.escape(prefix)
    script = re.sub(r"(?m)^:", "#", script)  # qsub takes such a line for no command.
    continued = re.compile(rf"\\\n(?:{start})?")
    joined = re.sub(rf"(?m)^{start}(.*\\\n)+.*", lambda m: continued.sub("", m[0]), script)
    found = find_directives(joined, start)
    notices = late_notices(found, prefix)
    if joined != script:
        why = "the shell also tries the rest as a command, since jobd does not join the lines"
        notices.append(f"a {prefix} line is continued, and {why}; write two {prefix} lines")
    return [each.text for each in found if not each.late], notices


def _given(lines: list[str], dialect: Dialect, who: Submitter, notices: list[str]) -> Options:
    given: Options = {}
    for line in lines:
        for key, value in options.pairs(_words(line), dialect):
            first_stands = dialect.first_resource_stands and key.startswith("-l ")
            if given.get(key, value) != value and (first_stands or key == "-v"):
                which = "first" if first_stands else "last"
                notices.append(f"only the {which} {PREFIX} {key} counts, as with qsub")
            if not (first_stands and key in given):
                given[key] = value
    defaults = options.pairs(_words(who.defaults or ""), dialect)
    return {key: value for key, value in defaults if key in _DEFAULTED} | given


def _words(line: str) -> list[str]:
    """As a shell's, except that nothing is escaped inside quotes."""
    single_line("option", line)
    marks = re.finditer(r"""\\.|"[^"]*"|'[^']*'|(?<!\S)#""", line)
    lexer = shlex.shlex(line[: next((m.start() for m in marks if m[0] == "#"), None)], posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escapedquotes = True, "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise ValueError(f"cannot read {line!r}: {str(error).lower()}") from None


def _drop_idle(given: Options, who: Submitter) -> None:
    for key, values in _IDLE.items():
        if key in given and re.fullmatch(values, given[key], re.IGNORECASE):
            del given[key]
    if {each.partition("@")[0] for each in given.get("-u", "").split(",")} == {who.name}:
        del given["-u"]
    queue, _, server = given.get("-q", "").partition("@")
    if server and _is_ours(server, who):
        del given["-q"]
        given |= {"-q": queue} if queue else {}


def _is_ours(server: str, who: Submitter) -> bool:
    host = re.split("[.:]", server.lower())[0]
    return host in (re.split("[.:]", each.lower())[0] for each in who.servers)


def _of_the_server(who: Submitter) -> list[str]:
    if who.defaults is None:
        why = "the server has not answered"
        return [f"default_qsub_arguments may be missing, since {why}; put them in the script"]
    for name in ("PBS_DEFAULT", "PBS_SERVER"):
        if (named := who.origin.env.get(name)) and who.servers:
            how = f"this backend's server is {who.servers[0]}; choose another with --backend"
            return [] if _is_ours(named, who) else [f"{name}={named} is ignored: {how}"]
    return []


def _take_array(given: Options, dialect: Dialect) -> str | None:
    array, limit = given.pop(dialect.array_option, None), given.pop("-W max_run_subjobs", None)
    if array is None:
        return None
    array += f"%{limit}" if limit else ""
    parse_array(array)
    return array


def _take_directories(given: Options, who: Submitter) -> tuple[str | None, str | None]:
    """Where the job starts, unless that is its cwd, and its PBS_O_WORKDIR."""
    here, start = who.origin.cwd, given.pop("-d", None)
    if start and here:
        here = os.path.normpath(os.path.join(here, start))  # Torque's qsub goes there itself.
    elif not start and here and not who.origin.cwd_is_chosen:
        start = who.home
    return start, given.pop("-w", here)


def _take_shell(given: Options, dialect: Dialect, who: Submitter) -> str:
    """From `-S PATH[@HOST],...`, in which an entry with no host serves for any."""
    default = who.origin.env.get("PBS_SHELL") if dialect.reads_variables else None
    listed = given.pop("-S", default) or who.shell
    return min(listed.split(","), key=lambda entry: "@" in entry).partition("@")[0]


def _umask(text: str | None, dialect: Dialect) -> int:
    if text is None:
        return _USUAL_UMASK
    base = 8 if text.startswith("0") else dialect.umask_base
    if not re.fullmatch("[0-7]{1,4}" if base == 8 else "[0-9]{1,3}", text):
        raise ValueError(f"{PREFIX} -W umask takes a mask such as 0027, and not {text!r}")
    return int(text, base) & 0o777
