"""What `doctor` checks on an OpenPBS server."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from jobledger_producers.files.paths import unreadable
from jobledger_producers.openpbs.accounting.records import first_stamp
from jobledger_producers.openpbs.day_files import ACCOUNTING_FILE, Folder, head_of
from jobledger_producers.openpbs.hook.spool import SPOOL_FILE
from jobledger_runtime.checks.files import allowed
from jobledger_runtime.checks.findings import Finding, fine, problem, warning

_NEARLY_FULL = 0.8
ACCESS_REMEDY = "docs/guides/openpbs.md has the commands that let an account read it."


def check_accounting(path: Path | None) -> Iterator[Finding]:
    if path is None:
        yield warning(
            "The accounting log is not followed, so jobs that never ran and the usage of reruns are missed",
            "Set [openpbs] accounting.",
        )
    elif not os.access(path, os.R_OK):
        yield problem(f"The accounting log {path} is missing, or closed to this account", ACCESS_REMEDY)
    elif not (files := list(Folder(path, ACCOUNTING_FILE).files().values())):
        yield warning(f"{path} has no accounting file yet", "If the server has run jobs, check [openpbs] accounting.")
    elif (head := _head(files[-1])) and first_stamp(head) is None:
        yield problem(f"{files[-1]} is not an accounting log", "Check [openpbs] accounting.")
    else:
        yield allowed(f"read the accounting log, up to {files[-1]}")


def check_spool(path: Path | None, megabytes: int) -> Iterator[Finding]:
    if path is None:
        yield warning(
            "No hook's spool is followed, so the usage of a job that is lost with its node is missed",
            "Run `jobledger hook openpbs DIR`, and set [openpbs] spool.",
        )
        return
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        yield problem(
            f"The spool {path} is missing, or this account cannot read and clean it",
            "`jobledger hook openpbs DIR` prints the command that makes it.",
        )
        return
    yield allowed(f"read and clean the spool {path}")
    if path.stat().st_mode & stat.S_IWOTH:
        yield problem(f"Anyone can write in {path}, and so make up jobs", f"Run chmod 2770 {path}")
    if not (files := list(Folder(path, SPOOL_FILE).files().values())):
        yield warning(f"The hook has written nothing in {path}", 'If a job has ended, see `qmgr -c "list hook"`.')
        return
    _head(files[-1])
    used = sum(file.stat().st_size for file in files) / 1024**2
    fact = f"The spool {path} holds {used:,.0f} of {megabytes:,} MB"
    remedy = "Start the producer; or raise spool_megabytes, and import the hook again."
    yield problem(fact, remedy) if used > megabytes * _NEARLY_FULL else fine(fact)


def _head(path: Path) -> bytes:
    try:
        return head_of(path)
    except OSError as error:
        raise unreadable(path, error) from error
