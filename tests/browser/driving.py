"""A real server and a real browser, for the tests and the dashboard's benchmark."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from playwright.sync_api import Locator, Page, expect

from mlhw import paths

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # Whatever a page asks of another host fails before it leaves the machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_S = 120
# Each page's address; Train, the first page, has none of its own.
PAGES = [
    "" if file.stem == "train" else file.stem for file in sorted((paths.bundled("app") / "app_pages").glob("*.py"))
]
SERVE = ("-m", "mlhw", "serve", "--no-browser", "--port")
STREAMLIT_ARGUMENTS = ("run", str(paths.bundled("app") / "main.py"), "--server.headless=true", "--server.port")


class Dashboard:
    """`mlhw serve` on a free port, over the MLHW_HOME of this process."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.process: subprocess.Popen[bytes] | None = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *arguments: str, command: Sequence[str] = SERVE, env: dict[str, str] | None = None) -> Self:
        """`command` is Python's arguments up to the port's number, and `arguments` follow it."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, *command, str(self.port), *arguments],
                env={**os.environ, **(env or {})},
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + PATIENCE_S
        while not self._healthy():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)
        return self

    def stop(self) -> None:
        """Without warning, as a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self, *arguments: str, **options: Any) -> Self:
        self.stop()
        return self.start(*arguments, **options)

    def _healthy(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.url}/_stcore/health", timeout=5):
                return True
        except OSError:
            return False


def settle(page: Page) -> None:
    """Wait until the page's script has ended and all of it is drawn, and fail if it raised."""
    page.wait_for_function(
        """() => document.querySelector('[data-testid=stApp][data-test-script-state=notRunning]')
            && document.querySelector('[data-testid=stMain] [data-testid=stElementContainer]')
            && !document.querySelector('[data-stale=true], [data-testid=stSkeleton], [data-testid=stAppSkeleton]')""",
        polling=50,
    )
    raised = page.get_by_test_id("stException").all_inner_texts()
    assert not raised, raised


def button(page: Page, label: str) -> Locator:
    """By its words, whatever icon stands beside them."""
    return page.locator("button:visible").filter(has=page.get_by_text(label, exact=True))


def choose(page: Page, label: str, option: str) -> None:
    """Pick an option of a select box."""
    box = page.get_by_role("combobox", name=label)
    box.click()
    box.fill(option)
    page.get_by_role("option", name=option).first.click()


def fill(page: Page, label: str, value: object) -> None:
    """Type into a field, and send it."""
    field = page.get_by_role("textbox", name=label, exact=True)
    field.fill(str(value))
    field.press("Enter")


def go_to(page: Page, title: str) -> None:
    """Open a page from the sidebar."""
    page.get_by_test_id("stSidebarNav").get_by_role("link", name=title).click()
    expect(page.get_by_role("heading", name=title, level=1)).to_be_visible()
    settle(page)


def downloaded_report(page: Page) -> str:
    """The HTML report of the comparison that is open."""
    settle(page)
    button(page, "Download").click()
    with page.expect_download() as download:
        button(page, "Report (HTML)").click()
    return Path(download.value.path()).read_text(encoding="utf-8")
