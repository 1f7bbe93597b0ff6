"""`jobledger ingest`: files, once, to wherever records go."""

import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from jobledger.settings import Settings
from jobledger.sources import refuse_one_name_for_many, schedd_source
from jobledger.store_sink import StoreSink
from jobledger.stores import open_store
from jobledger.summary import print_what_is_stored, print_what_was_read
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.detect import find_inputs
from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.pump import drain
from jobledger_producers.source import Sink, Source, Tally
from jobledger_runtime.errors import InputError
from jobledger_runtime.logs import printable

_log = logging.getLogger(__name__)


def ingest_paths(paths: tuple[Path, ...], settings: Settings, db: Path | None) -> bool:
    """Whether all of the input could be read. One bad file does not stop the others."""
    with ExitStack() as cleanup:
        inputs = find_inputs([_as_plain_file(path, cleanup) for path in paths])
        refuse_one_name_for_many(len(inputs.queue_logs), settings)
        for error in inputs.errors:
            _log.error("%s", error)
        if not inputs.queue_logs and not inputs.ad_files:
            return False
        sink, database = _open_destination(settings, db, cleanup)
        tallies: list[Tally] = []
        known: list[KnownJob] = []
        for log in inputs.queue_logs:
            source = schedd_source(log, settings)
            tallies.append(_read(source, sink))
            if source.ends_in_transaction:
                _log.warning("%s ends inside a transaction, which counts once the schedd has finished it", source)
            known += source.known_jobs() if inputs.ad_files else ()
        history = HistorySource(inputs.ad_files, settings.schedd.name, settings.labels, settings.attributes, known)
        print_what_was_read(tallies, _read(history, sink) if inputs.ad_files else None, sink)
        if database:
            print_what_is_stored(database)
    return not inputs.errors and all(tally.is_whole for tally in (*tallies, history.tally))


def _as_plain_file(path: Path, cleanup: ExitStack) -> Path:
    """Ads are read twice, which a pipe does not allow. Only this account can read the copy."""
    is_standard_input = str(path) == "-"
    with suppress(OSError):
        if is_standard_input or path.is_fifo():
            folder = cleanup.enter_context(TemporaryDirectory(prefix="jobledger-"))
            copy = Path(folder, "standard-input" if is_standard_input else path.name)
            return _copy(sys.stdin.buffer if is_standard_input else cleanup.enter_context(path.open("rb")), copy)
    return path


def _copy(pipe: BinaryIO, copy: Path) -> Path:
    try:
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
    except OSError as error:
        raise InputError(
            f"Cannot copy the input to {copy}: {error.strerror}", "Set TMPDIR to a roomier folder."
        ) from error
    return copy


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


def _read(source: Source, sink: Sink) -> Tally:
    try:
        with closing(source), _progress(source) as show_progress:
            drain(source, sink, show_progress)
    except InputError as error:
        source.tally.failed_files += 1
        _log.error("%s", error)
    return source.tally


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
        task = bar.add_task(printable(Path(str(source)).name), total=source.bytes_unread(), jobs=0)
        yield lambda: bar.update(task, completed=source.bytes_read(), jobs=source.tally.jobs)
