"""A short tour of jobd, with a daemon of its own in a temporary directory.

It runs a few jobs, then cancels one that resists, and watches the working directory stay until
the job is dead. It checks what it claims, and exits 1 if a claim is false.
"""

import json
import os
import shlex
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

CONFIG = """\
[backends.local]
driver = "local"
cpus = 4
kill_grace = "3s"
"""

STUBBORN = """\
#!/bin/sh
trap '' TERM
setsid sh -c 'echo $$ > child.pid; while :; do echo frame >> results; sleep 0.1; done' &
echo "I ignore SIGTERM, and so does my child, which has left my session."
echo $$ > parent.pid
while :; do sleep 0.1; done
"""


def explain(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n# {text}", flush=True)


def words(line: str) -> list[str]:
    return [sys.executable, "-m", "jobd", *shlex.split(line)]


def jobd(line: str, status: int = 0) -> None:
    print(f"$ jobd {line}", flush=True)
    claim(subprocess.call(words(line)) == status, f"`jobd {line}` exits with {status}")


def quietly(line: str) -> bytes:
    return subprocess.run(words(line), capture_output=True).stdout


def record(job: int) -> Any:
    return json.loads(quietly(f"show --json {job}"))


def claim(true: bool, what: str) -> None:
    if not true:
        sys.exit(f"The demo failed. It is not true that {what}.")


def await_that(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        claim(time.monotonic() < deadline, what)
        time.sleep(0.01)


def size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def alive(pid: int) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def run_some_jobs() -> None:
    explain("Run a job. There is no daemon yet, so jobd starts one.")
    jobd("run echo hello")
    explain("Submit an array of three, and wait for it. One of them fails.")
    jobd("submit --name sweep --array 1-3 -- sh -c 'test $JOBD_INDEX != 2'")
    jobd("wait 2-4", status=1)
    jobd("list --all")


def cancel_a_stubborn_job() -> None:
    explain("This job will not go quietly. It keeps writing in a working directory of its own.")
    Path("stubborn.sh").write_text(STUBBORN)
    print(f"$ cat stubborn.sh\n{STUBBORN}", end="")
    jobd("submit --scratch --script stubborn.sh")
    workdir = Path(record(5)["workdir"])
    files = [workdir / "parent.pid", workdir / "child.pid"]
    await_that(lambda: all(map(size, files)), "the job starts")
    pids = [int(file.read_text()) for file in files]

    explain("Cancel it, and watch. The directory must stay for as long as a process lives.")
    print("$ jobd cancel 5", flush=True)
    cancel = subprocess.Popen(words("cancel 5"), stdout=PIPE, stderr=STDOUT, text=True)
    watch(cancel, workdir, pids)
    print(cancel.communicate()[0], end="")
    claim(cancel.returncode == 0, "the cancel is confirmed")

    explain("The directory has gone. The job's output and its history stay.")
    await_that(lambda: record(5)["workdir_state"] == "removed", "the removal is recorded")
    jobd("logs 5")
    jobd("history 5")
    claim(b"I ignore SIGTERM" in quietly("logs 5"), "the output outlives the directory")
    claim(record(5)["state"] == "cancelled", "the job ends as cancelled")


def watch(cancel: subprocess.Popen[str], workdir: Path, pids: list[int]) -> None:
    """Prints a line at each change, and twice a second, until the directory has gone."""
    began, shown = time.monotonic(), None
    while True:
        # Processes are looked at last, so any that is alive was alive at the earlier looks too.
        returned, there = cancel.poll() is not None, workdir.is_dir()
        living = sum(map(alive, pids))
        claim(there or not living, "the directory stays while the job lives")
        claim(not (returned and living), "cancel returns only when the job is dead")
        elapsed = time.monotonic() - began
        claim(elapsed < 60, "the directory goes")
        if (news := (living, there, int(elapsed * 2))) != shown:
            shown = news
            written = f"there, with {size(workdir / 'results')} bytes of results"
            folder = written if living else "there" if there else "gone"
            print(f"  {elapsed:4.2f}s  processes alive: {living}   directory: {folder}", flush=True)
        if not there:
            return
        time.sleep(0.002)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="jobd-demo-") as home:
        os.chdir(home)
        os.environ.pop("JOBD_SOCKET", None)
        os.environ["JOBD_SITE_FILE"] = os.devnull  # Or a site's rules could send it to the service.
        os.environ.update(XDG_CONFIG_HOME=f"{home}/config", XDG_STATE_HOME=f"{home}/state")
        Path("config/jobd").mkdir(parents=True)
        Path("config/jobd/config.toml").write_text(CONFIG)
        # A socket file that nothing answers on keeps jobd from turning to the system's daemon.
        Path("state/jobd").mkdir(parents=True, mode=0o700)
        os.mknod("state/jobd/jobd.sock", stat.S_IFSOCK | 0o600)
        try:
            run_some_jobs()
            cancel_a_stubborn_job()
            explain("That is all.")
            jobd("stop")
        finally:
            quietly("cancel --yes --timeout 30s 1-5")
            quietly("stop")


if __name__ == "__main__":
    main()
