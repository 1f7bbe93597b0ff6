"""`jobledger prune`: dropping what is old, and saying so."""

from collections.abc import Mapping
from datetime import UTC
from typing import TYPE_CHECKING

from jobledger_consumers.amounts import counted
from jobledger_consumers.maintenance.retention.pruning import Pruning
from jobledger_consumers.reports.caveats import in_zone
from jobledger_consumers.stores.sqlite.store import SqliteStore

if TYPE_CHECKING:
    from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore


def prune_store(store: "SqliteStore | ElasticsearchStore", cutoffs: Mapping[str, int], *, dry_run: bool) -> None:
    removal = None if dry_run or isinstance(store, SqliteStore) else store.removal()
    if removal:
        removal.lift_leftover_blocks()
    pruning = Pruning(store, store.prunable(), cutoffs, dry_run=dry_run)
    pruning.drop_records()
    store.refresh()
    for kind, cutoff in cutoffs.items():
        dropped = f"{'Would drop' if dry_run else 'Dropped'} {counted(pruning.dropped[kind], kind[:-1])}"
        kept = f"; {pruning.kept[kind]:,} more kept for a job or DAG that is open or ended later"
        print(f"{dropped} from before {in_zone(cutoff, UTC)} UTC{kept if pruning.kept[kind] else ''}.", flush=True)
    empty = pruning.empty_places()
    removed = removal.remove(empty) if removal else []
    for index in empty:
        if dry_run:
            print(f"Index {index}: would be deleted")
        elif removed is None:
            print(f"Index {index}: empty, but this user may not delete it")
        elif index in removed:
            print(f"Index {index}: deleted")
