"""Gives typed reads of a job's ad, and makes the copy of it that may be sent."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import ceil, isfinite
from typing import Any

import msgspec

from jobledger_producers.htcondor.classads import expressions
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.excerpts import ENVIRONMENT_KEYS, Excerpt
from jobledger_producers.htcondor.classads.expression_syntax import RefusedError
from jobledger_producers.htcondor.classads.names import BOOKKEEPING, IDENTIFIERS, IDLE, MAX_TEXT_LENGTH, keys
from jobledger_producers.htcondor.classads.packed import PackedAttributes
from jobledger_schemas.events import Ad

# With the rest of an event, this stays under Kafka's usual limit of 1 MB.
_MAX_AD_BYTES = 400_000
_MAX_CACHED_KEYS = 500
_MAX_NUMBER = 2**53
_YEAR_10000 = 253_402_300_800
_NOT_DESCRIPTIVE = BOOKKEEPING | IDENTIFIERS
_COUNTERS = BOOKKEEPING - IDENTIFIERS
# An owner can make up any number of requests, and each may take as many steps as an expression is allowed.
_MAX_EVALUATED_AMOUNTS = 12
_USUAL_AMOUNTS = expressions.REQUEST_KEYS | {"memoryusage"}
# What a record is made from, beside its labels and amounts.
_READ_KEYS = expressions.PLAIN_KEYS | keys(
    "AccountingGroup AcctGroup AcctGroupUser ProjectName JobBatchName OnExitRemove OnExitHold"
)

Attributes = dict[str, Attribute]


@dataclass(slots=True, eq=False, repr=False)
class JobAd:
    """Reads a job's own attributes over those of its cluster, by their names in small letters.

    Each read gives None for what is absent or does not fit.
    """

    cluster_id: int
    proc_id: int
    own: Attributes | PackedAttributes
    shared: Attributes | PackedAttributes = field(default_factory=dict)
    # The jobs of its cluster that are in the queue.
    procs: Mapping[int, "JobAd"] = field(default_factory=dict)
    job_id: str = field(init=False)

    def __post_init__(self) -> None:
        self.job_id = f"{self.cluster_id}.{self.proc_id}"

    @property
    def status(self) -> int:
        return self.integer("jobstatus") or IDLE

    @property
    def universe(self) -> int | None:
        return self.integer("jobuniverse")

    def get(self, key: str) -> Attribute | None:
        return self.own.get(key) or self.shared.get(key)

    def value(self, key: str) -> Any:
        """The value as a scalar. An expression is evaluated."""
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None:
            return None
        try:
            return attribute.value if attribute.expression is None else expressions.evaluate(attribute, self.get)
        except RefusedError:
            return None

    def number(self, key: str) -> float | None:
        """The value as a number, even if it is written as a string."""
        value = self.value(key)
        if value is None or type(value) is bool:
            return None
        try:
            number = float(value)
        except ValueError:
            return None
        return number if abs(number) <= _MAX_NUMBER else None

    def integer(self, key: str) -> int | None:
        """The number, rounded up."""
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None:
            return None
        # Most reads are of a plain count or time.
        if type(attribute.value) is int and 0 <= attribute.value <= _MAX_NUMBER:
            return attribute.value
        number = self.number(key)
        return None if number is None else ceil(number)

    def time(self, key: str) -> int | None:
        """The value as a Unix time. HTCondor writes 0 for never."""
        seconds = self.integer(key)
        return seconds if seconds and 0 < seconds < _YEAR_10000 else None

    def is_true(self, key: str) -> bool:
        return bool(self.value(key) == 1)

    def text(self, key: str) -> str | None:
        value = self.value(key)
        return value if isinstance(value, str) and value else None

    def sendable_text(self, key: str) -> str | None:
        """Any scalar as text of a bounded length, unless the site drops the attribute."""
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None or attribute.dropped:
            return None
        value = self.value(key)
        if isinstance(value, bool):
            return "true" if value else "false"
        return None if value in (None, "") else str(value)[:MAX_TEXT_LENGTH]

    def excerpt(self, spellings: tuple[str, str]) -> Excerpt | None:
        """The excerpt of the first of those attributes that has one."""
        for key in spellings:
            if (attribute := self.get(key)) and attribute.excerpt:
                return attribute.excerpt
        return None

    def frozen(self) -> "JobAd":
        """A copy that later records do not change."""
        return JobAd(self.cluster_id, self.proc_id, self.own.copy(), self.shared.copy())

    def merged(self) -> Attributes:
        """The job's and the cluster's attributes in one new dictionary."""
        return _unpacked(self.shared) | _unpacked(self.own)


def _unpacked(attributes: Attributes | PackedAttributes) -> Attributes:
    return attributes if isinstance(attributes, dict) else attributes.copy()


def sendable_ad(ad: JobAd, *, finished: bool, labels: Sequence[str] = ()) -> tuple[Ad, int]:
    """The ad for an event, and a checksum of it. Counters would go stale, so they join only when the job ends."""
    merged = ad.merged()
    arrange = _keys_to_send if len(merged) <= _MAX_CACHED_KEYS else _keys_to_send.__wrapped__
    attributes: dict[str, Any] = {}
    bookkeeping: dict[str, Any] = {}
    unevaluated, truncated = [], False
    for key in arrange(tuple(merged), finished=finished):
        each = merged[key]
        if each.expression is not None:
            unevaluated.append(each)
        if each.dropped:
            continue
        if each.too_large:
            truncated = True
        elif key in _NOT_DESCRIPTIVE:
            bookkeeping[each.name] = each.value
        else:
            attributes[each.name] = each.value
    numbers, refused = _evaluate_amounts(unevaluated, merged)
    refused = refused or _record_needs_refused(unevaluated, labels, merged)
    for name, number in numbers.items():
        (attributes if name in attributes else bookkeeping)[name] = number
    encoded = msgspec.json.encode((attributes, bookkeeping))
    if len(encoded) > _MAX_AD_BYTES:
        truncated = True
        _drop_largest(len(encoded) - _MAX_AD_BYTES, attributes, bookkeeping)
    excerpt = ad.excerpt(ENVIRONMENT_KEYS)
    variables = excerpt.values if excerpt else {}
    sendable = Ad(attributes, bookkeeping, truncated=truncated, environment=variables, expression_refused=refused)
    return sendable, zlib.crc32(encoded, truncated + 2 * refused)


@lru_cache(512)
def _keys_to_send(ad_keys: tuple[str, ...], *, finished: bool) -> list[str]:
    """In order. Jobs from the same kind of submit file have the same keys, so the cache saves a producer 3%."""
    return sorted(ad_keys if finished else set(ad_keys) - _COUNTERS)


def _evaluate_amounts(unevaluated: list[Attribute], merged: Attributes) -> tuple[dict[str, float], bool]:
    """The numbers to send in place of expressions that everyone reads as numbers, and whether any was refused."""
    amounts = [each for each in unevaluated if each.key.startswith("request") or each.key in _USUAL_AMOUNTS]
    amounts.sort(key=lambda amount: amount.key not in _USUAL_AMOUNTS)
    refused = len(amounts) > _MAX_EVALUATED_AMOUNTS
    numbers = {}
    for amount in amounts[:_MAX_EVALUATED_AMOUNTS]:
        try:
            value: Any = expressions.evaluate(amount, merged.get)
        except RefusedError:
            refused = True
        else:
            if type(value) in (int, float) and isfinite(value) and not amount.dropped:
                numbers[amount.name] = value
    return numbers, refused


def _record_needs_refused(unevaluated: list[Attribute], labels: Sequence[str], merged: Attributes) -> bool:
    """Whether a field or a label of the record would come from an expression that is refused."""
    needed = [each for each in unevaluated if each.key in _READ_KEYS and isinstance(each.value, str)]
    needed += [merged[key] for key in map(str.lower, labels) if key in merged and merged[key].expression is not None]
    return any(expressions.is_refused(each, merged.get) for each in needed)


def _drop_largest(excess: int, *halves: dict[str, Any]) -> None:
    """Deletes the largest values, until their JSON has lost `excess` bytes."""
    sizes = [
        (len(msgspec.json.encode({name: value})) - 1, name, half) for half in halves for name, value in half.items()
    ]
    for size, name, half in sorted(sizes, key=lambda entry: entry[:2], reverse=True):
        if excess <= 0:
            return
        del half[name]
        excess -= size
