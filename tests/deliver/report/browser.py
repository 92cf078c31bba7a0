"""Drives headless Chromium through its DevTools pipe."""

import base64
import contextlib
import itertools
import json
import os
import select
import shutil
import subprocess

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    " --disable-sync --disable-dev-shm-usage --hide-scrollbars --remote-debugging-pipe"
)
_KEYS = {"Tab": {"windowsVirtualKeyCode": 9}, "Enter": {"windowsVirtualKeyCode": 13, "text": "\r"}}
_COMPLAINTS = {"Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Page.javascriptDialogOpening"}


@contextlib.contextmanager
def chromium(profile):
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH; ./doit test installs it"
    flags = [*_FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # It reads commands from descriptor 3, and answers on 4.
    words = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(words, bufsize=0, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


class Browser:
    def __init__(self, process):
        self._process, self._numbers, self._unread = process, itertools.count(1), b""
        self._session, self._events = {}, []
        tab = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 300)[0], "Chromium does not answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def open(self, path, width=1280, scheme="light", media="screen"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.call(
            "Emulation.setEmulatedMedia", media=media, features=[{"name": "prefers-color-scheme", "value": scheme}]
        )
        self._events.clear()
        self._url = path.as_uri()
        self.call("Page.navigate", url=self._url)
        while not any(event["method"] == "Page.loadEventFired" for event in self._events):
            self._receive()
        assert self.trouble() == []

    def trouble(self):
        """All that reached the console, and each request but the page's own."""
        self.value("0")
        sent = (event["params"] for event in self._events if event["method"] == "Network.requestWillBeSent")
        urls = [each["request"]["url"] for each in sent]
        assert self._url in urls
        complaints = [event for event in self._events if event["method"] in _COMPLAINTS]
        return complaints + [url for url in urls if url not in (self._url, "data:,")]

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent.replace(/\\s+/g, ' ').trim()"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def text(self, selector):
        [found] = self.each(selector)
        return found

    def boxes(self, selector):
        return self.each(selector, "({title: e.title, ...e.getBoundingClientRect().toJSON()})")

    def table(self, label):
        """The rows that are not hidden, by the columns' headings."""
        selector = f'[aria-label^="{label}"] tr:not([hidden])'
        head, *rows = self.each(selector, "[...e.cells].map(cell => cell.textContent.trim())")
        return [dict(zip(head, row, strict=True)) for row in rows]

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, **_KEYS[key])
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def screenshot(self, path, height=None):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = size | {"scale": 1, "height": height or size["height"]}
        path.write_bytes(
            base64.b64decode(self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])
        )
