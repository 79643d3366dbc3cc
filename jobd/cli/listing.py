"""`jobd list`."""

import sys

from jobd.cli import columns
from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.connect import connect
from jobd.cli.output import print_json_array, print_table, say
from jobd.cli.selection import SELECTORS, selector
from jobd.wire.states import CONFIRMED_GONE, State


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (
            Option("-a --all", None, "include the jobs that have ended"),
            Option("-w --watch", None, "keep the table up to date, until Ctrl-C"),
            Option("--unfold", None, "give each job a row, even on a terminal"),
            Option(
                "--columns",
                "COLUMNS",
                f"a comma-separated list of: {', '.join(columns.NAMES)}, label:KEY, attr:KEY",
                columns.read_columns,
                offers=columns.NAMES,
            ),
            Option(
                "--sort",
                "COLUMNS",
                "by these columns; a - before one puts the highest first",
                columns.read_order,
                verbatim=True,
                offers=columns.NAMES,
            ),
            JSON,
        ),
        "which jobs": SELECTORS,
    },
    examples=(
        "jobd list --watch",
        "jobd list --state failed --since 2h",
        "jobd list --all --columns id,name,host,max_rss --sort -max_rss",
    ),
)
def list_jobs(args: Args) -> int:
    """List jobs.

    Shows those that have not ended, and abandoned ones, which may still be running.
    With --all, ids, --native-id or --state it shows ended jobs too.

    On a terminal, jobs that were submitted together share a row, unless you give ids,
    --native-id, --state, --columns, --sort, --watch or --unfold.
    """
    if args.json and (args.columns or args.watch):
        raise Failure("--json prints whole jobs once, so it takes neither --columns nor --watch")
    select, shown, order = selector(args), args.columns or columns.DEFAULT, args.sort or ()
    only_live = not (args.all or args.ids or args.state or args.native_id)
    singly = args.ids or args.state or args.native_id or args.columns or args.sort
    if sys.stdout.isatty() and not (singly or args.json or args.watch or args.unfold):
        from jobd.cli.folding import print_folded

        if print_folded(connect(), select, only_live):
            return Exit.DONE
    if only_live:
        select["state"] = [state for state in State if state not in CONFIRMED_GONE]
    if args.watch:
        if not sys.stdout.isatty():
            raise Failure("--watch needs a terminal; `jobd events -f` follows changes as text")
        from jobd.cli.watch import watch

        watch(select, shown, order)
    jobs = connect().jobs(select)
    if args.json:
        print_json_array(columns.in_order(jobs, order, lambda job: job))
        return Exit.DONE
    headings, rows = columns.tabulate(jobs, shown, order)
    if rows:
        print_table(headings, rows)
    else:
        say("no unfinished jobs; --all shows those that have ended" if only_live else "no jobs")
    return Exit.DONE
