"""Where a job's declared results will lie, and which of them no other job may declare."""

import os
import re
from collections.abc import Iterable

from jobd.state.job import Description
from jobd.wire.placeholders import with_numbers, words_in
from jobd.wire.spec import Spec

_WILD, _ESCAPED = re.compile(r"[*?[]"), re.compile(r"\[([*?[])\]")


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


def own_places(of: Description, job: int | None, index: int | None) -> list[str]:
    """Where its results will lie, but for those that other jobs may add to as well.

    Jobs with directories of their own may all add to one folder, or to one pattern. For a job that
    has no id yet, a result that is named after the id is left out, since no other can have it.
    """
    places, folder = [], of.collect_to or of.cwd or ""
    for declared in of.creates:
        if job is None and words_in(declared, "id"):
            continue
        path = with_numbers(declared, job or 0, 1, index)
        is_shared = path.rpartition("/")[2] in ("", ".")
        if _WILD.search(path):
            is_shared |= bool(_WILD.search(_ESCAPED.sub("", path)))
            path = _ESCAPED.sub(r"\1", path)
        if path.startswith("/"):
            places.append(os.path.normpath(path))
        elif folder and not (is_shared and of.cwd is None):
            places.append(os.path.normpath(f"{folder}/{path}"))
    return places


class Claims:
    """Places, each with who declares it. A folder covers all that is in it."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._folders: dict[str, int] = {}  # Those that the places are in.

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, places: Iterable[str], by: int) -> None:
        for place in places:
            self._places[place] = by
            while (place := place.rpartition("/")[0]) and place not in self._folders:
                self._folders[place] = by

    def clash(self, places: Iterable[str]) -> tuple[str, int] | None:
        """One of them that is taken, and by whom."""
        for place in places:
            holder, above = self._folders.get(place), place
            while holder is None and above:
                holder, above = self._places.get(above), above.rpartition("/")[0]
            if holder is not None:
                return place, holder
        return None
