"""A job's ad: typed reads of it, and the copy that may be sent."""

import zlib
from collections.abc import Mapping
from math import ceil, isfinite
from typing import Any

import msgspec

from jobledger_producers.htcondor import expressions
from jobledger_producers.htcondor.attributes import Attribute
from jobledger_producers.htcondor.excerpts import ENVIRONMENT_KEYS, Excerpt
from jobledger_producers.htcondor.vocabulary import BOOKKEEPING, IDENTIFIERS, IDLE, LONGEST_TEXT
from jobledger_schemas.events import Ad

# With the rest of an event, this stays under Kafka's usual limit of 1 MB.
LARGEST_AD_BYTES = 400_000
_LARGEST_NUMBER = 2**53
_YEAR_10000 = 253_402_300_800
_NOT_DESCRIPTIVE = BOOKKEEPING | IDENTIFIERS

Attributes = dict[str, Attribute]


class JobAd:
    """The job's own attributes over those of its cluster. Each read gives None for what is absent or does not fit."""

    __slots__ = ("cluster_id", "own", "proc_id", "procs", "shared")

    def __init__(
        self, cluster_id: int, proc_id: int, own: Attributes, shared: Attributes, procs: Mapping[int, "JobAd"]
    ) -> None:
        self.cluster_id = cluster_id
        self.proc_id = proc_id
        self.own = own
        self.shared = shared
        # The jobs of its cluster that are in the queue.
        self.procs = procs

    @property
    def job_id(self) -> str:
        return f"{self.cluster_id}.{self.proc_id}"

    @property
    def status(self) -> int:
        return self.integer("jobstatus") or IDLE

    @property
    def universe(self) -> int | None:
        return self.integer("jobuniverse")

    def get(self, key: str) -> Attribute | None:
        return self.own.get(key) or self.shared.get(key)

    def value(self, key: str) -> Any:
        """A scalar; an expression is evaluated."""
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None:
            return None
        return attribute.value if attribute.expression is None else expressions.evaluate(attribute, self.get)

    def number(self, key: str) -> float | None:
        """Numbers are also written as strings."""
        value = self.value(key)
        if value is None or isinstance(value, bool):
            return None
        try:
            number = float(value)
        except ValueError:
            return None
        return number if abs(number) <= _LARGEST_NUMBER else None

    def integer(self, key: str) -> int | None:
        number = self.number(key)
        return None if number is None else ceil(number)

    def time(self, key: str) -> int | None:
        """HTCondor writes 0 for never."""
        seconds = self.integer(key)
        return seconds if seconds is not None and 0 < seconds < _YEAR_10000 else None

    def is_true(self, key: str) -> bool:
        return bool(self.value(key) == 1)

    def text(self, key: str) -> str | None:
        value = self.value(key)
        return value or None if isinstance(value, str) else None

    def sendable_text(self, key: str) -> str | None:
        """Any scalar as text of a bounded length, unless the site drops the attribute."""
        attribute = self.get(key)
        value = None if attribute is None or attribute.dropped else self.value(key)
        if isinstance(value, bool):
            return "true" if value else "false"
        return None if value is None else str(value)[:LONGEST_TEXT] or None

    def excerpt(self, spellings: tuple[str, str]) -> Excerpt | None:
        """Of the first of those attributes that has one."""
        for key in spellings:
            if (attribute := self.get(key)) and attribute.excerpt:
                return attribute.excerpt
        return None

    def frozen(self) -> "JobAd":
        """A copy that later records do not change."""
        return JobAd(self.cluster_id, self.proc_id, self.shared | self.own, {}, {})


def sendable_ad(ad: JobAd, *, finished: bool) -> tuple[Ad, int]:
    """The ad for an event, and a checksum of it. Counters would go stale, so they join only when the job ends."""
    attributes: dict[str, Any] = {}
    bookkeeping: dict[str, Any] = {}
    truncated = False
    merged = ad.shared | ad.own
    for key in sorted(merged if finished else merged.keys() - BOOKKEEPING):
        attribute = merged[key]
        if attribute.dropped or attribute.too_large:
            truncated |= not attribute.dropped
            continue
        value = attribute.value if attribute.expression is None else _value_of_expression(ad, attribute)
        (bookkeeping if key in _NOT_DESCRIPTIVE else attributes)[attribute.name] = value
    encoded = msgspec.json.encode((attributes, bookkeeping))
    if len(encoded) > LARGEST_AD_BYTES:
        truncated = True
        _shed_largest(len(encoded) - LARGEST_AD_BYTES, attributes, bookkeeping)
    variables = ad.excerpt(ENVIRONMENT_KEYS)
    return Ad(attributes, bookkeeping, truncated, variables.values if variables else {}), zlib.crc32(encoded, truncated)


def _value_of_expression(ad: JobAd, attribute: Attribute) -> Any:
    # These are expressions by default, but everyone reads them as numbers.
    if attribute.key.startswith("request") or attribute.key == "memoryusage":
        value = ad.value(attribute.key)
        if type(value) in (int, float) and isfinite(value):
            return value
    return attribute.value


def _shed_largest(excess: int, *halves: dict[str, Any]) -> None:
    sizes = [
        (len(msgspec.json.encode({name: value})) - 1, name, half) for half in halves for name, value in half.items()
    ]
    for size, name, half in sorted(sizes, key=lambda entry: entry[:2], reverse=True):
        if excess <= 0:
            return
        del half[name]
        excess -= size
