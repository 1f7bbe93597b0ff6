"""The pool's charts, which only admins see."""

import time
from contextlib import closing, nullcontext
from datetime import UTC

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_consumers.web.app import create_app
from jobledger_consumers.web.login import ProxyLogin
from jobledger_consumers.web.settings import WebSettings
from tests.support.readings import reading


@pytest.fixture
def get(tmp_path):
    with closing(SqliteStore(tmp_path / "ledger.db", writable=True)) as store:
        index_events(store, [reading(time.time() - 7200, 77)])
        login = ProxyLogin(WebSettings(domains=("example.org",), admins=("olga",)))
        client = create_app(login, lambda: nullcontext(store), zone=UTC, labels=[]).test_client()
        yield lambda name, address: client.get(address, headers={"X-Remote-User": name})


def test_an_admin_has_the_chart_on_both_pages_and_its_figures_as_data(get):
    for address in ("/", "/usage/pool?by=hour&pool=cm"):
        assert "mean used: 77.0" in get("olga", address).text
    assert "/usage/pool?by=day" in get("olga", "/usage").text
    assert get("olga", "/api/usage/pool").json["total"]["peak_used_cores"] == 77
    assert get("olga", "/api/").json["pool"]["total"]["cores"] == 100
    assert ",cm," in get("olga", "/usage/pool?by=day&format=csv").text
    assert [get("olga", f"/usage/pool?{each}").status_code for each in ("by=owner", "owner=a", "month=2001-01")] == [
        400,
        400,
        200,
    ]


def test_nobody_else_has(get):
    assert [get("alice", address).status_code for address in ("/usage/pool", "/api/usage/pool")] == [403, 403]
    assert not [address for address in ("/", "/usage") if "/usage/pool" in get("alice", address).text]
    assert get("alice", "/api/").json["pool"] is None
