"""Made-up samples can take only so many indices, and only so much room in a job's state."""

import random
import time
from contextlib import closing
from functools import reduce

import msgspec
import pytest
from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.indexer.sample_months import SampleMonthGuard
from jobledger_consumers.ledger import samples as ledger_samples
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.samples import merge_summary, summary_of
from jobledger_consumers.ledger.state import new_state
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas import decode, encode
from jobledger_schemas.events import MAX_SERIES, SeriesTotals
from jobledger_schemas.terms import Series
from tests.support.folding import events_of
from tests.support.queue_logs import T0
from tests.support.samples import watch
from tests.support.shared_kafka import Site

(SAMPLE,) = watch("1.0", 0, [1.0])
MONTH = 31 * 86_400


def dated(epoch):
    return replace(SAMPLE, id=f"ap#1.0#{int(epoch)}")


def taken(guard, samples):
    return [sample for sample, objection in zip(samples, guard.objections(samples), strict=True) if objection is None]


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "ledger.db", writable=True)) as opened:
        yield opened


@pytest.fixture
def site(jobledger, secure_kafka, prefix):
    with closing(Site(jobledger, secure_kafka, prefix)) as site:
        site.make_topics()
        yield site


def test_made_up_months_run_out_and_real_jobs_still_get_their_samples(store, log, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 12 * MONTH)
    guard = SampleMonthGuard(store)
    made_up = [dated(epoch) for epoch in (*range(946_684_800, 2_524_608_000, MONTH), 10**30)]
    made_up = [sample for sample in made_up if abs(int(sample.id.rpartition("#")[2]) - time.time()) > 3 * MONTH]
    # Their summaries give them all a state, which vouches for nothing.
    index_events(store, made_up[:20])
    assert taken(guard, made_up) == taken(guard, made_up) == made_up[:6]

    recent = [dated(time.time() - days * 86_400) for days in (0, 61)]
    assert taken(guard, [SAMPLE, *recent]) == recent
    log.run_through(1)
    index_events(store, events_of(log.path))
    assert taken(guard, [SAMPLE, dated(T0 + 1)]) == [SAMPLE, dated(T0 + 1)]


def test_the_consumer_sets_such_samples_aside(site):
    samples = [dated(946_684_800 + number * MONTH) for number in range(8)]
    assert not any(site.send("produce node", "samples", map(encode, samples)))
    consumer = site.start("consume", "--db", "x.db")
    consumer.wait_for_metric("jobledger_store_samples_total", lambda count: count >= 6)
    consumer.wait_until(lambda: consumer.log.count("too many months") == 2, "two dead letters")
    assert len(site.jobledger.export("samples", "--db", "x.db")) == 6


def test_made_up_owners_push_out_none_of_a_jobs_own_summaries_in_any_order(log):
    log.run_through(1)
    own = watch("1.0", 10, [1.0] * 3)
    strangers = [sample for number in range(50) for sample in watch("1.0", 10, [9.0], owner=f"a{number:02}")]
    for seed in range(10):
        state, events = new_state(own[0].id), [*events_of(log.path), *own, *strangers]
        for event in random.Random(seed).sample(events, len(events)):
            merge(state, event)
        assert [(each.owner, each.summary.samples) for each in state.sample_summaries] == [("alice", 3)]


def test_summaries_that_come_before_their_job_take_bounded_room_and_the_largest_name_gives_way(monkeypatch):
    monkeypatch.setattr(ledger_samples, "_MAX_BYTES_BEFORE_THE_JOB", 5000)
    flood = (sample for start in range(100) for sample in watch("1.0", start, [9.0], owner="aaa"))
    kept = reduce(merge_summary, filter(None, map(summary_of, (*watch("1.0", 10, [1.0]), *flood))), [])
    assert len(msgspec.json.encode(kept)) < 5100
    assert kept[-1].owner == "alice"


@pytest.mark.parametrize(("failed_scripts", "is_kept"), [(9, True), (MAX_SERIES, False)])
def test_the_largest_summary_of_an_agent_is_kept_and_a_stuffed_one_is_not(failed_scripts, is_kept):
    totals = SeriesTotals(2**39, *[-1.2345678901234567e-100] * 3)
    names = [f"v{number:063}" for number in range(MAX_SERIES)]
    summary = replace(
        SAMPLE.summary,
        series=dict.fromkeys(map(str, Series), totals),
        scripts=dict.fromkeys(names, totals),
        script_problems=dict.fromkeys(names[:failed_scripts], "\x01" * 255),
    )
    assert bool(merge_summary([], summary_of(decode(encode(replace(SAMPLE, summary=summary)))))) == is_kept
