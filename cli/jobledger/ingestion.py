"""`jobledger ingest`: files, once, to wherever records go."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jobledger.settings.sections import Settings
from jobledger.summary import print_what_is_stored, print_what_was_read
from jobledger.wiring.pipes import as_plain_file, with_pipe_names
from jobledger.wiring.sources import pbs_describer, refuse_one_name_for_many
from jobledger.wiring.stores import (
    Use,
    choose_store,
    explaining_damage,
    name_of_search,
    open_store,
    require_undamaged,
    say_store,
)
from jobledger_consumers.indexer.overlapping_sink import OverlappingSink
from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.maintenance.backup import is_backup, restore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.catalog import Inputs, find_inputs, is_submitted_dag
from jobledger_producers.files.saved import SavedFile
from jobledger_producers.htcondor.dagman.source import READING_ONCE, DagSource
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.history.source import HistorySource, history_files
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.openpbs.source import OpenPbsSource
from jobledger_producers.pipeline.read_once import read_once
from jobledger_producers.source import Sink, Source, SourceStats
from jobledger_runtime.errors import InputError, SettingsError
from jobledger_runtime.service.logs import printable

if TYPE_CHECKING:
    from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore

_log = logging.getLogger(__name__)


def ingest_paths(paths: tuple[Path, ...], settings: Settings, db: Path | None) -> bool:
    """Whether all of the input could be read. One bad file does not stop the others."""
    with ExitStack() as cleanup:
        files = [as_plain_file(path, cleanup) for path in paths]
        backups = [path for path in files if _is_backup(path)]
        inputs = find_inputs([path for path in files if path not in backups])
        _set_aside_unsubmitted_dags(inputs)
        refuse_one_name_for_many(len(inputs.queue_logs), settings)
        uses = _uses_of(inputs)
        file = _one_store(uses | {Use.SITE} if backups else uses, settings, db)
        cleanup.enter_context(explaining_damage(file))
        for error in inputs.errors:
            _log.error("%s", error)
        whole = [_restore(path, settings, file) for path in backups]
        servers = [name_of_search(settings)] if backups else []
        if uses:
            sink, store = _open_destination(settings, file, cleanup)
            whole.append(_send(inputs, settings, sink, store))
            servers.append(name_of_search(settings) if store else str(sink))
    if inputs.errors or not all(whole):
        return False
    sys.stdout.flush()
    if whole:
        say_store(settings, db, file or " and ".join(dict.fromkeys(servers)))
    return True


def _uses_of(inputs: Inputs) -> set[Use]:
    """A site that has a schedd's own files would refuse its users' logs, which tell of the same jobs."""
    given = {
        Use.OWN: inputs.event_logs or inputs.dags,
        Use.SITE: inputs.queue_logs or inputs.ad_files or inputs.pbs_accounting or inputs.pbs_spool,
    }
    return {use for use, files in given.items() if files}


def _one_store(uses: set[Use], settings: Settings, db: Path | None) -> Path | None:
    stores = {choose_store(settings, db, use) for use in uses}
    if len(stores) > 1:
        raise SettingsError(
            "Event logs and DAGs go to jobledger.db, and the other files to the servers in the settings",
            "Ingest each kind by itself, or give --db FILE.",
        )
    return next(iter(stores), None)


def _set_aside_unsubmitted_dags(inputs: Inputs) -> None:
    for dag in [dag for dag in inputs.dags if not is_submitted_dag(dag)]:
        inputs.dags.remove(dag)
        remedy = "Submit it first, or follow it with `jobledger run`."
        inputs.errors.append(InputError(f"{dag} has no .dagman.log beside it, so it has not been submitted", remedy))


def _send(inputs: Inputs, settings: Settings, sink: Sink, store: "SqliteStore | ElasticsearchStore | None") -> bool:
    common = settings.schedd.name, settings.labels, settings.attributes
    source_stats: dict[str, list[SourceStats]] = {"queue log": [], "history": [], "DAG log": [], "event log": []}
    known: list[KnownJob] = []
    rescues = Rescues()
    for log in inputs.queue_logs:
        # Over a gap, only history that was given is read.
        beside = history_files(log.current.with_name("history"))
        source = ScheddSource(log, *common, beside.copy if set(beside) <= set(inputs.ad_files) else tuple)
        source_stats["queue log"].append(_read(source, sink))
        if source.ends_in_transaction:
            _log.warning("%s ends inside a transaction, which counts once the schedd has finished it", source)
        known += source.known_jobs() if inputs.ad_files else ()
        rescues.add(source.rescues)
    if inputs.ad_files:
        source_stats["history"].append(_read(HistorySource(inputs.ad_files, *common, known, rescues), sink))
    if logs := inputs.pbs_accounting:
        source_stats["accounting"] = [_read(OpenPbsSource(logs, None, pbs_describer(settings)), sink)]
    if spools := inputs.pbs_spool:
        source_stats["hook spool"] = [_read(OpenPbsSource(None, spools, pbs_describer(settings)), sink)]
    # Last, and after a refresh, so that they are refused if the others were of the same schedd.
    if (inputs.event_logs or inputs.dags) and store:
        store.refresh()
    source_stats["DAG log"] += (_read(DagSource(path, *common, READING_ONCE), sink) for path in inputs.dags)
    source_stats["event log"] += (_read(EventLogSource(path, *common), sink) for path in inputs.event_logs)
    print_what_was_read(source_stats, sink)
    if isinstance(store, SqliteStore):
        print_what_is_stored(store)
    return all(stats.is_whole for of_a_kind in source_stats.values() for stats in of_a_kind)


def _is_backup(path: Path) -> bool:
    # Whatever is wrong with a file is reported when it is tried as another format.
    with suppress(OSError, InputError):
        if path.is_file():
            with closing(SavedFile(path)) as file:
                return is_backup(file.head(100))
    return False


def _restore(path: Path, settings: Settings, db: Path | None) -> bool:
    """Straight into the store, even where there is Kafka: a backup holds states, not events."""
    with closing(open_store(settings, db, writable=True)) as store, closing(SavedFile(path)) as file:
        require_undamaged(store)
        name = with_pipe_names(str(path))
        try:
            print(printable(f"Restored {restore(name, file.lines(), store):,} jobs from {name} into {store}."))
        except InputError as error:
            _log.error("%s", error)
            return False
        finally:
            store.refresh()
    return True


def _open_destination(
    settings: Settings, db: Path | None, cleanup: ExitStack
) -> "tuple[Sink, SqliteStore | ElasticsearchStore | None]":
    if db is None and settings.kafka:
        from jobledger_producers.pipeline.kafka_sink import KafkaSink
        from jobledger_runtime.kafka.topics import Topics

        Topics(settings.kafka).require(settings.kafka.events_topic, right="Write")
        return KafkaSink(settings.kafka), None
    store = cleanup.enter_context(closing(open_store(settings, db, writable=True)))
    if isinstance(store, SqliteStore):
        require_undamaged(store)
        return StoreSink(store), store
    store.require_server()
    cleanup.callback(store.refresh)
    return cleanup.enter_context(closing(OverlappingSink(store))), store


def _read(source: Source, sink: Sink) -> SourceStats:
    try:
        with closing(source), _progress(source) as show_progress:
            read_once(source, sink, show_progress)
    except InputError as error:
        source.stats.failed_files += 1
        _log.error("%s", error)
    return source.stats


@contextmanager
def _progress(source: Source) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TextColumn("{task.fields[jobs]:,} jobs"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(Path(with_pipe_names(str(source))).name), total=source.bytes_unread(), jobs=0)
        yield lambda: bar.update(task, completed=source.bytes_read(), jobs=source.stats.jobs)
