"""Adds up a billed month into a statement, whose printed numbers anyone can check with a calculator.

A group pays for each item its hours times the unit price, rounded to cents. That is the only rounding that counts: a
statement by anything else comes to the same total, with a line for the difference.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_HALF_UP, ROUND_UP, Decimal, localcontext
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_consumers.billing.months import BILLED_FIGURES, Adjustment, BilledMonth, Cause, UsageLine
from jobledger_consumers.ledger.policy import is_in_group
from jobledger_consumers.ledger.tariff import MIXED, PRICED_FIGURES, prices_in

# The item for a cost that an earlier release worked out without storing its unit prices.
OTHER_COST = "other_cost"
ITEMS = (*PRICED_FIGURES, OTHER_COST)
ZERO = Decimal("0.00")
# Hardware that is listed even where it is free. Memory is not, and HS23 hours only where nothing has a price.
_ALWAYS_LISTED = ("core_hour", "gpu_hour")
# Enough for sums of floats to be exact, so that their order cannot matter.
_DIGITS = 100
_FIELDS_OF_SITE = ("scheduler", "queue")
_WITHHELD = "The site's statement has a warning that is left out here, because it names groups or users."

# The values of the fields that a statement is by. None means that the jobs have none.
Key = tuple[str | None, ...]


class Item(NamedTuple):
    """One printed line: quantity times unit price is amount. Usage that has no price has only its quantity."""

    # One of ITEMS.
    name: str
    quantity: Decimal | None
    unit_price: Decimal | None
    amount: Decimal | None


class Entry(NamedTuple):
    """What one payer used in the statement's month, or else one adjustment to an earlier `month`."""

    month: str | None
    cause: Cause | None
    # Those of BILLED_FIGURES that are known.
    figures: dict[str, Decimal]
    items: list[Item]

    @property
    def amount(self) -> Decimal:
        return sum((item.amount or ZERO for item in self.items), ZERO)


class Statement(NamedTuple):
    """A month's entries for each payer, in the order in which they are printed."""

    billed: BilledMonth
    by: tuple[str, ...]
    # Whom it is for, in words, if not the whole site.
    scope: str | None
    # Without prices, it is a statement of hours.
    is_priced: bool
    payers: dict[Key, list[Entry]]
    # What the groups pay beyond the sum of the entries. The keys have no value but the group.
    roundings: dict[Key, Decimal]

    @property
    def is_draft(self) -> bool:
        return self.billed.closed_time is None

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.payers.values() for entry in entries]

    @property
    def rounding(self) -> Decimal:
        return sum(self.roundings.values(), ZERO)

    @property
    def total(self) -> Decimal:
        return amount_of(self.entries) + self.rounding


class GroupStatement(NamedTuple):
    """One group's part of a month, with its subgroups. Both statements have the same total."""

    # None for the jobs that have no group.
    group: str | None
    by_group: Statement
    by_user: Statement


def statement_of(billed: BilledMonth, by: Sequence[str], groups: Sequence[str] = ()) -> Statement:
    """The statement of the whole site, or of some groups. `physics.*` is physics with its subgroups."""
    part = billed
    if groups:
        lines = [line for line in _all_lines(billed) if _is_among(line.fields.get("group"), groups)]
        part = _part(billed, lines, _names_in_problems(billed))
    scope = f"Group{'s' * (len(groups) > 1)} {', '.join(groups)}" if groups else None
    return _statement(part, by, scope, is_priced=_is_priced(billed))


def group_statements(billed: BilledMonth, by: Sequence[str], groups: Sequence[str] = ()) -> Iterator[GroupStatement]:
    """Yields one for each group that has something to print, itself or in a subgroup. Its users are told by `by`."""
    lines_of: dict[str | None, list[UsageLine]] = defaultdict(list)
    for line in _all_lines(billed):
        group = line.fields.get("group")
        for each in (*parents_of(group), group):
            lines_of[each].append(line)
    names, is_priced = _names_in_problems(billed), _is_priced(billed)
    for group in sorted(lines_of, key=lambda each: _order((each,))):
        if groups and not _is_among(group, groups):
            continue
        part = _part(billed, lines_of[group], names)
        scope = "Jobs with no group" if group is None else f"Group {group}"
        by_group = _statement(part, ["group"], scope, is_priced=is_priced)
        by_user = _statement(part, list(dict.fromkeys(["group", *by])), scope, is_priced=is_priced)
        if part.lines or any(entry.items for entry in by_user.entries):
            yield GroupStatement(group, by_group, by_user)


def groups_in(billed: BilledMonth) -> set[str]:
    return {line.fields["group"] for line in _all_lines(billed) if "group" in line.fields}


def parents_of(group: str | None) -> list[str]:
    """Returns `a` and `a.b` for `a.b.c`."""
    return [group[:place] for place, letter in enumerate(group) if place and letter == "."] if group else []


def amount_of(entries: Iterable[Entry]) -> Decimal:
    return sum((entry.amount for entry in entries), ZERO)


def hours_of(entries: Iterable[Entry]) -> dict[str, Decimal]:
    """The sum of the printed quantities of each item."""
    hours: dict[str, Decimal] = defaultdict(Decimal)
    for item in (item for entry in entries for item in entry.items):
        if item.quantity is not None:
            hours[item.name] += item.quantity
    return {name: hours[name] for name in ITEMS if name in hours}


def _all_lines(billed: BilledMonth) -> list[UsageLine]:
    return [*billed.lines, *billed.adjustments]


def _is_among(group: str | None, patterns: Sequence[str]) -> bool:
    return any(is_in_group(group, pattern) for pattern in patterns)


def _is_priced(billed: BilledMonth) -> bool:
    lines = _all_lines(billed)
    return any(line.tariff or "cost" in line.figures for line in lines) if lines else billed.currency is not None


def _payers_in(lines: Iterable[UsageLine]) -> set[str]:
    return {value for line in lines for name, value in line.fields.items() if name not in _FIELDS_OF_SITE}


def _names_in_problems(billed: BilledMonth) -> list[set[str]]:
    """For each problem, the groups, users and projects that it names."""
    payers = _payers_in(_all_lines(billed))
    return [
        {name for name in payers if name in text and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text)}
        for text in billed.problems
    ]


def _part(billed: BilledMonth, lines: list[UsageLine], names_in_problems: list[set[str]]) -> BilledMonth:
    """The month with only these lines, and no problem that names a payer: it may be about that one's other jobs."""
    problems = (_WITHHELD if names else text for text, names in zip(billed.problems, names_in_problems, strict=True))
    return replace(
        billed,
        problems=list(dict.fromkeys(problems)),
        lines=[line for line in lines if not isinstance(line, Adjustment)],
        adjustments=[line for line in lines if isinstance(line, Adjustment)],
    )


def _statement(billed: BilledMonth, by: Sequence[str], scope: str | None, *, is_priced: bool) -> Statement:
    listed = _ALWAYS_LISTED if is_priced else (*_ALWAYS_LISTED, "hs23_hour")
    with localcontext(prec=_DIGITS):
        payers, groups = _payers(billed, by, listed), _payers(billed, ["group"], listed)
    differences: dict[Key, Decimal] = defaultdict(Decimal)
    for (group,), entries in groups.items():
        differences[tuple(group if name == "group" else None for name in by)] += amount_of(entries)
    for key, entries in payers.items():
        of_group = tuple(value if name == "group" else None for name, value in zip(by, key, strict=True))
        differences[of_group] -= amount_of(entries)
    roundings = {key: amount for key, amount in differences.items() if amount}
    return Statement(billed, tuple(by), scope, is_priced, payers, roundings)


def _payers(billed: BilledMonth, by: Sequence[str], listed: Sequence[str]) -> dict[Key, list[Entry]]:
    lines_of: dict[tuple[Key, str | None, Cause | None], list[UsageLine]] = defaultdict(list)
    for line in _all_lines(billed):
        month, cause = (line.month, line.cause) if isinstance(line, Adjustment) else (None, None)
        lines_of[tuple(map(line.fields.get, by)), month, cause].append(line)
    payers = defaultdict(list)
    for key, month, cause in sorted(lines_of, key=lambda each: (_order(each[0]), each[1] or "", each[2] or "")):
        lines = lines_of[key, month, cause]
        figures = {
            name: sum(_figure(line, name) for line in lines) or Decimal()
            for name in BILLED_FIGURES
            if any(name in line.figures for line in lines)
        }
        payers[key].append(Entry(month, cause, figures, _items(lines, listed)))
    return dict(payers)


def _order(key: Key) -> list[tuple[bool, list[str], str]]:
    """By name in any case, a group's subgroups straight after it, and those with no name last."""
    return [(value is None, (value or "").lower().split("."), value or "") for value in key]


def _figure(line: UsageLine, name: str) -> Decimal:
    return Decimal(repr(line.figures.get(name, 0)))


def _items(lines: list[UsageLine], listed: Sequence[str]) -> list[Item]:
    """One for each thing used and unit price, unless its adjustments cancel out."""
    seconds: dict[tuple[str, Decimal | None], Decimal] = defaultdict(Decimal)
    other_cost = Decimal()
    for line in lines:
        if line.tariff is None or line.tariff == MIXED:
            prices: dict[str, Decimal | None] = dict.fromkeys(listed)
            other_cost += _figure(line, "cost")
        else:
            prices = {**dict.fromkeys(listed, ZERO), **prices_in(line.tariff)}
        for name, price in prices.items():
            seconds[name, price] += _figure(line, PRICED_FIGURES[name])
    # Less than a microsecond is the noise of floats.
    used = [(name, price, total) for (name, price), total in seconds.items() if round(total, 6)]
    # A credit stands before the charge that replaces it.
    used.sort(key=lambda each: (ITEMS.index(each[0]), each[2] > 0, each[1] is None, each[1]))
    items = [_item(*each) for each in used]
    return [*items, Item(OTHER_COST, None, None, _rounded(other_cost))] if round(other_cost, 9) else items


def _item(name: str, price: Decimal | None, seconds: Decimal) -> Item:
    """The hours get two decimals and two significant digits, or as many more as it takes to give the amount."""
    hours, cost = seconds / 3600, seconds * (price or 0) / 3600
    fewest = max(2, 1 - hours.adjusted())
    if price is None:
        return Item(name, _rounded(hours, fewest), None, None)
    # A third of an hour at 0.015 is half a cent and rounds up, which no number of threes would.
    rounding = ROUND_UP if abs(cost) * 100 % 1 == Decimal("0.5") else ROUND_HALF_UP
    quantities = (_rounded(hours, places, rounding) for places in count(fewest))
    quantity = next(each for each in quantities if _rounded(each * price) == _rounded(cost))
    # Adding 0.00 gives the price at least two decimals.
    return Item(name, quantity, price + ZERO, _rounded(cost))


def _rounded(number: Decimal, places: int = 2, rounding: str = ROUND_HALF_UP) -> Decimal:
    # Adding 0 makes 0.00 of -0.00.
    return number.quantize(Decimal(1).scaleb(-places), rounding) + 0
