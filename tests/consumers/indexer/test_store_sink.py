"""When the sink of `run` and `ingest` writes what it has been sent."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from jobledger_consumers.indexer import store_sink
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas.events import Position, Status, Updated
from jobledger_schemas.terms import State
from tests.support.arbitrary import JOB
from tests.support.queue_logs import T0


def update(number):
    job = replace(JOB, id=f"ap#{number}.0#{T0}", job_id=f"{number}.0")
    return Updated(job, Status(State.IDLE), Position("queue_log"), observed=True, read_time=T0)


@pytest.fixture
def sink(tmp_path, monkeypatch):
    for name, limit in {"_BATCH_JOBS": 3, "_BATCH_EVENTS": 5, "_BATCH_SECONDS": 3600, "_MAX_UNACKNOWLEDGED": 2}.items():
        monkeypatch.setattr(store_sink, name, limit)
    with closing(SqliteStore(tmp_path / "db", writable=True)) as store, closing(store_sink.StoreSink(store)) as sink:
        yield sink


@pytest.mark.parametrize("jobs", [(1, 2, 2, 3), (1, 1, 1, 1, 1)], ids=["enough jobs", "enough events"])
def test_a_batch_grows_while_the_source_has_more(sink, jobs):
    for number in jobs:
        assert (sink.acknowledged, sink.is_full) == (0, False)
        sink.send([update(number)])
        sink.poll(0)
    assert sink.acknowledged == len(jobs)


def test_a_small_batch_is_written_once_the_source_is_idle(sink):
    sink.send([update(1)])
    sink.poll(0.1)
    assert sink.acknowledged == 1


def test_a_small_batch_of_a_source_that_is_never_idle_is_written_when_it_is_due(sink, monkeypatch):
    monkeypatch.setattr(store_sink, "_BATCH_SECONDS", 0)
    sink.send([update(1)])
    sink.poll(0)
    assert sink.acknowledged == 1
