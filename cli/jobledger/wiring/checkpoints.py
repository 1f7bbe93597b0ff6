"""Keeps erased people's ended jobs out of the checkpoints that `run` saves in its database."""

from jobledger_consumers.stores.erasures import erasures_in
from jobledger_consumers.stores.protocols import Store
from jobledger_producers.pipeline.forgetting import without_ended_jobs


class StoredCheckpoint:
    """The `SavedState` of one source in a store."""

    def __init__(self, store: Store, source: str) -> None:
        self._store = store
        self._saved = store.checkpoint_of(source)

    def __str__(self) -> str:
        return str(self._saved)

    def load(self) -> bytes | None:
        return self._saved.load()

    def save(self, value: bytes) -> None:
        erasures = erasures_in(self._store)
        self._saved.save(without_ended_jobs(value, erasures.of_job) if erasures else value)
