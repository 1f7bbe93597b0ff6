"""`jobledger ingest`: files, once, to wherever records go."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from jobledger.settings import Settings
from jobledger.sources import refuse_one_name_for_many, schedd_source
from jobledger.store_sink import StoreSink
from jobledger.stores import open_store
from jobledger.summary import print_what_is_stored, print_what_was_read
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.detect import find_inputs
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.pump import drain
from jobledger_producers.source import Sink
from jobledger_runtime.errors import InputError
from jobledger_runtime.logs import printable

_log = logging.getLogger(__name__)


def ingest_paths(paths: tuple[Path, ...], settings: Settings, db: Path | None) -> bool:
    """Whether all of the input could be read. One bad file does not stop the others."""
    inputs = find_inputs(paths)
    refuse_one_name_for_many(inputs.queue_logs, settings)
    for error in inputs.errors:
        _log.error("%s", error)
    if not inputs.queue_logs:
        return False
    sources = [schedd_source(log, settings) for log in inputs.queue_logs]
    with ExitStack() as cleanup:
        sink, database = _open_destination(settings, db, cleanup)
        whole = [_read(source, sink) for source in sources]
        print_what_was_read([source.tally for source in sources], sink)
        if database:
            print_what_is_stored(database)
    return all(whole) and not inputs.errors


def _open_destination(settings: Settings, db: Path | None, cleanup: ExitStack) -> tuple[Sink, SqliteStore | None]:
    if db is None and settings.kafka:
        from jobledger_producers.kafka_sink import KafkaSink
        from jobledger_runtime.kafka.topics import Topics

        Topics(settings.kafka).require(settings.kafka.events_topic)
        return KafkaSink(settings.kafka), None
    store = cleanup.enter_context(closing(open_store(settings, db, writable=True)))
    if isinstance(store, SqliteStore):
        return StoreSink(store), store
    store.require_server()
    cleanup.callback(store.refresh)
    return StoreSink(store), None


def _read(source: ScheddSource, sink: Sink) -> bool:
    try:
        with closing(source), _progress(source) as show_progress:
            drain(source, sink, show_progress)
    except InputError as error:
        _log.error("%s", error)
        return False
    if source.ends_in_transaction:
        _log.warning("%s ends inside a transaction, which counts once the schedd has finished writing it", source)
    return not (source.tally.damaged_lines or source.tally.failed_jobs)


@contextmanager
def _progress(source: ScheddSource) -> Iterator[Callable[[], None]]:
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
        task = bar.add_task(printable(Path(str(source)).name), total=source.bytes_unread(), jobs=0)
        yield lambda: bar.update(task, completed=source.bytes_read(), jobs=source.tally.jobs)
