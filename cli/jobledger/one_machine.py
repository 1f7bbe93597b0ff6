"""`jobledger run`: the same sources and the same fold, into SQLite, with webhooks."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from jobledger.settings.sections import Settings
from jobledger.wiring.sources import configured_openpbs, configured_schedd, named_sources
from jobledger.wiring.stores import explaining_damage, outbox_path, own_database
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.pipeline.follow import CheckpointedSource, follow
from jobledger_producers.source import LiveSource
from jobledger_runtime.errors import InputError, SettingsError
from jobledger_runtime.service.metrics import OFF, serve_metrics
from jobledger_runtime.service.shutdown import StopRequest, run_together
from jobledger_schemas.events import Event

if TYPE_CHECKING:
    from jobledger_consumers.notify.dispatcher import Dispatcher

_log = logging.getLogger(__name__)


def run_one_machine(paths: tuple[Path, ...], settings: Settings, db: Path | None, stop: StopRequest) -> None:
    # First, because an empty log is waited for.
    registry = serve_metrics(settings.metrics, OFF)
    sources = _sources_of_jobs(paths, settings, stop)
    db = own_database(settings, db)
    with explaining_damage(db), ExitStack() as cleanup:
        store = cleanup.enter_context(closing(SqliteStore(db, settings.site_policy(), writable=True)))
        if settings.node:
            from jobledger.wiring.node_agent import node_source

            sources.append(agent := cleanup.enter_context(closing(node_source(settings))))
            registry.register(agent.metrics)
        feeds = [
            CheckpointedSource(source, store.checkpoint_of(str(source)), settings.heartbeat_seconds)
            for source in sources
        ]
        metrics = StoreMetrics(registry)
        dispatcher = _dispatcher(settings, db, registry) if settings.webhooks else None
        intake = dispatcher.open_intake(cleanup) if dispatcher else None

        def on_stored(events: Sequence[Event]) -> None:
            # After the store, so that whoever gets a notice finds the record.
            if intake:
                intake.take(events)
                if not any(source.bytes_unread() for source in sources):
                    intake.forget_old()
            metrics.note_stored(events)

        _log.info("Following %s into %s", ", ".join(map(str, sources)), store)
        following = partial(follow, feeds, StoreSink(store, on_stored, metrics.errors.inc), registry, stop)
        run_together([following, *([partial(dispatcher.run, stop)] if dispatcher else [])], stop)


def _sources_of_jobs(paths: tuple[Path, ...], settings: Settings, stop: StopRequest) -> list[LiveSource]:
    if paths:
        return list(named_sources(paths, settings, stop))
    of_pbs: list[LiveSource] = [configured_openpbs(settings)] if settings.openpbs else []
    if settings.eventlog.paths:
        return [*named_sources(settings.eventlog.paths, settings, stop), *of_pbs]
    if of_pbs and not settings.schedd.queue_log:
        return of_pbs
    try:
        return [configured_schedd(settings), *of_pbs]
    except (SettingsError, InputError) as error:
        # A worker node has no schedd to find.
        if settings.node is None or settings.schedd.queue_log:
            raise
        _log.warning("Only samples are recorded, and no jobs: %s", error)
        return []


def _dispatcher(settings: Settings, db: Path, registry: CollectorRegistry) -> "Dispatcher":
    from jobledger_consumers.notify.dispatcher import Dispatcher

    for endpoint in settings.webhooks:
        for place, unlisted in endpoint.unmet_wishes(settings.labels, settings.attributes.environment).items():
            cause = f"The webhook {endpoint.name} asks for {unlisted[0]}, which no job will have"
            raise SettingsError(cause, f"Add it to {place}.")
    return Dispatcher(outbox_path(settings, db), settings.webhooks, settings.site_policy(), registry)
