"""`ingest` writes several batches to a search server at once."""

from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest

from jobledger.overlapping_sink import OverlappingSink
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_producers.draining import drain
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


def test_batches_that_share_jobs_all_arrive_despite_a_refusal_and_damage_after_them(elasticsearch8, prefix):
    events = events_of(captures.queue_log("reruns"))

    def batches():
        yield from (events[start::8] for start in range(8))
        raise InputError("The file is cut", "Copy it again.")

    with closing(StumblingStore(ElasticsearchSettings(elasticsearch8.url, prefix), {})) as store:
        with closing(OverlappingSink(store)) as sink, pytest.raises(InputError, match="cut"):
            drain(SimpleNamespace(read=batches().__next__), sink, lambda: None)
        assert (sink.acknowledged, sink.problem) == (len(events), None)
        store.refresh()
        assert (as_json(store.records(JobRecord)), as_json(store.records(RunRecord))) == records_of(events)
    elasticsearch8.drop_indices(prefix)
