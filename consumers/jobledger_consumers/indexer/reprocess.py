"""Writing stored jobs again, under today's policy."""

from collections.abc import Iterator
from itertools import islice

from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.ledger.state import new_state
from jobledger_consumers.stores.protocols import Store

_BATCH = 500


def reprocess(store: Store, since: int | None) -> Iterator[int]:
    """All jobs, or those with anything to tell from that time on. Yields how many are done; consumers may go on."""
    ids, done = store.job_ids(since), 0
    while batch := list(islice(ids, _BATCH)):
        # An empty state adds nothing, and has the job and all its runs derived and written anew.
        index_jobs(store, map(new_state, batch))
        done += len(batch)
        yield done
