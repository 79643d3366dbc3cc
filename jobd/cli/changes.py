"""What the commands that change jobs have in common: asking first, and reporting each job."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection

from jobd.cli.command import JSON, Args, Exit, Failure, Option
from jobd.cli.connect import Daemon
from jobd.cli.output import name_jobs, print_json_array, print_line, say, tally
from jobd.cli.selection import left_out, names_each_job, nothing_matched, required_selector
from jobd.client.connection import Json
from jobd.wire.units import format_ids, parse_ids

COMMON = (Option("--dry-run", None, "say what would be done, and do nothing"), JSON)
YES = Option("-y --yes", None, "do not ask before acting on a range or a filter")

_REFUSALS_SHOWN = 20
# For an operation and a filter that is easily taken for an order: what gives that order.
_MEANT = {
    ("retry", "backend"): "--backend chooses jobs, and `--to {}` runs them there",
    ("modify", "backend"): "--backend chooses jobs, and `jobd retry --to {}` moves ended ones",
    ("start", "host"): "--host chooses jobs, and `--node {}` starts them there",
}


def report_refusals(results: list[Json]) -> Exit:
    refusals = [result["error"]["message"] for result in results if result["error"]]
    for message in refusals[:_REFUSALS_SHOWN]:
        say(message)
    if len(refusals) > _REFUSALS_SHOWN:
        say(f"and {len(refusals) - _REFUSALS_SHOWN:,} more; --json lists them all")
    return Exit.FAILED if refusals else Exit.DONE


class Change:
    """One operation on the jobs that the user selected. `results` has each job's part in it."""

    def __init__(
        self,
        operation: str,
        args: Args,
        verb: str | None = None,
        unaffected_states: Collection[str] = (),
    ) -> None:
        """The operation leaves jobs in `unaffected_states` alone, so nobody is asked about them."""
        self._unaffected = unaffected_states
        self._operation = operation
        self._verb = verb or operation.removeprefix("system-")
        self._args = args
        self.select = required_selector(args)
        self.results: list[Json] = []

    def request(self, daemon: Daemon, ask_first: bool = False, **options: object) -> None:
        select = self.select
        if ask_first and not self._args.dry_run and not names_each_job(select):
            self.results = daemon.change(self._operation, select, dry_run=True, **options)
            if not self.accepted():
                return
            if self._affected():
                self._confirm()
            # Only the jobs that were shown are changed, since more may have come to match.
            select = {"ids": format_ids(result["id"] for result in self.results)}
        self.results = daemon.change(self._operation, select, dry_run=self._args.dry_run, **options)

    def accepted(self) -> dict[int, Json]:
        return {result["id"]: result for result in self.results if not result["error"]}

    def by_state(self) -> dict[str, list[int]]:
        groups = defaultdict(list)
        for job, result in self.accepted().items():
            groups[result["state"]].append(job)
        return groups

    def tell(self, line: str) -> None:
        if not self._args.json:
            print_line(line)

    def finish(self, done: str | None = None) -> Exit:
        """Reports the results. `done` is a sentence with a place for the accepted jobs."""
        if self._args.json:
            print_json_array(self.results)
        if not self.results:
            return nothing_matched(self.select, self._hint())
        if missing := self._named_but_left_out():
            say(left_out(self.select, format_ids(missing)) + self._hint())
        if accepted := list(self.accepted()):
            if self._args.dry_run:
                self.tell(f"would {self._verb} {self._summary()}")
            elif done:
                self.tell(done.format(name_jobs(accepted)))
        return report_refusals(self.results)

    def _named_but_left_out(self) -> list[int]:
        if not names_each_job(self.select) or self.select.keys() == {"ids"}:
            return []
        named = {job for span in parse_ids(self.select["ids"]) for job in span}
        return sorted(named - {result["id"] for result in self.results})

    def _hint(self) -> str:
        for key, value in self.select.items():
            if hint := _MEANT.get((self._operation, key)):
                return f"; {hint.format(value)}"
        return ""

    def _affected(self) -> dict[int, str]:
        states = {job: result["state"] for job, result in self.accepted().items()}
        return {job: state for job, state in states.items() if state not in self._unaffected}

    def _summary(self) -> str:
        if not (affected := self._affected()):
            return "nothing"
        return f"{name_jobs(list(affected))} ({tally(Counter(affected.values()))})"

    def _confirm(self) -> None:
        action = f"{self._verb} {self._summary()}"
        if not sys.stdin.isatty():
            raise Failure(f"this would {action}; add --yes to go ahead")
        print(f"{action[0].upper()}{action[1:]}? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("nothing was changed", Exit.FAILED)
