"""A real `jobd serve` in a folder of its own, which lasts no longer than its caller needs it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from jobd.client.connection import Connection
from jobd.client.launch import START_SECONDS, LaunchError, answers, own_environment

_STOP_SECONDS = 30


@contextmanager
def serving(
    folder: Path, settings: Mapping[str, object], log: IO[bytes] | None = None
) -> Iterator[Connection]:
    """`settings` are the configuration's top-level keys. Raises LaunchError."""
    config, socket = folder / "config.toml", str(folder / "jobd.sock")
    tables = {"state_dir": "state", "jobs_dir": "jobs", **settings, "socket": socket}
    lines = (f"{key} = {_toml(value)}\n" for key, value in tables.items())
    config.write_text("".join(lines), encoding="utf-8")
    process = subprocess.Popen(
        [sys.executable, "-m", "jobd", "serve", "--config", config],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env={k: v for k, v in own_environment().items() if k != "NOTIFY_SOCKET"},
        start_new_session=True,  # After Ctrl-C the caller needs the daemon to cancel its jobs.
    )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not answers(socket):
            if process.poll() is not None or time.monotonic() > deadline:
                raise LaunchError("the daemon did not start", process.returncode)
            time.sleep(0.02)
        with closing(Connection(socket)) as connection:
            yield connection
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        finally:
            process.kill()


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key)} = {_toml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=os.fspath)
