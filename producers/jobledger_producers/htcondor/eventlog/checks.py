"""What `doctor` checks of the event logs and DAG files that are to be followed."""

import os
from collections.abc import Iterator
from pathlib import Path

from jobledger_producers.catalog import Format, format_to_follow
from jobledger_producers.files.lines import unreadable
from jobledger_runtime.checks.files import allowed, may_exist
from jobledger_runtime.checks.findings import Finding, problem, warning


def check_event_log(path: Path) -> Iterator[Finding]:
    if not may_exist(path):
        yield warning(f"There is no event log {path} yet", "If jobs have been submitted, check [eventlog] paths.")
        return
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's own raises if a folder above is closed to us)
    kind = None if is_folder else format_to_follow(path)
    try:
        # Rotated files are found by listing.
        os.scandir(path if is_folder else path.parent).close()
    except OSError as error:
        raise unreadable(path if is_folder else path.parent, error) from error
    if kind in (None, Format.EVENT_LOG, Format.DAG):
        yield allowed(f"read {path}")
    else:
        yield problem(f"{path} is neither an event log nor a DAG file", "Take it out of [eventlog] paths.")
