"""The one writer of batches of events, which the Kafka consumer and the store sink both use.

With a search server it works in several threads, so that neither we nor the server wait for the other. That is safe
because the fold does not mind the order: two threads that meet in one job settle it as two consumers would.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.events import Event, key_of

# Each part takes three requests, so a smaller one would cost the server more than it gains.
_MIN_PART_EVENTS = 200


class Indexer:
    """Folds batches of events into a store, in as many threads as the store allows."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads = ThreadPoolExecutor(store.max_writers)

    def close(self) -> None:
        """Waits for the writes that have begun, and cancels the others."""
        self._threads.shutdown(cancel_futures=True)

    def submit(self, events: Sequence[Event]) -> Future[None]:
        """Starts a write. Its events are durable once the future has a result; after an error, submit them again.

        A store that allows no second thread is written before this returns, and an error is then raised at once.
        """
        if self._store.max_writers > 1:
            return self._threads.submit(index_events, self._store, events)
        index_events(self._store, events)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def index(self, events: Sequence[Event]) -> None:
        """Returns once the events are durable. Even after an error, no write of them is still in progress."""
        count = max(min(len(events) // _MIN_PART_EVENTS, self._store.max_writers), 1)
        parts: list[list[Event]] = [[] for _ in range(count)]
        # All of a job's events go in one part, so that it is written once.
        for event in events:
            parts[hash(key_of(event)) % count].append(event)
        for write in wait(map(self.submit, parts)).done:
            write.result()
