"""Control headless Chromium over its DevTools pipe. It loads local files and opens no port."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess

EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, EXECUTABLE_NAMES)), None)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]
TIMEOUT_SECONDS = 120


class Browser:
    def __init__(self, profile):
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium reads commands from file descriptor 3 and writes responses to 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        self.process = subprocess.Popen(
            [*shell, CHROMIUM, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.ids, self.read_buffer, self.events, self.session = itertools.count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.terminate()
        self.process.communicate(timeout=TIMEOUT_SECONDS)

    def receive_message(self):
        while b"\0" not in self.read_buffer:
            assert select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0], (
                "Chromium is silent"
            )
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has stopped"
            self.read_buffer += chunk
        text, _, self.read_buffer = self.read_buffer.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        command = {"id": next(self.ids), "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive_message()).get("id") != command["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def get_events(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, width=1100, scheme="light", media="screen"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.get_events("Page.loadEventFired"):
            self.receive_message()

    def evaluate_script(self, script):
        response = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def map_elements(self, selector, script="e.textContent"):
        """Evaluate `script` for each element `e` that matches `selector`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate_script(f"{elements}.map(e => {script})")

    def capture_screenshot(self, height, top=0):
        clip = {
            "x": 0,
            "y": top,
            "width": self.evaluate_script("innerWidth"),
            "height": height,
            "scale": 1,
        }
        response = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(response["data"])

    def print_to_pdf(self):
        return base64.b64decode(self.call("Page.printToPDF")["data"])
