"""Applies a policy, with its earlier versions, to jobs and runs."""

import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, tzinfo
from math import inf
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.records import Erasure, Erasures
from jobledger_consumers.ledger.policy.hidden_names import as_hidden_in, rule_for, with_name_shown, with_names_hidden
from jobledger_consumers.ledger.policy.prices import Dated, PriceList, UnitPrices, midnight
from jobledger_consumers.ledger.policy.settings import PolicySettings, Rule
from jobledger_consumers.ledger.policy.vos import VoMap
from jobledger_schemas.events import Job

Entry = TypeVar("Entry", bound=Dated)

# Stored checksums were made from prices with these keys, in this order, and with these defaults.
_CHECKSUMMED_PRICE = {"core_hour": 0, "gpu_hour": 0, "memory_gib_hour": 0, "since": None}


class Policy:
    """Applies the policy settings to jobs and runs. Their dates begin at midnight in `zone`.

    Runs that started before `since` keep the `earlier` policy, or have none if there is none. The settings have
    the pseudonyms of the `hidden` erasures in place of their names.
    """

    def __init__(
        self,
        settings: PolicySettings,
        zone: tzinfo = UTC,
        earlier: "Policy | None" = None,
        since: int | None = None,
        hidden: tuple[Erasure, ...] = (),
    ) -> None:
        self.settings = settings
        self.zone = zone
        self.earlier = earlier
        self.since = since
        self.hidden = hidden
        self._for_owners: dict[str, Policy] = {}
        self._scores = _latest_first(settings.scores, zone)
        self._groups = _latest_first(settings.groups, zone)
        self._projects = _latest_first(settings.projects, zone)
        self._prices = PriceList(settings.prices, zone)
        priced = {group for price in settings.prices for group in price.groups}
        self._hidden_in_prices = [(each, [group for group in priced if each.pseudonym in group]) for each in hidden]
        self._vos = VoMap(settings)
        # These five are of all versions that some run may have. For one run, ask the `settings` of `at`.
        self.has_scores: bool = bool(settings.scores)
        self.has_prices: bool = bool(settings.prices)
        self.reads_token_groups: bool = bool(settings.vo_of_token_group)
        # The attributes of the ad that rules read, in lower case.
        self.ruled_attributes: frozenset[str] = _ruled_attributes(settings)
        # Kept with each job, so that all of its runs are written again when it meets another policy. 0 for none.
        self.checksum: int = _checksum(settings, zone)
        if since is not None:
            self._take_in(earlier or NO_POLICY)

    def _take_in(self, earlier: "Policy") -> None:
        self.has_scores |= earlier.has_scores
        self.has_prices |= earlier.has_prices
        self.reads_token_groups |= earlier.reads_token_groups
        self.ruled_attributes |= earlier.ruled_attributes
        if self.checksum != earlier.checksum:
            self.checksum = zlib.crc32(f"{earlier.checksum} {self.since} {self.checksum}".encode())

    def at(self, start_time: float) -> "Policy":
        """The version whose own settings hold for a run that started then."""
        version = self
        while version.since is not None and start_time < version.since:
            version = version.earlier or NO_POLICY
        return version

    def for_owner(self, owner: str | None) -> "Policy":
        """The policy for that owner's jobs. It differs only if their name is hidden in it."""
        erasure = owner and next((each for each in self.hidden if each.is_of(owner)), None)
        if not (owner and erasure):
            return self
        if owner not in self._for_owners:
            settings = with_name_shown(self.settings, owner, erasure.pseudonym)
            earlier = self.earlier and self.earlier.for_owner(owner)
            others = tuple(each for each in self.hidden if each != erasure)
            self._for_owners[owner] = Policy(settings, self.zone, earlier, self.since, others)
        return self._for_owners[owner]

    def hidden_like(self, stored: "Policy") -> "Policy":
        """The policy of a settings file as the store would hold it: without the names that the stored one hides."""
        if not stored.hidden:
            return self
        settings, _ = with_names_hidden(self.settings, Erasures(stored.hidden), [stored.settings])
        return Policy(settings, self.zone, self.earlier, self.since, stored.hidden)

    def attributed(self, job: Job, ad: Mapping[str, Any], start_time: float = inf) -> Job:
        """The job with its VO, group and project as the site has them for a run that started then."""
        version = self.at(start_time)
        if not version.checksum:
            return job
        job = replace(job, vo=version._vos.vo_of(job, ad))
        group = version._apply_rules(_in_force(version._groups, start_time), job, ad, default=job.group)
        project = version._apply_rules(_in_force(version._projects, start_time), job, ad, default=job.project)
        return replace(job, group=group, project=project)

    def score(self, start_time: int, host: str | None, machine: Mapping[str, float]) -> float | None:
        """The score of a core on the host, for a run that started then."""
        entries = _in_force(self.at(start_time)._scores, start_time)
        return next(filter(None, (entry.for_host(host, machine) for entry in entries)), None)

    def prices(self, start_time: int, group: str | None, gpu_type: str | None, host: str | None) -> UnitPrices | None:
        """The prices on the host for a run that started then, or None if no entry fits it."""
        version = self.at(start_time)
        for erasure, patterns in version._hidden_in_prices:
            group = group and as_hidden_in(group, patterns, erasure)
        return version._prices.for_run(start_time, group, gpu_type, host)

    def _apply_rules(self, rules: Sequence[Rule], job: Job, ad: Mapping[str, Any], default: str | None) -> str | None:
        for rule in rules:
            shown = rule
            for erasure in self.hidden:
                if erasure.pseudonym in rule.matches and (text := rule.text_in(job, ad)):
                    shown = rule_for(shown, text, erasure)
            if (result := shown.applied_to(job, ad)) is not None:
                return result or None
        return default


def _latest_first(entries: Sequence[Entry], zone: tzinfo) -> list[tuple[float, Entry]]:
    dated = [(midnight(each.since, zone) if each.since else -inf, each) for each in entries]
    return sorted(dated, key=lambda pair: -pair[0])


def _in_force(entries: Sequence[tuple[float, Entry]], start_time: float) -> list[Entry]:
    return [entry for since, entry in entries if since <= start_time]


def _ruled_attributes(settings: PolicySettings) -> frozenset[str]:
    fields = (rule.field.lower() for rule in (*settings.groups, *settings.projects))
    return frozenset(name.removeprefix("ad.") for name in fields if name.startswith("ad."))


def _checksum(settings: PolicySettings, zone: tzinfo) -> int:
    """Covers all but the budgets. A key that a policy does not use must not change it, as jobs have it stored."""
    # By way of JSON, as a store keeps them, so that 2 and 2.0 are the same.
    stored = msgspec.json.decode(msgspec.json.encode(replace(settings, budgets=())), type=PolicySettings)
    described = msgspec.to_builtins(stored, order="deterministic")
    if not described:
        return 0
    rules = (*settings.groups, *settings.projects)
    for rule in (*described.get("groups", ()), *described.get("projects", ())):
        if rule["since"] is None:
            del rule["since"]
    if settings.prices:
        described["prices"] = [_CHECKSUMMED_PRICE | price for price in described["prices"]]
    starts = [since for since, _ in (*_latest_first(settings.scores, zone), *_latest_first(settings.prices, zone))]
    days = (*(rule.since for rule in rules), *(price.until for price in settings.prices))
    starts += [midnight(day, zone) for day in filter(None, days)]
    return zlib.crc32(msgspec.json.encode((described, list(map(repr, starts)))))


NO_POLICY = Policy(PolicySettings())
