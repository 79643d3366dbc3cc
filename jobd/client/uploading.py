"""Sending inputs to a daemon that cannot see them. What it has already is not sent again."""

import glob
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jobd.client.actions import BlockingCall
from jobd.client.connection import Json
from jobd.client.link import PATIENCE_SECONDS, Link, field
from jobd.client.steps import Any, Steps
from jobd.wire import uploads
from jobd.wire.errors import Code, JobdError
from jobd.wire.files import MAX_PARTS
from jobd.wire.placeholders import NUMBERS, escape, pieces, with_numbers, words_in

_WRITE = uploads.MAX_WRITE // 2  # On a slow link, more would not arrive in the daemon's time.


class Input:
    """One input of a spec. With a placeholder, it stands for every file that this could name."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        names = os.path.abspath(pattern).split("/")
        at = next((at for at, name in enumerate(names) if words_in(name, NUMBERS)), len(names) - 1)
        self._folder = with_numbers("/".join(names[:at]), 0, 0, None) or "/"
        self.inside = "/".join(names[at:])  # Its path in the upload.
        self.id = ""
        self.entries: list[uploads.Entry] = []

    def sources(self) -> dict[str, str]:
        """Those that exist, by their paths in the upload."""
        parts = pieces(self.inside, NUMBERS)
        wild = "".join(glob.escape(text) + ("[0-9]*" if word else "") for text, word in parts)
        found = sorted(glob.glob(wild, root_dir=self._folder))
        return {path: os.path.join(self._folder, path) for path in found}

    def survey(self) -> None:
        with _reading(self.pattern):
            if not (sources := self.sources()):
                raise OSError(0, "there is no such file on this machine")
            found = {entry.path: entry for entry in uploads.entries(sources)}
            for path in sources:
                while path := os.path.dirname(path):
                    source = os.path.join(self._folder, path)
                    found[path] = uploads.Entry(path, source, os.stat(source))
            self.entries = sorted(found.values(), key=lambda entry: entry.path.encode())
            self.id = uploads.digest(self.entries)


def send(link: Link, inputs: list[Input], dry_run: bool) -> Steps[dict[str, str]]:
    """Returns what is to stand in a spec in place of each one's pattern."""
    link = link.with_patience(PATIENCE_SECONDS)
    for each in inputs:
        yield BlockingCall(each.survey)
    distinct, folders = list({each.id: each for each in inputs}.values()), dict[str, str]()
    for start in range(0, len(distinct), uploads.MAX_UPLOADS):
        some = distinct[start : start + uploads.MAX_UPLOADS]
        views = yield from _look_up(link, some)
        folders |= {field(view, "id"): escape(field(view, "path"), NUMBERS) for view in views}
        missing = [each for each, view in zip(some, views, strict=True) if not field(view, "whole")]
        if missing and not dry_run:
            yield from _write(link, missing)
    return {each.pattern: f"{folders[each.id]}/{each.inside}" for each in inputs}


def _write(link: Link, inputs: list[Input]) -> Steps[None]:
    bodies, read = _bodies(inputs), list[bytes]()
    while True:
        yield BlockingCall(lambda: read.append(next(bodies, b"")))
        if not (body := read.pop()):
            break
        yield from link.exchange("POST", "/v1/uploads/write", body, repeatable=True)
    try:
        body = link.encode({"ids": [each.id for each in inputs]})
        yield from link.exchange("POST", "/v1/uploads/finish", body, repeatable=True)
    except JobdError as error:
        if error.code is not Code.CONFLICT or error.item is None:
            raise
        message = f"the input {inputs[error.item].pattern} changed while it was being sent"
        raise JobdError(Code.CONFLICT, message) from None


def _look_up(link: Link, inputs: list[Input]) -> Steps[Any]:
    route, body, kind = "/v1/uploads", {"ids": [each.id for each in inputs]}, link.upload_views
    lack = "can neither see your inputs nor be sent them"
    return link.post(route, kind, body, repeatable=True, starts_daemon=True, if_lacking=lack)


def _bodies(inputs: Iterable[Input]) -> Iterator[bytes]:
    """Small files share a request, and a large one takes many."""
    said: list[Json] = []
    data = bytearray()
    for piece, block in _pieces(inputs):
        if len(said) == MAX_PARTS or len(data) + len(block) > _WRITE:
            yield json.dumps({"pieces": said}).encode() + b"\n" + data
            said, data = [], bytearray()
        said.append(piece)
        data += block
    yield json.dumps({"pieces": said}).encode() + b"\n" + data


def _pieces(inputs: Iterable[Input]) -> Iterator[tuple[Json, bytes]]:
    for each in inputs:
        with _reading(each.pattern):
            for entry in each.entries:
                offset, named = 0, {"upload": each.id, "path": entry.path, "kind": entry.kind}
                for block in entry.blocks():
                    yield named | {"offset": offset, "length": len(block)}, block
                    offset += len(block)


@contextmanager
def _reading(pattern: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot send the input {error.filename or pattern}: {error.strerror}"
        raise JobdError(Code.INVALID, message) from None
    except UnicodeEncodeError as error:
        message = f"cannot send the input {pattern}: the name {error.object!r} is not valid UTF-8"
        raise JobdError(Code.INVALID, message) from None
