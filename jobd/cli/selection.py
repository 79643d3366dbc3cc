"""Choosing jobs by id, range and filter."""

from jobd.cli.command import Args, Exit, Failure, Option, did_you_mean, pair
from jobd.cli.output import say
from jobd.client.connection import Json
from jobd.wire.states import State
from jobd.wire.units import parse_ids


def id_words(text: str) -> list[str]:
    parse_ids(text)
    # The words are kept as written, since a lone id must exist, while a range may have gaps.
    return text.replace(",", " ").split()


def _one_id(text: str) -> int:
    spans = parse_ids(text)
    if sum(map(len, spans)) > 1:
        raise ValueError(f"{text!r} is more than one job")
    return spans[0].start


def _states(text: str) -> list[str]:
    states = [word.strip() for word in text.lower().split(",")]
    for state in states:
        if state not in list(State):
            hint = did_you_mean(state, map(str, State)) or f"; the states are {', '.join(State)}"
            raise ValueError(f"there is no state {state!r}{hint}")
    return states


ONE_JOB = Option("id", "ID", "the job's id", _one_id)
FILTERS = (
    Option(
        "--state",
        "STATE",
        "in this state; repeat it or use commas",
        _states,
        many=True,
        offers=State,
    ),
    Option("--name", "PATTERN", "with this name, or one that fits this glob pattern"),
    Option("--label", "K=V", "with this label; may be repeated", pair, many=True),
    Option("--user", "USER", "of this user"),
    Option("--group", "GROUP", "of this group"),
    Option("--backend", "NAME", "on this backend"),
    Option("--queue", "NAME", "in this queue"),
    Option("--account", "NAME", "charged to this account"),
    Option("--host", "HOST", "with this among its nodes"),
    Option("--native-id", "ID", "that the batch system knew by this id"),
    Option("--since", "WHEN", "submitted since a date, an RFC 3339 time, or this long ago (2h)"),
    Option("--until", "WHEN", "submitted before then"),
)
SELECTORS = (
    Option("ids", "ID", "ids and ranges, such as 7 or 10-19", id_words, many=True),
    *FILTERS,
)
_AS_GIVEN = [option.name for option in FILTERS if not option.many]


def selector(args: Args) -> Json:
    """Returns the selector that the API takes. It is empty if the user chose nothing."""
    select: Json = {key: getattr(args, key) for key in _AS_GIVEN if getattr(args, key) is not None}
    for key, value in select.items():
        if not value:  # This is likely an unset shell variable, which must not mean "all".
            raise Failure(f"--{key.replace('_', '-')} is empty")
    if args.ids:
        select["ids"] = ",".join(span for word in args.ids for span in word)
    if args.state:
        select["state"] = [state for word in args.state for state in word]
    if args.label:
        select["labels"] = dict(args.label)
    return select


def required_selector(args: Args) -> Json:
    if select := selector(args):
        return select
    raise Failure("say which jobs: give ids, a range such as 10-19, or a filter such as --name")


def names_each_job(select: Json) -> bool:
    """Whether the user spelled out every id, and so knows which jobs are meant."""
    return "ids" in select and "-" not in select["ids"]


def left_out(select: Json, ids: str) -> str:
    """Says why jobs that were given by id were not chosen."""
    filters = " and ".join(key.replace("_", " ") for key in select if key != "ids")
    return f"the filter on {filters} leaves out {'job' if ids.isdigit() else 'jobs'} {ids}"


def nothing_matched(select: Json, hint: str = "") -> Exit:
    """A filter may well match nothing. With a `hint`, it was taken for an order."""
    if select.keys() == {"ids"}:
        say(f"there are no jobs in {select['ids']}")
        return Exit.FAILED
    if "ids" not in select:
        say(f"no jobs match{hint}")
        return Exit.DONE
    say(f"no jobs match: {left_out(select, select['ids'])}{hint}")
    # Scripts say `retry 4-203 --state failed`, and are content if none has failed.
    return Exit.FAILED if hint and "state" not in select else Exit.DONE
