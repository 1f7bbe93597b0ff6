"""All that is known about one job. It is stored beside the record, so its encoding is a versioned format."""

from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_schemas.events import Ad, Attribution, EarlierRuns, End, Forwarding, Hold, Job, Run, Status, Summary

STATE_VERSION = 2
# The first member of a `RunAttribution`'s rank: when the job was looked at, as seen from that run.
LATER, AT_THE_END, WHILE_RUNNING, AT_THE_START = range(4)
MAX_TRUST = 2**31


class Progress(Struct, frozen=True, array_like=True, order=True, gc=False):
    """How far along a job was at an event. The first two fields compare across sources, the rest within one."""

    attempt: int
    truly_ended: bool
    origin: int
    generation: int
    offset: int


class Stamp(Struct, frozen=True, array_like=True, order=True, gc=False):
    """Orders what events say. Reading the same place again, perhaps with other settings, wins."""

    progress: Progress
    read_time: float


class Sighting(Run, frozen=True, array_like=True):
    """One view of a run. It is stored as a bare array to stay small, so `Run` may only gain fields at its end."""


class Description(Struct, frozen=True, array_like=True):
    stamp: Stamp
    job: Job
    status: Status


class DagLink(Struct, frozen=True, array_like=True):
    stamp: Stamp
    parent: str
    root: str | None


class Watch(Struct, frozen=True, array_like=True):
    """The latest word of one unbroken watch that a worker node kept on a run."""

    owner: str
    run_start_time: int
    host: str
    slot: str
    time: float
    summary: Summary


class Ending(Struct, frozen=True, array_like=True):
    stamp: Stamp
    observed: bool
    end: End


class EndView(Struct, frozen=True, array_like=True):
    """What one of several sources says of the job's end."""

    stamp: Stamp
    job: Job
    end: End
    ad: Ad | None


class Credit(Struct, frozen=True, array_like=True):
    """What the runs before the sighting (`start_time`, `attempt`) add up to."""

    start_time: int
    observed: bool
    attempt: int
    earlier: EarlierRuns


class AdSource(Struct, frozen=True, array_like=True):
    stamp: Stamp
    # The ad begins with this many attributes that describe the job; bookkeeping follows.
    descriptive: int
    truncated: bool
    expression_refused: bool = False


class AliasClaim(NamedTuple):
    """A job, by its first id, that has also shown the id of this state."""

    id: str
    owner: str
    submit_time: int


class RunAttribution(Struct, frozen=True, array_like=True):
    """What the run that started in this second ran under, by the best word so far."""

    start_time: int
    rank: tuple[int, ...]
    # Stored as None where it is the same as the job's.
    attribution: Attribution | None


class RunAttributes(Struct, frozen=True, array_like=True):
    """Likewise, those attributes of the ad that the site's rules read. One that the ad lacked is None."""

    start_time: int
    rank: tuple[int, ...]
    values: dict[str, str | int | None]


class RemoteJob(NamedTuple):
    """A job of another scheduler that says it does the work of the job with this state's id."""

    id: str
    submit_time: int
    has_ended: bool


class GuessedRuns(Struct, frozen=True, array_like=True):
    """What an ad without its runs' dates or count tells of them. The ad with the most attributes is believed."""

    start_time: int
    rank: tuple[int, ...]
    last: Sighting
    earlier: EarlierRuns | None


class JobState(Struct, omit_defaults=True):
    version: int
    id: str
    description: Description | None = None
    submission_seen: bool = False
    dag_link: DagLink | None = None
    rescue_of: str | None = None
    sightings: list[Sighting] = field(default_factory=list)
    credit: Credit | None = None
    guessed_runs: list[GuessedRuns] = field(default_factory=list)
    # The start of the last run, as told with the job's end by a whole ad or a log; 0 if it never ran.
    last_start_at_end: int | None = None
    # The start of the latest run that a producer which follows a log has reported.
    followed_start: int | None = None
    # Of runs that format 1 took from an ad, where a routed job's may be those of its copy.
    doubted_starts: list[int] = field(default_factory=list)
    attributions: list[RunAttribution] = field(default_factory=list)
    run_attributes: list[RunAttributes] = field(default_factory=list)
    forwarding: Forwarding | None = None
    forwarded_from: str | None = None
    remote_jobs: list[RemoteJob] = field(default_factory=list)
    # Whether the job in `forwarded_from` has ended with usage to show, while this one had not ended.
    outlived_its_source: bool = False
    # The jobs that other schedulers know by this state's id, where that is not their own.
    known_as_by: list[str] = field(default_factory=list)
    # The most that a source which watched the job has counted.
    hold_count: int = 0
    # The latest ones in full, those with a time and those without apart.
    # Then of each its number, its time or else 0, and its class.
    holds: list[Hold] = field(default_factory=list)
    hold_starts: list[tuple[int, int, str]] = field(default_factory=list)
    # Pairs of a hold's number and the time of its release.
    releases: list[tuple[int, int]] = field(default_factory=list)
    ending: Ending | None = None
    # Of the latest end, one for each degree of trust, the highest first.
    end_views: list[EndView] = field(default_factory=list)
    alias_of: list[AliasClaim] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    ad_source: AdSource | None = None
    # Of the policy under which its records were last written.
    policy_checksum: int = 0
    ad: dict[str, Any] = field(default_factory=dict)

    @property
    def has_runs(self) -> bool:
        return bool(self.sightings or self.guessed_runs)

    def split_ad(self) -> Ad | None:
        """The ad in its two halves."""
        if (source := self.ad_source) is None:
            return None
        pairs = iter(self.ad.items())
        return Ad(dict(islice(pairs, source.descriptive)), dict(pairs), source.truncated, {}, source.expression_refused)

    def replace_ad(self, ad: Ad) -> None:
        """Puts a fuller or a shorter ad in place of the one that the state has."""
        assert self.ad_source is not None
        self.ad_source = AdSource(self.ad_source.stamp, len(ad.attributes), ad.truncated, ad.expression_refused)
        self.ad = ad.attributes | ad.bookkeeping


class NewerStateError(ValueError):
    """A later release wrote this state. Folding into it here would drop what that release added."""


class _Version(Struct):
    version: int


_encode = msgspec.json.Encoder().encode
_decode_version = msgspec.json.Decoder(_Version).decode
_decode_state = msgspec.json.Decoder(JobState).decode


def new_state(job_id: str) -> JobState:
    return JobState(STATE_VERSION, job_id)


def encode_state(state: JobState) -> bytes:
    """The state without its ad, which the record beside it holds already, and without a view that only repeats it."""
    views = state.end_views
    is_repeated = len(views) == 1 and (_is_of_one_event(state, views[0]) or views == _implied_views(state))
    own = Attribution.of(state.description.job) if state.description else None
    attributions = [replace(each, attribution=None) if each.attribution == own else each for each in state.attributions]
    return _encode(replace(state, ad={}, end_views=[] if is_repeated else views, attributions=attributions))


def decode_state(encoded: bytes | str | msgspec.Raw, ad: dict[str, Any]) -> JobState:
    version = _decode_version(encoded).version
    if version > STATE_VERSION:
        raise NewerStateError(f"its state has format {version}, and this release reads up to {STATE_VERSION}")
    state = _decode_state(encoded)
    # Without its ad, as when the record was an alias's or was deleted, the state takes the next one offered.
    state.ad, state.ad_source = ad, state.ad_source if ad else None
    state.end_views = state.end_views or _implied_views(state)
    if version == 1:
        _migrate_from_format_1(state)
    if state.description:
        own = Attribution.of(state.description.job)
        state.attributions = [replace(each, attribution=each.attribution or own) for each in state.attributions]
    return state


def _migrate_from_format_1(state: JobState) -> None:
    state.version = STATE_VERSION
    # Its runs keep what they have been charged to, unless a log that shows their start is read again.
    starts = sorted({run.start_time for run in state.sightings})
    state.attributions = [RunAttribution(start, (AT_THE_END, MAX_TRUST), None) for start in starts]
    state.doubted_starts = [run.start_time for run in state.sightings if not (run.observed or run.trust) and run.ended]
    state.followed_start = max(starts, default=None)
    # Its count may be history's, which must not overrule the holds that were watched.
    watched = [number for number, time, _ in state.hold_starts if time] + [number for number, _ in state.releases]
    state.hold_count = min(state.hold_count, max(watched, default=0))


def _is_of_one_event(state: JobState, view: EndView) -> bool:
    """The usual case, which needs no comparing: each event that is merged makes a stamp of its own."""
    description, ending, source = state.description, state.ending, state.ad_source
    if not (description and ending and source):
        return False
    return description.job is view.job and ending.end is view.end and source.stamp is ending.stamp is view.stamp


def _implied_views(state: JobState) -> list[EndView]:
    """Those of a job whose end only one source has told."""
    if not (state.ending and state.ending.end.trust and state.description):
        return []
    ad = None
    if source := state.ad_source:
        pairs = iter(state.ad.items())
        ad = Ad(dict(islice(pairs, source.descriptive)), dict(pairs), source.truncated, {}, source.expression_refused)
    return [EndView(state.ending.stamp, state.description.job, state.ending.end, ad)]
