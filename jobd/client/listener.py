"""Handing events to a function, on a thread."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from jobd.client.steps import Stream, iterate
from jobd.wire.views import EventView

log = logging.getLogger("jobd")


class Listener:
    """Runs until it is stopped, or its `with` block ends.

    An exception from the function or the daemon ends it too, since going on would leave a gap.
    That is logged, kept in `error`, and raised by `stop`.
    """

    def __init__(self, events: Stream[EventView], function: Callable[[EventView], object]) -> None:
        self.error: Exception | None = None
        self._stopped = threading.Event()
        self._calling = threading.RLock()
        arguments = events, function
        threading.Thread(
            target=self._run, args=arguments, name="jobd listener", daemon=True
        ).start()

    def stop(self) -> None:
        """The function is not called once this has returned."""
        self._stopped.set()
        with self._calling:
            if self.error is not None:
                raise self.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self, events: Stream[EventView], function: Callable[[EventView], object]) -> None:
        try:
            for event in iterate(events, self._stopped):
                with self._calling:
                    if not self._stopped.is_set():
                        self._call(function, event)
        except Exception as error:
            self._fail(error)

    def _call(self, function: Callable[[EventView], object], event: EventView) -> None:
        # Caught under the lock, so that a `stop` that waits for this call sees its error.
        try:
            function(event)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        log.error("a jobd listener has stopped", exc_info=error)
        self.error = error
        self._stopped.set()
