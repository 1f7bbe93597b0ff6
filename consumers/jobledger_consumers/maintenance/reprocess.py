"""Derives and writes the stored jobs again, under today's policy."""

from collections.abc import Iterator

from jobledger_consumers.indexer.fold import index_jobs
from jobledger_consumers.ledger.state import new_state
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import SettingsError

_BATCH_SIZE = 500


def reprocess(store: Store, since: int | None, *, may_remove_policy: bool = False) -> Iterator[int]:
    """Rewrites all jobs, or those that had not ended before `since`. After each batch it yields how many are done."""
    done = 0
    for batch in batched(store.job_ids(since), _BATCH_SIZE):
        may_lose_policy = not (store.policy.checksum or may_remove_policy)
        if may_lose_policy and any(stored.state.policy_checksum for stored in store.fetch(batch).values()):
            raise SettingsError(
                "These settings have no [policy], so the records would lose their costs, scores and derived groups",
                "Give the site's settings with --config; or, if that is meant, add --remove-policy.",
            )
        # An empty state adds nothing, and has the job and all its runs derived and written anew.
        index_jobs(store, map(new_state, batch))
        done += len(batch)
        yield done
