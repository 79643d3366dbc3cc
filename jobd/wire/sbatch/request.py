"""A job's options, from its script's lines and from what overrides them."""

import re
from collections import namedtuple
from collections.abc import Iterator

from jobd.wire.directives import find_directives, late_notices
from jobd.wire.limits import MAX_ARRAY_SIZE, MAX_RANGES
from jobd.wire.sbatch import syntax, translation
from jobd.wire.sbatch.syntax import Option
from jobd.wire.units import format_ids, parse_array

PREFIX = r"#SBATCH(?=[\s-]|$)|#SLURM(?=[ \t]*-)"

# sbatch refuses some of these in pairs, so a later one has to remove its rivals.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
)
_GPU_COUNTS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}


class Request(namedtuple("Request", "options notices has_own_lines has_foreign_lines")):
    options: list[Option]
    notices: list[str]
    has_own_lines: bool  # It has `#SBATCH` lines.
    has_foreign_lines: bool  # It has `#BSUB` or `#PBS` lines, and they count.


def of_script(script: str, later: list[Option]) -> Request:
    """`later` come from the caller's variables or command line. Raises ValueError."""
    directives = find_directives(script, PREFIX)
    words = (word for each in directives if not each.late for word in syntax.words_of(each.text))
    asked, foreign = syntax.parse(words, strict=True), None
    if "ignore-pbs" not in dict([*asked, *later]):
        foreign = translation.translated(script, dict(asked).get("export"))
    return Request(
        overridden(asked + (foreign or []), later),
        late_notices(directives, "#SBATCH"),
        bool(directives),
        foreign is not None,
    )


def array_in(text: str) -> str:
    """Slurm also takes brackets, an index twice, and `%0` for no limit."""
    spans, _, limit = text.replace("[", "").replace("]", "").partition("%")
    throttle = f"%{limit}" if limit.strip("0") else ""
    indices: set[int] = set()
    count = 0
    for span in spans.split(",", MAX_RANGES):
        some = parse_array(span + throttle)[0]
        indices.update(some)
        if (count := count + len(some)) > MAX_ARRAY_SIZE:
            raise ValueError(f"an array may have at most {MAX_ARRAY_SIZE:,} jobs")
    return (spans if len(indices) == count else format_ids(indices)) + throttle


def overridden(earlier: list[Option], later: list[Option]) -> list[Option]:
    beaten = {option.name for option in later}
    beaten = beaten.union(*(rivals for rivals in _RIVALS if rivals & beaten))
    if beaten & _GPU_COUNTS:
        beaten |= _GPU_COUNTS
        earlier = list(_without_gpus(earlier))
    return [option for option in earlier if option.name not in beaten] + later


def _without_gpus(options: list[Option]) -> Iterator[Option]:
    for option in options:
        if option.name != "gres" or option.value is None:
            yield option
        elif rest := [part for part in option.value.split(",") if not re.match(r"gpu\b", part)]:
            yield Option("gres", ",".join(rest))
