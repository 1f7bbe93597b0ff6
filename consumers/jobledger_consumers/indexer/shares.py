"""Folding a batch in several threads, so that neither we nor a search server wait for the other."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_schemas.events import Event, key_of

# Each share takes three requests, so a smaller one would cost the server more than it gains.
_LEAST_EVENTS = 200


def index_in_shares(store: WritableStore, events: Sequence[Event]) -> None:
    """As `index_events`. All that concerns one job is in one share, and no share is still under way on return."""
    count = min(len(events) // _LEAST_EVENTS, store.writers_at_once)
    if count < 2:
        index_events(store, events)
        return
    shares: list[list[Event]] = [[] for _ in range(count)]
    for event in events:
        shares[hash(key_of(event)) % count].append(event)
    with ThreadPoolExecutor(count) as writers:
        list(writers.map(partial(index_events, store), shares))
