"""A job's state holds all that is known about it.

It is stored beside the job's record, so its encoding is a versioned format. An `array_like` class is stored as a bare
array: its fields may be renamed, but not reordered. Each field of `JobState` is stored under its name.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_schemas.events import Ad, Attribution, EarlierRuns, End, Forwarding, Hold, Job, Run, Status, Summary

STATE_VERSION = 4
# As `precedence.attribution_rank` would put it: from the run's end, and more trusted than any source.
_FORMAT_1_ATTRIBUTION_RANK = (1, 2**31)


class JobProgress(Struct, frozen=True, array_like=True, order=True, kw_only=True):
    """How far along a job was at an event. Two compare field by field; `precedence.rank_of` makes them."""

    attempt: int
    truly_ended: bool
    source_rank: int
    generation: int
    offset: int


class EventRank(Struct, frozen=True, array_like=True, order=True):
    """An event's place among the events of its job. The greater wins."""

    progress: JobProgress
    read_time: float


class JobDescription(Struct, frozen=True, array_like=True):
    """The job and its status, as one event gave them."""

    rank: EventRank
    job: Job
    status: Status


class DagLink(Struct, frozen=True, array_like=True):
    """The ids of the DAG job that submitted this job, and of the top-level one."""

    rank: EventRank
    parent: str
    root: str | None


class JobEnding(Struct, frozen=True, array_like=True, kw_only=True):
    """How the job ended, and whether the producer saw that happen."""

    rank: EventRank
    observed: bool
    end: End


class EndObservation(Struct, frozen=True, array_like=True):
    """What one of several sources, each of which knows a part, says of the job's end."""

    rank: EventRank
    job: Job
    end: End
    ad: Ad | None


class RunObservation(Run, frozen=True, array_like=True):
    """What one source says of a run. It is stored as a bare array, so `Run` may only gain fields at its end."""


class EarlierRunTotals(Struct, frozen=True, array_like=True, kw_only=True):
    """The scheduler's totals for all runs before the one with this start time and attempt."""

    start_time: int
    observed: bool
    attempt: int
    earlier: EarlierRuns

    @classmethod
    def before(cls, run: Run, earlier: EarlierRuns | None) -> "EarlierRunTotals":
        earlier = earlier or EarlierRuns(count=0)
        return cls(start_time=run.start_time, observed=run.observed, attempt=run.attempt, earlier=earlier)


class GuessedRuns(Struct, frozen=True, array_like=True):
    """What can be guessed of a job's runs from an ad that lacks their dates or their count."""

    start_time: int
    # Its one member is the number of attributes in that ad.
    rank: tuple[int, ...]
    last: RunObservation
    earlier: EarlierRuns | None


class RunAttribution(Struct, frozen=True, array_like=True):
    """The group, project and labels under which the run that started in this second ran."""

    start_time: int
    # From `precedence.attribution_rank`.
    rank: tuple[int, ...]
    # Stored as None where it is the same as the job's.
    attribution: Attribution | None


class RunAttributes(Struct, frozen=True, array_like=True):
    """The values that the ad had for one run, of the attributes that the site's rules read."""

    start_time: int
    # From `precedence.attribution_rank`.
    rank: tuple[int, ...]
    # None for an attribute that the ad lacked.
    values: dict[str, str | int | None]


class RunGpuType(Struct, frozen=True, array_like=True):
    """The type of the GPUs of the run that started in this second."""

    start_time: int
    # From `precedence.gpu_type_rank`.
    rank: tuple[int, ...]
    # None if the source named none.
    name: str | None


class SampleSummary(Struct, frozen=True, array_like=True):
    """The latest totals of the samples that one worker node took of one run without a break."""

    owner: str
    run_start_time: int
    host: str
    slot: str
    time: float
    summary: Summary


class AdSource(Struct, frozen=True, array_like=True):
    """Which event the job's ad came from, and what is known of it besides its values."""

    rank: EventRank
    # The record stores both halves as one object, so this is all that tells where the bookkeeping begins.
    attribute_count: int
    truncated: bool
    expression_refused: bool = False


class AliasClaim(NamedTuple):
    """A job, by its first id, that has also shown the id of this state."""

    id: str
    owner: str
    submit_time: int


class RemoteJob(NamedTuple):
    """A job of another scheduler that says it does the work of the job with this state's id."""

    id: str
    submit_time: int
    has_ended: bool


class Payer(Struct, frozen=True, array_like=True):
    """The group, project and VO that the site's rules gave the run that started in this second."""

    start_time: int
    group: str | None
    project: str | None
    vo: str | None


class Erased(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What takes the place of the site's rules for a job that has lost the owner and the ad that they read."""

    pseudonym: str
    # That of the job's own record.
    job: Payer | None
    runs: list[Payer]
    # What the rules gave the runs and then the job, when they lacked the ad. These hold while there are no others.
    provisional: tuple[Payer, ...] = ()


class JobState(Struct, omit_defaults=True):
    """All that is known about the job with one id. Its lists are sorted, so that equal states are stored alike."""

    version: int
    id: str
    description: JobDescription | None = None
    submission_seen: bool = False
    dag_link: DagLink | None = None
    rescue_of: str | None = None
    run_observations: list[RunObservation] = field(default_factory=list, name="sightings")
    earlier_totals: EarlierRunTotals | None = field(default=None, name="credit")
    guessed_runs: list[GuessedRuns] = field(default_factory=list)
    # The start of the last run, as a whole ad or a log gave it with the job's end; 0 if the job never ran.
    last_start_at_end: int | None = None
    # The start of the latest run that a producer which follows a log has reported.
    followed_start: int | None = None
    # The starts of runs that format 1 took from an ad, where a routed job's may be those of its copy.
    doubted_starts: list[int] = field(default_factory=list)
    attributions: list[RunAttribution] = field(default_factory=list)
    run_attributes: list[RunAttributes] = field(default_factory=list)
    gpu_types: list[RunGpuType] = field(default_factory=list)
    forwarding: Forwarding | None = None
    forwarded_from: str | None = None
    remote_jobs: list[RemoteJob] = field(default_factory=list)
    # Whether the job in `forwarded_from` has ended with usage to show, while this one had not ended.
    outlived_its_source: bool = False
    # The jobs that other schedulers know by this state's id, where that is not their own.
    known_as_by: list[str] = field(default_factory=list)
    # The highest count from a source that watched the job.
    hold_count: int = 0
    # The latest holds in full.
    holds: list[Hold] = field(default_factory=list)
    # For every hold: its number, its time or else 0, and its class.
    hold_starts: list[tuple[int, int, str]] = field(default_factory=list)
    # For every release: the hold's number, and the time.
    releases: list[tuple[int, int]] = field(default_factory=list)
    ending: JobEnding | None = None
    # Those of the latest end: one for each degree of trust, the winner first.
    end_observations: list[EndObservation] = field(default_factory=list, name="end_views")
    alias_of: list[AliasClaim] = field(default_factory=list)
    sample_summaries: list[SampleSummary] = field(default_factory=list, name="watches")
    ad_source: AdSource | None = None
    erased: Erased | None = None
    # The checksum of the policy under which the job's records were last written.
    policy_checksum: int = 0
    # As the record has it. Only the methods below know which attributes are in which half.
    ad: dict[str, Any] = field(default_factory=dict)

    @property
    def owner(self) -> str | None:
        return self.description.job.owner if self.description else None

    @property
    def has_runs(self) -> bool:
        return bool(self.run_observations or self.guessed_runs)

    def descriptive_attributes(self) -> Iterator[tuple[str, Any]]:
        """The names and values in the first half of the ad."""
        return islice(self.ad.items(), self.ad_source.attribute_count if self.ad_source else 0)

    def split_ad(self) -> Ad | None:
        """The ad in its two halves."""
        if (source := self.ad_source) is None:
            return None
        pairs = iter(self.ad.items())
        attributes = dict(islice(pairs, source.attribute_count))
        return Ad(attributes, dict(pairs), truncated=source.truncated, expression_refused=source.expression_refused)

    def set_ad(self, ad: Ad, rank: EventRank) -> None:
        self.ad = joined_ad(ad)
        self.ad_source = AdSource(
            rank, len(ad.attributes), truncated=ad.truncated, expression_refused=ad.expression_refused
        )

    def replace_ad(self, ad: Ad) -> None:
        """Puts a fuller or a shorter ad in place of the one that the state has."""
        assert self.ad_source is not None
        self.set_ad(ad, self.ad_source.rank)


def joined_ad(ad: Ad | None) -> dict[str, Any]:
    """Both halves of an ad as one, which is how records and rules see it."""
    return ad.attributes | ad.bookkeeping if ad else {}


def new_state(job_id: str) -> JobState:
    return JobState(STATE_VERSION, job_id)


def encode_state(state: JobState) -> bytes:
    """The state as JSON, without its ad, which the record holds, and without what `decode_state` can work out."""
    own = Attribution.of(state.description.job) if state.description else None
    attributions = [replace(each, attribution=None) if each.attribution == own else each for each in state.attributions]
    ends = [] if state.end_observations == _implied_ends(state) else state.end_observations
    return msgspec.json.encode(replace(state, ad={}, end_observations=ends, attributions=attributions))


def decode_state(encoded: bytes | str | msgspec.Raw, ad: dict[str, Any]) -> JobState:
    """The stored state, with the ad from its record. The caller has checked that its format is not a newer one."""
    state = msgspec.json.decode(encoded, type=JobState)
    state.ad = ad
    if not ad:
        # The record was an alias's, or was deleted. The state takes the next ad that comes.
        state.ad_source = None
    state.end_observations = state.end_observations or _implied_ends(state)
    if state.version == 1:
        _migrate_from_format_1(state)
    state.version = STATE_VERSION
    if state.description:
        own = Attribution.of(state.description.job)
        state.attributions = [replace(each, attribution=each.attribution or own) for each in state.attributions]
    return state


def _migrate_from_format_1(state: JobState) -> None:
    # Its runs keep what they have been charged to, unless a log that shows their start is read again.
    starts = sorted({run.start_time for run in state.run_observations})
    state.attributions = [RunAttribution(start, _FORMAT_1_ATTRIBUTION_RANK, None) for start in starts]
    state.doubted_starts = [
        run.start_time for run in state.run_observations if not (run.observed or run.trust) and run.ended
    ]
    state.followed_start = max(starts, default=None)
    # Its count may be history's, which must not overrule the holds that were watched.
    watched = [number for number, time, _ in state.hold_starts if time] + [number for number, _ in state.releases]
    state.hold_count = min(state.hold_count, max(watched, default=0))


def _implied_ends(state: JobState) -> list[EndObservation]:
    """The observations of a job whose end only one source has reported."""
    if not (state.ending and state.ending.end.trust and state.description):
        return []
    return [EndObservation(state.ending.rank, state.description.job, state.ending.end, state.split_ad())]
