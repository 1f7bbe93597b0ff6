import uuid

import pytest

from jobledger_consumers.ledger.policy import NO_POLICY
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from tests.support import awkward_pool
from tests.support.shared_pool import fill


class SharedPool:
    """A store with everyone's jobs, which tests only read. `settings` and `arguments` lead a command to it."""

    def __init__(self, file=None, **search):
        self.file, self._search = file, search
        self.settings, self.arguments = ({}, ["--db", file]) if file else ({"elasticsearch": search}, [])
        fill(self.open)

    def open(self, policy=NO_POLICY):
        if self.file:
            return SqliteStore(self.file, policy, writable=True)
        return ElasticsearchStore(ElasticsearchSettings(**self._search), {}, policy)


@pytest.fixture(scope="session")
def sqlite_pool(tmp_path_factory):
    return SharedPool(tmp_path_factory.mktemp("pool") / "ledger.db")


@pytest.fixture(scope="session", params=["sqlite", pytest.param("elasticsearch8", marks=pytest.mark.slow)])
def shared_pool(request, sqlite_pool):
    if request.param == "sqlite":
        yield sqlite_pool
        return
    server, prefix = request.getfixturevalue(request.param), f"jobledger-{uuid.uuid4().hex[:8]}"
    yield SharedPool(url=server.url, prefix=prefix)
    server.drop_indices(prefix)


@pytest.fixture(scope="session")
def awkward_file(tmp_path_factory):
    return awkward_pool.fill(tmp_path_factory.mktemp("awkward") / "ledger.db")
