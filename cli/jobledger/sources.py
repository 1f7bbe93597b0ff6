"""From settings to the sources that a service follows."""

import os
from functools import partial
from pathlib import Path

from jobledger.settings import Settings
from jobledger_producers.detect import find_inputs, require_queue_log
from jobledger_producers.htcondor.history.source import history_files
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles
from jobledger_producers.htcondor.schedd.location import history_of, queue_log_of
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_runtime.errors import InputError, SettingsError


def configured_schedd(settings: Settings) -> ScheddSource:
    log = _to_follow(queue_log_of(settings.schedd))
    return _schedd_source(log, settings, configured_history(settings, log.current))


def configured_history(settings: Settings, queue_log: Path) -> Path:
    return history_of(settings.schedd, queue_log, ask_htcondor=settings.schedd.queue_log is None)


def named_schedds(paths: tuple[Path, ...], settings: Settings) -> list[ScheddSource]:
    found = {log.current: log for path in paths for log in _queue_logs_at(path)}
    refuse_one_name_for_many(len(found), settings)
    return [
        _schedd_source(log, settings, history_of(settings.schedd, log.current, ask_htcondor=False))
        for log in found.values()
    ]


def _schedd_source(log: QueueLogFiles, settings: Settings, history: Path) -> ScheddSource:
    schedd, files = settings.schedd, partial(history_files, history)
    return ScheddSource(log, schedd.name, settings.labels, settings.attributes, files, schedd.resync_seconds)


def refuse_one_name_for_many(queue_logs: int, settings: Settings) -> None:
    if settings.schedd.name and queue_logs > 1:
        raise SettingsError(
            f"[schedd] name would give {queue_logs} queue logs the same name, and their jobs could merge",
            "Read one at a time, or leave the name out.",
        )


def _queue_logs_at(path: Path) -> list[QueueLogFiles]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path's own raises if a folder above is closed to us)
        return [_to_follow(path)]
    inputs = find_inputs([path])
    if inputs.errors:
        raise inputs.errors[0]
    if not inputs.queue_logs:
        raise InputError(f"There is no queue log in {path} to follow", "Load history with `jobledger ingest`.")
    return inputs.queue_logs


def _to_follow(path: Path) -> QueueLogFiles:
    require_queue_log(path)
    return QueueLogFiles(path.resolve())
