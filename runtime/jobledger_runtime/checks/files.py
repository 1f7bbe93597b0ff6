"""What `doctor` checks of the files that a service writes. It asks the kernel, and makes none."""

import os
import pwd
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning

ROOT_MAY = "root always may"


def allowed(action: str) -> Finding:
    """That this account may do it, which for root says nothing."""
    if os.geteuid() == 0:
        return skipped(f"Whether the service may {action}", ROOT_MAY)
    return fine(f"The account {account_name(os.geteuid())} may {action}")


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def may_exist(path: Path) -> bool:
    """What lies in a folder that is closed to us may."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def check_state_folder(folder: Path, patterns: Iterable[str]) -> Iterator[Finding]:
    """The patterns name one service's files. It makes the folder if it must."""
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
    """Those of the files that exist, and their folder, in which the service makes others."""
    account, present = account_name(os.geteuid()), [path for path in files if os.access(path, os.F_OK)]
    if not (may_exist(folder) and (folder.is_dir() if os.access(folder, os.F_OK) else True)):
        yield problem(f"Cannot write {subject}, as {folder} is no folder", "Make that folder, or name another.")
    elif not os.access(folder, os.W_OK | os.X_OK):
        yield problem(
            f"The account {account} may not write {subject}, as {folder} is closed to it or read-only",
            "If the service runs as this account, give it that folder or name another; if not, run doctor as its own.",
        )
    elif closed := [path for path in present if not os.access(path, os.R_OK | os.W_OK)]:
        yield problem(f"The account {account} may not write {closed[0]}", _handing_over(account, closed))
    elif os.geteuid() == 0 and (owner := folder.stat().st_uid) and (roots := _of_root(present)):
        yield warning(
            f"{roots[0]} belongs to root, so a service of {account_name(owner)}, who owns the folder, cannot use it",
            _handing_over(account_name(owner), roots),
        )
    else:
        yield allowed(f"write {subject}")


def _of_root(files: list[Path]) -> list[Path]:
    return [path for path in files if may_exist(path) and path.stat().st_uid == 0]


def _handing_over(account: str, files: list[Path]) -> str:
    names = shlex.join(str(path.absolute()) for path in files)
    return f"As root, run: chown -h {account} {names} && chmod u+rw {names}"
