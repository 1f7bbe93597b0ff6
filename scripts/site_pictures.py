"""Remakes the README's pictures of the site from the demo's pool. Run `.venv/bin/python -m scripts.site_pictures`."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.servers import browser
from tests.support.command import Jobledger

PROJECT = Path(__file__).parent.parent
_DESKTOP, _PHONE = {"width": 1080, "height": 690}, {"width": 369, "height": 690}


def draw(jobledger: Jobledger) -> None:
    environment = jobledger.environment | {"PYTHONPATH": str(PROJECT)}
    subprocess.run([sys.executable, "-m", "examples.demo"], cwd=jobledger.folder, env=environment, check=True)
    demo = ("--db", "demo.db", "--config", "demo.toml")
    hog, *_ = jobledger.export("jobs", "--owner", "hippo", "--state", "held", *demo)
    link = jobledger.start("serve", "--listen", "127.0.0.1:0", *demo).wait_for_log(r"Open ((\S+)/\?token=\S+)\n")
    with browser.tab() as tab:
        tab.goto(link[1])
        for name, path, size, scheme in (
            ("pool", "/", _DESKTOP, "light"),
            ("job", f"/jobs/{hog['job_id']}", _DESKTOP, "light"),
            ("phone", "/jobs?owner=axolotl#list", _PHONE, "dark"),
        ):
            tab.set_viewport_size(size)
            tab.emulate_media(color_scheme=scheme)
            tab.goto(link[2] + path)
            tab.screenshot(path=PROJECT / f"docs/pictures/{name}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Jobledger(Path(scratch))) as command:
        draw(command)
