"""Short local jobs against `xargs`, and the cost of an idle daemon."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

JOBS, SLOTS, ROUNDS, IDLE_SECONDS = 2000, 2, 5, 10
JOBD = [str(Path(sys.executable).with_name("jobd"))]


@contextmanager
def daemon() -> Iterator[tuple[int, Callable[..., str]]]:
    # Beside the checkout, since /tmp may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as folder:
        config = Path(folder, "config.toml").resolve()
        config.write_text(f"state_dir = '.'\n[backends.here]\ndriver = 'local'\ncpus = {SLOTS}\n")
        env = os.environ | {"JOBD_SOCKET": str(config.with_name("jobd.sock"))}

        def jobd(*words: str) -> str:
            return subprocess.check_output([*JOBD, *words], env=env, text=True).strip()

        serve = [*JOBD, "serve", "--config", str(config)]
        with subprocess.Popen(serve, stderr=subprocess.PIPE) as process:
            assert process.stderr is not None
            process.stderr.readline()
            try:
                yield process.pid, jobd
            finally:
                process.terminate()


def rate(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return JOBS / (time.perf_counter() - began)


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def main() -> None:
    xargs = ["xargs", f"-P{SLOTS}", "-n1", "/bin/true"]
    with daemon() as (pid, jobd):
        rounds = [
            (
                rate(lambda: subprocess.run(xargs, input=b"x\n" * JOBS, check=True)),
                rate(lambda: jobd("wait", jobd("submit", "--array", f"1-{JOBS}", "/bin/true"))),
            )
            for _ in range(ROUNDS)
        ]
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(pid) - before) / IDLE_SECONDS
    theirs, ours = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{JOBS} jobs on {SLOTS} slots: jobd {ours:.0f}/s, xargs {theirs:.0f}/s")
    print(f"ratio {ours / theirs:.2f} (target: at least 0.4)")
    print(f"idle: {idle:.2%} of a core (target: under 1%)")


main()
