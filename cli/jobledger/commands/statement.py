"""`jobledger statement` prints a month's bill, or writes one for each group."""

import io
import logging
import sys
import time
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option, lookup_db_option
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, used_store
from jobledger_consumers.billing.calendar import zone_of_months
from jobledger_consumers.billing.closing import billed_month
from jobledger_consumers.billing.months import BILLED_FIELDS, BilledMonth, parse_billed_fields
from jobledger_consumers.billing.statement import Statement, group_statements, groups_in, parents_of, statement_of
from jobledger_consumers.billing.statement_files import file_stem, write_private
from jobledger_consumers.billing.statement_formats import (
    csv_rows,
    group_csv_rows,
    group_page,
    html_page,
    json_object,
    table_lines,
)
from jobledger_consumers.ledger.policy import is_in_group
from jobledger_consumers.maintenance.export import write_csv_rows, write_jsonl
from jobledger_consumers.text_tables import aligned_table
from jobledger_runtime.service.logs import printable
from jobledger_runtime.suggestions import did_you_mean
from jobledger_runtime.timezones import parse_month, zone_named

_log = logging.getLogger(__name__)


@click.command()
@click.argument("month")
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD,...",
    help=f"Group by one or more of {', '.join(BILLED_FIELDS)}. Default: group. "
    "With --out, this is what tells a group's users apart, by default owner.",
)
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="Only this group. `physics.*` takes in the subgroups of physics. It may be repeated.",
)
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "json", "csv", "html"]),
    default="table",
    help="What to print. JSON also has each figure in seconds, and the cost before rounding.",
)
@click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="Write a page and a CSV file for each group into this folder, whatever --format says, and list them.",
)
@lookup_db_option
@config_option
def statement(
    *,
    month: str,
    by: tuple[str, ...],
    groups: tuple[str, ...],
    layout: str,
    out: Path | None,
    db: Path | None,
    config: Path | None,
) -> None:
    """Print the bill for a month, such as 2026-10 or `last`.

    The statement of a closed month never changes. Whatever changes in that month afterwards is an adjustment on the
    next open month's statement, with its month and cause; a credit is negative. An open month's is marked as a draft.

    Each item is hours times a unit price, rounded to cents for each group, and the hours have as many decimals as it
    takes to check that. A statement by other fields has the same total, with a line `Rounding` for the difference.
    Without prices, it is a statement of hours. CSV has a line for each item and none for totals, so `amount` adds up.

    With --out, a group's files cover its subgroups and list its users. A subgroup has files of its own too, which say
    that they are part of its parent's: bill one or the other. Files are named like 2026-10-physics.html, with a
    checksum if the group's name has capitals or unusual characters. Only this account can read them.
    """
    settings = start_command(config)
    try:
        fields = parse_billed_fields(by)
        month = parse_month(month, zone_named(settings.timezone))
    except ValueError as error:
        raise click.UsageError(str(error) if str(error).endswith((".", "?")) else f"{error}.") from None
    # What the terminal could not decode is in no record either.
    groups = tuple(dict.fromkeys(name.encode(errors="replace").decode() for name in groups))
    with used_store(settings, db, Use.LOOKUP) as store:
        billed = billed_month(store, month, zone_of_months(store), int(time.time()))
        _warn_of_unknown(groups, billed, with_parents=out is not None)
        if out:
            _write_files(billed, [name for name in fields if name != "group"] or ["owner"], groups, out)
        else:
            sys.stdout.buffer.write(_formatted(statement_of(billed, fields or ["group"], groups), layout))


def _warn_of_unknown(patterns: tuple[str, ...], billed: BilledMonth, *, with_parents: bool) -> None:
    """On standard error, because a statement may be handed on, and must not name another group."""
    known = groups_in(billed)
    parents = {parent for group in known for parent in parents_of(group)}
    if with_parents:
        known |= parents
    for pattern in patterns:
        if not any(is_in_group(group, pattern) for group in known):
            near = did_you_mean(pattern, known | {f"{parent}.*" for parent in parents})
            _log.warning("The statement for %s has no group %s.%s", billed.month, pattern, near)


def _formatted(result: Statement, layout: str) -> bytes:
    """In UTF-8, whatever the terminal's encoding, so that a closed month's bytes are always the same."""
    output = io.BytesIO()
    match layout:
        case "table":
            output.writelines(f"{line}\n".encode() for line in table_lines(result))
        case "json":
            write_jsonl([json_object(result)], output)
        case "csv":
            write_csv_rows(*csv_rows(result), output)
        case "html":
            output.write(html_page(result).encode())
    return output.getvalue()


def _write_files(billed: BilledMonth, by: list[str], groups: tuple[str, ...], folder: Path) -> None:
    listed = []
    written = set()
    for part in group_statements(billed, by, groups):
        stem, sheet = file_stem(billed.month, part.group), io.BytesIO()
        write_csv_rows(*group_csv_rows(part), sheet)
        for name, content in ((f"{stem}.html", group_page(part).encode()), (f"{stem}.csv", sheet.getvalue())):
            write_private(folder / name, content)
            written.add(folder / name)
        parent = "".join(parents_of(part.group)[:1])
        total = f"{part.by_group.total:,f}" if part.by_group.is_priced else "-"
        listed.append([part.group or "(none)", f"{stem}.html", parent, total])
    if listed:
        kind = "a DRAFT page" if billed.closed_time is None else "a page"
        print(printable(f"Wrote {kind} and a CSV file for each of these into {folder}:"), end="\n\n")
        print(*aligned_table(["group", "page", "included in", "total"], listed, keys=3), sep="\n")
    else:
        print(f"Wrote no file, because {'no such group' if groups else 'nobody'} has usage to bill in {billed.month}.")
    for problem in billed.problems:
        _log.warning("%s", problem)
    # As of a group that a draft had, and whose usage has since moved to another.
    found = {path for ending in ("html", "csv") for path in folder.glob(f"{billed.month}[-_]*.{ending}")}
    if not groups and (stale := sorted(path.name for path in found - written)):
        _log.warning("These older files in %s are no part of this statement: %s", folder, ", ".join(stale))
