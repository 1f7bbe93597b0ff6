"""Writes a statement as a table, a page, JSON or CSV. Nothing goes into them but the statement itself."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from jobledger_consumers.billing.months import BILLED_FIGURES, Cause
from jobledger_consumers.billing.statement import (
    OTHER_COST,
    ZERO,
    Entry,
    GroupStatement,
    Item,
    Key,
    Statement,
    amount_of,
    hours_of,
    parents_of,
)
from jobledger_consumers.reports.formats import render_page
from jobledger_consumers.reports.report import Unit
from jobledger_consumers.text_tables import aligned_table
from jobledger_runtime.service.logs import printable

_TIMES = "\N{MULTIPLICATION SIGN}"
_ROUNDING = "rounding"
_ITEM_NAMES = {
    "core_hour": "Core hours",
    "gpu_hour": "GPU hours",
    "memory_gib_hour": "Memory GiB hours",
    "hs23_hour": "HS23 hours",
    OTHER_COST: "Cost with no unit price on record",
    _ROUNDING: "Rounding",
}
_CAUSES = {
    Cause.LATE_USAGE: "usage that arrived late",
    Cause.CORRECTED_USAGE: "corrected usage",
    Cause.POLICY_CHANGE: "a change of prices or rules",
    Cause.USAGE_AND_POLICY_CHANGE: "changes of usage and of prices or rules",
}
_DRAFT = "DRAFT: the month is not closed, so these figures can still change. This is not a bill."
_COUNTS = ("job_count", "run_count")


def table_lines(statement: Statement) -> Iterator[str]:
    yield _title(statement)
    yield from map(printable, filter(None, [statement.scope, _period(statement), _closed(statement) or _DRAFT]))
    yield ""
    yield from _table(statement) if _printed(statement) else ["Nothing was used."]
    if statement.billed.problems:
        yield from ("", *(f"Warning: {printable(problem)}" for problem in statement.billed.problems))


def _table(statement: Statement) -> Iterator[str]:
    places = _places(statement)
    no_key = [""] * len(statement.by)

    def row(key: list[str], label: str, item: Item) -> list[str]:
        quantity = _aligned(item.quantity, places["quantity"], " ")
        if not statement.is_priced:
            return [*key, label, quantity]
        price = _aligned(item.unit_price, places["unit_price"], " ")
        return [*key, label, f"{quantity} {_TIMES if price else ' '}", price and f"{price} =", _number(item.amount)]

    body: list[list[str]] = []
    # Each runs across the columns, and so must not widen its own. Its cell holds one letter until they are aligned.
    across = {}
    payers = _printed(statement)
    for key, entries in payers.items():
        first = len(body)
        for entry in entries:
            if entry.month:
                across[len(body)] = _heading(entry)
                body.append(row(no_key, "A", _only(None)))
            body += [row(no_key, "  " * bool(entry.month) + _label(item, statement), item) for item in entry.items]
        body[first][: len(key)] = ["(none)" if value is None else value for value in key]
        if statement.is_priced and len(payers) > 1 and len(body) > first + 1:
            body.append(row(no_key, "Subtotal", _only(amount_of(entries))))
    if statement.rounding:
        body.append(row(no_key, _ITEM_NAMES[_ROUNDING], _only(statement.rounding)))
    total = ["Total", *no_key[1:]]
    if statement.is_priced:
        headings = [f"quantity {_TIMES}", "unit price =", _amount_heading(statement)]
        footer = [row(total, "", _only(statement.total))]
    else:
        headings = ["quantity"]
        footer = [row(total, _ITEM_NAMES[item.name], item) for item in _total_items(statement)]
    lines = aligned_table([*statement.by, "item", *headings], body, footer, keys=len(no_key) + 1)
    # Two lines stand above the body.
    for index, line in enumerate(map(str.rstrip, lines), -2):
        yield line[:-1] + across[index] if index in across else line


def _only(amount: Decimal | None) -> Item:
    return Item("", None, None, amount)


def html_page(statement: Statement) -> str:
    return _page(statement, None, [])


def group_page(part: GroupStatement) -> str:
    return _page(part.by_group, part.by_user, _overlaps(part))


def _page(statement: Statement, users: Statement | None, notes: list[str]) -> str:
    return render_page(__package__, "statement.html.jinja", **page_values(statement, users, notes))


def page_values(statement: Statement, users: Statement | None = None, notes: Sequence[str] = ()) -> dict[str, object]:
    """Returns what the templates of a statement need. `users` is the same total, told apart by user."""
    return {
        "statement": statement,
        "users": users,
        "notes": notes,
        "title": _title(statement),
        "period": _period(statement),
        "closed": _closed(statement),
        "draft": _DRAFT,
        "amount_heading": _amount_heading(statement),
        "places": _places(statement),
        "item_names": _ITEM_NAMES,
        "printed": _printed,
        "heading": _heading,
        "label": _label,
        "number": _number,
        "aligned": _aligned,
        "amount_of": amount_of,
        "hours_of": hours_of,
        "hours_unit": Unit.HOURS,
    }


def json_object(statement: Statement) -> dict[str, Any]:
    """Figures are numbers, as in a report. What is printed is text, so that no reader loses a digit of it."""

    def described(figures: dict[str, Decimal | None], items: Iterable[Item], amount: Decimal) -> dict[str, Any]:
        return {
            **{
                name: None if each is None else (round if name in _COUNTS else float)(each)
                for name, each in figures.items()
            },
            "items": [
                {"item": name, "quantity": _digits(quantity), "unit_price": _digits(price), "amount": _digits(paid)}
                for name, quantity, price, paid in items
            ],
            "amount": _digits(amount if statement.is_priced else None),
        }

    rows, adjustments = [], []
    for key, entries in statement.payers.items():
        fields = dict(zip(statement.by, key, strict=True))
        for entry in entries:
            # Usage that a row lacks is unknown. What an adjustment lacks has not changed.
            figures = {
                name: entry.figures.get(name, ZERO if entry.month or name in _COUNTS else None)
                for name in BILLED_FIGURES
            }
            shown = described(figures, entry.items, entry.amount)
            if entry.month:
                adjustments.append({**fields, "month": entry.month, "cause": entry.cause, **shown})
            else:
                rows.append(fields | shown)
    entries = statement.entries
    sums = {name: sum((entry.figures.get(name, ZERO) for entry in entries), ZERO) for name in BILLED_FIGURES}
    billed = statement.billed
    return {
        "month": billed.month,
        "closed_time": _closed_time(statement, "%Y-%m-%dT%H:%M:%SZ"),
        "timezone": billed.timezone,
        "currency": billed.currency,
        "draft": statement.is_draft,
        "rows": rows,
        "adjustments": adjustments,
        "total": described({**sums}, _total_items(statement), statement.total),
        "warnings": billed.problems,
    }


def _total_items(statement: Statement) -> Iterator[Item]:
    """The sums of the printed quantities and amounts of each item, over all its unit prices."""
    hours = hours_of(statement.entries)
    items = [item for entry in statement.entries for item in entry.items]
    for name in _ITEM_NAMES:
        amounts = [item.amount for item in items if item.name == name and item.amount is not None]
        if amounts or name in hours:
            yield Item(name, hours.get(name), None, sum(amounts, ZERO) if amounts else None)
    if statement.rounding:
        yield Item(_ROUNDING, None, None, statement.rounding)


def csv_rows(statement: Statement, notes: Iterable[str] = ()) -> tuple[list[str], list[list[object]]]:
    """The headings, and a row for each item. There is no row of totals, so that the sum of `amount` is the total."""
    items: list[tuple[Key, str | None, str | None, Item]] = [
        (key, entry.month, entry.cause and _CAUSES[entry.cause], item)
        for key, entries in statement.payers.items()
        for entry in entries
        for item in entry.items
    ]
    items += [(key, None, None, Item(_ROUNDING, None, None, each)) for key, each in statement.roundings.items()]
    billed = statement.billed
    # Every row has these, so that they survive any sorting and filtering.
    status = "DRAFT" if statement.is_draft else "closed"
    note = " ".join([*notes, *billed.problems])
    rows: list[list[object]] = [
        [billed.month, status, *key, month, cause, _ITEM_NAMES[item.name], *item[1:], billed.currency, note]
        for key, month, cause, item in items
    ]
    details = [*statement.by, "adjusted_month", "cause", "item", "quantity", "unit_price", "amount"]
    empty: list[object] = [billed.month, status, *[None] * len(details), billed.currency, note]
    return ["month", "status", *details, "currency", "notes"], rows or [empty]


def group_csv_rows(part: GroupStatement) -> tuple[list[str], list[list[object]]]:
    return csv_rows(part.by_user, _overlaps(part))


def _overlaps(part: GroupStatement) -> list[str]:
    """Says which other statements have the same usage, so that nobody bills it twice."""
    notes = []
    if parents := parents_of(part.group):
        notes.append(f"All of this is included in the statement of {parents[0]}. Do not bill both.")
    if any(key != (part.group,) for key in part.by_group.payers):
        notes.append(f"This includes the subgroups of {part.group}. Do not bill their own statements as well.")
    return notes


def _printed(statement: Statement) -> dict[Key, list[Entry]]:
    """Leaves out what has no item, such as an adjustment of CPU time alone."""
    payers = {key: [entry for entry in entries if entry.items] for key, entries in statement.payers.items()}
    return {key: entries for key, entries in payers.items() if entries}


def _title(statement: Statement) -> str:
    return f"{'DRAFT statement' if statement.is_draft else 'Statement'} for {statement.billed.month}"


def _period(statement: Statement) -> str:
    first = date.fromisoformat(f"{statement.billed.month}-01")
    last = (first + timedelta(31)).replace(day=1) - timedelta(1)
    return f"{first} to {last}, {statement.billed.timezone} time"


def _closed(statement: Statement) -> str | None:
    return _closed_time(statement, "Closed on %Y-%m-%d at %H:%M UTC")


def _closed_time(statement: Statement, layout: str) -> str | None:
    """In UTC, because a zone's rules can be corrected, and a closed month's statement must stay the same."""
    seconds = statement.billed.closed_time
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime(layout)


def _amount_heading(statement: Statement) -> str:
    return f"amount ({statement.billed.currency})" if statement.billed.currency else "amount"


def _heading(entry: Entry) -> str:
    return f"Adjustment for {entry.month}: {_CAUSES[entry.cause]}" if entry.cause else ""


def _label(item: Item, statement: Statement) -> str:
    return _ITEM_NAMES[item.name] + (", no unit price" if statement.is_priced and item.amount is None else "")


def _places(statement: Statement) -> dict[str, int]:
    """The most decimals that a quantity and a unit price have."""
    items = [item for entry in statement.entries for item in entry.items]
    return {
        name: max((_decimals(getattr(item, name)) for item in items), default=0) for name in ("quantity", "unit_price")
    }


def _decimals(number: Decimal | None) -> int:
    return len(_number(number).partition(".")[2])


def _aligned(number: Decimal | None, places: int, space: str) -> str:
    """Pads the number, so that the decimal points of a column stand under each other."""
    return "" if number is None else _number(number) + space * (places - _decimals(number))


def _number(number: Decimal | None) -> str:
    return "" if number is None else f"{number:,f}"


def _digits(number: Decimal | None) -> str | None:
    return None if number is None else f"{number:f}"
