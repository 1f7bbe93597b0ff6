"""The fold alone, on events from real captures and on arbitrary ones."""

from functools import cache
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.runs import possible_run_ids
from jobledger_consumers.ledger.state import decode_state, encode_state, new_state
from jobledger_schemas import events as e
from jobledger_schemas.terms import Outcome, RunEnding, State
from tests.support import captures
from tests.support.arbitrary import JOB, arbitrary_event
from tests.support.folding import events_of, fields, records_of, states_of
from tests.support.queue_logs import T0


@cache
def captured(name):
    return events_of(captures.queue_log(name))


@pytest.mark.parametrize("name", captures.NAMES)
@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_any_order_and_repetition_of_real_events_gives_the_same_records(name, random):
    delivered = [event for event in captured(name) for _ in range(random.randint(1, 3))]
    random.shuffle(delivered)
    assert records_of(delivered) == records_of(captured(name))


@settings(max_examples=400)
@given(st.randoms(use_true_random=True), st.integers(1, 12))
def test_contradictory_events_fold_alike_in_any_order_and_through_storage(random, count):
    events = [arbitrary_event(random) for _ in range(count)]
    delivered = events + random.choices(events, k=count)
    random.shuffle(delivered)
    state, ever_stored = new_state(JOB.id), set()
    for event in delivered:
        merge(state, event)
        stored, state = state, decode_state(encode_state(state), state.ad)
        assert state == stored
        job, runs = derive(state)
        ever_stored |= {run.id for run in runs}
        assert len({run.id for run in runs}) == len(runs)
        for figure in ("wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds"):
            assert (getattr(job, figure) or 0) == pytest.approx(sum(getattr(run, figure) or 0 for run in runs))
    assert derive(state) == derive(states_of(events)[JOB.id])
    assert ever_stored <= set(possible_run_ids(state))


def event(kind, offset, state=State.FINISHED, attempt=1, *, observed=True, job=JOB, **own):
    return kind(job, e.Status(state, None, attempt), e.Position("queue_log", 1, 1, offset), observed, 0.0, **own)


def test_a_true_end_replaces_an_unknown_one_even_from_an_earlier_place():
    unknown = event(e.Finished, 9, observed=False, end=e.End(Outcome.UNKNOWN))
    true = event(e.Finished, 1, observed=False, end=e.End(Outcome.FAILED, T0))
    assert records_of([unknown, true])[0][0]["outcome"] == "failed"
    assert records_of([unknown, event(e.Updated, 10, State.IDLE)])[0][0]["state"] == "idle"


def test_the_end_that_was_watched_beats_one_read_from_the_queue_later():
    watched = event(e.Finished, 1, end=e.End(Outcome.REMOVED, T0))
    later = event(e.Finished, 9, observed=False, end=e.End(Outcome.REMOVED, T0 + 500))
    assert records_of([later, watched])[0][0]["end_time"] == "2026-03-02T10:00:00Z"


def test_views_of_one_run_and_its_end_complete_each_other():
    started = e.Run(T0, 0, hosts=("n1",), cores=2, trust=1)
    doubted = e.Run(T0, 3, ended=RunEnding.EXITED, exit_code=0, end_time=T0 + 9, wall_seconds=8.0, trust=2)
    trusted = e.Run(T0, 3, ended=RunEnding.LOST, end_time=T0 + 10, cpu_seconds=5.0, trust=3)
    first = {"end": e.End(Outcome.SUCCEEDED, T0 + 9, 0, trust=2), "ad": e.Ad({"a": 1, "b": 1}, {})}
    second = {"end": e.End(Outcome.LOST, T0 + 10, trust=3), "ad": e.Ad({"b": 2}, {})}
    events = [
        event(e.RunStarted, 1, State.RUNNING, run=started),
        event(e.Finished, 9, job=replace(JOB, account="kept"), runs=(doubted,), **first),
        event(e.Finished, 2, runs=(trusted,), **second),
    ]
    for order in permutations(events):
        (job,), (run,) = records_of(order)
        assert fields(job, "outcome", "exit_code", "account", "ad") == ("lost", None, "kept", {"a": 1, "b": 2})
        assert fields(run, "ended", "exit_code", "host", "core_seconds", "cpu_seconds") == ("lost", None, "n1", 16, 5)
        assert job["end_time"] == run["end_time"] == "2026-03-02T10:00:09Z"


@pytest.mark.parametrize(
    ("owner", "seen_submitted", "kept"), [("alice", False, 0), ("alice", True, 1), ("bob", False, 1)]
)
def test_an_edited_id_cannot_erase_the_job_that_really_had_it(owner, seen_submitted, kept):
    alias = event(e.Aliased, 5, job=replace(JOB, id="ap#1.0#7", owner=owner), alias=JOB.id)
    assert len(records_of([alias, event(e.Submitted, 1, State.IDLE, observed=seen_submitted)])[0]) == kept


def test_a_source_that_knows_less_of_a_dag_undoes_no_link():
    whole = event(e.Updated, 1, job=replace(JOB, dag=e.Dag("A", "sub", "top", rescue_of="ap#0.0#5")))
    (job,), _ = records_of([whole, event(e.Updated, 2, job=replace(JOB, dag=e.Dag("A", "sub")))])
    assert fields(job["dag"], "parent", "root", "rescue_of") == ("sub", "top", "ap#0.0#5")


def test_unobserved_runs_are_charged_no_more_than_the_time_they_can_have_had():
    last = e.Run(T0 + 100, 3, cores=2, gpus=0, ended=RunEnding.EXITED, wall_seconds=10.0, cpu_seconds=1.0)
    finished = event(
        e.Finished, 1, end=e.End(Outcome.SUCCEEDED), runs=(last,), earlier=e.EarlierRuns(2, T0, 9999.0, 5.0)
    )
    (job,), _ = records_of([finished])
    assert fields(job, "run_count", "wall_seconds", "core_seconds", "flags") == (3, 110, 220, ["runs_reconstructed"])


def test_a_job_with_thousands_of_runs_stays_exact_and_its_messages_small(log):
    job = log.submit(1)
    for number in range(2000):
        log.start(job, 20 * number)
        log.evict(job, 20 * number + 10)
    log.status(job, 3, 50_000)
    events = events_of(log.path)
    (state,) = states_of(events).values()
    assert (derive(state).job.run_count, derive(state).job.wall_seconds) == (2000, 20_000)
    assert len(encode_state(state)) < 2000 * 175
    assert len(events[-1].runs) == 16
    assert fields(records_of(events[-1:])[0][0], "run_count", "wall_seconds") == (2000, 20_000)


def test_the_only_view_of_an_end_is_not_stored_twice():
    ad = e.Ad({"queue": "workq"}, {"ctime": T0})
    (state,) = states_of([event(e.Finished, 1, end=e.End(Outcome.FAILED, T0, trust=40), ad=ad)]).values()
    assert b"workq" not in encode_state(state)
    assert decode_state(encode_state(state), state.ad).end_observations[0].ad == ad
