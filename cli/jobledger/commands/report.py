"""`jobledger report` adds up the records and prints the result."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option, period_of, period_options
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.billing.checked_reports import budget_report, budgets_of, record_report
from jobledger_consumers.maintenance.export import write_csv_rows, write_jsonl
from jobledger_consumers.reports.budgets import for_people
from jobledger_consumers.reports.formats import csv_rows, html_page, json_document, table_lines
from jobledger_consumers.reports.kinds import REPORT_KINDS
from jobledger_consumers.reports.pool.building import (
    POOL,
    PoolRequest,
    build_pool_report,
    parse_step,
    without_unused_figures,
)
from jobledger_consumers.reports.report import Report
from jobledger_consumers.reports.requests import BUDGET_FIELDS, FIELDS, parse_filters, parse_request
from jobledger_runtime.timezones import zone_named


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in reversed(FIELDS):
        flag = f"--{name.replace('_', '-')}"
        subgroups = " 'physics.*' is physics with its subgroups." if name == "group" else ""
        command = click.option(flag, multiple=True, metavar="NAME", help=f"Count only this {name}.{subgroups}")(command)
    return command


@click.command()
@click.argument("kind", type=click.Choice([*REPORT_KINDS, "budgets", POOL]), default="usage", required=False)
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD,...",
    help=f"Group by one or more of {', '.join(FIELDS)}, labels.NAME, and day or month. Default: owner. "
    "For `pool`, only hour, day or month.",
)
@period_options("The start.", "The end: the first moment that is left out.")
@click.option("--timezone", metavar="ZONE", help="The zone of times, days and months. Default: the setting.")
@_filter_options
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Count only jobs with this label.")
@click.option("--pool", multiple=True, metavar="NAME", help="For the report `pool`: show only this pool.")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "json", "csv", "html"]),
    default="table",
    help="Tables and pages show hours; JSON and CSV have seconds. JSON is one object with period (from and to), "
    "timezone, currency, created_time, rows, total and warnings.",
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
    pool: tuple[str, ...],
    layout: str,
    db: Path | None,
    config: Path | None,
    **filters: tuple[str, ...],
) -> None:
    """Add up who used what, what was wasted, waits and failures, what budgets have left, and how full the pool was.

    \b
    usage       The default. job_count, run_count, and core_, cpu_, wall_ and gpu_seconds; with a policy,
                hs23_seconds and cost. A run that crosses an edge of the period is split by time.
    waste       core_seconds, wasted_fraction, and wasted_, evicted_, failed_ and removed_core_seconds, split likewise.
    efficiency  cpu_efficiency, memory_efficiency, and the memory_suggested_bytes that fits 95% of the runs
                that ended in the period.
    waits       mean_ and longest_queue_wait_seconds, of the jobs that first started in the period; and
                waiting_job_count and longest_waiting_seconds, of those that waited in it and are idle still.
    failures    job_count, wasted_core_seconds and held_job_count for each failure_class, of the jobs that
                ended or last changed in the period.
    hosts       run_count, failed_run_count and fast_failure_count (under 5 minutes) for each host, of the
                runs that ended in the period.
    budgets     budget, used, left, used_fraction and daily_rate for each resource of each [[policy.budgets]]
                table, in hours or money. The status is ran_out or runs_out, with a runs_out_day; or lasts,
                not_begun, ended, or unknown if no run has a price. The budgets are those in the settings,
                or else the store's. Only --group and --project select among them.
    pool        For each pool, from the readings of `produce collector`: watched_fraction; the mean capacity in
                cores, gpus and memory_bytes, with mean_used_ and peak_used_ of each; used_fraction of the cores;
                mean_ and peak_wanted_cores, which idle jobs asked for; mean_idle_jobs, mean_drained_cores and
                mean_backfill_cores. Means are over the watched time, and a step that nobody watched has nulls.
                Pools are not added together. Only --pool selects among them.

    By day or month, one that has no record has a row of zeros, with no value in the other --by fields. Such rows reach
    from the period's start, or else the first record, to its end or today. With no period they stop at the last record.

    A run that is still running counts so far. A filter that is given twice lets both values through. A report of more
    than 200,000 rows or 50,000 days is refused, and never cut short.
    """
    settings = start_command(config)
    if kind == POOL:
        if flags := [f"--{name.replace('_', '-')}" for name, values in (filters | {"label": label}).items() if values]:
            raise click.UsageError(f"The report `pool` takes no {' or '.join(flags)}: a reading is of a whole pool.")
        with _as_usage_error():
            zone = zone_named(timezone or settings.timezone)
            names = parse_filters({POOL: pool}).get(POOL, ())
            wanted = PoolRequest(parse_step(by), *period_of(start, end, month, zone), zone, names)
        with used_store(settings, db, Use.LOOKUP) as store:
            result = build_pool_report(store, wanted, int(time.time()))
        _print_report(without_unused_figures(result) if layout in ("table", "html") else result, layout)
        return
    if pool:
        raise click.UsageError("Only the report `pool` takes --pool. Select jobs with --scheduler.")
    if kind == "budgets":
        others = {"by": by, "from": start, "to": end, "month": month, "timezone": timezone, "label": label, **filters}
        _refuse_for_budgets(name for name, value in others.items() if value not in (None, ()))
        with used_store(settings, db, Use.LOOKUP) as store:
            budgets = budget_report(store, budgets_of(store), parse_filters(filters), int(time.time()))
        _print_report(for_people(budgets) if layout in ("table", "html") else budgets, layout)
        return
    with _as_usage_error():
        zone = zone_named(timezone or settings.timezone)
        period = period_of(start, end, month, zone)
        request = parse_request(kind, by, filters | {"label": label}, period, zone, settings.labels)
    with used_store(settings, db, Use.LOOKUP) as store:
        result = record_report(store, request, int(time.time()), compares_closed_months=True)
    _print_report(result, layout)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(f"{str(error).rstrip('.')}.") from None


def _refuse_for_budgets(given: Iterable[str]) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name in given if name not in BUDGET_FIELDS]:
        raise click.UsageError(
            f"The report `budgets` takes no {' or '.join(flags)}: each budget has its own period, and counts all "
            "that its group or project used. Select budgets with --group or --project."
        )


def _print_report(result: Report, layout: str) -> None:
    match layout:
        case "table":
            sys.stdout.writelines(f"{line}\n" for line in table_lines(result))
        case "json":
            write_jsonl([json_document(result)], sys.stdout.buffer)
        case "html":
            sys.stdout.buffer.write(html_page(result).encode())
        case "csv":
            write_csv_rows(*csv_rows(result), sys.stdout.buffer)
            # A spreadsheet has no place for them.
            for warning in result.warnings:
                logging.getLogger(__name__).warning("%s", warning)
