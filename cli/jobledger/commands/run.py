"""`jobledger run` follows sources into SQLite and sends webhooks, in one process and with no servers."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click
from prometheus_client import CollectorRegistry

from jobledger.commands.options import PATH, config_option
from jobledger.settings.sections import Settings
from jobledger.wiring.checkpoints import StoredCheckpoint
from jobledger.wiring.service import start_service
from jobledger.wiring.stores import outbox_path, own_database
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.notify.dispatcher import Dispatcher
from jobledger_consumers.stores.erasures import erasures_in
from jobledger_consumers.stores.policies import stored_policy
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.kind import SourceContext, SourceKind
from jobledger_producers.pipeline.follow import CheckpointedSource, follow
from jobledger_producers.recognition import inputs_to_follow, is_too_short_to_recognise, kinds_of
from jobledger_producers.source import LiveSource
from jobledger_runtime.errors import InputError, SettingsError
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.metrics import OFF, serve_metrics
from jobledger_runtime.service.shutdown import StopRequest, run_together
from jobledger_schemas.events import Event

_log = logging.getLogger(__name__)


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=PATH)
@click.option("--db", type=PATH, metavar="FILE", help="The SQLite file. Default: jobledger.db.")
@config_option
def run(paths: tuple[Path, ...], db: Path | None, config: Path | None) -> None:
    """Follow queue logs, job event logs, DAG files or OpenPBS into SQLite, and send the [[webhooks]], in one process.

    With no PATH it follows [eventlog] paths and [openpbs], or else this host's schedd. With a [node] section it also
    samples the jobs on this host, and with [collector] it records how full the pool is. It needs no server, goes on
    where it stopped, and opens no port unless [metrics] listen is set.
    """
    settings, stop = start_service(config)
    # First, because an empty log is waited for.
    registry = serve_metrics(settings.metrics, OFF)
    context = settings.source_context()
    sources = _open_paths(paths, context, stop) if paths else _open_configured(context, stop)
    db = own_database(settings, db)
    with ExitStack() as cleanup:
        for kind in _kinds_without_jobs(context):
            sources += (cleanup.enter_context(closing(each)) for each in kind.open_to_produce((), context).values())
        store = cleanup.enter_context(closing(SqliteStore(db, settings.site_policy(), writable=True)))
        for kind in _sampling_kinds(context):
            agent = cleanup.enter_context(closing(kind.start_sampling(context)))
            sources.append(agent)
            registry.register(agent.metrics)
        checkpointed = [
            CheckpointedSource(source, StoredCheckpoint(store, str(source)), settings.heartbeat_seconds)
            for source in sources
        ]
        metrics = StoreMetrics(registry)
        dispatcher = _open_dispatcher(settings, db, store, registry) if settings.webhooks else None
        intake = dispatcher.open_intake(cleanup) if dispatcher else None

        def on_stored(events: Sequence[Event]) -> None:
            # After the store, so that whoever gets a notification finds the record.
            if intake:
                intake.take(events)
                if not any(source.bytes_unread() for source in sources):
                    intake.forget_old()
            metrics.note_stored(events)

        sink = cleanup.enter_context(closing(StoreSink(store, on_stored, metrics.errors.inc)))
        _log.info("Following %s into %s", ", ".join(map(str, sources)), store)
        loops = [partial(follow, checkpointed, sink, registry, stop)]
        if dispatcher:
            loops.append(partial(dispatcher.run, stop))
        run_together(loops, stop)


def _sampling_kinds(context: SourceContext) -> list[SourceKind]:
    return [kind for kind in SOURCE_KINDS if kind.sends_samples and kind.is_configured(context)]


def _kinds_without_jobs(context: SourceContext) -> list[SourceKind]:
    return [kind for kind in SOURCE_KINDS if not kind.reads_jobs and kind.is_configured(context)]


def _open_paths(paths: Sequence[Path], context: SourceContext, stop: StopRequest) -> list[LiveSource]:
    """Opens the logs that those paths name. If there is only one and it is empty, this waits to see its format."""
    waiting = OutageLog("the first event")
    while len(paths) == 1 and not stop and is_too_short_to_recognise(paths[0]):
        waiting.report(f"{paths[0]} is still empty")
        stop.sleep(0.2)
    inputs = inputs_to_follow(paths)
    return [source for kind in kinds_of(inputs) for source in kind.open_to_follow(inputs, context)]


def _open_configured(context: SourceContext, stop: StopRequest) -> list[LiveSource]:
    """Opens the sources of jobs that the settings ask for, or else the catalog's first kind."""
    open_paths = partial(_open_paths, context=context, stop=stop)
    kinds = (kind for kind in SOURCE_KINDS if kind.reads_jobs)
    if sources := [source for kind in kinds for source in kind.open_for_run(context, open_paths)]:
        return sources
    try:
        return list(SOURCE_KINDS[0].open_to_produce((), context).values())
    except (SettingsError, InputError) as error:
        # A worker node or a central manager has no scheduler to find.
        if not (_sampling_kinds(context) or _kinds_without_jobs(context)):
            raise
        _log.warning(
            "Only %s are recorded, and no jobs: %s", "samples" if _sampling_kinds(context) else "readings", error
        )
        return []


def _open_dispatcher(settings: Settings, db: Path, store: SqliteStore, registry: CollectorRegistry) -> Dispatcher:
    for endpoint in settings.webhooks:
        for setting, unlisted in endpoint.unmet_wishes(settings.labels, settings.attributes.environment).items():
            cause = f"The webhook {endpoint.name} asks for {unlisted[0]}, which no job will have"
            raise SettingsError(cause, f"Add it to {setting}.")
    policy, erasures = partial(stored_policy, store), partial(erasures_in, store)
    return Dispatcher(outbox_path(settings, db), settings.webhooks, policy, erasures, registry)
