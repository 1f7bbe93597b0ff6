"""Headless Chromium, on a file or a site of the test's own."""

import html
import json
import re
import subprocess
import tempfile
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.servers import machine

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--hide-scrollbars"),
    # As root it does not start with its sandbox.
    *(["--no-sandbox"] if machine.IS_ROOT else []),
)


def chromium(file, *options):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [machine.program("chromium", "chromium"), *_FLAGS, f"--user-data-dir={profile}", *options]
        return subprocess.run([*command, file.as_uri()], capture_output=True, text=True, check=True, timeout=300).stdout


@contextmanager
def tab(**options):
    """A Playwright page in the machine's own Chromium."""
    with sync_playwright() as playwright:
        program = machine.program("chromium", "chromium")
        with closing(playwright.chromium.launch(executable_path=program, args=_FLAGS)) as browser:
            page = browser.new_page(**options)
            page.set_default_timeout(60_000)
            yield page


def measure(folder, pages, function):
    """What that JavaScript function of a document returns for each (page, width).

    A page may run no script itself, so each is put in a frame and measured from outside.
    """
    frames = (f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>' for page, width in pages)
    script = f"""onload = () => {{
        const found = [...document.querySelectorAll("iframe")].map(frame => ({function})(frame.contentDocument));
        document.body.innerHTML = "<output></output>";
        document.querySelector("output").textContent = JSON.stringify(found);
    }}"""
    (file := folder / "frames.html").write_text(f"<!DOCTYPE html><script>{script}</script>{''.join(frames)}")
    return json.loads(html.unescape(re.findall("<output>(.*?)</output>", chromium(file, "--dump-dom"))[-1]))
