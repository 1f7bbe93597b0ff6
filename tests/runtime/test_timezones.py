"""Times and months as people write them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from jobledger_runtime.timezones import month_period, parse_month, parse_time

BERLIN = ZoneInfo("Europe/Berlin")


def at(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("today", "2026-03-30T00:00+02:00"),
        # The clocks went forward, so yesterday had 23 hours.
        ("Yesterday", "2026-03-29T00:00+01:00"),
        ("12h", "2026-03-29T10:30Z"),
        ("7d", "2026-03-22T22:30Z"),
        ("2w", "2026-03-15T22:30Z"),
        ("999999999w", "1970-01-01T00:00Z"),
    ],
)
def test_a_time_can_be_relative_to_now_in_the_zone(text: str, expected: str) -> None:
    assert parse_time(text, BERLIN, at("2026-03-29T22:30Z")) == at(expected)


@pytest.mark.parametrize("text", ["", "d", "-7d", "7", "1.5d", "3m", "7d\n"])
def test_a_bad_time_is_refused_with_examples(text: str) -> None:
    with pytest.raises(ValueError, match="yesterday, 12h, 7d"):
        parse_time(text, UTC)


def test_a_month_can_be_relative_to_now_in_the_zone() -> None:
    now = at("2026-12-31T23:30Z")
    months = [parse_month(text, BERLIN, now) for text in ("2026-10", "today", "yesterday", "last")]
    assert months == ["2026-10", "2027-01", "2026-12", "2026-12"]
    assert parse_month("last", UTC, now) == "2026-11"


@pytest.mark.parametrize("text", ["", "2026", "2026-13", "2026-1", "2026-10-01", "7d", "1969-12", "9999-12"])
def test_a_bad_month_is_refused(text: str) -> None:
    with pytest.raises(ValueError, match=r"is no month|not between"):
        parse_month(text, UTC)


def test_a_month_lasts_from_midnight_to_midnight_in_the_zone() -> None:
    assert month_period("2026-10", BERLIN) == (at("2026-10-01T00:00+02:00"), at("2026-11-01T00:00+01:00"))
    assert month_period("2026-12", UTC) == (at("2026-12-01T00:00Z"), at("2027-01-01T00:00Z"))
