"""`jobledger ingest` reads files or condor_adstash's indices once, into Kafka or a store."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import click

from jobledger.commands.options import PATH, config_option
from jobledger.progress import Update, is_on_a_terminal, progress
from jobledger.settings.sections import Settings
from jobledger.summary import print_database_summary, print_what_was_read, print_what_was_sent
from jobledger.wiring.pipes import as_plain_file, with_pipe_names
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, choose_store, name_of_search, open_store, say_store
from jobledger_consumers.amounts import counted
from jobledger_consumers.indexer.store_sink import StoreSink
from jobledger_consumers.maintenance.backup import is_backup, restore
from jobledger_consumers.maintenance.moving_in.comparison import Comparison
from jobledger_consumers.stores.policies import log_policy_warning
from jobledger_consumers.stores.protocols import Store
from jobledger_producers.files.opening import open_file
from jobledger_producers.htcondor.history.ad_events import log_passed_over
from jobledger_producers.kind import FileFormat, SourceKind
from jobledger_producers.pipeline.read_once import read_once
from jobledger_producers.recognition import find_inputs, kinds_of
from jobledger_producers.source import Sink, Source, SourceStats
from jobledger_runtime.errors import InputError, SettingsError
from jobledger_runtime.service.logs import printable
from jobledger_runtime.timezones import zone_named

_log = logging.getLogger(__name__)

_LINES_PER_UPDATE = 1000
_CONSUMER_SECONDS = 60


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=PATH)
@click.option("--db", type=PATH, metavar="FILE", help="Write everything to this SQLite file.")
@click.option("--adstash", metavar="PATTERN", help="Read these indices of condor_adstash, such as 'htcondor-*'.")
@click.option("--adstash-url", metavar="URL", help="Their server: by default that of [adstash], else [elasticsearch].")
@click.option("--again", is_flag=True, help="With --adstash, also read what an earlier run has read.")
@config_option
def ingest(
    paths: tuple[Path, ...],
    db: Path | None,
    adstash: str | None,
    adstash_url: str | None,
    config: Path | None,
    *,
    again: bool,
) -> int:
    """Read files or folders once, then print a summary.

    It takes a job_queue.log, with the rotated generations beside it; history and epoch history; the output of
    condor_history -long or -json; elasticdump's dumps of condor_adstash's indices; job event logs; DAG files; OpenPBS
    accounting files and the hook's spool; and the backups of `export all`. It tells each file's format by its content,
    and unpacks gzip, bzip2 and xz. A PATH of - is standard input. Reading something again changes nothing. Give a
    schedd's files together, because a DAG's node is linked only if its DAGMan job is read in the same call.

    A folder is searched in depth, except below a spool, whose subfolders hold users' files. Event logs and DAGs in a
    folder count only if it has no queue log or history. The files that are passed over are named on standard error.

    Without --db, event logs and DAGs go to jobledger.db in this folder. The rest goes to Kafka or Elasticsearch if one
    is configured, else to jobledger.db too.

    A backup brings its policy and closed months. A store that has another policy keeps it, and one whose closed months
    contradict the backup's refuses it.

    A damaged line or file does not stop the rest from being read, but it makes the exit status 1.

    With --adstash it reads indices in place of files, and only reads them. It takes schedd history and epoch history,
    and passes over startd history and transfers. It remembers each day that it has read, in the store or, for Kafka, in
    state_dir, and a later run reads only the days that are new or have changed. Then it looks up every finished job in
    the store, and prints both sides' totals by month. The exit status is 1 if a job is missing, or if its wall or CPU
    time differs without a reason. Behind Kafka it waits for the consumers, until none has delivered for a minute.
    """
    if bool(paths) == bool(adstash):
        raise click.UsageError("Give either a PATH or --adstash.")
    if not adstash and (adstash_url or again):
        raise click.UsageError("--adstash-url and --again need --adstash.")
    settings = start_command(config)
    # A thread that writes to a search server waits this long behind the reading one, after each call on its socket.
    sys.setswitchinterval(0.001)
    if adstash:
        return 0 if _ingest_adstash(adstash, adstash_url, settings, db, again=again) else 1
    return 0 if ingest_paths(paths, settings, db) else 1


def _ingest_adstash(pattern: str, url: str | None, settings: Settings, db: Path | None, *, again: bool) -> bool:
    """Reads the indices and compares both sides. Returns whether all could be read, and agrees."""
    # Here, so that reading files does not load the search server's client.
    from jobledger.wiring.adstash import AdstashMove

    file = choose_store(settings, db, Use.SITE)
    with ExitStack() as cleanup:
        move = cleanup.enter_context(closing(AdstashMove(settings, pattern, url)))
        sink, store = _open_destination(settings, file, cleanup)
        used = file or (name_of_search(settings) if store else str(sink))
        with progress(f"Reading {pattern}") as update:
            move.read(sink, store, partial(_show_documents, update, move.documents), again=again)
        stats = move.reader.stats
        log_passed_over(move.reader.passed_over)
        single_runs = f" and {counted(stats.runs, 'run')}" if stats.runs else ""
        print(printable(f"Read {counted(stats.jobs, 'job')}{single_runs} from {move.indices}."))
        if move.documents_read_before:
            print(f"An earlier run has read {counted(move.documents_read_before, 'other document')}.")
        print_what_was_sent([stats], sink)
        patience = 0 if store else _CONSUMER_SECONDS
        if store is None and settings.elasticsearch:
            store = cleanup.enter_context(closing(open_store(settings, None, writable=True)))
        comparison = Comparison(store, zone_named(settings.timezone), patience)
        with progress("Comparing") as update:
            move.compare(comparison, partial(_show_documents, update, move.documents))
        print("", *map(printable, comparison.lines()), sep="\n", flush=True)
    if not comparison.has_passed:
        first = "If the consumers are behind, run this again later. Otherwise add" if patience else "Add"
        _log.error("The two sides differ. %s --again to read everything once more.", first)
    elif stats.is_whole:
        say_store(settings, db, used)
    return comparison.has_passed and stats.is_whole


def _show_documents(update: Update, total: int, done: int) -> None:
    update(counted(done, "document"), done, total)


def ingest_paths(paths: Sequence[Path], settings: Settings, db: Path | None) -> bool:
    """Restores the backups among the paths and reads the rest. Returns whether all of it could be read."""
    with ExitStack() as cleanup:
        files = [as_plain_file(path, cleanup) for path in paths]
        backups = [path for path in files if _is_backup(path)]
        inputs = find_inputs([path for path in files if path not in backups])
        context = settings.source_context()
        sources = {kind: kind.open_to_read(inputs, context) for kind in kinds_of(inputs)}
        # A site that has a schedd's own files would refuse its users' logs, which tell of the same jobs.
        uses = {Use.OWN if kind.reads_users_files else Use.SITE for kind in sources}
        file = _one_store(uses | {Use.SITE} if backups else uses, settings, db)
        for error in inputs.errors:
            _log.error("%s", error)
        complete = [_restore(path, settings, file) for path in backups]
        servers = [name_of_search(settings)] if backups else []
        if sources:
            sink, store = _open_destination(settings, file, cleanup)
            complete.append(_read_all(sources, sink, store))
            if file:
                print_database_summary(file)
            servers.append(name_of_search(settings) if store else str(sink))
    if inputs.errors or not all(complete):
        return False
    sys.stdout.flush()
    if complete:
        say_store(settings, db, file or " and ".join(dict.fromkeys(servers)))
    return True


def _one_store(uses: set[Use], settings: Settings, db: Path | None) -> Path | None:
    stores = {choose_store(settings, db, use) for use in uses}
    if len(stores) > 1:
        cause = "Event logs and DAGs go to jobledger.db, and the other files to the servers in the settings"
        raise SettingsError(cause, "Ingest each kind by itself, or give --db FILE.")
    return next(iter(stores), None)


def _is_backup(path: Path) -> bool:
    # Whatever is wrong with a file is reported when it is tried as another format.
    with suppress(OSError, InputError):
        if path.is_file():
            with open_file(path) as file:
                return is_backup(file.head(100))
    return False


def _restore(path: Path, settings: Settings, db: Path | None) -> bool:
    """Restores a backup straight into the store, even where there is Kafka, because it holds states and not events."""
    with closing(open_store(settings, db, writable=True)) as store, open_file(path) as file:
        store.require_undamaged()
        name = with_pipe_names(str(path))
        try:
            with progress(f"Restoring {Path(name).name}") as update:
                jobs = restore(name, _counting(file.lines(), update), store)
            print(printable(f"Restored {jobs:,} jobs from {name} into {store}."))
        except InputError as error:
            _log.error("%s", error)
            return False
        finally:
            store.refresh()
        log_policy_warning(store)
    return True


def _counting(lines: Iterable[bytes], update: Update) -> Iterator[bytes]:
    for number, line in enumerate(lines):
        if number % _LINES_PER_UPDATE == 0:
            update(counted(number, "line"))
        yield line


def _open_destination(settings: Settings, db: Path | None, cleanup: ExitStack) -> tuple[Sink, Store | None]:
    """Opens the sink, and the store behind it unless that is reached through Kafka."""
    if db is None and settings.kafka:
        # Kafka's client is loaded only where it is used.
        from jobledger_producers.pipeline.kafka_sink import KafkaSink
        from jobledger_runtime.kafka.topics import Topics

        Topics(settings.kafka).require(settings.kafka.events_topic, right="Write")
        return KafkaSink(settings.kafka, settings.kafka.events_topic), None
    store = cleanup.enter_context(closing(open_store(settings, db, writable=True)))
    store.require_reachable()
    store.require_undamaged()
    cleanup.callback(store.refresh)
    return cleanup.enter_context(closing(StoreSink(store))), store


def _read_all(
    sources: Mapping[SourceKind, Iterable[tuple[FileFormat, Source]]], sink: Sink, store: Store | None
) -> bool:
    """Reads every source and prints what it gave. Returns whether all of their input could be read."""
    by_format: dict[str, list[SourceStats]] = defaultdict(list)
    for kind, of_kind in sources.items():
        if kind.reads_users_files and store:
            # So that they are refused if the files before them were of the same schedd.
            store.refresh()
        for file_format, source in of_kind:
            by_format[file_format.name].append(_read(source, sink))
    print_what_was_read(by_format, sink)
    return all(stats.is_whole for of_format in by_format.values() for stats in of_format)


def _read(source: Source, sink: Sink) -> SourceStats:
    try:
        with closing(source), progress(Path(with_pipe_names(str(source))).name) as update:
            total = source.bytes_unread() if is_on_a_terminal() else None
            read_once(source, sink, lambda: update(counted(source.stats.jobs, "job"), source.bytes_read(), total))
    except InputError as error:
        source.stats.failed_files += 1
        _log.error("%s", error)
    return source.stats
