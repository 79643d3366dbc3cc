"""`jobd logs`."""

import sys
from collections.abc import Iterator

from jobd.cli.command import Args, Command, Exit, Failure, Option, integer
from jobd.cli.connect import Daemon, connect, connect_patiently
from jobd.cli.copier import OutputCopier, write_to
from jobd.cli.output import say
from jobd.cli.selection import SELECTORS, nothing_matched, required_selector
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.steps import iterate, run
from jobd.wire.units import merged, parse_ids


def _count(text: str) -> int:
    if (count := integer(text)) < 0:
        raise ValueError(f"{text!r} is not a number of lines")
    return count


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (
            Option("-f --follow", None, "go on printing until the job has ended; for one job"),
            Option("--stderr", None, "print errors instead"),
            Option("--tail", "N", "only the last N lines of each job", _count),
            Option("--tag", None, "put the job's id and a tab before each line"),
            Option("--attempt", "N", "an earlier attempt's, counted from 1", integer),
        ),
        "which jobs": SELECTORS,
    },
    examples=("jobd logs 7", "jobd logs -f --stderr 7", "jobd logs --tail 1 --tag 4-203"),
)
def logs(args: Args) -> int:
    """Print jobs' output.

    The bytes are printed as the jobs wrote them, one job after another by rising id.
    They outlive a job's working directory.
    """
    select, stream = required_selector(args), "stderr" if args.stderr else "stdout"
    job = _only_job(select)
    if args.follow:
        return _follow(args, select, stream)
    if job is None or args.tail is not None:
        return _print_parts(args, select, stream, headed=job is None and sys.stdout.isatty())
    writer = _Writer(job, args.tag)
    for chunk in _chunks(connect(), job, stream, args.attempt, 0):
        writer.write(chunk)
    if args.tag:
        writer.end_line()
    return Exit.DONE


def _only_job(select: Json) -> int | None:
    spans = merged(parse_ids(select["ids"])) if select.keys() == {"ids"} else []
    return spans[0].start if sum(map(len, spans)) == 1 else None


def _follow(args: Args, select: Json, stream: str) -> int:
    if args.attempt is not None:
        raise Failure("--follow goes with the latest attempt, so it cannot take --attempt")
    daemon = connect_patiently()
    if (job := _only_job(select)) is None:
        if not (ids := daemon.progress(select)["ids"]):
            return nothing_matched(select)
        if (job := _only_job({"ids": ids})) is None:
            raise Failure("--follow goes with one job, and more than one job matches")
    writer, part = _Writer(job, args.tag), None
    if args.tail is not None:
        [part] = _parts(daemon, {"ids": str(job)}, stream=stream, tail=args.tail)
    copier = OutputCopier(daemon, job, {stream: writer.write}, part["attempt"] if part else None)
    if part:
        copier.skip(stream, part["offset"])
    copier.follow()
    if args.tag:
        writer.end_line()
    return Exit.FAILED if copier.troubles else Exit.DONE


def _print_parts(args: Args, select: Json, stream: str, headed: bool) -> int:
    """Most jobs write little, so the daemon sends the start of many files in one answer."""
    daemon, status, part = connect(), Exit.DONE, None
    for part in _parts(daemon, select, stream=stream, tail=args.tail, attempt=args.attempt):
        if part["error"]:
            say(part["error"])
            status = Exit.FAILED
        elif data := paging.data_of(part):
            if headed and not args.tag:
                say(f"job {part['id']}:")
            writer = _Writer(part["id"], args.tag)
            writer.write(data)
            if (offset := part["offset"] + len(data)) < part["size"]:
                for chunk in _chunks(daemon, part["id"], stream, part["attempt"], offset):
                    writer.write(chunk)
            if headed or args.tag:
                writer.end_line()
    return status if part else nothing_matched(select)


def _parts(daemon: Daemon, select: Json, **options: object) -> Iterator[Json]:
    return iterate(paging.items(daemon.link, "/v1/logs", "logs", select, dict, **options))


def _chunks(
    daemon: Daemon, job: int, stream: str, attempt: int | None, offset: int
) -> Iterator[bytes]:
    while chunk := run(paging.output_chunk(daemon.link, job, stream, attempt, offset)):
        offset += len(chunk)
        yield chunk


class _Writer:
    """One job's output, which may break off in the middle of a line."""

    def __init__(self, job: int, tagged: bool) -> None:
        self._tag = b"%d\t" % job if tagged else b""
        self._in_a_line = False

    def write(self, chunk: bytes) -> None:
        first = b"" if self._in_a_line else self._tag
        write_to(1, first + chunk[:-1].replace(b"\n", b"\n" + self._tag) + chunk[-1:])
        self._in_a_line = not chunk.endswith(b"\n")

    def end_line(self) -> None:
        if self._in_a_line:
            self.write(b"\n")
