"""This tree and an earlier commit, to be run side by side on the same libraries."""

import os
import subprocess
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[1]
EARLIER = "fb19b1d"
_PACKAGES = (".", "cli", "consumers", "producers", "runtime", "schemas")


def both(rig):
    """By its name, a `jobledger` command for each. Any Python that is started in its environment has its code."""
    unpacked = Path(rig.enter_context(tempfile.TemporaryDirectory()))
    subprocess.run(["sh", "-ec", f'git archive {EARLIER} | tar -x -C "$0"', unpacked], cwd=PROJECT, check=True)
    commands = {EARLIER: rig.jobledger(), "now": rig.jobledger()}
    for jobledger, tree in zip(commands.values(), (unpacked, PROJECT), strict=True):
        jobledger.environment["PYTHONPATH"] = os.pathsep.join(str(tree / package) for package in _PACKAGES)
    return commands
