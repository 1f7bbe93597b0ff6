"""A job's ad: typed reads of it, and the copy that may be sent."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import ceil, isfinite
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_producers.htcondor.classads import expressions
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.excerpts import ENVIRONMENT_KEYS, Excerpt
from jobledger_producers.htcondor.classads.expression_syntax import RefusedError
from jobledger_producers.htcondor.classads.names import BOOKKEEPING, IDENTIFIERS, IDLE, LONGEST_TEXT, SUSPENDED, keys
from jobledger_producers.htcondor.classads.packed import PackedAttributes
from jobledger_schemas.events import Ad

# With the rest of an event, this stays under Kafka's usual limit of 1 MB.
LARGEST_AD_BYTES = 400_000
_LARGEST_NUMBER = 2**53
_YEAR_10000 = 253_402_300_800
_NOT_DESCRIPTIVE = BOOKKEEPING | IDENTIFIERS
_MAX_KEYS_REMEMBERED = 500
# An owner can make up any number of requests, and each may take as many steps as an expression is allowed.
_MAX_EVALUATED_AMOUNTS = 12
_USUAL_AMOUNTS = expressions.REQUEST_KEYS | {"memoryusage"}
# What a record is made from, beside its labels and amounts.
_READ_KEYS = expressions.PLAIN_KEYS | keys(
    "AccountingGroup AcctGroup AcctGroupUser ProjectName JobBatchName OnExitRemove OnExitHold"
)

Attributes = dict[str, Attribute]


class JobAd:
    """The job's own attributes over those of its cluster. Each read gives None for what is absent or does not fit."""

    __slots__ = ("cluster_id", "job_id", "own", "proc_id", "procs", "shared")

    def __init__(
        self,
        cluster_id: int,
        proc_id: int,
        own: Attributes | PackedAttributes,
        shared: Attributes | PackedAttributes,
        procs: Mapping[int, "JobAd"],
    ) -> None:
        self.cluster_id = cluster_id
        self.proc_id = proc_id
        self.job_id = f"{cluster_id}.{proc_id}"
        self.own = own
        self.shared = shared
        # The jobs of its cluster that are in the queue.
        self.procs = procs

    @property
    def status(self) -> int:
        attribute = self.own.get("jobstatus")
        if attribute is not None and type(status := attribute.value) is int and IDLE <= status <= SUSPENDED:
            return status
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
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None:
            return None
        value = attribute.value if attribute.expression is None else expressions.evaluate(attribute, self.get)
        if value is None or type(value) is bool:
            return None
        try:
            number = float(value)
        except ValueError:
            return None
        return number if abs(number) <= _LARGEST_NUMBER else None

    def integer(self, key: str) -> int | None:
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None:
            return None
        if type(value := attribute.value) is int and 0 <= value <= _LARGEST_NUMBER:
            return value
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
        attribute = self.own.get(key) or self.shared.get(key)
        if attribute is None or attribute.dropped:
            return None
        value = attribute.value if attribute.expression is None else self.value(key)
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
        return JobAd(self.cluster_id, self.proc_id, self.own.copy(), self.shared.copy(), {})

    def merged(self) -> Attributes:
        """Not to be changed."""
        own = self.own if isinstance(self.own, dict) else self.own.copy()
        shared = self.shared if isinstance(self.shared, dict) else self.shared.copy()
        return shared | own if shared else own


_Picker = Callable[[tuple[Attribute, ...]], Sequence[Attribute]]


class _Layout(Struct, frozen=True):
    """Where among an ad's attributes those of each half that is sent are, in order of key."""

    attributes: _Picker
    bookkeeping: _Picker
    # Those that are expressions by default, but that everyone reads as numbers.
    amounts: _Picker
    read: _Picker


def _lay_out(ad_keys: tuple[str, ...], finished: bool) -> _Layout:
    places = dict(zip(ad_keys, range(len(ad_keys)), strict=True))
    sent = sorted(ad_keys if finished else places.keys() - BOOKKEEPING)
    amounts = [key for key in sent if key.startswith("request") or key in _USUAL_AMOUNTS]
    return _Layout(
        _picker([places[key] for key in sent if key not in _NOT_DESCRIPTIVE]),
        _picker([places[key] for key in sent if key in _NOT_DESCRIPTIVE]),
        _picker([places[key] for key in sorted(amounts, key=lambda key: key not in _USUAL_AMOUNTS)]),
        _picker([places[key] for key in sent if key in _READ_KEYS]),
    )


def _picker(places: list[int]) -> _Picker:
    # Given one place, itemgetter gives no sequence.
    return itemgetter(*places) if len(places) > 1 else lambda attributes: [attributes[place] for place in places]


# Jobs from the same kind of submit file have the same keys.
_remembered_layout = lru_cache(512)(_lay_out)


def sendable_ad(ad: JobAd, *, finished: bool, labels: Sequence[str] = ()) -> tuple[Ad, int]:
    """The ad for an event, and a checksum of it. Counters would go stale, so they join only when the job ends."""
    merged = ad.merged()
    layout = (_remembered_layout if len(merged) <= _MAX_KEYS_REMEMBERED else _lay_out)(tuple(merged), finished)
    every = tuple(merged.values())
    descriptive, counters = layout.attributes(every), layout.bookkeeping(every)
    attributes, bookkeeping = _values(descriptive), _values(counters)
    truncated = len(attributes) + len(bookkeeping) < len(descriptive) + len(counters) and any(
        each.too_large and not each.dropped for each in (*descriptive, *counters)
    )
    numbers, refused = _evaluated(layout.amounts(every), merged)
    for amount, number in numbers:
        (bookkeeping if amount.key in _NOT_DESCRIPTIVE else attributes)[amount.name] = number
    labelled = (merged[key] for key in map(str.lower, labels) if key in merged)
    refused = refused or _any_refused(layout.read(every), merged) or _any_refused(labelled, merged)
    encoded = msgspec.json.encode((attributes, bookkeeping))
    if len(encoded) > LARGEST_AD_BYTES:
        truncated = True
        _shed_largest(len(encoded) - LARGEST_AD_BYTES, attributes, bookkeeping)
    variables = ad.excerpt(ENVIRONMENT_KEYS)
    sendable = Ad(attributes, bookkeeping, truncated, variables.values if variables else {}, refused)
    return sendable, zlib.crc32(encoded, truncated + 2 * refused)


def _evaluated(amounts: Sequence[Attribute], merged: Attributes) -> tuple[list[tuple[Attribute, float]], bool]:
    """The numbers to send for those that are expressions, and whether any was refused."""
    unevaluated = [amount for amount in amounts if amount.expression is not None]
    numbers, refused = [], len(unevaluated) > _MAX_EVALUATED_AMOUNTS
    for amount in unevaluated[:_MAX_EVALUATED_AMOUNTS]:
        try:
            value: Any = expressions.evaluate_or_refuse(amount, merged.get)
        except RefusedError:
            refused = True
        else:
            if type(value) in (int, float) and isfinite(value) and not amount.dropped:
                numbers.append((amount, value))
    return numbers, refused


def _any_refused(attributes: Iterable[Attribute], merged: Attributes) -> bool:
    return any(expressions.is_refused(each, merged.get) for each in attributes if each.expression is not None)


def _values(attributes: Sequence[Attribute]) -> dict[str, Any]:
    return {each.name: each.value for each in attributes if not (each.dropped or each.too_large)}


def _shed_largest(excess: int, *halves: dict[str, Any]) -> None:
    sizes = [
        (len(msgspec.json.encode({name: value})) - 1, name, half) for half in halves for name, value in half.items()
    ]
    for size, name, half in sorted(sizes, key=lambda entry: entry[:2], reverse=True):
        if excess <= 0:
            return
        del half[name]
        excess -= size
