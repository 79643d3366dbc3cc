"""A real `jobd serve` on one backend, in a folder of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from jobd.client.connection import Connection, Json, Unreachable
from jobd.conformance.cluster import until
from jobd.conformance.payload import Payload


class Daemon:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(self, payload: Payload) -> int:
        return int(self._connection.post("/v1/jobs", {"command": payload.argv})["id"])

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
    config, socket = folder / "config.toml", str(folder / "jobd.sock")
    tables = {"state_dir": "state", "jobs_dir": "jobs", "socket": socket, **settings}
    config.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in tables.items()))
    # Its log goes where the test's own output does, so pytest shows it after a failure.
    process = subprocess.Popen(
        [sys.executable, "-m", "jobd", "serve", "--config", config],
        stdin=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if not name.startswith("JOBD_")},
    )
    try:
        with closing(Connection(socket)) as connection:
            until(lambda: process.poll() is not None or _answers(connection), "the daemon")
            assert process.poll() is None, "the daemon did not start"
            yield Daemon(connection)
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def _answers(connection: Connection) -> bool:
    try:
        connection.open()
    except Unreachable:
        return False
    return True


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key)} = {_toml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=os.fspath)
