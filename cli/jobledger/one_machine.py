"""`jobledger run`: the same sources and the same fold, into SQLite."""

import logging
from contextlib import closing
from pathlib import Path

from jobledger.settings import Settings
from jobledger.sources import configured_schedd, named_sources
from jobledger.store_sink import StoreSink
from jobledger.stores import DEFAULT_DB
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.pump import Feed, follow
from jobledger_runtime.metrics import OFF, serve_metrics
from jobledger_runtime.shutdown import stop_on_signals

_log = logging.getLogger(__name__)


def run_one_machine(paths: tuple[Path, ...], settings: Settings, db: Path | None) -> None:
    stop = stop_on_signals()
    paths = paths or settings.eventlog.paths
    sources = named_sources(paths, settings, stop) if paths else [configured_schedd(settings)]
    if settings.webhooks:
        _log.warning("This release sends no webhooks, so [[webhooks]] has no effect")
    with closing(SqliteStore(db or DEFAULT_DB, writable=True)) as store:
        feeds = [Feed(source, store.checkpoint_of(str(source)), settings.heartbeat_seconds) for source in sources]
        registry = serve_metrics(settings.metrics, OFF)
        metrics = StoreMetrics(registry)
        _log.info("Following %s into %s", ", ".join(map(str, sources)), store)
        follow(feeds, StoreSink(store, metrics.note_stored, metrics.errors.inc), registry, stop)
