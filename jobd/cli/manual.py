"""`jobd manual`: the commands' own help, as a manual page."""

from collections.abc import Iterator, Sequence

from jobd import __version__
from jobd.cli import main
from jobd.cli.command import Args, Command, Exit, Option

_EXITS = {
    Exit.DONE: "Done.",
    Exit.FAILED: "Refused, no such job, or a job did not succeed.",
    Exit.USAGE: "Bad usage, input or configuration.",
    Exit.UNREACHABLE: "The daemon cannot be reached.",
    Exit.TIMED_OUT: "The time given with --timeout passed.",
    Exit.RUN_ERROR: "jobd run failed in itself. Otherwise it exits with the job's code.",
    Exit.INTERRUPTED: "Ctrl-C.",
    Exit.BROKEN_PIPE: "The output's reader left.",
}
_ENVIRONMENT = {
    "JOBD_SOCKET": "The daemon's socket. Unset: your own daemon's, or else the system's.",
    "JOBD_SITE_FILE": "Says where the site's service is. Default: /etc/jobd/site.conf",
    "XDG_CONFIG_HOME": "Holds jobd/config.toml for your own daemon. Default: ~/.config",
    "XDG_STATE_HOME": "Holds your own daemon's state, in jobd. Default: ~/.local/state",
}
# Left alone, these would become typographer's marks, which a shell does not accept when pasted.
_ESCAPES = str.maketrans(
    {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", '"': r"\(dq", "~": r"\(ti", "^": r"\(ha"}
)


@Command(usage="", options={}, examples=("jobd manual | man -l -",))
def manual(args: Args) -> int:
    """Print the manual page, in roff."""
    print("\n".join(_page()))
    return Exit.DONE


def _page() -> Iterator[str]:
    yield f'.TH JOBD 1 "" "jobd {__version__}" "User Commands"'
    yield from (".nh", ".ad l", ".SH NAME", r"jobd \- run and supervise batch jobs")
    yield from (".SH SYNOPSIS", r"\fBjobd\fR \fICOMMAND\fR [\fIOPTIONS\fR]")
    yield from (".SH DESCRIPTION", _text(main.PURPOSE))
    described: dict[Option, str] = {}
    for heading, names in main.COMMANDS.items():
        yield f'.SH "{heading.upper()}"'
        for name in names:
            yield from _command(name, described)
    for heading, items in (("EXIT STATUS", _EXITS), ("ENVIRONMENT", _ENVIRONMENT)):
        yield f'.SH "{heading}"'
        for term, text in items.items():
            yield from (".TP", f".B {term}", _text(text))


def _command(name: str, described: dict[Option, str]) -> Iterator[str]:
    """A group of options that an earlier command had, such as the filters, is only pointed to."""
    command = main.load(name)
    yield f'.SS "jobd {_escaped(name)}"'
    yield from _verbatim([f"jobd {name} {form}".rstrip() for form in command.usage.split("\n")])
    for paragraph in command.description.strip().split("\n\n"):
        yield from (".PP", *map(_text, paragraph.split("\n")))
    for heading, options in command.options.items():
        places = {described.get(option) for option in options}
        if heading != "options" and len(places) == 1 and None not in places:
            yield from (".PP", _text(f"{heading.capitalize()}: as for jobd {places.pop()}."))
            continue
        yield from (".PP", _text(f"{heading.capitalize()}:"))
        for option in options:
            described.setdefault(option, name)
            flags = "" if option.positional else rf"\fB{_escaped(', '.join(option.flags))}\fR"
            value = rf"\fI{_escaped(option.value)}\fR" if option.value else ""
            yield from (".TP", f"{flags} {value}".strip(), _text(option.text))
    yield from (".PP", "Examples:", ".RS 4", *_verbatim(command.examples), ".RE")


def _verbatim(lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield from (_text(line), ".br")


def _escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def _text(line: str) -> str:
    return rf"\&{_escaped(line)}"  # Or a leading dot would make it a request.
