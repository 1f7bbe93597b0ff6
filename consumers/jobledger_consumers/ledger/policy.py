"""The `[policy]` section: what a site adds to the scheduler's facts."""

import re
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, tzinfo
from fnmatch import fnmatchcase
from math import inf, isfinite
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from jobledger_schemas.events import Job

_FIELDS = ("owner", "user", "accounting_user", "group", "project", "account", "queue", "scheduler", "name", "vo")
_HIGHEST_SCORE = 10_000
_LONGEST_VALUE = 1024


class _Dated(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    since: date | None = None


class Score(_Dated, frozen=True):
    per_core: float | None = None
    attribute: str | None = None
    hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (self.per_core is None) == (self.attribute is None):
            raise ValueError("give either per_core or attribute")
        if self.per_core is not None and not 0 < self.per_core <= _HIGHEST_SCORE:
            raise ValueError(f"per_core must be above 0, and at most {_HIGHEST_SCORE}")

    def of(self, host: str, machine: Mapping[str, float]) -> float | None:
        if self.hosts and not (host and any(fnmatchcase(host.lower(), pattern.lower()) for pattern in self.hosts)):
            return None
        if self.attribute is None:
            return self.per_core
        name = self.attribute.lower()
        return next(
            (value for key, value in machine.items() if key.lower() == name and 0 < value <= _HIGHEST_SCORE), None
        )


class Price(_Dated, frozen=True):
    core_hour: float = 0
    gpu_hour: float = 0
    memory_gib_hour: float = 0

    def __post_init__(self) -> None:
        if not all(
            isfinite(each) and 0 <= each < 1e12 for each in (self.core_hour, self.gpu_hour, self.memory_gib_hour)
        ):
            raise ValueError("a price must be a number, 0 or more")


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """If `field` has a value that `matches` whole, the result is `value`, in which \\1 is the first bracket's text."""

    field: str
    matches: str = ".+"
    value: str = r"\g<0>"

    def __post_init__(self) -> None:
        if self.field not in _FIELDS and not re.fullmatch(r"(?:labels|ad)\.\w+", self.field):
            raise ValueError(f"field must be {', '.join(_FIELDS)}, labels.NAME or ad.NAME")
        try:
            re.compile(self.matches).sub(self.value, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"matches or value is wrong as a regular expression: {error}") from None

    def applied_to(self, job: Job, ad: Mapping[str, Any]) -> str | None:
        place, _, name = self.field.lower().partition(".")
        named: Mapping[str, Any] = job.labels if place == "labels" else ad
        given = next((named[key] for key in named if key.lower() == name), None) if name else getattr(job, place)
        found = re.fullmatch(self.matches, str(given)[:_LONGEST_VALUE]) if isinstance(given, str | int) else None
        return found.expand(self.value)[:_LONGEST_VALUE] if found else None


class PolicySettings(Struct, frozen=True, omit_defaults=True):
    scores: tuple[Score, ...] = ()
    prices: tuple[Price, ...] = ()
    currency: str | None = None
    groups: tuple[Rule, ...] = ()
    projects: tuple[Rule, ...] = ()
    vo_of_issuer: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len({price.since for price in self.prices}) < len(self.prices):
            raise ValueError("two of the prices have the same since")


Entry = TypeVar("Entry", Score, Price)


class Policy:
    """Dates begin at midnight in the zone. What was in force when a run started holds for all of it."""

    def __init__(self, settings: PolicySettings, zone: tzinfo = UTC) -> None:
        self._settings = settings
        self._scores, self._prices = _latest_first(settings.scores, zone), _latest_first(settings.prices, zone)
        self.has_scores, self.has_prices = bool(self._scores), bool(self._prices)
        self._vo_of_issuer = {issuer.rstrip("/"): vo for issuer, vo in settings.vo_of_issuer.items()}
        fields = (rule.field.lower() for rule in (*settings.groups, *settings.projects))
        self.ruled_attributes = frozenset(name.removeprefix("ad.") for name in fields if name.startswith("ad."))
        # Kept with each job, so that all of its runs are written again when it meets another policy.
        starts = [repr(since) for since, _ in (*self._scores, *self._prices)]
        described = msgspec.json.encode((settings, starts), order="deterministic")
        self.checksum = 0 if settings == PolicySettings() else zlib.crc32(described)

    def attributed(self, job: Job, ad: Mapping[str, Any]) -> Job:
        """With its VO, group and project as the site has them."""
        if not self.checksum:
            return job
        job = msgspec.structs.replace(job, vo=job.vo or self._vo_of_issuer.get((job.token_issuer or "").rstrip("/")))
        group, project = (_first_result(rules, job, ad) for rules in (self._settings.groups, self._settings.projects))
        return msgspec.structs.replace(
            job,
            group=job.group if group is None else group or None,
            project=job.project if project is None else project or None,
        )

    def score(self, start_time: int, host: str | None, machine: Mapping[str, float]) -> float | None:
        in_force = (entry for since, entry in self._scores if since <= start_time)
        return next(filter(None, (entry.of(host or "", machine) for entry in in_force)), None)

    def price(self, start_time: int) -> Price | None:
        return next((price for since, price in self._prices if since <= start_time), None)


def _latest_first(entries: Sequence[Entry], zone: tzinfo) -> list[tuple[float, Entry]]:
    dated = [(datetime.combine(each.since, time(), zone).timestamp() if each.since else -inf, each) for each in entries]
    return sorted(dated, key=lambda pair: -pair[0])


def _first_result(rules: Sequence[Rule], job: Job, ad: Mapping[str, Any]) -> str | None:
    return next((result for rule in rules if (result := rule.applied_to(job, ad)) is not None), None)


NO_POLICY = Policy(PolicySettings())
