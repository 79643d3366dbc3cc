"""What the specs of one request have to do with each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from msgspec.json import encode
from msgspec.structs import replace

from jobd.admission import results
from jobd.state.job import Description, Notification
from jobd.supervisor.common.requests import Admitted, ToNotify
from jobd.wire.errors import Code, JobdError
from jobd.wire.units import parse_ids

_MOST_PAIRS = 5_000_000  # Of a job with `after_each` and a range that it runs after besides.


class Together:
    def __init__(self) -> None:
        self.after_each: dict[str, list[int]] = {}  # The positions of the specs with those ids.
        self.notifications: dict[str, ToNotify] = {}  # By command.
        self._alike: dict[int, list[tuple[int, tuple[str | None, str | None]]]] = {}
        self._results = results.Claims()

    def replicate(self, item: int, deed: int, outputs: tuple[str | None, str | None]) -> int:
        """How many specs before this one do the same, as the replicates of an experiment do."""
        alike = self._alike.setdefault(deed, [])
        alike.append((item, outputs))
        return len(alike) - 1

    def told_apart(self) -> Iterator[tuple[int, bytes]]:
        """For specs that differ only in where they print: what stands for each in any order."""
        for deed, alike in self._alike.items():
            if len(alike) > 1 and len({outputs for _, outputs in alike}) > 1:
                seen = Counter[object]()
                for item, outputs in alike:
                    seen[outputs] += 1
                    yield item, encode((deed, outputs, seen[outputs]))

    def claim_results(self, item: int, of: Description, indices: Sequence[int | None]) -> None:
        """Raises ValueError if two jobs would make the same one."""
        for index in indices:
            places = results.own_places(of, None, index)
            if clash := self._results.clash(places):
                place, other = clash
                others = f"item {other} has the result {place} too"
                own = f"each job of the array would make {place}; put {{index}} in its name"
                raise ValueError(f"creates: {own if other == item else others}")
            self._results.add(places, item)

    def notify(self, item: int, command: Notification) -> None:
        if command.command not in self.notifications:
            self.notifications[command.command] = ToNotify(command, [], [])
        self.notifications[command.command].items.append(item)

    def pair_off(self, specs: list[Admitted]) -> None:
        """Gives the nth job with `after_each` the nth of those ids."""
        for text, items in self.after_each.items():
            spans = parse_ids(text)
            named, made = sum(map(len, spans)), sum(len(specs[item].indices) for item in items)
            if named != made:
                message = f"after_each: it names {named:,} jobs, but this submission has {made:,}"
                raise JobdError(Code.INVALID, message)
            afters = Counter(specs[item].after for item in items for _ in specs[item].indices)
            if sum(len(after.spans()) * n for after, n in afters.items() if after) > _MOST_PAIRS:
                message = "after_each: its jobs run after too many others besides; use fewer ranges"
                raise JobdError(Code.TOO_LARGE, message)
            ids = chain(*spans)
            for item in items:
                each = tuple(islice(ids, len(specs[item].indices)))
                specs[item] = replace(specs[item], each=each)
