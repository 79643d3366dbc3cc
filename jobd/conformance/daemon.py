"""A real `jobd serve` on one backend, in a folder of its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from jobd.client import temporary
from jobd.client.connection import Connection, Json
from jobd.conformance.cluster import until
from jobd.conformance.payload import Payload


class Daemon:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(self, payload: Payload, **spec: object) -> int:
        return int(self._connection.post("/v1/jobs", {"command": payload.argv, **spec})["id"])

    def cancel(self, job: int) -> None:
        self._connection.post(f"/v1/jobs/{job}/cancel", {})

    def show(self, job: int) -> Json:
        return self._connection.get(f"/v1/jobs/{job}")

    def reach(self, job: int, **fields: object) -> Json:
        """Waits until the job has these values, and returns it."""
        try:
            until(lambda: fields.items() <= self.show(job).items(), f"a job with {fields}")
        except AssertionError as error:
            raise AssertionError(f"{error}; it is {self.show(job)}") from None
        return self.show(job)


@contextmanager
def serving(folder: Path, settings: Mapping[str, object]) -> Iterator[Daemon]:
    """`settings` are the configuration's top-level keys, apart from the places."""
    # Its log goes where the test's own output does, so pytest shows it after a failure.
    with temporary.serving(folder, settings) as connection:
        yield Daemon(connection)
