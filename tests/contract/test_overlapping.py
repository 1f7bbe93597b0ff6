"""`ingest` and the consumer have several writes under way to a search server at once."""

import threading
import time
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest

from jobledger_consumers.indexer.fold import Indexer
from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_producers.pipeline.read_once import read_once
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError, UnavailableError
from jobledger_schemas.records import JobRecord, RunRecord
from tests.support import captures
from tests.support.folding import as_json, events_of, records_of


class StumblingStore(ElasticsearchStore):
    calls = count()

    def write(self, writes):
        conflicts = super().write(writes)
        if next(self.calls) == 2:
            raise UnavailableError("The answer was lost", "Try again.")
        return conflicts


def test_batches_that_share_jobs_all_arrive_despite_a_refusal_and_damage_after_it(elasticsearch8, prefix, monkeypatch):
    monkeypatch.setattr("jobledger_consumers.indexer.store_sink._BATCH_JOBS", 1)
    events = events_of(captures.queue_log("reruns"))

    def batches():
        yield from (events[start::8] for start in range(8))
        raise InputError("The file is cut", "Copy it again.")

    with closing(StumblingStore(ElasticsearchSettings(elasticsearch8.url, prefix), {})) as store:
        with closing(StoreSink(store)) as sink, pytest.raises(InputError, match="cut"):
            read_once(SimpleNamespace(read=batches().__next__, stats=SourceStats()), sink, lambda: None)
        assert (sink.acknowledged, sink.problem) == (sink.sent, None)
        store.refresh()
        assert (as_json(store.records(JobRecord)), as_json(store.records(RunRecord))) == records_of(events)
    elasticsearch8.drop_indices(prefix)


@pytest.fixture(scope="module")
def large_batch():
    return [event for name in ("basic", "dags", "factory", "reruns") for event in events_of(captures.queue_log(name))]


def test_a_batch_in_parts_gives_the_same_records_and_writes_each_job_once(ledger, large_batch, monkeypatch):
    write, writers, written = ledger.store.write, set(), []
    together = threading.Barrier(3 if ledger.server else 1, timeout=60)

    def noted_write(writes):
        if threading.get_ident() not in writers:
            writers.add(threading.get_ident())
            together.wait()
        written.extend(each.state.id for each in writes)
        return write(writes)

    monkeypatch.setattr(ledger.store, "write", noted_write)
    Indexer(ledger.store).index(large_batch)
    assert len(writers) == together.parties
    assert ledger.records() == records_of(large_batch)
    assert len(written) == len(set(written))


def test_one_refused_part_fails_the_batch_once_the_others_are_done(elasticsearch8, prefix, large_batch):
    calls, done, together = count(), [], threading.Barrier(3, timeout=60)

    class RefusingStore(ElasticsearchStore):
        def write(self, writes):
            if (call := next(calls)) < 3:
                together.wait()
                if call == 0:
                    raise UnavailableError("The server is overloaded", "Try again.")
                time.sleep(0.2)
            conflicts = super().write(writes)
            done.append(call)
            return conflicts

    with closing(RefusingStore(ElasticsearchSettings(elasticsearch8.url, prefix), {})) as store:
        with pytest.raises(UnavailableError, match="overloaded"):
            Indexer(store).index(large_batch)
        assert sorted(done) == [1, 2]
        Indexer(store).index(large_batch)
        store.refresh()
        assert (as_json(store.records(JobRecord)), as_json(store.records(RunRecord))) == records_of(large_batch)
    elasticsearch8.drop_indices(prefix)
