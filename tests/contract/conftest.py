from contextlib import closing

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.policy import NO_POLICY
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_schemas.records import JobRecord, RunRecord
from tests.support.folding import as_json, events_of

SEARCH_SERVERS = [
    pytest.param(name, marks=pytest.mark.slow) for name in ("elasticsearch8", "elasticsearch9", "opensearch")
]


class Ledger:
    """A store under test. `server` is None for SQLite."""

    def __init__(self, server, prefix, path):
        self.server, self.prefix, self._path = server, prefix, path
        self.store = self.open()

    def open(self, policy=NO_POLICY, **types):
        if self.server is None:
            return SqliteStore(self._path, policy, writable=True)
        return ElasticsearchStore(ElasticsearchSettings(self.server.url, self.prefix), indexed_types(types), policy)

    def index(self, events):
        index_events(self.store, list(events))

    def ingest(self, log, **settings):
        self.index(events_of(log.path, **settings))

    def records(self):
        self.store.refresh()
        return as_json(self.store.records(JobRecord)), as_json(self.store.records(RunRecord))

    def search(self, **body):
        self.store.refresh()
        return self.server.search(f"{self.prefix}-jobs-*", **body)

    def job_ids(self, query):
        return sorted(hit["_source"]["job_id"] for hit in self.search(query=query)["hits"]["hits"])


def _ledger(request, prefix, tmp_path):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    ledger = Ledger(server, prefix, tmp_path / "ledger.db")
    with closing(ledger.store):
        yield ledger
    if server:
        server.drop_indices(prefix)


@pytest.fixture(params=["sqlite", *SEARCH_SERVERS])
def ledger(request, prefix, tmp_path):
    yield from _ledger(request, prefix, tmp_path)


@pytest.fixture(params=SEARCH_SERVERS)
def search_ledger(request, prefix, tmp_path):
    yield from _ledger(request, prefix, tmp_path)
