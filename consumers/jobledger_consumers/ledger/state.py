"""All that is known about one job. It is stored beside the record, so its encoding is a versioned format."""

from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_schemas.events import Ad, EarlierRuns, End, Hold, Job, Run, Status, Summary

STATE_VERSION = 2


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


class JobState(Struct, omit_defaults=True):
    version: int
    id: str
    description: Description | None = None
    submission_seen: bool = False
    dag_link: DagLink | None = None
    rescue_of: str | None = None
    sightings: list[Sighting] = field(default_factory=list)
    credit: Credit | None = None
    hold_count: int = 0
    # The latest ones in full, and of each its number, its time or else 0, and its class.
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
    return _encode(replace(state, ad={}, end_views=[] if is_repeated else views))


def decode_state(encoded: bytes | str | msgspec.Raw, ad: dict[str, Any]) -> JobState:
    version = _decode_version(encoded).version
    if version > STATE_VERSION:
        raise NewerStateError(f"its state has format {version}, and this release reads up to {STATE_VERSION}")
    state = _decode_state(encoded)
    # Without its ad, as when the record was an alias's or was deleted, the state takes the next one offered.
    state.ad, state.ad_source = ad, state.ad_source if ad else None
    state.end_views = state.end_views or _implied_views(state)
    return state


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
