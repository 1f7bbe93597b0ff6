"""The `[policy]` section, with its scores, rules and budgets."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from jobledger_consumers.ledger.policy.patterns import check_group_pattern, is_like
from jobledger_consumers.ledger.policy.prices import Dated, Price, check_prices
from jobledger_schemas.events import Job

_FIELDS = ("owner", "user", "accounting_user", "group", "project", "account", "queue", "scheduler", "name", "vo")
_MAX_SCORE = 10_000
# A rule reads no more of a value than this, and gives no more.
MAX_VALUE_LENGTH = 1024


class Score(Dated, frozen=True):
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

    def for_host(self, host: str | None, machine: Mapping[str, float]) -> float | None:
        """The score of a core on a host that advertised these numbers, if this entry gives one."""
        if self.hosts and not any(is_like(host, pattern) for pattern in self.hosts):
            return None
        if self.attribute is None:
            return self.per_core
        name = self.attribute.lower()
        return next((value for key, value in machine.items() if key.lower() == name and 0 < value <= _MAX_SCORE), None)


class Rule(Dated, frozen=True):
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
        text = self.text_in(job, ad)
        found = None if text is None else re.fullmatch(self.matches, text)
        return found.expand(self.value)[:MAX_VALUE_LENGTH] if found else None

    def text_in(self, job: Job, ad: Mapping[str, Any]) -> str | None:
        """What the rule reads of the job."""
        given = self._field_of(job, ad)
        return str(given)[:MAX_VALUE_LENGTH] if isinstance(given, str | int) else None

    def _field_of(self, job: Job, ad: Mapping[str, Any]) -> Any:
        place, _, name = self.field.lower().partition(".")
        if not name:
            return getattr(job, place)
        values: Mapping[str, Any] = job.labels if place == "labels" else ad
        return next((value for key, value in values.items() if key.lower() == name), None)


class Budget(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """One `[[policy.budgets]]` table gives a group or a project hours or money for a period. It stops no job."""

    group: Annotated[
        str | None,
        Meta(description="The group. `physics.*` is physics with its subgroups. Give either this or `project`."),
    ] = None
    project: Annotated[str | None, Meta(description="The project.")] = None
    core_hours: Annotated[
        float | None, Meta(description="The core hours that it may use. Give any of this, `gpu_hours` and `cost`.")
    ] = None
    gpu_hours: Annotated[float | None, Meta(description="The GPU hours that it may use.")] = None
    cost: Annotated[float | None, Meta(description="The money that it may spend.")] = None
    since: Annotated[date, Meta(description="The period's first day, in the setting `timezone`.")]
    until: Annotated[date, Meta(description="The first day after the period.")]

    def __post_init__(self) -> None:
        if (self.group is None) == (self.project is None) or self.project == "":
            raise ValueError("give either group or project")
        if self.group is not None:
            check_group_pattern(self.group)
        amounts = [each for each in (self.core_hours, self.gpu_hours, self.cost) if each is not None]
        if not amounts:
            raise ValueError("give core_hours, gpu_hours or cost")
        if not all(0 < each < 1e15 for each in amounts):
            raise ValueError("a budget must be a number above 0")
        if self.until <= self.since:
            raise ValueError("until must be after since")


class PolicySettings(Struct, frozen=True, omit_defaults=True):
    """The `[policy]` section adds what the scheduler does not know: scores, prices, and who belongs to what.

    A store adopts the first policy that writes to it, and every writer then follows the store's. After a change,
    `reprocess` installs the new policy and applies it to the stored records.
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
            description="Prices. A run's `cost` is its wall hours times the price of all that it held. Wasted runs "
            "cost the same as others. An entry replaces only the one before it for the same group, GPU type and host, "
            "and must give every price that that one gave, if only as 0. A run pays for its cores, its GPUs and its "
            "memory each by the first of these that fits it and gives a price for them: an entry with `groups`, one "
            "with `gpu_types`, one with `hosts`, the general one. Among those with `groups`, or with `gpu_types`, one "
            "that has a further list comes first, in the same order. Then an exact name beats a pattern, a longer "
            "pattern a shorter, a later `since` an earlier, and the first listed the rest. A run gets the flag "
            "`cost_incomplete` if no entry fits it, or if none prices its cores or GPUs while others pay for theirs."
        ),
    ] = ()
    currency: Annotated[
        str | None, Meta(description="The word that reports print beside costs, such as `EUR`. Nothing is converted.")
    ] = None
    groups: Annotated[
        tuple[Rule, ...],
        Meta(
            description="Rules for a record's `group`. Among the rules that are in force and match, the one with the "
            "latest `since` gives it, then the first listed. If none matches, the scheduler's own group stays. A rule "
            "without `since` moves old usage too. A job's own record has the rules of its last run's start, or of "
            "its submission if it never ran."
        ),
    ] = ()
    projects: Annotated[
        tuple[Rule, ...], Meta(description="Rules for a record's `project`, which work as those in `groups` do.")
    ] = ()
    vo_of_issuer: Annotated[
        dict[str, str],
        Meta(description="The VO for each issuer of tokens. It is used for a job that has no proxy that names a VO."),
    ] = field(default_factory=dict)
    vo_of_token_group: Annotated[
        dict[str, str],
        Meta(
            description="The VO for each group in tokens, such as `/dune`, which includes the groups beneath it. It "
            "outranks `vo_of_issuer`, whoever issued the token. The token's first group that is listed decides. "
            "Producers must not drop `AuthTokenGroups` or `AuthTokenIssuer`."
        ),
    ] = field(default_factory=dict)
    vo_of_owner: Annotated[
        dict[str, str],
        Meta(
            description="The VO for each owner, or pattern of owners such as `cms*`, for a job that gets none from a "
            "proxy or a token. An exact name beats a pattern, and a longer pattern a shorter."
        ),
    ] = field(default_factory=dict)
    budgets: Annotated[
        tuple[Budget, ...],
        Meta(description="Budgets, which `report budgets` compares with usage. They change no record."),
    ] = ()

    def __post_init__(self) -> None:
        check_prices(self.prices)
