"""Where a job's declared results will lie, and which of them no other job may declare."""

import os
import re
from collections.abc import Iterator

from jobd.state.job import Description
from jobd.wire.placeholders import with_numbers
from jobd.wire.spec import Spec


def collected_to(spec: Spec, cwd: str | None) -> str | None:
    """Raises ValueError for results that could not be collected."""
    if not spec.creates:
        if spec.collect_to:
            raise ValueError("collect_to: say which files are its results, with --creates")
        return None
    folder = spec.collect_to or (spec.submit_dir if cwd is None else None)
    if folder and not os.path.isabs(folder):
        raise ValueError(f"collect_to: {folder!r} must be an absolute path")
    for path in spec.creates if folder or cwd is None else ():
        if os.path.normpath(path).split("/")[0] == "..":
            raise ValueError(f"creates: {path} lies outside the directory that is collected from")
    return folder


def own_places(of: Description, job: int | str, index: int | None) -> Iterator[str]:
    """Jobs with directories of their own may all add to one folder, or to one pattern."""
    for declared in of.creates:
        path = with_numbers(declared, job, 1, index)
        literal = re.sub(r"\[([*?[])\]", r"\1", path)
        is_pattern = re.search(r"[*?[]", re.sub(r"\[[*?[]\]", "", path))
        place = os.path.normpath(os.path.join(of.collect_to or of.cwd or "", literal))
        is_shared = of.cwd is None and (is_pattern or os.path.basename(path) in ("", "."))
        if os.path.isabs(path) or (os.path.isabs(place) and not is_shared):
            yield place


class Claims:
    """Places, each with who declares it. A folder covers all that is in it."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._folders: dict[str, int] = {}  # Those that the places are in.

    def add(self, place: str, by: int) -> None:
        self._places[place] = by
        for folder in _above(place):
            if self._folders.setdefault(folder, by) != by:
                break

    def holder(self, place: str) -> int | None:
        if place in self._folders:
            return self._folders[place]
        return next((self._places[p] for p in (place, *_above(place)) if p in self._places), None)


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
