"""`jobledger report` adds up the records and prints the result."""

import logging
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option, period_of, period_options
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.maintenance.export import write_csv_rows, write_jsonl
from jobledger_consumers.reports.building import ReportRequest, build_report
from jobledger_consumers.reports.formats import html_page, table_lines
from jobledger_consumers.reports.kinds import REPORT_KINDS
from jobledger_consumers.reports.report import Report
from jobledger_runtime.timezones import zone_named

_FIELDS = ("owner", "group", "project", "scheduler", "host", "vo", "user", "accounting_user", "account", "queue")
_PERIODS = ("day", "month")
_LABEL = re.compile(r"labels?[.:]([A-Za-z_][A-Za-z0-9_]{0,99})")


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in reversed(_FIELDS):
        flag = f"--{name.replace('_', '-')}"
        command = click.option(flag, multiple=True, metavar="NAME", help=f"Count only this {name}.")(command)
    return command


@click.command()
@click.argument("kind", type=click.Choice(list(REPORT_KINDS)), default="usage", required=False)
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD,...",
    help=f"Group by one or more of {', '.join(_FIELDS)}, labels.NAME, and day or month. Default: owner.",
)
@period_options("The start.", "The end: the first moment that is left out.")
@click.option("--timezone", metavar="ZONE", help="The zone of times, days and months. Default: the setting.")
@_filter_options
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Count only jobs with this label.")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "json", "csv", "html"]),
    default="table",
    help="Tables and pages show hours; JSON and CSV have seconds. JSON is one object with rows, total and warnings.",
)
@lookup_db_option
@config_option
def report(
    kind: str,
    by: tuple[str, ...],
    start: str | None,
    end: str | None,
    month: str | None,
    timezone: str | None,
    label: tuple[str, ...],
    layout: str,
    db: Path | None,
    config: Path | None,
    **filters: tuple[str, ...],
) -> None:
    """Add up who used what, what was wasted, how long jobs waited and why they failed.

    \b
    usage       The default. job_count, run_count, and core_, cpu_, wall_ and gpu_seconds; with a policy,
                hs23_seconds and cost. A run that crosses an edge of the period is split by time.
    waste       core_seconds, wasted_fraction, and wasted_, evicted_, failed_ and removed_core_seconds, split likewise.
    efficiency  cpu_efficiency, memory_efficiency, and the memory_suggested_bytes that fits 95% of the runs
                that ended in the period.
    waits       mean_ and longest_queue_wait_seconds, of the jobs that first started in the period.
    failures    job_count, wasted_core_seconds and held_job_count for each failure_class, of the jobs that
                ended or last changed in the period.
    hosts       run_count, failed_run_count and fast_failure_count (under 5 minutes) for each host, of the
                runs that ended in the period.

    A run that is still running counts so far. A filter that is given twice lets both values through. A report of more
    than 200,000 rows or 50,000 days is refused, and never cut short.
    """
    settings = start_command(config)
    try:
        zone = zone_named(timezone or settings.timezone)
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None
    fields, every = _grouping(kind, by, settings.labels)
    wanted = _filters(filters, label, settings.labels)
    if kind == "failures" and "host" in (*fields, *wanted):
        raise click.UsageError("A job has no one host; ask for the report `hosts`.")
    period = period_of(start, end, month, zone)
    request = ReportRequest(kind, fields, every, *period, wanted, zone, settings.policy.currency)
    with used_store(settings, db, Use.LOOKUP) as store:
        _print_report(build_report(store, request, int(time.time())), layout)


def _print_report(result: Report, layout: str) -> None:
    match layout:
        case "table":
            sys.stdout.writelines(f"{line}\n" for line in table_lines(result))
        case "json":
            write_jsonl([{"rows": result.rows, "total": result.total, "warnings": result.warnings}], sys.stdout.buffer)
        case "html":
            sys.stdout.buffer.write(html_page(result).encode())
        case "csv":
            names = [column.name for column in result.columns]
            write_csv_rows(names, ([row[name] for name in names] for row in result.rows), sys.stdout.buffer)
            # A spreadsheet has no place for them.
            for warning in result.warnings:
                logging.getLogger(__name__).warning("%s", warning)


def _grouping(kind: str, by: tuple[str, ...], labels: tuple[str, ...]) -> tuple[list[str], str | None]:
    """Returns the fields in --by, and `day` or `month` if it names one."""
    words = [word.strip() for each in by for word in each.split(",")]
    periods = {word.lower() for word in words if word.lower() in _PERIODS}
    if len(periods) > 1:
        raise click.UsageError("--by takes day or month, not both.")
    fields = [_field(word, labels) for word in words if word.lower() not in _PERIODS]
    if kind == "hosts":
        fields.insert(0, "host")
    elif not by and kind != "failures":
        fields = ["owner"]
    return list(dict.fromkeys(fields)), min(periods, default=None)


def _field(word: str, labels: tuple[str, ...]) -> str:
    if word.lower() in _FIELDS:
        return word.lower()
    found = _LABEL.fullmatch(word)
    # Attributes ignore case, and records have a label as the settings spell it.
    for label in labels:
        if label.lower() == (found[1] if found else word).lower():
            return f"labels.{label}"
    if not found:
        raise click.UsageError(f"{word!r} is none of {', '.join((*_FIELDS, *_PERIODS))} and labels.NAME.")
    return f"labels.{found[1]}"


def _filters(
    named: dict[str, tuple[str, ...]], pairs: tuple[str, ...], labels: tuple[str, ...]
) -> dict[str, list[str]]:
    filters = {name: list(values) for name, values in named.items() if values}
    for pair in pairs:
        name, is_pair, value = pair.partition("=")
        if not is_pair:
            raise click.UsageError("--label takes NAME=VALUE.")
        filters.setdefault(_field(f"labels.{name}", labels), []).append(value)
    # What the terminal could not decode is in no record either.
    return {name: [value.encode(errors="replace").decode() for value in values] for name, values in filters.items()}
