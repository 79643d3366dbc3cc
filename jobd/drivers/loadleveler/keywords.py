"""Reading a job command file's keywords, and telling which would break supervision."""

import re
from collections.abc import Iterable, Sequence

from jobd.drivers.contract import Booking
from jobd.drivers.directives import booked, by_name, clock_seconds
from jobd.wire.directives import find_directives, single_line

Keywords = dict[str, str]

# Keywords that would break supervision, each with the end of a sentence that says why.
RESERVED = by_name(
    ("job_name", "jobd gives the job its name; use --name"),
    ("output error", "jobd opens the output itself; use --stdout and --stderr"),
    ("input", "jobd opens the input itself; redirect it in the command"),
    ("initialdir", "jobd changes directory itself; use --cwd"),
    ("executable arguments shell", "it would replace the job's command"),
    ("environment", "jobd sets the environment itself; use --env"),
    ("restart restart_from_ckpt checkpoint", "an attempt must never run twice; use --retries"),
    ("queue dependency coschedule", "a job has one step; submit each, with --after"),
    ("dstg_in_script dstg_out_script", "it adds a step; use --input, or --after"),
    ("cluster_list", "jobd could not follow the job; add a backend there"),
)
# The line that a script's reader keeps for `COPY_ALL`. LC_ALL is only for jobd's commands.
COPY_ALL = "environment = COPY_ALL; !LC_ALL"
# Each with jobd's name for it.
LIMITS = {
    "as_limit": "as", "core_limit": "core", "cpu_limit": "cpu", "data_limit": "data",
    "file_limit": "fsize", "memlock_limit": "memlock", "nofile_limit": "nofile",
    "nproc_limit": "nproc", "rss_limit": "rss", "stack_limit": "stack",
}  # fmt: skip


def is_copied(limit: str) -> bool:
    """Whether such a value asks for the submitter's own limit."""
    return set(re.findall(r"[^\s,]+", limit.lower())) == {"copy"}


def _statements(script: str) -> list[str]:
    """What follows each `# @`, wherever it stands, with continued lines joined."""

    def joined(statement: re.Match[str]) -> str:
        return re.sub(r"\\\n(?:[ \t]*#(?![ \t]*@))?[ \t]*", " ", statement[0])

    script = re.sub(r"^#[ \t]*@(?:.*\\\n)+.*", joined, script, flags=re.MULTILINE)
    return [directive.text for directive in find_directives(script, r"#[ \t]*@")]


def parse(lines: Iterable[str]) -> Keywords:
    """Raises ValueError. Keywords that are not known here are left for llsubmit to judge."""
    keywords = {}
    for line in lines:
        found = re.fullmatch(r"\s*(\w+)\s*(?:=(.*))?", single_line("keyword", line), re.ASCII)
        if not found or (found[2] is None and found[1].lower() != "queue"):
            raise ValueError(f"{line!r} is not of the form keyword = value")
        keywords[found[1].lower()] = (found[2] or "").strip()
    return keywords


def permitted(keywords: Keywords) -> Keywords:
    for name, value in keywords.items():
        if name in RESERVED:
            raise ValueError(f"LoadLeveler's {name} cannot be used: {RESERVED[name]}")
        if "\\" in value:
            raise ValueError(f"the value of {name} holds a backslash, which continues a line")
    return keywords


def booking(script: Sequence[str], native: Sequence[str] = ()) -> Booking:
    given = parse(script) | parse(native)
    limit = clock_seconds(given.get("wall_clock_limit"))
    return booked(given.get("class"), given.get("account_no"), limit)


def lines(keywords: Keywords) -> list[str]:
    return [f"{name} = {value}" for name, value in keywords.items()]


def only_step(script: str) -> Keywords | None:
    """The keywords up to `queue`, or None without one. Raises ValueError for several steps."""
    # Comments such as `# @author` are as common in scripts as keywords are.
    found = [each for each in _statements(script) if re.match(r"\w+\s*=|(?i:queue)$", each)]
    ends = [number for number, each in enumerate(found) if each.lower() == "queue"]
    if len(ends) > 1:
        raise ValueError(f"it has {len(ends)} steps, and {RESERVED['queue']}")
    return parse(found[: ends[0]]) if ends else None
