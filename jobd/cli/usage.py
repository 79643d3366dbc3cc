"""`jobd usage`: what jobs used, against what they asked for."""

import csv
import sys

from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.connect import connect
from jobd.cli.output import print_json_array, print_table, printable, say
from jobd.cli.selection import SELECTORS, selector
from jobd.client import paging
from jobd.client.connection import Json
from jobd.wire.units import format_duration, format_size

_GROUPS = ("user", "account", "backend")
_FIGURES = (
    "jobs",
    "attempts",
    "wall_seconds",
    "requested_wall_seconds",
    "cpu_seconds",
    "requested_cpu_seconds",
    "standard_cpu_seconds",
    "requested_gpu_seconds",
    "max_rss_bytes",
    "max_requested_memory_bytes",
)
_OF_WORKERS = ("workers", "worker_cpu_seconds", "worker_used_cpu_seconds")


def _group(text: str) -> str:
    if text in _GROUPS or (text.startswith("label:") and text != "label:"):
        return text
    raise ValueError(f"{text!r} is not one of {', '.join(_GROUPS)} or label:KEY")


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (
            Option(
                "--by",
                "WHAT",
                "user (default), account, backend or label:KEY",
                _group,
                offers=_GROUPS,
            ),
            Option("--since", "WHEN", "from a date, an RFC 3339 time, or this long ago (30d)"),
            Option("--until", "WHEN", "up to this time"),
            Option("--csv", None, "print CSV, for spreadsheets"),
            JSON,
        ),
        "which jobs": [option for option in SELECTORS if option.name not in ("since", "until")],
    },
    examples=("jobd usage --since 30d", "jobd usage --by label:project --since 2026-03-01 --csv"),
)
def usage(args: Args) -> int:
    """Sum up what jobs used, and what they asked for.

    Counts the attempts that ended in the period. The table shows used / requested.
    """
    if args.csv and args.json:
        raise Failure("give --csv or --json, not both")
    by = args.by or "user"
    rows = connect().get_list("/v1/usage", paging.query_for(selector(args)) | {"by": by})
    if args.json:
        print_json_array(rows)
    elif args.csv:
        writer = csv.writer(sys.stdout)
        keys = (*_FIGURES, *_OF_WORKERS)
        writer.writerow([by, *keys])
        for row in rows:
            figures = (row.get(key) and round(row[key], 3) for key in keys)
            writer.writerow([_inert(row["key"]), *figures])
    elif rows:
        has_workers = any(row.get("workers") for row in rows)
        headings = ["JOBS", "ATTEMPTS", "WALL TIME", "CPU TIME", "CPU USE", "GPU TIME", "MEMORY"]
        headings += ["WORKERS", "WORKER CPU TIME"] * has_workers
        cells = (_row(row) + (_of_workers(row) if has_workers else []) for row in rows)
        print_table([by.removeprefix("label:").upper(), *headings], cells)
    else:
        say("no attempts ended in that period")
    return Exit.DONE


def _inert(key: str | None) -> str:
    """Text that no spreadsheet runs as a formula, even one that ends a cell at a semicolon."""
    parts = printable(key or "").split(";")
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(tuple("=+-@")) else part for part in parts
    )


def _of_workers(row: Json) -> list[object]:
    workers, allocated, used = (row[key] for key in _OF_WORKERS)
    if not workers:
        return [None, None]
    return [f"{workers:,}", f"{format_duration(used)} / {format_duration(allocated)}"]


def _row(row: Json) -> list[object]:
    def against(used: str, asked: str) -> str:
        text = format_size if used.endswith("bytes") else format_duration
        return " / ".join("-" if row[key] is None else text(row[key]) for key in (used, asked))

    reserved, gpus = row["requested_cpu_seconds"], row["requested_gpu_seconds"]
    return [
        row["key"],
        f"{row['jobs']:,}",
        f"{row['attempts']:,}",
        against("wall_seconds", "requested_wall_seconds"),
        against("cpu_seconds", "requested_cpu_seconds"),
        f"{row['cpu_seconds'] / reserved:.0%}" if reserved else None,
        format_duration(gpus) if gpus else None,
        against("max_rss_bytes", "max_requested_memory_bytes"),
    ]
