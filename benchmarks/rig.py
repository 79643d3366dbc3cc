"""A daemon to measure, clocks, and the table."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from jobd.client.connection import Connection
from tests.harness import toml

JOBD = str(Path(sys.executable).with_name("jobd"))
SLOTS = 2


def report(work: str, measured: str, target: str = "", met: bool | None = None) -> None:
    verdict = {True: "met", False: "MISSED", None: ""}[met]
    print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(rounds: int, **works: Callable[[], float]) -> dict[str, float]:
    """Each round runs them all, so that a slow spell of the machine falls on all alike."""
    results = [[work() for work in works.values()] for _ in range(rounds)]
    return dict(zip(works, map(statistics.median, zip(*results, strict=True)), strict=True))


def until(condition: Callable[[], object], pause: float = 0.005) -> None:
    deadline = time.monotonic() + 900
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(pause)


@contextmanager
def scratch() -> Iterator[Path]:
    # Beside the checkout, since /tmp may be in memory, where a sync costs nothing.
    os.makedirs(".bench", exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=".bench")).resolve()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
        os.sync()  # Or the next measurement would pay for this one's files.


class Daemon:
    def __init__(self, folder: Path, backend: dict[str, Any], settings: str = "") -> None:
        self.folder = folder
        self.socket = str(folder / "jobd.sock")
        self.env = os.environ | {"JOBD_SOCKET": self.socket}
        lines = ("state_dir = '.'", f"backends.b = {toml(backend)}", settings)
        (folder / "config.toml").write_text("\n".join(lines))

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            command = [JOBD, "serve", "--config", str(self.folder / "config.toml")]
            self.process = subprocess.Popen(command, stderr=log)
        until(lambda: self.process.poll() is not None or self._answers())
        if self.process.returncode is not None:
            raise RuntimeError(f"the daemon did not start: {(self.folder / 'log').read_text()}")

    def _answers(self) -> bool:
        try:
            return bool(self.api("/healthz"))
        except Exception:
            return False

    def stop(self, kill: bool = False) -> None:
        self.process.kill() if kill else self.process.terminate()
        self.process.wait()

    def jobd(self, *words: str) -> str:
        return subprocess.check_output([JOBD, *words], env=self.env, text=True).strip()

    def api(self, path: str, body: Any = None) -> Any:
        with closing(Connection(self.socket)) as connection:
            return connection.get(path) if body is None else connection.post(path, body, 900)

    def exchange(self, path: str, body: Any) -> bytes:
        """For an answer so large that to decode it would disturb the measurement."""
        with closing(Connection(self.socket)) as connection:
            return connection.exchange("POST", path, json.dumps(body).encode(), 900)

    def count(self, state: str) -> int:
        return int(self.api("/v1/backends")[0]["jobs"].get(state, 0))

    def scrape(self) -> bytes:
        with closing(Connection(self.socket)) as connection:
            return connection.exchange("GET", "/metrics", b"", 60)

    def metric(self, prefix: str) -> float:
        lines = self.scrape().decode().splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(prefix))

    def specs_file(self, count: int, **more: object) -> str:
        """That many different commands."""
        path = self.folder / "specs.jsonl"
        specs = ({"command": ["/bin/true", str(n)], "env": {"N": str(n)}} for n in range(count))
        path.write_text("".join(json.dumps(spec | more) + "\n" for spec in specs))
        return str(path)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def idle_share(self, period: float = 15) -> float:
        before = self.cpu_seconds()
        time.sleep(period)
        return (self.cpu_seconds() - before) / period

    def megabytes(self, peak: bool = False) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024


@contextmanager
def daemon(backend: dict[str, Any] | None = None, settings: str = "") -> Iterator[Daemon]:
    with scratch() as folder:
        running = Daemon(folder, backend or {"driver": "local", "cpus": SLOTS}, settings)
        running.start()
        try:
            yield running
        finally:
            running.stop()
