"""Prints the summary at the end of `ingest`: what was read, and what the database now holds."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jobledger_consumers.amounts import counted
from jobledger_consumers.stores.sqlite.store import OwnerTotals, SqliteStore
from jobledger_producers.source import Sink, SourceStats
from jobledger_runtime.service.logs import printable

_OWNERS_SHOWN = 10
_HEADINGS = ("jobs", "succeeded", "failed", "removed", "queued", "runs", "core hours", "CPU hours")


def print_what_was_read(by_kind: Mapping[str, Sequence[SourceStats]], sink: Sink) -> None:
    """Prints a line for each kind of source, one for the sink, and one for each kind of problem."""
    for kind, of_a_kind in by_kind.items():
        if of_a_kind:
            jobs, runs, files = (sum(getattr(stats, name) for stats in of_a_kind) for name in ("jobs", "runs", "files"))
            single_runs = f" and {counted(runs, 'run')}" if runs else ""
            print(f"Read {counted(jobs, 'job')}{single_runs} from {counted(files, f'{kind} file')}.")
    print_what_was_sent([stats for of_a_kind in by_kind.values() for stats in of_a_kind], sink)


def print_what_was_sent(source_stats: Sequence[SourceStats], sink: Sink) -> None:
    print(printable(f"Sent {counted(sink.acknowledged, 'event')} to {sink}."))
    problems = (
        (sum(stats.gaps for stats in source_stats), "gap", "in the log, where jobs may be missing"),
        (sum(stats.damaged_lines for stats in source_stats), "damaged line", "skipped"),
        (sum(stats.failed_jobs for stats in source_stats), "job", "could not be followed"),
        (sum(stats.unknown_records for stats in source_stats), "record", "of an unknown type skipped"),
        (sum(stats.unmatched_deletes for stats in source_stats), "delete", "skipped, of jobs from before these files"),
    )
    for count, noun, rest in problems:
        if count:
            print(f"{counted(count, noun)} {rest}.")


def print_database_summary(database: Path) -> None:
    """Prints a table of what each owner has in an SQLite file."""
    with closing(SqliteStore(database, writable=False)) as store:
        owners = store.totals_by_owner()
    if not owners:
        return
    columns = (Column(heading, justify="right", no_wrap=True) for heading in _HEADINGS)
    table = Table("owner", *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    rows = owners[:_OWNERS_SHOWN]
    if others := owners[_OWNERS_SHOWN:]:
        rows.append(_sum(counted(len(others), "other"), others))
    everyone = _sum("all", owners)
    for row in [*rows, everyone]:
        counts = (row.jobs, row.succeeded, row.failed, row.removed, row.unfinished, row.runs)
        hours = (row.core_seconds / 3600, row.cpu_seconds / 3600)
        cells = [f"{each:,.0f}" for each in counts] + [f"{each:,.2f}" for each in hours]
        table.add_row(Text(printable(row.owner or "(unknown)")), *cells)
    print("The database now holds:\n")
    console = Console()
    # In a file or a pipe, no figure may be cut to fit a width.
    (console if console.is_terminal else Console(width=1000)).print(table)
    if everyone.flagged:
        print(f"\n{counted(int(everyone.flagged), 'job')} flagged: `flags` says which figure is missing or doubted.")
    print(f"\nTo see the records: jobledger export jobs --db {printable(shlex.quote(str(database)))}")


def _sum(name: str, rows: Sequence[OwnerTotals]) -> OwnerTotals:
    return OwnerTotals(name, *map(sum, zip(*(row[1:] for row in rows), strict=True)))
