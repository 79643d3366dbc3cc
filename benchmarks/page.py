"""The status page, in a real browser, over very many jobs."""

import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from benchmarks.rig import JOBD, Daemon, daemon, medians, report, seconds, until
from benchmarks.scale import add_history
from tests.web.browser import Browser

_WATCHED_SECONDS = 30
_DRAWN = "document.querySelector('body.live') && !document.querySelector('[aria-busy=true]')"


def _fill(running: Daemon, count: int) -> None:
    """Half have ended, a tenth of those by failing. The others have different names, and wait."""
    running.jobd("wait", running.jobd("submit", "true"))
    running.stop()
    add_history(running, count // 2 - 1)
    with closing(sqlite3.connect(running.folder / "jobd.db")) as database, database:
        database.execute("UPDATE jobs SET state = 'failed', reason = 'exit' WHERE id % 10 = 0")
        database.execute("DELETE FROM tallies")
        database.execute("INSERT INTO tallies SELECT 'b', state, count(*) FROM jobs GROUP BY 2")
    running.start()
    specs = [{"name": f"frame-{n}", "labels": {"shot": f"s{n % 100}"}} for n in range(count // 2)]
    defaults = {"command": ["sleep", "0.5"], "max_running": 2, "max_running_key": "frames"}
    running.api("/v1/batches", {"defaults": defaults, "jobs": specs})


@contextmanager
def _served(running: Daemon) -> Iterator[str]:
    command, quiet = [JOBD, "web"], subprocess.DEVNULL
    with subprocess.Popen(command, env=running.env, stdout=subprocess.PIPE, stderr=quiet) as web:
        try:
            yield next(iter(web.stdout or ())).decode().strip()
        finally:
            web.terminate()


def status_page(scale: int) -> None:
    count = 100_000 * scale
    with daemon() as running, closing(Browser(running.folder / "chromium")) as browser:
        _fill(running, count)
        try:
            with _served(running) as url:
                _measure(running, browser, url, count)
        finally:
            running.api("/v1/backends/b/drain", {})
            until(lambda: not running.count("running"))


def _measure(running: Daemon, browser: Browser, url: str, count: int) -> None:
    def go(address: str) -> None:
        browser.call("Page.navigate", url=address)
        browser.evaluate("new Promise((resolve) => setTimeout(resolve))")
        until(lambda: browser.evaluate(f"Boolean({_DRAWN})"), pause=0.02)

    def step(start: str, address: str) -> float:
        browser.call("Page.navigate", url="about:blank")
        if start:
            go(url + start)
        return seconds(partial(go, url + address))

    time.sleep(5)  # Until it has let go of the request.
    unwatched = running.idle_share(_WATCHED_SECONDS)
    for work, start, address in (
        (f"The status page with {count:,} jobs: opened", "", "#all"),
        ("... a job opened", "#all", "#job=7"),
        ("... the next page of failed jobs", "#state=failed", "#state=failed&after=500"),
        ("... a search for one name", "#all", "#search=frame-31415"),
        ("... a search that half of all jobs match", "#all", "#search=frame"),
    ):
        took = medians(5, took=partial(step, start, address))["took"]
        report(work, f"{took:.2f} s")
    step("", "#all")
    shares = (
        f"{running.idle_share(_WATCHED_SECONDS):.0%} of a core; {unwatched:.0%} with no page open"
    )
    report("... the daemon, while jobs start and end", shares)
