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
_KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, "/": 191}
_CAN_READ = """(selector) => {
    const found = [...document.querySelectorAll(selector)];
    return found.length > 0 && found.every((each) => {
        const { left, right, width } = each.getBoundingClientRect();
        return width > 0 && left >= 0 && right <= innerWidth
            && each.scrollWidth <= each.clientWidth + 1
            && each.scrollHeight <= each.clientHeight + 1;
    });
}"""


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
        for domain in ("Runtime", "Log", "Network", "Page"):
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

    def shows(self, selector, texts):
        """Waits until the elements have exactly those texts."""
        wanted = [str(text) for text in texts]
        until(
            lambda: self.texts(selector) == wanted,
            what=lambda: f"{wanted} in place of {self.texts(selector)} {self.complaints()}",
        )

    def _on_link(self, text, within, action):
        links = f"[...document.querySelectorAll({json.dumps(within + ' a')})]"
        link = f"{links}.find((a) => a.textContent.endsWith({json.dumps(text)}))"
        until(
            lambda: self.evaluate(f"((a) => Boolean(a && (a.{action}(), true)))({link})"),
            what=lambda: f"a link {text!r} on {self.texts(within)}",
        )

    def click(self, text, within="body"):
        self._on_link(text, within, "click")

    def focus(self, text, within="body"):
        self._on_link(text, within, "focus")

    def focused(self):
        return self.evaluate("document.activeElement.textContent")

    def press(self, key):
        """As a keyboard does, so that the browser's own response to the key follows."""
        event = {"key": key, "windowsVirtualKeyCode": _KEYS[key]}
        text = {"text": "\r"} if key == "Enter" else {}
        self.call("Input.dispatchKeyEvent", type="keyDown", **event, **text)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def can_read(self, selector):
        """Whether there are such elements, all within the window's width, and uncut."""
        return self.evaluate(f"({_CAN_READ})({json.dumps(selector)})")

    def received(self):
        """The bodies of all the replies that have come since the page was opened."""
        done = {each["requestId"] for each in self._heard("Network.loadingFinished")}
        asked = {
            each["requestId"]: each["type"] for each in self._heard("Network.responseReceived")
        }
        fetched = [each for each in done if asked.get(each) == "Fetch"]
        return [self.call("Network.getResponseBody", requestId=each)["body"] for each in fetched]

    def _heard(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def requests(self):
        return [each["request"] for each in self._heard("Network.requestWillBeSent")]

    def complaints(self):
        """Exceptions, failed requests and breaches of the content security policy."""
        return self._heard("Runtime.exceptionThrown", "Log.entryAdded")

    def close(self):
        self._process.communicate(timeout=60)  # It exits when its pipe is closed.
