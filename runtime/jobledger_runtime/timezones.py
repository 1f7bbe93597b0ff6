"""Parses time zones and times as people write them."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

# In the year 9998.
END_OF_TIME = 253_350_000_000


def zone_named(name: str) -> tzinfo:
    """Find a time zone by its name, in any case. Raises ValueError."""
    if name.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        if same := next((each for each in available_timezones() if each.lower() == name.lower()), None):
            return ZoneInfo(same)
        raise ValueError(f'{name!r} is no timezone; give one such as "Europe/Berlin" or "UTC"') from None


def parse_time(text: str, zone: tzinfo) -> float:
    """Parse an ISO 8601 time into seconds since 1970. A year or a month means its start. Raises ValueError."""
    # After a date, Python would take the sign of an offset for the T before a time.
    text = re.sub(r"^([0-9]{4}-[0-9]{2}-[0-9]{2})(?=[-+Z])", r"\1T00:00", text)
    whole = text + {len("2026"): "-01-01", len("2026-03"): "-01"}.get(len(text), "")
    try:
        moment = datetime.fromisoformat(whole)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("give a time such as 2026-03, 2026-03-01 or 2026-03-01T12:00+01:00") from None
    # No job is outside these, and the dates beyond them overflow.
    return min(max(seconds, 0.0), END_OF_TIME - 1)
