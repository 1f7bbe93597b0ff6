"""A report's values as people read them."""

from jobledger_consumers.amounts import duration, size
from jobledger_consumers.reports.report import Cell, Column, Unit

NO_KEY, UNKNOWN = "(none)", "-"


def heading_of(column: Column, currency: str | None) -> str:
    return f"{column.heading} ({currency})" if column.unit is Unit.MONEY and currency else column.heading


def in_words(value: Cell, unit: Unit) -> str:
    """Users' text is still raw in it."""
    if value is None:
        return NO_KEY if unit is Unit.TEXT else UNKNOWN
    if isinstance(value, str):
        return value
    match unit:
        case Unit.HOURS:
            return "<0.01" if 0 < value < 18 else f"{value / 3600:,.2f}"
        case Unit.DURATION:
            return duration(value)
        case Unit.BYTES:
            return size(value)
        case Unit.SHARE:
            return f"{value:.1%}"
        case Unit.MONEY:
            return f"{value:,.2f}"
    return f"{value:,.0f}"
