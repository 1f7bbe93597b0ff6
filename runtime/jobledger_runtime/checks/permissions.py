"""Tells what other accounts may do with a file, whichever account asks."""

import os
import stat
from pathlib import Path


def why_users_cannot_run(path: Path) -> str | None:
    if not os.path.isfile(path):  # noqa: PTH113 (Path's own raises if a folder above is closed to us)
        return "is missing"
    if closed := closed_folder(path):
        return f"is in {closed}, which is closed to users"
    if others_may(path, stat.S_IWOTH):
        return "can be changed by anyone"
    return None if others_may(path, stat.S_IXOTH) and others_may(path, stat.S_IROTH) else "cannot be run by users"


def closed_folder(path: Path) -> Path | None:
    """The outermost folder above the path that other accounts may not enter."""
    return next((folder for folder in reversed(path.resolve().parents) if not others_may(folder, stat.S_IXOTH)), None)


def others_may(path: Path, permission: int) -> bool:
    try:
        return bool(path.stat().st_mode & permission)
    except OSError:
        return False
