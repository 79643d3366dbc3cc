"""`jobd fetch`."""

import os

from jobd.cli.command import Args, Command, Exit, Option
from jobd.cli.connect import connect
from jobd.cli.output import print_line, say
from jobd.cli.selection import ONE_JOB
from jobd.client import fetching
from jobd.client.steps import run

_TROUBLES_SHOWN = 20


@Command(
    usage="[OPTIONS] ID [PATH...]",
    options={
        "options": (
            ONE_JOB,
            Option("paths", "PATH", "a file, folder or pattern in the job's directory", many=True),
            Option("--to", "DIR", "where to put them; by default, here"),
        )
    },
    examples=("jobd fetch 7", "jobd fetch 7 'logs/*.txt' core --to job-7"),
)
def fetch(args: Args) -> int:
    """Copy files from a job's working directory.

    With no PATH it copies the job's declared results, or everything in a scratch directory if
    it declared none. Files keep their paths, and replace any of the same name. It prints where
    each one is, and exits 1 if any could not be copied.
    """
    link = connect().link
    listing = run(fetching.list_files(link, args.id, args.paths, dict))
    done = run(fetching.copy(link, args.id, listing, args.to or "."))
    for path in done.whole:
        print_line(os.path.join(args.to or "", path))
    for trouble in done.troubles[:_TROUBLES_SHOWN]:
        say(trouble)
    if len(done.troubles) > _TROUBLES_SHOWN:
        say(f"{len(done.troubles) - _TROUBLES_SHOWN:,} more could not be copied")
    if not (done.whole or done.troubles):
        say(f"job {args.id} has no files there")
    return Exit.FAILED if done.troubles else Exit.DONE
