"""A site's policy: the `[policy]` settings, and how they give a run its score, price, group, project and VO."""

import re
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, tzinfo
from fnmatch import fnmatchcase
from math import inf
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from jobledger_schemas.events import Job

_FIELDS = ("owner", "user", "accounting_user", "group", "project", "account", "queue", "scheduler", "name", "vo")
_MAX_SCORE = 10_000
# A rule reads no more of a value than this, and gives no more.
MAX_VALUE_LENGTH = 1024


class _Dated(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """An entry that is in force from a date on."""

    since: Annotated[
        date | None,
        Meta(
            description="The entry is in force from midnight on this date, in the setting `timezone`. "
            "Without a date it has always been in force. What was in force when a run started holds for all of "
            "that run. To make a change that touches no earlier run, add an entry and leave the old one."
        ),
    ] = None


class Score(_Dated, frozen=True):
    """One `[[policy.scores]]` table gives the HS23 benchmark score of a core, on some hosts or on all."""

    per_core: Annotated[
        float | None,
        Meta(description="The score of one core, above 0 and at most 10,000. Give either this or `attribute`."),
    ] = None
    attribute: Annotated[
        str | None,
        Meta(
            description="A machine attribute that holds the score of one core. The schedd must copy it to jobs, "
            "as with `SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) HS23PerCore`, which `doctor` checks."
        ),
    ] = None
    hosts: Annotated[
        tuple[str, ...],
        Meta(
            description="The hosts that the entry applies to, as patterns with `*` and `?`, in any case. "
            "By default it applies to every host. A reconstructed run has no host, "
            "so only a `per_core` without `hosts` fits it."
        ),
    ] = ()

    def __post_init__(self) -> None:
        if (self.per_core is None) == (self.attribute is None):
            raise ValueError("give either per_core or attribute")
        if self.per_core is not None and not 0 < self.per_core <= _MAX_SCORE:
            raise ValueError(f"per_core must be above 0, and at most {_MAX_SCORE}")

    def for_host(self, host: str, machine: Mapping[str, float]) -> float | None:
        """The score of a core on a host that advertised these numbers, if this entry gives one."""
        if self.hosts and not (host and any(fnmatchcase(host.lower(), pattern.lower()) for pattern in self.hosts)):
            return None
        if self.attribute is None:
            return self.per_core
        name = self.attribute.lower()
        return next((value for key, value in machine.items() if key.lower() == name and 0 < value <= _MAX_SCORE), None)


class Price(_Dated, frozen=True):
    """One `[[policy.prices]]` table gives the prices of an hour of hardware. A price that it leaves out is 0."""

    core_hour: Annotated[float, Meta(description="The price of one core for an hour.")] = 0
    gpu_hour: Annotated[float, Meta(description="The price of one GPU for an hour.")] = 0
    memory_gib_hour: Annotated[
        float,
        Meta(
            description="The price for an hour of each GiB of memory that the run was given. "
            "Where that is unknown, the job's last run pays for the request."
        ),
    ] = 0

    def __post_init__(self) -> None:
        if not all(0 <= each < 1e12 for each in (self.core_hour, self.gpu_hour, self.memory_gib_hour)):
            raise ValueError("a price must be a number, 0 or more")


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[policy.groups]]` or `[[policy.projects]]` table makes a group or a project from a field of the job."""

    field: Annotated[
        str,
        Meta(
            description="The field that the rule reads: `owner`, `user`, `accounting_user`, `group`, `project`, "
            "`account`, `queue`, `scheduler`, `name`, `vo`, `labels.NAME` or `ad.NAME`. "
            "For a run, the rule sees the value that the run started under. For `ad.NAME` it sees the value at the "
            "run's end if the rule existed by then, and otherwise the job's last value. It sees only the labels "
            "and attributes that producers send, and users can set those as they like."
        ),
    ]
    matches: Annotated[
        str,
        Meta(description="A Python regular expression that must match the whole value. The default matches any text."),
    ] = ".+"
    value: Annotated[
        str,
        Meta(
            description="The group or project, in which `\\1` is the text that the first brackets matched. "
            "The default is the field's whole value. An empty result means that the job has none."
        ),
    ] = r"\g<0>"

    def __post_init__(self) -> None:
        if self.field not in _FIELDS and not re.fullmatch(r"(?:labels|ad)\.\w+", self.field):
            raise ValueError(f"field must be {', '.join(_FIELDS)}, labels.NAME or ad.NAME")
        try:
            re.compile(self.matches).sub(self.value, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"matches or value is wrong as a regular expression: {error}") from None

    def applied_to(self, job: Job, ad: Mapping[str, Any]) -> str | None:
        """The rule's result, or None if it does not match."""
        given = self._field_of(job, ad)
        if not isinstance(given, str | int):
            return None
        found = re.fullmatch(self.matches, str(given)[:MAX_VALUE_LENGTH])
        return found.expand(self.value)[:MAX_VALUE_LENGTH] if found else None

    def _field_of(self, job: Job, ad: Mapping[str, Any]) -> Any:
        place, _, name = self.field.lower().partition(".")
        if not name:
            return getattr(job, place)
        values: Mapping[str, Any] = job.labels if place == "labels" else ad
        return next((value for key, value in values.items() if key.lower() == name), None)


class PolicySettings(Struct, frozen=True, omit_defaults=True):
    """The `[policy]` section adds what the scheduler does not know: scores, prices, and who belongs to what.

    Whatever writes records or notifications applies it, so give the same to `consume`, `notify`, `run`, and to an
    `ingest` or `audit` that uses the store. After a change, `reprocess` applies it to the stored records.
    """

    scores: Annotated[
        tuple[Score, ...],
        Meta(
            description="Benchmark scores. A run's `hs23_seconds` is its core seconds times its score. Among the "
            "entries that are in force and give a number for the run, the one with the latest `since` wins, then "
            "the first listed. Each host of a parallel run has its own score. If no entry fits one of them, "
            "the run has no `hs23_seconds` and gets the flag `score_missing`."
        ),
    ] = ()
    prices: Annotated[
        tuple[Price, ...],
        Meta(
            description="Prices, each entry with a different `since`. A run's `cost` is its wall hours times the "
            "price of all that it held, by the latest entry in force. A run that started before the first entry "
            "has no cost and gets the flag `cost_incomplete`. Wasted runs cost the same as others."
        ),
    ] = ()
    currency: Annotated[
        str | None, Meta(description="The word that reports print beside costs, such as `EUR`. Nothing is converted.")
    ] = None
    groups: Annotated[
        tuple[Rule, ...],
        Meta(
            description="Rules for a record's `group`. The first rule that matches gives it; if none does, the "
            "scheduler's own group stays. Rules have no dates, so `reprocess` moves old usage too."
        ),
    ] = ()
    projects: Annotated[
        tuple[Rule, ...], Meta(description="Rules for a record's `project`, which work as those in `groups` do.")
    ] = ()
    vo_of_issuer: Annotated[
        dict[str, str],
        Meta(description="The VO for each issuer of tokens. It is used for a job that has no proxy that names a VO."),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len({price.since for price in self.prices}) < len(self.prices):
            raise ValueError("two of the prices have the same since")


Entry = TypeVar("Entry", Score, Price)


class Policy:
    """Applies the policy settings to jobs and runs. Their dates begin at midnight in `zone`.

    Runs that started before `since` keep the `earlier` policy.
    """

    def __init__(
        self, settings: PolicySettings, zone: tzinfo = UTC, earlier: "Policy | None" = None, since: int | None = None
    ) -> None:
        self.settings = settings
        self.zone = zone
        self.earlier = earlier
        self.since = since
        self._scores = _latest_first(settings.scores, zone)
        self._prices = _latest_first(settings.prices, zone)
        self.has_scores = bool(self._scores)
        self.has_prices = bool(self._prices)
        self._vo_of_issuer = {issuer.rstrip("/"): vo for issuer, vo in settings.vo_of_issuer.items()}
        fields = (rule.field.lower() for rule in (*settings.groups, *settings.projects))
        # The attributes of the ad that rules read, in lower case.
        self.ruled_attributes = frozenset(name.removeprefix("ad.") for name in fields if name.startswith("ad."))
        # Kept with each job, so that all of its runs are written again when it meets another policy.
        starts = [repr(since) for since, _ in (*self._scores, *self._prices)]
        described = msgspec.json.encode((settings, starts), order="deterministic")
        self.checksum = 0 if settings == PolicySettings() else zlib.crc32(described)

    def attributed(self, job: Job, ad: Mapping[str, Any]) -> Job:
        """The job with its VO, group and project as the site has them."""
        if not self.checksum:
            return job
        job = msgspec.structs.replace(job, vo=job.vo or self._vo_of_issuer.get((job.token_issuer or "").rstrip("/")))
        group = _apply_rules(self.settings.groups, job, ad, default=job.group)
        project = _apply_rules(self.settings.projects, job, ad, default=job.project)
        return msgspec.structs.replace(job, group=group, project=project)

    def score(self, start_time: int, host: str | None, machine: Mapping[str, float]) -> float | None:
        """The score of a core on the host, for a run that started then."""
        in_force = (entry for since, entry in self._scores if since <= start_time)
        return next(filter(None, (entry.for_host(host or "", machine) for entry in in_force)), None)

    def price(self, start_time: int) -> Price | None:
        """The prices for a run that started then."""
        return next((price for since, price in self._prices if since <= start_time), None)


def _latest_first(entries: Sequence[Entry], zone: tzinfo) -> list[tuple[float, Entry]]:
    dated = [(datetime.combine(each.since, time(), zone).timestamp() if each.since else -inf, each) for each in entries]
    return sorted(dated, key=lambda pair: -pair[0])


def _apply_rules(rules: Sequence[Rule], job: Job, ad: Mapping[str, Any], default: str | None) -> str | None:
    for rule in rules:
        if (result := rule.applied_to(job, ad)) is not None:
            return result or None
    return default


NO_POLICY = Policy(PolicySettings())
