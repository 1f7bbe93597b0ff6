"""Checks for `doctor` that a service may write its files. The checks ask the kernel, and create nothing."""

import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from jobledger_runtime.accounts import account_name
from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning

ROOT_MAY = "root always may"


def allowed(action: str) -> Finding:
    """Report that this account may do something. Run as root, that proves nothing, so the finding is skipped."""
    if os.geteuid() == 0:
        return skipped(f"Whether the service may {action}", ROOT_MAY)
    return fine(f"The account {account_name(os.geteuid())} may {action}")


def may_exist(path: Path) -> bool:
    """Tell whether the path exists, or might, because a folder above it is closed to this account."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def check_state_folder(folder: Path, patterns: Iterable[str]) -> Iterator[Finding]:
    """Check that a service can create the folder, or can write it and the files in it that match the patterns."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.access(each, os.F_OK))
    if nearest == folder or not nearest.is_dir():
        files = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
        yield from check_writing(f"the state folder {folder}", nearest, files)
    elif os.access(nearest, os.W_OK | os.X_OK):
        yield allowed(f"make the state folder {folder}")
    else:
        account = account_name(os.geteuid())
        yield problem(
            f"The account {account} may not make or enter the state folder {folder}",
            f"Change state_dir, or as root run: install -d -m 700 -o {account} {shlex.quote(str(folder))}",
        )


def check_writing(subject: str, folder: Path, files: Iterable[Path]) -> Iterator[Finding]:
    """Check that a service can write those of the files that exist, and create others in their folder."""
    account = account_name(os.geteuid())
    present = [path for path in files if os.access(path, os.F_OK)]
    is_other_file = os.access(folder, os.F_OK) and not folder.is_dir()
    if is_other_file or not may_exist(folder):
        yield problem(f"Cannot write {subject}, as {folder} is no folder", "Make that folder, or name another.")
    elif not os.access(folder, os.W_OK | os.X_OK):
        yield problem(
            f"The account {account} may not write {subject}, as {folder} is closed to it or read-only",
            "If the service runs as this account, give it that folder or name another; if not, run doctor as its own.",
        )
    elif closed := [path for path in present if not os.access(path, os.R_OK | os.W_OK)]:
        yield problem(f"The account {account} may not write {closed[0]}", _chown_remedy(account, closed))
    elif os.geteuid() == 0 and (owner := folder.stat().st_uid) and (roots := _owned_by_root(present)):
        yield warning(
            f"{roots[0]} belongs to root, so a service of {account_name(owner)}, who owns the folder, cannot use it",
            _chown_remedy(account_name(owner), roots),
        )
    else:
        yield allowed(f"write {subject}")


def _owned_by_root(files: list[Path]) -> list[Path]:
    return [path for path in files if may_exist(path) and path.stat().st_uid == 0]


def _chown_remedy(account: str, files: list[Path]) -> str:
    names = shlex.join(str(path.absolute()) for path in files)
    return f"As root, run: chown -h {account} {names} && chmod u+rw {names}"
