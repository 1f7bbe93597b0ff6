"""From settings to the sources that a service follows."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger_producers.catalog import (
    Format,
    Inputs,
    find_inputs,
    format_to_follow,
    pbs_format_to_follow,
    without_files_of_dags,
)
from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.dagman.names import whole_path
from jobledger_producers.htcondor.dagman.source import DagSource
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.history.source import HistorySource, history_files
from jobledger_producers.htcondor.location import history_of, queue_log_of
from jobledger_producers.htcondor.schedd.generations import QueueLogFiles
from jobledger_producers.htcondor.schedd.source import ScheddSource
from jobledger_producers.openpbs.checks import ACCESS_REMEDY
from jobledger_producers.openpbs.jobs.describe import Describer
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_producers.openpbs.source import OpenPbsSource
from jobledger_producers.source import LiveSource
from jobledger_runtime.errors import InputError, SettingsError
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.shutdown import StopRequest

_QUEUE_LOG_NAME = "job_queue.log"
_EMPTY_FILE = OutageLog("the first event")


def configured_schedd(settings: Settings) -> ScheddSource:
    path = queue_log_of(settings.schedd)
    if (kind := format_to_follow(path)) in (Format.EVENT_LOG, Format.DAG):
        what = "a DAG file" if kind is Format.DAG else "an event log"
        raise InputError(f"{path} is {what}, not a queue log", "Follow it with `jobledger produce eventlog`.")
    if kind in (Format.PBS_ACCOUNTING, Format.PBS_SPOOL):
        raise InputError(f"{path} is a file of OpenPBS", "Follow it with `jobledger produce openpbs`.")
    log = QueueLogFiles(path.resolve())
    return _schedd_source(log, settings, configured_history(settings, log.current))


def configured_history(settings: Settings, queue_log: Path) -> Path:
    return history_of(settings.schedd, queue_log, ask_htcondor=settings.schedd.queue_log is None)


def open_history(paths: Sequence[Path], settings: Settings) -> HistorySource:
    """Opens the history in those files and folders, or this host's if none is given."""
    if not paths:
        current = settings.schedd.history or configured_history(settings, queue_log_of(settings.schedd))
        paths = history_files(current) or [current]
    inputs = find_inputs(paths)
    if inputs.errors:
        raise inputs.errors[0]
    if not inputs.ad_files:
        raise InputError(f"There is no history in {paths[0]}", "Give the schedd's history files, or their folder.")
    return HistorySource(inputs.ad_files, settings.schedd.name, settings.labels, settings.attributes)


def event_logs(paths: Sequence[Path], settings: Settings) -> list[EventLogSource | DagSource]:
    """The logs and DAGs named, else those configured, else this host's global one."""
    paths = paths or settings.eventlog.paths
    if not paths:
        if (configured := bindings.schedd_setting("EVENT_LOG")) is None:
            raise SettingsError("No event log is named", "Give its path, or set [eventlog] paths.")
        paths = [Path(configured)]
    inputs = _to_follow(paths, Format.EVENT_LOG)
    if inputs.queue_logs:
        raise InputError(f"{inputs.queue_logs[0]} is a queue log", "Follow it with `jobledger produce schedd`.")
    return _users_sources(inputs, settings)


def configured_openpbs(settings: Settings) -> OpenPbsSource:
    pbs = settings.openpbs or OpenPbsSettings()
    accounting, spool = pbs.places()
    if not (accounting or spool):
        raise SettingsError("This host has no OpenPBS server", "Set [openpbs] accounting, spool or both.")
    if accounting and not os.access(accounting, os.R_OK):
        raise InputError(f"The accounting log {accounting} is missing, or closed to this account", ACCESS_REMEDY)
    if spool and not os.access(spool, os.F_OK):
        logging.getLogger(__name__).warning("The spool %s does not exist yet; see `jobledger hook openpbs`", spool)
    places = accounting and accounting.resolve(), spool and spool.resolve()
    return OpenPbsSource(*places, pbs_describer(settings), pbs.wait_seconds, cleans_spool=True)


def pbs_describer(settings: Settings) -> Describer:
    return Describer(settings.openpbs.name if settings.openpbs else None, settings.labels, settings.attributes.drop)


def named_sources(paths: Sequence[Path], settings: Settings, stop: StopRequest) -> Sequence[LiveSource]:
    lone = paths[0] if len(paths) == 1 and not paths[0].name.startswith(_QUEUE_LOG_NAME) else None
    while lone and not stop and not _is_folder(lone) and format_to_follow(lone) is None:
        _EMPTY_FILE.report(f"{lone} is still empty")
        stop.sleep(0.2)
    kinds = {path: pbs_format_to_follow(path) for path in without_files_of_dags(paths)}
    if Format.PBS_ACCOUNTING in kinds.values():
        # The hook has written nothing yet.
        empty = [path for path, kind in kinds.items() if kind is None and _is_folder(path) and not any(path.iterdir())]
        kinds |= dict.fromkeys(empty, Format.PBS_SPOOL)
    of_htcondor = [path for path, kind in kinds.items() if kind is None]
    return [*_named_openpbs(kinds, settings), *(_named_htcondor(of_htcondor, settings) if of_htcondor else ())]


def _named_openpbs(kinds: dict[Path, Format | None], settings: Settings) -> list[OpenPbsSource]:
    """A spool that is only named is not cleaned: it may be a producer's."""
    logs, spools = (
        list(dict.fromkeys(path.resolve() for path, kind in kinds.items() if kind is wanted))
        for wanted in (Format.PBS_ACCOUNTING, Format.PBS_SPOOL)
    )
    if len(logs) > 1 or len(spools) > 1:
        raise SettingsError(
            "Only one accounting log and one spool can be followed", "Give the folder, not each day's file."
        )
    if not (logs or spools):
        return []
    wait_seconds = (settings.openpbs or OpenPbsSettings()).wait_seconds
    return [OpenPbsSource(next(iter(logs), None), next(iter(spools), None), pbs_describer(settings), wait_seconds)]


def _named_htcondor(paths: Sequence[Path], settings: Settings) -> Sequence[LiveSource]:
    inputs = _to_follow(paths, None)
    of_users = inputs.event_logs or inputs.dags
    if of_users and inputs.queue_logs:
        raise SettingsError("A queue log and an event log could count one job twice", "Follow one kind or the other.")
    if of_users:
        return _users_sources(inputs, settings)
    refuse_one_name_for_many(len(inputs.queue_logs), settings)
    return [
        _schedd_source(log, settings, history_of(settings.schedd, log.current, ask_htcondor=False))
        for log in inputs.queue_logs
    ]


def _users_sources(inputs: Inputs, settings: Settings) -> list[EventLogSource | DagSource]:
    common = settings.schedd.name, settings.labels, settings.attributes
    return [
        *(DagSource(path, *common) for path in inputs.dags),
        *(EventLogSource(path, *common) for path in inputs.event_logs),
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


def _to_follow(paths: Sequence[Path], if_empty: Format | None) -> Inputs:
    queue_logs: dict[Path, QueueLogFiles] = {}
    user_logs: dict[Path, None] = {}
    dags: dict[Path, None] = {}
    for path in without_files_of_dags(paths):
        if _is_folder(path):
            found = find_inputs([path])
            if found.errors:
                raise found.errors[0]
            if days := found.pbs_accounting or found.pbs_spool:
                raise InputError(f"{path} holds files of OpenPBS", f"Give `jobledger run` the folder {days[0].parent}.")
            if not (found.queue_logs or found.event_logs or found.dags):
                raise InputError(f"There is no log in {path} to follow", "Load history with `jobledger ingest`.")
            queue_logs |= {log.current: log for log in found.queue_logs}
            user_logs |= dict.fromkeys(found.event_logs)
            dags |= dict.fromkeys(found.dags)
            continue
        by_name = Format.QUEUE_LOG if path.name.startswith(_QUEUE_LOG_NAME) else Format.EVENT_LOG
        kind = format_to_follow(path) or (Format.DAG if path.suffix == ".dag" else if_empty or by_name)
        if kind in (Format.PBS_ACCOUNTING, Format.PBS_SPOOL):
            raise InputError(f"{path} is a file of OpenPBS", "Follow it with `jobledger produce openpbs`.")
        if kind is Format.QUEUE_LOG:
            queue_logs[path.resolve()] = QueueLogFiles(path.resolve())
        elif kind is Format.DAG:
            dags[whole_path(path)] = None
        else:
            user_logs[path.resolve()] = None
    inputs = Inputs(queue_logs=list(queue_logs.values()), event_logs=list(user_logs), dags=list(dags))
    inputs.leave_out_what_dags_cover()
    return inputs


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path's own raises if a folder above is closed to us)
