"""Refused logins, noted where the next command sees them. Sites lock out those who keep trying."""

import json
import math
import os
import time
from contextlib import suppress
from urllib.parse import quote

from jobd.client.connection import Unreachable
from jobd.wire import places

_PAUSE, _LONGEST_PAUSE = 30.0, 900.0


def pause_after(count: int) -> float:
    return min(_PAUSE * 2.0 ** min(count - 1, 10), _LONGEST_PAUSE)


class Refusals:
    """Those of one host. With shared homes, each machine has its own, as it may have other keys."""

    def __init__(self, host: str) -> None:
        name = quote(f"{host}-from-{os.uname().nodename}", safe="@")
        self._path = os.path.join(places.user_state_dir(), f"refused-{name}")
        self._count = 0

    def insist_on_pause(self) -> None:
        try:
            with open(self._path, "rb") as file:
                note = json.load(file)
            self._count, failure = int(note["count"]), note["failure"]
            left = pause_after(self._count) - abs(time.time() - note["at"])
        except (OSError, ValueError, TypeError, KeyError):
            return
        if left > 0:
            raise Unreachable(
                f"{failure}; jobd will not try again for {math.ceil(left)} s,"
                f" unless you remove {self._path}"
            )

    def note(self, failure: str) -> None:
        with suppress(OSError):  # This process still pauses.
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            with open(self._path, "w") as file:
                json.dump({"at": time.time(), "count": self._count + 1, "failure": failure}, file)

    def forget(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
