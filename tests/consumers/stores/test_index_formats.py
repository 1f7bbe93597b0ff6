"""Indices and templates between this release and the next."""

import threading
from contextlib import closing

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.elasticsearch import indices
from jobledger_consumers.stores.elasticsearch.client import SearchClient
from jobledger_runtime.errors import JobledgerError, SettingsError
from tests.support.folding import events_of
from tests.support.releases import NEXT_FORMAT, next_release, set_up_templates

NEWER = rf"has format {NEXT_FORMAT}, and this release reads up to {NEXT_FORMAT - 1}\. Upgrade jobledger"


def mappings(ledger):
    return ledger.server.ask("GET", f"/{ledger.prefix}-*/_mapping")


def test_the_next_release_adds_its_field_and_this_one_then_keeps_out(any_server, log, caplog, monkeypatch):
    ledger = any_server
    monkeypatch.setattr(indices, "_RECHECK_SECONDS", 0)
    log.run_through(1)
    ledger.ingest(log)
    with next_release(), closing(ledger.open()) as newer:
        index_events(newer, events_of(log.path))
        assert caplog.text.count("Run `jobledger setup templates`") == 1
        templates = newer.templates()
        _, changes = templates.plan()
        assert [(each.kind, each.new_fields, each.is_older) for each in changes] == [
            ("runs", [], True),
            ("jobs", ["energy_joules"], True),
        ]
        for change in changes:
            templates.update(change)
        assert not any(change.is_needed for change in templates.plan()[1])
    upgraded = mappings(ledger)
    assert upgraded[f"{ledger.prefix}-jobs-2026.03"]["mappings"]["properties"]["energy_joules"] == {"type": "double"}

    log.submit(2, at=90 * 86_400)
    for attempt in (lambda: ledger.ingest(log), lambda: set_up_templates(ledger.store), ledger.records):
        with pytest.raises(JobledgerError, match=NEWER):
            attempt()
    # As a user who may not see mappings finds out.
    ledger.store._indices._may_see_mappings = False
    with pytest.raises(JobledgerError, match=f"An index of .* {NEWER}"):
        ledger.ingest(log)
    assert mappings(ledger) == upgraded


def test_a_newer_template_or_closed_index_is_not_downgraded(one_server, log):
    ledger, server = one_server, one_server.server
    with next_release(), closing(ledger.open()) as newer:
        set_up_templates(newer)
    installed = server.ask("GET", f"/_index_template/{ledger.prefix}-*")
    with pytest.raises(JobledgerError, match=f"The index template .* {NEWER}"):
        set_up_templates(ledger.store)
    assert server.ask("GET", f"/_index_template/{ledger.prefix}-*") == installed
    server.ask("PUT", f"/{ledger.prefix}-gaps-all")
    server.ask("POST", f"/{ledger.prefix}-gaps-all/_close")
    server.ask("DELETE", f"/_index_template/{ledger.prefix}-*")
    with pytest.raises(JobledgerError, match=f"gaps-all {NEWER}"):
        set_up_templates(ledger.store)


def test_the_format_costs_no_request_for_each_batch(one_server, log, monkeypatch):
    monkeypatch.setattr(indices, "_RECHECK_SECONDS", 3600)
    log.run_through(1)
    one_server.ingest(log)
    asked, send = [], SearchClient.request
    monkeypatch.setattr(SearchClient, "request", lambda self, *call: asked.append(call[1]) or send(self, *call))
    one_server.ingest(log)
    assert {target.partition("?")[0] for target in asked} == {"/_mget", "/_bulk"}


def test_a_type_that_cannot_change_does_not_hold_up_new_fields(one_server, log):
    log.submit(1)
    with closing(one_server.open(Energy="long")) as store:
        index_events(store, events_of(log.path))
    with (
        closing(one_server.open(Energy="keyword", Site="keyword")) as store,
        pytest.raises(SettingsError, match=r"ad_typed\.Energy is long"),
    ):
        set_up_templates(store)
    (index,) = mappings(one_server).values()
    assert "Site" in index["mappings"]["properties"]["ad_typed"]["properties"]


def test_setup_waits_for_an_index_that_is_just_starting(one_server):
    server, index = one_server.server, f"{one_server.prefix}-jobs-2026.03"
    set_up_templates(one_server.store)
    allocation = "index.routing.allocation.enable"
    server.ask("PUT", f"/{index}?wait_for_active_shards=0", {"settings": {allocation: "none"}})
    starting = threading.Timer(2, server.ask, ("PUT", f"/{index}/_settings", {allocation: "all"}))
    starting.start()
    try:
        _, (change,) = one_server.store.templates().plan()
    finally:
        starting.join()
    assert (change.name, change.is_needed) == (index, False)
