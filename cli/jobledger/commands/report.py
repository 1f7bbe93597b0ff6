"""`jobledger report` adds up the records and prints the result."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option, period_of, period_options
from jobledger.settings.sections import Settings
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.billing.closing import closed_month_warnings
from jobledger_consumers.maintenance.export import write_csv_rows, write_jsonl
from jobledger_consumers.reports.budgets import BudgetRequest, build_budget_report, for_people
from jobledger_consumers.reports.building import ReportRequest, build_report
from jobledger_consumers.reports.formats import html_page, json_document, table_lines
from jobledger_consumers.reports.kinds import REPORT_KINDS
from jobledger_consumers.reports.report import Report
from jobledger_consumers.stores.policies import policy_warning, stored_policy
from jobledger_runtime.timezones import zone_named

_FIELDS = ("owner", "group", "project", "scheduler", "host", "vo", "user", "accounting_user", "account", "queue")
_PERIODS = ("day", "month")
_LABEL = re.compile(r"labels?[.:]([A-Za-z_][A-Za-z0-9_]{0,99})")


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in reversed(_FIELDS):
        flag = f"--{name.replace('_', '-')}"
        subgroups = " 'physics.*' is physics with its subgroups." if name == "group" else ""
        command = click.option(flag, multiple=True, metavar="NAME", help=f"Count only this {name}.{subgroups}")(command)
    return command


@click.command()
@click.argument("kind", type=click.Choice([*REPORT_KINDS, "budgets"]), default="usage", required=False)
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
    layout: str,
    db: Path | None,
    config: Path | None,
    **filters: tuple[str, ...],
) -> None:
    """Add up who used what, what was wasted, how long jobs waited, why they failed, and what budgets have left.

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
    budgets     budget, used, left, used_fraction and daily_rate for each resource of each [[policy.budgets]]
                table, in hours or money. The status is ran_out or runs_out, with a runs_out_day; or lasts,
                not_begun, ended, or unknown if no run has a price. The budgets are those in the settings,
                or else the store's. Only --group and --project select among them.

    By day or month, one that has no record has a row of zeros, with no value in the other --by fields. Such rows reach
    from the period's start, or else the first record, to its end or today. With no period they stop at the last record.

    A run that is still running counts so far. A filter that is given twice lets both values through. A report of more
    than 200,000 rows or 50,000 days is refused, and never cut short.
    """
    settings = start_command(config)
    if kind == "budgets":
        others = {"by": by, "from": start, "to": end, "month": month, "timezone": timezone, "label": label, **filters}
        _refuse_for_budgets(name for name, value in others.items() if value not in (None, ()))
        budgets = _budget_report(settings, db, _filters(filters, (), ()))
        _print_report(for_people(budgets) if layout in ("table", "html") else budgets, layout)
        return
    try:
        zone = zone_named(timezone or settings.timezone)
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None
    fields, every = _grouping(kind, by, settings.labels)
    wanted = _filters(filters, label, settings.labels)
    if kind == "failures" and "host" in (*fields, *wanted):
        raise click.UsageError("A job has no one host; ask for the report `hosts`.")
    period = period_of(start, end, month, zone)
    _print_report(_record_report(settings, db, ReportRequest(kind, fields, every, *period, wanted, zone)), layout)


def _record_report(settings: Settings, db: Path | None, request: ReportRequest) -> Report:
    with used_store(settings, db, Use.LOOKUP) as store:
        now = int(time.time())
        currency = stored_policy(store).settings.currency or settings.policy.currency
        result = build_report(store, request._replace(currency=currency), now)
        fields = (*request.by, *request.filters)
        closed = closed_month_warnings(store, request.period, now, fields) if request.kind == "usage" else []
        return _warned(result, [policy_warning(store, settings.site_policy()), *closed])


def _budget_report(settings: Settings, db: Path | None, filters: dict[str, list[str]]) -> Report:
    with used_store(settings, db, Use.LOOKUP) as store:
        own, stored = settings.site_policy(), stored_policy(store)
        source = stored if stored.settings.budgets and not own.settings.budgets else own
        currency = stored.settings.currency or own.settings.currency
        request = BudgetRequest(source.settings.budgets, filters, source.zone, currency)
        return _warned(build_budget_report(store, request, int(time.time())), [policy_warning(store, own)])


def _warned(result: Report, warnings: Iterable[str | None]) -> Report:
    return result._replace(warnings=[*filter(None, warnings), *result.warnings])


def _refuse_for_budgets(given: Iterable[str]) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name in given if name not in ("group", "project")]:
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
