"""Real servers on loopback, each a process of its own, and a real browser."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass
class Server:
    url: str
    port: int
    process: subprocess.Popen
    client: httpx.Client
    stderr_file: Any
    page_url: str

    def kill(self):
        self.process.kill()
        self.process.wait()

    def read_log(self):
        self.stderr_file.seek(0)
        return self.stderr_file.read().decode()


@contextmanager
def run_server(*options, port=0, environment=None):
    command = [sys.executable, "-m", "notesift", "serve", "--port", str(port), *map(str, options)]
    process_environment = {k: v for k, v in os.environ.items() if k != "NOTESIFT_TOKEN"} | (environment or {})
    with (
        tempfile.TemporaryFile("a+b") as stderr_file,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=stderr_file, text=True, env=process_environment
        ) as process,
    ):
        try:
            pattern = re.compile(r"Ready at (?P<page_url>(?P<url>\S+:(?P<port>\d+))(/\?token=(?P<token>\w+))?) ")
            ready = next(filter(None, map(pattern.match, process.stdout)), None)
            stderr_file.seek(0)
            assert ready, stderr_file.read().decode()
            headers = {"Authorization": f"Bearer {ready['token']}"} if ready["token"] else {}
            with httpx.Client(base_url=ready["url"], headers=headers, trust_env=False, timeout=60) as client:
                yield Server(ready["url"], int(ready["port"]), process, client, stderr_file, ready["page_url"])
        finally:
            process.kill()


@pytest.fixture(scope="session")
def service():
    """What `notesift serve` starts with no options."""
    with run_server() as server:
        yield server


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda *options, **keywords: servers.enter_context(run_server(*options, **keywords))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH."
    expect.set_options(timeout=30_000)  # the usual 5 seconds can pass on a busy machine
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no content policy, and ask no other host for anything."""
    errors = []
    with browser.new_context(viewport={"width": 1360, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: "http://127.0.0.1:" in request.url or errors.append(request.url))
        yield page
    assert errors == []
