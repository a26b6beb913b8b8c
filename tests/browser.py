"""Chromium, and Treadle's servers in a thread, on loopback."""

import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.support import wait_until
from treadle.web import hosting

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@contextmanager
def serving(app, token=None):
    """Gives the address that the command would print."""
    with hosting.listen(hosting.LOOPBACK, 0) as listener:
        server = hosting.server_for(app)
        address = hosting.address_of(listener, token)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            wait_until(lambda: server.started)
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def watched_page(browser, address, **settings):
    """A page that must raise no error, and ask nothing of any other server."""
    page, problems = browser.new_page(**{"viewport": {"width": 1280, "height": 720}} | settings), []
    origin = address.partition("/?")[0].rstrip("/")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda sent: sent.url.startswith((origin, "blob:", "data:")) or problems.append(sent.url))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(address)
    try:
        yield page
    finally:
        page.close()
    assert not problems
