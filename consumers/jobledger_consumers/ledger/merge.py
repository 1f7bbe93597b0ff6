"""Folding an event into a job's state.

Every part of the state is a maximum or a union, which is why order and repetition cannot matter.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from jobledger_consumers.ledger.attribution import EventWithRun, attributes_in, attributions_in
from jobledger_consumers.ledger.holds import HOLDS_KEPT
from jobledger_consumers.ledger.state import (
    AdSource,
    AliasClaim,
    Credit,
    DagLink,
    Description,
    Ending,
    EndView,
    GuessedRuns,
    JobState,
    Progress,
    RunAttributes,
    RunAttribution,
    Sighting,
    Stamp,
    Watch,
)
from jobledger_consumers.ledger.views import complete_end
from jobledger_schemas.events import (
    Ad,
    Aliased,
    EarlierRuns,
    Finished,
    Forwarding,
    Held,
    Hold,
    JobEvent,
    Released,
    Run,
    RunEnded,
    RunStarted,
    Sample,
    Submitted,
    Updated,
)
from jobledger_schemas.terms import FailureClass, Outcome, RunEnding, State

Value = TypeVar("Value")
OfRun = TypeVar("OfRun", RunAttribution, RunAttributes, GuessedRuns)

_HOLD_TIMES_KEPT = 20_000
_REMOTE_JOBS_KEPT = 100
_WATCHES_KEPT = 256
_MAX_BYTES_BEFORE_THE_JOB = 512 * 1024
# More than an agent ever sends. With the other limits, it keeps a job's document small enough to be written.
_LARGEST_WATCH_BYTES = 32 * 1024
_NO_RUNS = EarlierRuns(0)
_by_stamp = attrgetter("stamp")
_run_key = attrgetter("start_time", "attempt", "trust")
_watch_key = attrgetter("owner", "run_start_time", "summary.first_time", "host", "slot")
_watch_rank = attrgetter("summary.samples", "summary.final", "time")


def progress_of(event: JobEvent) -> Progress:
    status, position = event.status, event.position
    end = event.end if type(event) is Finished else None
    # A job closed as unknown has not truly ended: any later word of it replaces that.
    truly_ended = status.state is State.FINISHED and not (end and end.outcome is Outcome.UNKNOWN)
    # Places in two sources do not compare, but the trust in them does.
    origin = (end.trust if end else 0) or position.origin
    return Progress(status.attempt, truly_ended, origin, position.generation, position.offset)


def merge(state: JobState, event: JobEvent | Sample, ruled_attributes: Collection[str] = ()) -> None:
    """Add what the event says to the state, in place. Each run keeps the values of the ad's `ruled_attributes`."""
    if isinstance(event, Sample):
        if watch := watch_of(event):
            state.watches = merge_watch(state.watches, watch, _owner_of(state))
        return
    if type(event) is Aliased:
        claim = AliasClaim(event.job.id, event.job.owner or "", event.job.submit_time or 0)
        state.alias_of = sorted({*state.alias_of, claim})
        return
    stamp = Stamp(progress_of(event), event.read_time)
    state.description = _greater(state.description, Description(stamp, event.job, event.status), _by_stamp)
    if event.observed:
        state.hold_count = max(state.hold_count, event.status.hold_count)
    _merge_forwarding(state, event.job.forwarding, event.job.forwarded_from)
    if dag := event.job.dag:
        if dag.parent:
            state.dag_link = _greater(state.dag_link, DagLink(stamp, dag.parent, dag.root), _link_rank)
        _merge_rescue(state, dag.rescue_of)
    match event:
        case Finished():
            state.ending = _greater(state.ending, Ending(stamp, event.observed, event.end), _ending_rank)
            _merge_last_runs(state, event, ruled_attributes)
            _merge_ad(state, event.ad, stamp)
            for hold in event.holds:
                _merge_hold(state, hold)
            if event.end.trust:
                _merge_end_view(state, EndView(stamp, event.job, event.end, event.ad))
        case Submitted():
            state.submission_seen |= event.observed
            _merge_ad(state, event.ad, stamp)
        case RunStarted() | RunEnded():
            _merge_runs(state, event, (event.run,), ruled_attributes)
            if event.run.ended is None and event.run.last_seen_time is None:
                state.followed_start = _later(state.followed_start, event.run.start_time)
        case Updated():
            _merge_ad(state, event.ad, stamp)
        case Held():
            _merge_hold(state, event.hold)
        case Released() if event.status.since is not None:
            _add_in_order(state.releases, (event.status.hold_count, event.status.since))
    complete_end(state)
    _drop_strangers_watches(state)


def merge_state(state: JobState, other: JobState) -> None:
    """Add all that another state of the job holds, as if its events had come."""
    if other.description:
        state.description = _greater(state.description, other.description, _by_stamp)
    if other.dag_link:
        state.dag_link = _greater(state.dag_link, other.dag_link, _link_rank)
    if other.ending:
        state.ending = _greater(state.ending, other.ending, _ending_rank)
    if other.credit:
        state.credit = _greater(state.credit, other.credit, _credit_rank)
    if other.ad_source:
        _offer_ad(state, other.ad_source, other.ad)
    state.submission_seen |= other.submission_seen
    state.hold_count = max(state.hold_count, other.hold_count)
    state.releases = sorted({*state.releases, *other.releases})[:_HOLD_TIMES_KEPT]
    state.hold_starts = sorted({*state.hold_starts, *other.hold_starts})[:_HOLD_TIMES_KEPT]
    state.alias_of = sorted({*state.alias_of, *other.alias_of})
    for sighting in other.sightings:
        _merge_sighting(state.sightings, sighting)
    for hold in other.holds:
        _merge_hold(state, hold)
    for watch in other.watches:
        state.watches = merge_watch(state.watches, watch, _owner_of(state))
    for attribution in other.attributions:
        _merge_of_run(state.attributions, attribution)
    for attributes in other.run_attributes:
        _merge_of_run(state.run_attributes, attributes)
    for guessed in other.guessed_runs:
        _merge_of_run(state.guessed_runs, guessed)
    state.last_start_at_end = _later(state.last_start_at_end, other.last_start_at_end)
    state.followed_start = _later(state.followed_start, other.followed_start)
    state.doubted_starts = sorted({*state.doubted_starts, *other.doubted_starts})
    state.outlived_its_source |= other.outlived_its_source
    _merge_forwarding(state, other.forwarding, other.forwarded_from)
    state.remote_jobs = sorted({*state.remote_jobs, *other.remote_jobs})[:_REMOTE_JOBS_KEPT]
    state.known_as_by = sorted({*state.known_as_by, *other.known_as_by})[:_REMOTE_JOBS_KEPT]
    _merge_rescue(state, other.rescue_of)
    for view in other.end_views:
        _merge_end_view(state, view)
    complete_end(state)
    _drop_strangers_watches(state)


def is_news(state: JobState, event: JobEvent | Sample) -> bool:
    """Whether it is certain that the event has not been merged into the state before."""
    if isinstance(event, Aliased):
        return False
    if isinstance(event, Sample):
        # A later summary may have replaced it since; but that one is then given again too.
        return watch_of(event) not in state.watches
    return state.description is None or progress_of(event) > state.description.stamp.progress


def watch_of(sample: Sample) -> Watch | None:
    if sample.summary is None:
        return None
    return Watch(sample.owner, sample.run_start_time, sample.host, sample.slot, sample.time, sample.summary)


def merge_watch(known_watches: list[Watch], watch: Watch, owner: str | None = None) -> list[Watch]:
    """`owner` is the job's. Samples can come before their job, and until then any name may be the true one."""
    if len(msgspec.json.encode(watch)) > _LARGEST_WATCH_BYTES or owner not in (None, watch.owner):
        return known_watches
    watches = {_watch_key(known): known for known in known_watches}
    watches[_watch_key(watch)] = _greater(watches.get(_watch_key(watch)), watch, _watch_rank)
    # For each owner, so that samples in another's name push out none of the job's own.
    for key in sorted(key for key in watches if key[0] == watch.owner)[:-_WATCHES_KEPT]:
        del watches[key]
    kept = [watches[key] for key in sorted(watches)]
    return kept if owner else _within_room(kept)


def _within_room(watches: list[Watch]) -> list[Watch]:
    """The name that takes the most room gives up its oldest."""
    sizes = [len(msgspec.json.encode(watch)) for watch in watches]
    while sum(sizes) > _MAX_BYTES_BEFORE_THE_JOB:
        of_owner: Counter[str] = Counter()
        for watch, size in zip(watches, sizes, strict=True):
            of_owner[watch.owner] += size
        place = [watch.owner for watch in watches].index(max(of_owner, key=of_owner.__getitem__))
        del watches[place], sizes[place]
    return watches


def _owner_of(state: JobState) -> str | None:
    return state.description.job.owner if state.description else None


def _drop_strangers_watches(state: JobState) -> None:
    if state.watches and (owner := _owner_of(state)):
        state.watches = [watch for watch in state.watches if watch.owner == owner]


def better_sighting(known: Sighting | None, offered: Sighting) -> Sighting:
    """Of two views of one run, the one that knows more."""
    return _greater(known, offered, _sighting_rank)


def _greater(known: Value | None, offered: Value, rank: Callable[[Value], Any]) -> Value:
    if known is None:
        return offered
    known_rank, offered_rank = rank(known), rank(offered)
    if known_rank != offered_rank:
        return offered if offered_rank > known_rank else known
    if known == offered:
        return known
    # Any rule would do for a tie, so long as it does not depend on which came first.
    return max(known, offered, key=_canonical)


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(value, order="deterministic")


def _credit_rank(credit: Credit) -> tuple[Any, ...]:
    transferred = (credit.earlier.input_bytes or 0) + (credit.earlier.output_bytes or 0)
    return credit.start_time, credit.observed, credit.attempt, transferred, credit.earlier.saved_seconds or 0


def _link_rank(link: DagLink) -> tuple[Any, ...]:
    # A source that has read only a sub-DAG does not know the top one.
    return link.root is not None, link.stamp


def _ending_rank(ending: Ending) -> tuple[Any, ...]:
    # Whoever watched the job end knows its first end time; a later look at the queue may show a later one.
    return ending.stamp.progress.attempt, ending.stamp.progress.truly_ended, ending.observed, ending.stamp


def _sighting_rank(run: Sighting) -> tuple[Any, ...]:
    return (
        run.ended is not None,
        run.wall_seconds is not None,
        run.attempt + run.reconnects,
        run.observed,
        not run.flags,
        run.ended is not RunEnding.UNKNOWN,
        run.wall_seconds or 0,
        run.cpu_seconds or 0,
        run.saved_seconds or 0,
        run.last_seen_time or 0,
        len(run.shares),
        run.cores is not None,
    )


def _merge_sighting(sightings: list[Sighting], offered: Sighting) -> None:
    key = _run_key(offered)
    index = bisect_left(sightings, key, key=_run_key)
    if index < len(sightings) and _run_key(sightings[index]) == key:
        sightings[index] = better_sighting(sightings[index], offered)
    else:
        sightings.insert(index, offered)


def _later(first: int | None, second: int | None) -> int | None:
    return max((time for time in (first, second) if time is not None), default=None)


def _merge_last_runs(state: JobState, event: Finished, ruled_attributes: Collection[str]) -> None:
    if not event.runs_guessed:
        _merge_runs(state, event, event.runs, ruled_attributes)
        if event.end.outcome is not Outcome.UNKNOWN:
            state.last_start_at_end = _later(state.last_start_at_end, event.runs[-1].start_time if event.runs else 0)
    elif event.runs:
        last, size = _sighting_of(event.runs[-1]), len(event.ad.attributes | event.ad.bookkeeping) if event.ad else 0
        _merge_of_run(state.guessed_runs, GuessedRuns(last.start_time, (size,), last, event.earlier))


def _merge_runs(state: JobState, event: EventWithRun, runs: tuple[Run, ...], ruled_attributes: Collection[str]) -> None:
    for run in runs:
        _merge_sighting(state.sightings, _sighting_of(run))
    if runs:
        last = runs[-1]
        credit = Credit(last.start_time, last.observed, last.attempt, event.earlier or _NO_RUNS)
        state.credit = _greater(state.credit, credit, _credit_rank)
        for attribution in attributions_in(event, runs):
            _merge_of_run(state.attributions, attribution)
        if attributes := attributes_in(event, last, ruled_attributes):
            _merge_of_run(state.run_attributes, attributes)


def _sighting_of(run: Run) -> Sighting:
    """The state keeps attributions apart."""
    return Sighting(*msgspec.structs.astuple(msgspec.structs.replace(run, attribution=None)))


def _merge_of_run(known: list[OfRun], offered: OfRun) -> None:
    index = bisect_left(known, offered.start_time, key=attrgetter("start_time"))
    if index < len(known) and known[index].start_time == offered.start_time:
        known[index] = _greater(known[index], offered, attrgetter("rank"))
    else:
        known.insert(index, offered)


def _merge_forwarding(state: JobState, forwarding: Forwarding | None, forwarded_from: str | None) -> None:
    if forwarding:
        state.forwarding = _greater(state.forwarding, forwarding, lambda each: each.job_id is not None)
    if forwarded_from:
        state.forwarded_from = max(state.forwarded_from or "", forwarded_from)


def _merge_end_view(state: JobState, offered: EndView) -> None:
    if not state.end_views:
        state.end_views = [offered]
        return
    views = {view.end.trust: view for view in state.end_views}
    views[offered.end.trust] = _greater(views.get(offered.end.trust), offered, _by_stamp)
    latest = max(view.stamp.progress.attempt for view in views.values())
    of_latest = (view for view in views.values() if view.stamp.progress.attempt == latest)
    state.end_views = sorted(of_latest, key=_by_stamp, reverse=True)


def _merge_hold(state: JobState, hold: Hold) -> None:
    if hold.release_time is not None:
        _add_in_order(state.releases, (hold.number, hold.release_time))
        hold = msgspec.structs.replace(hold, release_time=None)
    # Apart, so that holds which only a counter tells of push out none that was watched.
    has_time = hold.time is not None
    alike = {known.number: known for known in state.holds if (known.time is not None) == has_time}
    alike[hold.number] = _greater(alike.get(hold.number), hold, lambda _view: 0)
    kept = [alike[number] for number in sorted(alike)[-HOLDS_KEPT:]]
    kept += (known for known in state.holds if (known.time is not None) != has_time)
    state.holds = sorted(kept, key=lambda known: (known.number, known.time is not None))
    _add_in_order(state.hold_starts, (hold.number, hold.time or 0, (hold.failure_class or FailureClass.UNKNOWN).value))


def _add_in_order(known: list[Any], offered: tuple[Any, ...]) -> None:
    index = bisect_left(known, offered)
    if known[index : index + 1] != [offered]:
        known.insert(index, offered)
        del known[_HOLD_TIMES_KEPT:]


def _merge_rescue(state: JobState, rescue_of: str | None) -> None:
    # Where two sources disagree, one has missed a run in between, and the later run is the one continued.
    if rescue_of:
        state.rescue_of = _greater(state.rescue_of, rescue_of, lambda job_id: job_id.rpartition("#")[2].zfill(20))


def _merge_ad(state: JobState, ad: Ad | None, stamp: Stamp) -> None:
    if ad is not None:
        source = AdSource(stamp, len(ad.attributes), ad.truncated, ad.expression_refused)
        _offer_ad(state, source, ad.attributes | ad.bookkeeping)


def _offer_ad(state: JobState, source: AdSource, ad: dict[str, Any]) -> None:
    known = None if state.ad_source is None else (state.ad_source, state.ad)
    state.ad_source, state.ad = _greater(known, (source, ad), lambda pair: pair[0].stamp)
