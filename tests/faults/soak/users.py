"""People who submit, cancel and watch jobs, and the jobs, which write down what befalls them."""

import http.client
import random
import threading
import time
from dataclasses import dataclass

from tests.harness import FINAL

# All write to one file, so that the order of its lines is the order in which things happened.
_JOB = """
note() { echo "$1 $JOBD_ID $JOBD_ATTEMPT" >>"$RECORDS"; }
look() { [ -e "$JOBD_WORKDIR/mine" ] || note lost; }
note start
: >"$JOBD_WORKDIR/mine" || note lost
[ "$STUBBORN" ] && trap '' TERM USR2
while [ "$BEATS" -gt 0 ]; do BEATS=$((BEATS - 1)); sleep 0.1; look; note beat; done
look
note end
exit "$CODE"
"""
_MOST_UNFINISHED = 400
_LARGEST_ARRAY = 20


@dataclass
class Order:
    """What was asked of a job."""

    backend: str
    code: int
    retries: int
    keep: bool
    cancelled: bool = False


class Users:
    def __init__(self, daemon, records, counts, seed):
        self._daemon = daemon
        self._records = records
        self._left = dict(counts)
        self._chance = random.Random(seed)
        self._to_cancel = []  # Each with the time from which it is due.
        self._cursor = 0
        self.orders = {}
        self._final = set()
        self.quota = 0  # How many jobs may have been submitted by now.
        self.done = threading.Event()

    @property
    def ended(self):
        """Workers end too, but nobody ordered them."""
        return self._final.intersection(self.orders)

    def submit(self):
        while any(self._left.values()) and not self.done.is_set():
            unfinished = len(self.orders) - len(self.ended)
            if len(self.orders) < self.quota and unfinished < _MOST_UNFINISHED:
                self._submit_array()
            else:
                time.sleep(0.02)

    def cancel(self):
        while not self.done.wait(0.05):
            for due, job in list(self._to_cancel):
                if due <= time.monotonic():
                    self._to_cancel.remove((due, job))
                    self.orders[job].cancelled = True
                    self._insist("POST", f"/v1/jobs/{job}/cancel", {})

    def watch(self):
        """Enters each final state in the records, after which its job must write no more."""
        while not self.done.wait(0.1):
            page = self._insist("GET", f"/v1/events?after={self._cursor}&limit=1000&wait=1")
            self._cursor = page["next"]
            events = (event for event in page["events"] if event["kind"] == "state")
            final = [event["job"] for event in events if event["state"] in FINAL]
            with self._records.open("ab", buffering=0) as records:
                records.write("".join(f"final {job} 0\n" for job in final).encode())
            self._final.update(final)

    def _submit_array(self):
        chance = self._chance
        [backend] = chance.choices(list(self._left), list(self._left.values()))
        size = min(chance.randint(1, _LARGEST_ARRAY), self._left[backend])
        slow = chance.random() < (0.08 if backend in ("local", "workers") else 0.5)
        code, keep = chance.choice((0, 0, 0, 3)), chance.random() < 0.05
        retries = int(chance.random() < 0.1)
        env = {
            "RECORDS": str(self._records),
            "CODE": str(code),
            "BEATS": str(chance.randint(1, 20) if slow else 0),
            "STUBBORN": chance.choice(("", "yes")),
        }
        spec = {
            "command": ["sh", "-c", _JOB], "env": env, "backend": backend, "array": f"1-{size}",
            "retries": retries, "keep": keep, "key": f"from-{len(self.orders)}",
        }  # fmt: skip
        for job in self._insist("POST", "/v1/jobs", spec):
            self.orders[job["id"]] = Order(backend, code, retries, keep)
            if chance.random() < (0.4 if slow else 0.02):
                self._to_cancel.append((time.monotonic() + chance.expovariate(0.5), job["id"]))
        self._left[backend] -= size

    def _insist(self, method, path, body=None):
        """Repeats a request that a dying daemon left unanswered."""
        while True:
            try:
                return self._daemon.api(method, path, body)
            except (OSError, http.client.HTTPException, ValueError):
                if self.done.wait(0.05):
                    raise Dismissed from None


class Dismissed(Exception):
    """The soak is over."""
