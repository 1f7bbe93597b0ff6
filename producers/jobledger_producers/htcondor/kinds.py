"""HTCondor's two kinds of source of jobs: a schedd's own files, and users' event logs and DAGs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path

from jobledger_producers.files.paths import without_archive_suffix
from jobledger_producers.htcondor import bindings, checks
from jobledger_producers.htcondor.dagman.source import READING_ONCE, DagSource
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.history.source import HistorySource, history_files
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.location import has_daemon, history_of, queue_log_of
from jobledger_producers.htcondor.recognition import ADS, DAG, EVENT_LOG, QUEUE_LOG, HTCondorRecogniser
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles, current_log_of
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.htcondor.settings import AttributeSettings, EventLogSettings, ScheddSettings
from jobledger_producers.kind import FileFormat, Inputs, NamedChecks, OpenPaths, SourceContext, SourceKind
from jobledger_producers.source import LiveSource, Source
from jobledger_runtime.checks.files import may_exist
from jobledger_runtime.errors import InputError, SettingsError

_log = logging.getLogger(__name__)


class ScheddKind(HTCondorRecogniser, SourceKind):
    """A schedd's queue log and its history. It recognises the files of the next kind too."""

    name = "schedd"
    settings = ScheddSettings
    metrics_port = 9711
    produce_help = """Follow a schedd's job_queue.log.

    Run it on the schedd's host, as the account that owns the log. It follows [schedd] queue_log, or else HTCondor's
    JOB_QUEUE_LOG. It only reads, and after a restart it goes on where it stopped.
    """
    doctor_title = "The schedd's producer"
    files_help = "a job_queue.log, history, condor_history's -long or -json output"

    def open_to_read(self, inputs: Inputs, context: SourceContext) -> Iterator[tuple[FileFormat, Source]]:
        logs = _group_generations(inputs.of(QUEUE_LOG), inputs.refused)
        # This method is no generator, so that it refuses before `ingest` has opened a store.
        _refuse_one_name_for_many(logs, context)
        return _queue_logs_then_history(logs, inputs.of(ADS), context)

    def open_to_follow(self, inputs: Inputs, context: SourceContext) -> Sequence[LiveSource]:
        if inputs.of(EVENT_LOG) or inputs.of(DAG):
            cause = "A queue log and an event log could count one job twice"
            raise SettingsError(cause, "Follow one kind or the other.")
        in_folders = _group_generations([path for path in inputs.of(QUEUE_LOG) if path not in inputs.named], [])
        logs = [log for log in in_folders if log.current not in inputs.named]
        logs += [QueueLogFiles(path) for path in inputs.of(QUEUE_LOG) if path in inputs.named]
        _refuse_one_name_for_many(logs, context)
        schedd = context.section(ScheddSettings)
        return [_live_source(log, history_of(schedd, log.current, ask_htcondor=False), context) for log in logs]

    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        path = queue_log_of(context.section(ScheddSettings))
        found = context.format_to_follow(path)
        if found and found is not QUEUE_LOG:
            raise found.wrong_producer(path)
        log = QueueLogFiles(path.resolve())
        return {self.name: _live_source(log, _configured_history(log.current, context), context)}

    def open_for_run(self, context: SourceContext, open_paths: OpenPaths) -> Sequence[LiveSource]:
        # Event logs tell of the same jobs.
        return [] if context.section(EventLogSettings).paths else super().open_for_run(context, open_paths)

    def is_configured(self, context: SourceContext) -> bool:
        return context.section(ScheddSettings).queue_log is not None

    def is_on_this_host(self, context: SourceContext) -> bool:
        configured = context.section(ScheddSettings).queue_log
        if context.section(EventLogSettings).paths and not configured:
            # Whoever follows event logs may have no right to the queue log.
            return False
        queue_log = configured or bindings.schedd_setting("JOB_QUEUE_LOG")
        return self.has_daemon_here() or bool(queue_log and may_exist(Path(queue_log)))

    def has_daemon_here(self) -> bool:
        return has_daemon("SCHEDD")

    def checks(self, context: SourceContext) -> NamedChecks:
        schedd = context.section(ScheddSettings)
        queue_log = queue_log_of(schedd)
        history = _configured_history(queue_log, context)
        scores, prices_gpu_types = context.score_attributes, context.prices_gpu_types
        resyncs = schedd.resync_seconds > 0
        yield str(queue_log), partial(checks.check_queue_log, queue_log, context)
        yield str(history), partial(checks.check_history, history)
        yield "the settings", partial(checks.check_machine_attributes_are_sent, context)
        check = partial(checks.check_configuration, resyncs=resyncs, prices_gpu_types=prices_gpu_types)
        yield "HTCondor's configuration", partial(check, queue_log, scores)


class EventLogKind(SourceKind):
    """Job event logs and DAG files, which users can read with no privilege."""

    name = "eventlog"
    settings = EventLogSettings
    metrics_port = 9713
    produce_help = """Follow job event logs, which needs no privilege.

    With no PATH it follows [eventlog] paths, or else this host's EVENT_LOG. It is for a schedd whose queue log the site
    does not follow. For your own jobs, use `jobledger run`.
    """
    doctor_title = "Event logs"
    files_help = "an event log, a DAG file"
    reads_users_files = True
    produce_takes_paths = True
    state_files = "eventlog-*"

    def open_to_read(self, inputs: Inputs, context: SourceContext) -> Iterator[tuple[FileFormat, Source]]:
        for dag in inputs.of(DAG):
            yield DAG, DagSource(dag, *_job_settings(context), READING_ONCE)
        for log in inputs.of(EVENT_LOG):
            yield EVENT_LOG, EventLogSource(log, *_job_settings(context))

    def open_to_follow(self, inputs: Inputs, context: SourceContext) -> Sequence[LiveSource]:
        return [
            *(DagSource(dag, *_job_settings(context)) for dag in inputs.of(DAG)),
            *(EventLogSource(log, *_job_settings(context)) for log in inputs.of(EVENT_LOG)),
        ]

    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        inputs = context.inputs_to_follow(paths or _configured_event_logs(context))
        for path, found in inputs.formats.items():
            if found.kind != self.name:
                raise found.wrong_producer(path)
        sources = self.open_to_follow(inputs, context)
        if paths:
            # Only the consumer can tell, and it has no way to answer.
            _log.warning(
                "If the site has this schedd's queue log or history, these events become dead letters. "
                "For your own jobs, use `jobledger run`."
            )
        return {f"eventlog-{sha256(str(source).encode()).hexdigest()[:16]}": source for source in sources}

    def open_for_run(self, context: SourceContext, open_paths: OpenPaths) -> Sequence[LiveSource]:
        return open_paths(context.section(EventLogSettings).paths)

    def is_configured(self, context: SourceContext) -> bool:
        return bool(context.section(EventLogSettings).paths)

    def is_on_this_host(self, context: SourceContext) -> bool:
        return any(map(may_exist, context.section(EventLogSettings).paths))

    def checks(self, context: SourceContext) -> NamedChecks:
        for path in _configured_event_logs(context):
            yield str(path), partial(checks.check_event_log, path, context)


def open_history(paths: Sequence[Path], context: SourceContext) -> HistorySource:
    """Opens the history in those files and folders, or this host's if none is given."""
    if not paths:
        schedd = context.section(ScheddSettings)
        current = schedd.history or _configured_history(queue_log_of(schedd), context)
        paths = history_files(current) or [current]
    inputs = context.find_inputs(paths)
    if inputs.errors:
        raise inputs.errors[0]
    if not inputs.of(ADS):
        raise InputError(f"There is no history in {paths[0]}", "Give the schedd's history files, or their folder.")
    return HistorySource(inputs.of(ADS), *_job_settings(context))


def _job_settings(context: SourceContext) -> tuple[str | None, Sequence[str], AttributeSettings]:
    """The arguments that each of HTCondor's sources takes after its files."""
    return context.section(ScheddSettings).name, context.labels, context.section(AttributeSettings)


def _group_generations(files: list[Path], refused: list[Path]) -> list[QueueLogFiles]:
    """Groups the generations of each queue log, so that they are read together and in order."""
    generations: dict[Path, list[Path]] = {}
    for file in sorted(files):
        generations.setdefault(current_log_of(file), []).append(file)
    logs = []
    for name, of_one_log in generations.items():
        current = next((file for file in of_one_log if without_archive_suffix(file) == name), None)
        logs.append(QueueLogFiles(current, refused=refused) if current else QueueLogFiles(name, only=of_one_log))
    return logs


def _refuse_one_name_for_many(logs: Sequence[QueueLogFiles], context: SourceContext) -> None:
    if context.section(ScheddSettings).name and len(logs) > 1:
        raise SettingsError(
            f"[schedd] name would give {len(logs)} queue logs the same name, and their jobs could merge",
            "Read one at a time, or leave the name out.",
        )


def _queue_logs_then_history(
    logs: list[QueueLogFiles], ad_files: list[Path], context: SourceContext
) -> Iterator[tuple[FileFormat, Source]]:
    """History comes last, so that it can use what the queue logs have shown of its jobs."""
    known: list[KnownJob] = []
    rescues = Rescues()
    for log in logs:
        # Over a gap, only history that was given is read.
        beside = history_files(log.current.with_name("history"))
        source = ScheddSource(log, *_job_settings(context), beside.copy if set(beside) <= set(ad_files) else tuple)
        yield QUEUE_LOG, source
        if source.ends_in_transaction:
            _log.warning("%s ends inside a transaction, which counts once the schedd has finished it", source)
        if ad_files:
            known += source.known_jobs()
        rescues.add(source.rescues)
    if ad_files:
        yield ADS, HistorySource(ad_files, *_job_settings(context), known, rescues)


def _live_source(log: QueueLogFiles, history: Path, context: SourceContext) -> ScheddSource:
    resync_seconds = context.section(ScheddSettings).resync_seconds
    return ScheddSource(log, *_job_settings(context), partial(history_files, history), resync_seconds)


def _configured_history(queue_log: Path, context: SourceContext) -> Path:
    schedd = context.section(ScheddSettings)
    return history_of(schedd, queue_log, ask_htcondor=schedd.queue_log is None)


def _configured_event_logs(context: SourceContext) -> Sequence[Path]:
    if paths := context.section(EventLogSettings).paths:
        return paths
    if global_log := bindings.schedd_setting("EVENT_LOG"):
        return [Path(global_log)]
    raise SettingsError("No event log is named", "Set [eventlog] paths, or give the command a path to follow.")
