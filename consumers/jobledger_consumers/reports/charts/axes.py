"""Round numbers up the side of a chart, and an unbroken calendar along its foot."""

from datetime import date
from math import ceil, floor, log10

from jobledger_consumers.reports.cells import in_words
from jobledger_consumers.reports.report import Unit

_STEPS = 4
# Beyond this, a stray date would squeeze all the others into a corner.
_LONGEST_CALENDAR = 1200


def value_ticks(highest: float, unit: Unit) -> dict[float, str]:
    """From 0 to the first round value that is at least `highest`."""
    if unit is Unit.SHARE:
        highest = max(highest, 1)
    measure = _measure(highest, unit)
    least_step = (highest or measure) / measure / _STEPS
    if unit in (Unit.COUNT, Unit.DURATION, Unit.BYTES):
        least_step = max(least_step, 1)
    power = 10.0 ** floor(log10(least_step))
    factors = (1, 2, 2.5, 5, 10) if power > 1 else (1, 2, 5, 10)
    step = next(factor * power for factor in factors if factor * power >= least_step * (1 - 1e-9))
    rounds = [step * count for count in range(max(ceil(highest / measure / step - 1e-9), 1) + 1)]
    if unit in (Unit.DURATION, Unit.BYTES):
        return {value * measure: in_words(value * measure, unit) for value in rounds}
    decimals = max(-floor(log10(step)), 0)
    return {value * measure: f"{value:,.{decimals}f}{'%' if unit is Unit.SHARE else ''}" for value in rounds}


def _measure(highest: float, unit: Unit) -> float:
    """The amount in which people count a value of that size."""
    larger = {Unit.DURATION: (86_400, 3600, 60), Unit.BYTES: (1024**4, 1024**3, 1024**2, 1024)}
    fixed = {Unit.HOURS: 3600, Unit.SHARE: 0.01}
    return fixed.get(unit) or next((measure for measure in larger.get(unit, ()) if highest >= 2 * measure), 1)


def calendar(periods: set[str]) -> list[str]:
    """These days or months in order, with those between them that have no row."""
    first, last = min(periods), max(periods)
    lengths = {len(period) for period in periods}
    if lengths == {len("2026-03-01")}:
        days = range(date.fromisoformat(first).toordinal(), date.fromisoformat(last).toordinal() + 1)
        if len(days) <= _LONGEST_CALENDAR:
            return [date.fromordinal(day).isoformat() for day in days]
    elif lengths == {len("2026-03")}:
        start, end = (int(period[:4]) * 12 + int(period[5:]) - 1 for period in (first, last))
        if end - start < _LONGEST_CALENDAR:
            return [f"{month // 12:04}-{month % 12 + 1:02}" for month in range(start, end + 1)]
    return sorted(periods)
