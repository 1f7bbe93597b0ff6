"""From settings to sources."""

from pathlib import Path

from jobledger.settings import Settings
from jobledger_producers.detect import find_inputs, require_queue_log
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles
from jobledger_producers.htcondor.schedd.location import queue_log_of
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_runtime.errors import SettingsError


def schedd_source(files: QueueLogFiles, settings: Settings) -> ScheddSource:
    return ScheddSource(files, settings.schedd.name, settings.labels, settings.attributes)


def configured_queue_log(settings: Settings) -> QueueLogFiles:
    return _to_follow(queue_log_of(settings.schedd))


def named_queue_logs(paths: tuple[Path, ...]) -> list[QueueLogFiles]:
    """A file may still be empty; in a folder there must be a log to find."""
    in_folders = find_inputs([path for path in paths if _is_folder(path)])
    if in_folders.errors:
        raise in_folders.errors[0]
    logs = [*in_folders.queue_logs, *(_to_follow(path) for path in paths if not _is_folder(path))]
    return list({log.current: log for log in logs}.values())


def refuse_one_name_for_many(logs: list[QueueLogFiles], settings: Settings) -> None:
    if settings.schedd.name and len(logs) > 1:
        raise SettingsError(
            f"[schedd] name would give {len(logs)} queue logs the same name, and their jobs could merge",
            "Read one at a time, or leave the name out.",
        )


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except PermissionError:
        return False


def _to_follow(path: Path) -> QueueLogFiles:
    require_queue_log(path)
    return QueueLogFiles(path.resolve())
