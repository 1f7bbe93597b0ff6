"""Parses time zones and times as people write them."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

# In the year 9998.
END_OF_TIME = 253_350_000_000
_DAYS_AGO = {"today": 0, "yesterday": 1}
_UNIT_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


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


def parse_time(text: str, zone: tzinfo, now: float | None = None) -> float:
    """Parse a time into seconds since 1970. Raises ValueError.

    It is ISO 8601, `today`, `yesterday`, or a span before now such as `12h`, `7d` or `2w`. A year, a month or a day
    means its start.
    """
    now = time.time() if now is None else now
    if span := re.fullmatch(r"([0-9]{1,9})([hdw])", text.lower()):
        return max(now - int(span[1]) * _UNIT_SECONDS[span[2]], 0.0)
    if day := _day_named(text, zone, now):
        return start_of_day(day, zone)
    # After a date, Python would take the sign of an offset for the T before a time.
    text = re.sub(r"^([0-9]{4}-[0-9]{2}-[0-9]{2})(?=[-+Z])", r"\1T00:00", text)
    whole = text + {len("2026"): "-01-01", len("2026-03"): "-01"}.get(len(text), "")
    try:
        moment = datetime.fromisoformat(whole)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            "give a time such as 2026-03, 2026-03-01, 2026-03-01T12:00+01:00, today, yesterday, 12h, 7d or 2w"
        ) from None
    # No job is outside these, and the dates beyond them overflow.
    return min(max(seconds, 0.0), END_OF_TIME - 1)


def parse_month(text: str, zone: tzinfo, now: float | None = None) -> str:
    """Returns a month such as `2026-10`. Raises ValueError.

    `last` is the month before this one, and `today` and `yesterday` are the month of that day.
    """
    now = time.time() if now is None else now
    if text.lower() == "last":
        return f"{datetime.fromtimestamp(now, zone).date().replace(day=1) - timedelta(1):%Y-%m}"
    if day := _day_named(text, zone, now):
        return f"{day:%Y-%m}"
    if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", text):
        raise ValueError(f"{text!r} is no month; give one such as 2026-03, or last")
    if not "1970" < text < "9998":
        raise ValueError(f"{text} is not between the years 1970 and 9997")
    return text


def month_period(month: str, zone: tzinfo) -> tuple[int, int]:
    """Returns the first moment of a month such as `2026-10`, and that of the next."""
    first = date.fromisoformat(f"{month}-01")
    return start_of_day(first, zone), start_of_day((first + timedelta(31)).replace(day=1), zone)


def start_of_day(day: date, zone: tzinfo) -> int:
    return int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp())


def _day_named(text: str, zone: tzinfo, now: float) -> date | None:
    days_ago = _DAYS_AGO.get(text.lower())
    return None if days_ago is None else datetime.fromtimestamp(now, zone).date() - timedelta(days_ago)
