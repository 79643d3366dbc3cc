"""Headless Chromium, driven by its own protocol over a pipe, so that it opens no port."""

import itertools
import json
import os
import subprocess

from tests.clusters.servers import need
from tests.harness import until

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
)


class Browser:
    def __init__(self, profile):
        program = need("chromium")
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Or it refuses to start.
        on_3_and_4 = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self._process = subprocess.Popen(
            [*on_3_and_4, program, *_FLAGS, *as_root, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        self._events = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            self._events.append(message)
        assert "result" in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has exited"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, url, width=1600, height=900):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self._events.clear()
        self.call("Page.navigate", url=url)
        self.sees("body.live")

    def evaluate(self, script):
        answer = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((each) => each.textContent)")

    def sees(self, selector, text=""):
        """Waits until some such element holds that text."""
        until(
            lambda: any(text in each for each in self.texts(selector)),
            what=lambda: f"{text!r} in {selector}, on {self.texts('body')} {self.complaints()}",
        )

    def click(self, text):
        self.sees("a", text)
        link = f"[...document.links].find((a) => a.textContent.endsWith({json.dumps(text)}))"
        self.evaluate(f"{link}.click()")

    def _heard(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def requests(self):
        return [each["request"] for each in self._heard("Network.requestWillBeSent")]

    def complaints(self):
        """Exceptions, failed requests and breaches of the content security policy."""
        return self._heard("Runtime.exceptionThrown", "Log.entryAdded")

    def close(self):
        self._process.communicate(timeout=60)  # It exits when its pipe is closed.
