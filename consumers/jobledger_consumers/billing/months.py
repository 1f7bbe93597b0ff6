"""What is billed for one month: its own usage, and what has changed in the months that were closed before it."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from jobledger_runtime.suggestions import did_you_mean

# A statement can be grouped by any of these.
BILLED_FIELDS = ("group", "owner", "project", "vo", "scheduler", "user", "accounting_user", "account", "queue")
BILLED_FIGURES = (
    *("job_count", "run_count", "core_seconds", "cpu_seconds", "wall_seconds"),
    *("gpu_seconds", "memory_gib_seconds", "hs23_seconds", "cost"),
)


def parse_billed_fields(by: Sequence[str]) -> list[str]:
    """Returns the fields in texts such as `group,owner`, each once. Raises ValueError."""
    words = [word.strip().lower() for each in by for word in each.split(",")]
    for word in words:
        if word not in BILLED_FIELDS:
            raise ValueError(
                f"For --by, {word!r} is none of {', '.join(BILLED_FIELDS)}.{did_you_mean(word, BILLED_FIELDS)}"
            )
    return list(dict.fromkeys(words))


class UsageLine(Struct, frozen=True, kw_only=True):
    """The usage of all runs that have the same billed fields and the same unit prices."""

    # Those of BILLED_FIELDS that have a value.
    fields: dict[str, str]
    # None for runs that have no price, and for those that an earlier release priced without saying how.
    tariff: str | None
    # Those of BILLED_FIGURES that are known.
    figures: dict[str, float]


class Cause(StrEnum):
    """Why a closed month has changed."""

    LATE_USAGE = "late_usage"
    CORRECTED_USAGE = "corrected_usage"
    POLICY_CHANGE = "policy_change"
    # Both at once, for the same owner and month, so that the two cannot be told apart.
    USAGE_AND_POLICY_CHANGE = "usage_and_policy_change"


class Adjustment(UsageLine, frozen=True, kw_only=True):
    """What is added to a line of a closed month. A credit has negative figures."""

    month: str
    cause: Cause


class BilledMonth(Struct, frozen=True, kw_only=True):
    """All that a month's statement is made from. Times are seconds since 1970."""

    # Such as 2026-10.
    month: str
    start: int
    # The first moment of the next month.
    end: int
    timezone: str
    currency: str | None
    # None for a draft.
    closed_time: int | None
    # In sentences: what it was closed in spite of, or what stands in the way of closing it.
    problems: list[str]
    lines: list[UsageLine]
    adjustments: list[Adjustment]
