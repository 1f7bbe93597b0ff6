"""How sample summaries add up, in the fold alone."""

import pytest
from msgspec.structs import replace

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.state import new_state
from jobledger_schemas import DecodeError, decode, encode
from jobledger_schemas.events import SeriesTotals
from jobledger_schemas.records import SampleValues
from jobledger_schemas.terms import Series
from tests.support.folding import as_json, events_of, fields, history_events
from tests.support.samples import watch


def job_and_runs(events):
    state = new_state(events[0].job.id)
    for event in events:
        merge(state, event)
    return as_json(derive(state))


def test_every_series_has_a_field():
    assert list(SampleValues.__struct_fields__) == list(Series)


def test_nodes_watched_side_by_side_cover_the_time_once(log):
    log.run_through(1)
    samples = [*watch("1.0", 10, [1.0] * 6), *watch("1.0", 10, [3.0] * 9, host="node2")]
    job, _ = job_and_runs(events_of(log.path) + samples)
    assert fields(job["metrics"], "samples", "sampled_seconds", "sampled_fraction") == (15, 80, 0.8)


def test_a_running_job_has_the_latest_totals_and_no_fraction_yet(log):
    log.start(log.submit(1), 10)
    job, (run,) = job_and_runs(events_of(log.path) + watch("1.0", 10, [1.0] * 5, script_problems={"user": "hung"})[:4])
    assert job["metrics"] == run["metrics"]
    assert fields(job["metrics"], "samples", "sampled_fraction", "script_problems") == (2, None, {"user": "hung"})
    assert job["flags"] == ["script_failed"]


@pytest.mark.parametrize("clock_error", [-5, 1, 5])
def test_samples_join_the_run_that_began_nearest_by_the_nodes_clock(log, clock_error):
    log.start(job := log.submit(1), 10)
    log.evict(job, 60)
    log.start(job, 61)
    samples = watch("1.0", 10 + clock_error, [1.0] * 3) + watch("1.0", 61 + clock_error, [1.0] * 4)
    _, runs = job_and_runs(events_of(log.path) + samples)
    assert [run["metrics"]["samples"] for run in runs] == [3, 4]


def test_runs_known_only_as_a_reconstructed_one_share_their_samples(log):
    job = log.submit(1)
    for start in (0, 100):
        log.start(job, start)
        log.evict(job, start + 50)
    log.start(job, 200)
    log.complete(job, 250)
    samples = [sample for start in (0, 100, 200) for sample in watch("1.0", start, [1.0] * 3)]
    _, runs = job_and_runs(history_events(log.history) + samples)
    assert {run["reconstructed"]: run["metrics"]["samples"] for run in runs} == {True: 6, False: 3}


def test_the_latest_watches_are_kept_in_any_order_and_strangers_push_out_none(log):
    log.run_through(1)
    own = [sample for start in range(260) for sample in watch("1.0", start, [float(start)])]
    strangers = [replace(sample, owner="bob", run_start_time=2**40) for sample in own]
    for samples in (own + strangers, (own + strangers)[::-1]):
        job, _ = job_and_runs(events_of(log.path) + samples)
        assert job["metrics"]["series"]["memory_bytes"] == {"count": 256, "mean": 131.5, "peak": 259, "last": 259}


(SAMPLE,) = watch("1.0", 0, [1.0])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"id": "1.0"}, "a job id is"),
        ({"values": {"memory_bytes": float("nan")}}, "finite"),
        ({"script_values": {"a.b": 1.0}}, "plain names"),
        ({"script_values": {f"v{number}": 1.0 for number in range(65)}}, "too many"),
        ({"host": "x" * 300}, "too long"),
        ({"summary": replace(SAMPLE.summary, series={"a": SeriesTotals(1, 1e308, 1, 1)})}, "finite"),
        ({"summary": replace(SAMPLE.summary, samples=2**62)}, "count"),
    ],
)
def test_a_sample_that_no_store_could_keep_is_refused_with_the_reason(changes, reason):
    with pytest.raises(DecodeError, match=reason):
        decode(encode(replace(SAMPLE, **changes)))
