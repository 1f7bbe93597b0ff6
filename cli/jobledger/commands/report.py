import re
from collections.abc import Callable
from pathlib import Path

import click

from jobledger.commands.options import config_option, lookup_db_option, period_of

_KINDS = ("usage", "waste", "efficiency", "waits", "failures", "hosts")
_FIELDS = ("owner", "group", "project", "scheduler", "host", "vo", "user", "accounting_user", "account", "queue")
_PERIODS = ("day", "month")
_LABEL = re.compile(r"labels?[.:]([A-Za-z_][A-Za-z0-9_]{0,99})")


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in reversed(_FIELDS):
        option = click.option(f"--{name.replace('_', '-')}", multiple=True, metavar="NAME", help="Only jobs with this.")
        command = option(command)
    return command


@click.command()
@click.argument("kind", type=click.Choice(_KINDS), default="usage", required=False)
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD,...",
    help=f"One or more of {', '.join(_FIELDS)}, labels.NAME, and day or month. Default: owner.",
)
@click.option("--from", "start", metavar="TIME", help="Such as 2026, 2026-03, 2026-03-01 or 2026-03-01T12:00.")
@click.option("--to", "end", metavar="TIME", help="The first moment that is left out.")
@click.option("--timezone", metavar="ZONE", help="Of those times, and of days and months. Default: the setting's, UTC.")
@_filter_options
@click.option("--label", multiple=True, metavar="NAME=VALUE", help="Only jobs with this.")
@click.option("--format", "layout", type=click.Choice(["table", "json", "csv", "html"]), default="table")
@lookup_db_option
@config_option
def report(
    kind: str,
    by: tuple[str, ...],
    start: str | None,
    end: str | None,
    timezone: str | None,
    label: tuple[str, ...],
    layout: str,
    db: Path | None,
    config: Path | None,
    **filters: tuple[str, ...],
) -> None:
    """Add up who used what, what was wasted, how long jobs waited and why they failed.

    A run that crosses the edge of a period is split by time, and one that is running counts so far. A filter that
    is given twice lets both values through.
    """
    import time

    from jobledger.reporting import print_report
    from jobledger.settings.sections import load_settings
    from jobledger.wiring.stores import Use, require_undamaged, used_store
    from jobledger_consumers.reports.building import Request, build_report
    from jobledger_runtime.service.logs import start_logging
    from jobledger_runtime.timezones import zone_named

    start_logging(service=False)
    settings = load_settings(config)
    try:
        zone = zone_named(timezone or settings.timezone)
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None
    fields, every = _grouping(kind, by, settings.labels)
    wanted = _filters(filters, label, settings.labels)
    if kind == "failures" and "host" in (*fields, *wanted):
        raise click.UsageError("A job has no one host; ask for the report `hosts`.")
    request = Request(kind, fields, every, *period_of(start, end, zone), wanted, zone, settings.policy.currency)
    with used_store(settings, db, Use.LOOKUP) as store:
        require_undamaged(store, ["jobs" if kind == "failures" else "runs", "gaps", "schedulers"])
        print_report(build_report(store, request, int(time.time())), layout)


def _grouping(kind: str, by: tuple[str, ...], labels: tuple[str, ...]) -> tuple[list[str], str | None]:
    words = [word.strip() for each in by for word in each.split(",")]
    periods = {word.lower() for word in words if word.lower() in _PERIODS}
    if len(periods) > 1:
        raise click.UsageError("--by takes day or month, not both.")
    fields = [_field(word, labels) for word in words if word.lower() not in _PERIODS]
    usual = ["host"] if kind == "hosts" else [] if by or kind == "failures" else ["owner"]
    return list(dict.fromkeys([*usual, *fields])), min(periods, default=None)


def _field(word: str, labels: tuple[str, ...]) -> str:
    if word.lower() in _FIELDS:
        return word.lower()
    found = _LABEL.fullmatch(word)
    # Attributes ignore case, and records have a label as the settings spell it.
    name = next((each for each in labels if each.lower() == (found[1] if found else word).lower()), found and found[1])
    if not name:
        raise click.UsageError(f"{word!r} is none of {', '.join((*_FIELDS, *_PERIODS))} and labels.NAME.")
    return f"labels.{name}"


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
