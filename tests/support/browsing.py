"""Headless Chromium, kept off the network, for pages on disk."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium")
_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--enable-precise-memory-info",
]  # fmt: skip


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def settled(page, timeout=30):
    """What the list of attempts says that it found, once it has finished looking."""
    page.wait_for_selector("#lines[aria-busy=false]", state="attached", timeout=timeout * 1000)
    return page.text_content("#found")
