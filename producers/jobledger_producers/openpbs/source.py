"""Reads an OpenPBS server as a Source: its accounting log, the hook's spool, or both."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_producers.openpbs.accounting.records import first_stamp, split_records
from jobledger_producers.openpbs.accounting.tracker import AccountingState, AccountingTracker
from jobledger_producers.openpbs.day_files import ACCOUNTING_FILE, DayFilePosition, DayFiles, Folder, head_of
from jobledger_producers.openpbs.hook.spool import SPOOL_FILE, SpoolTracker, split_lines
from jobledger_producers.openpbs.jobs.describe import SYSTEM, Describer
from jobledger_producers.openpbs.jobs.pairing import PendingReport, ReportPairer
from jobledger_producers.openpbs.jobs.reports import JobChange, JobReport, ReportRank
from jobledger_producers.openpbs.jobs.values import number
from jobledger_producers.source import SourceStats, decode_checkpoint
from jobledger_runtime.errors import InputError
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.events import NEWS_SECONDS, Event, Gap, Heartbeat, Position, Run

_log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 3
_LOG, _HOOK = "accounting_log", "jobobit_hook"
_EARLIER_DAYS_READ = 31
_MAX_DEFERRED = 50_000
_BATCH = 2000
# An end can be reported twice, as by an abort and then an E, but not this many ends apart.
_ENDS_REMEMBERED = 10_000
_PREVIEW_BYTES = 64 * 1024


class _PbsCheckpoint(Struct):
    """What is saved, as JSON. The names of the fields must not change."""

    version: int
    scheduler: str | None
    # By the path that each is of, and with the time of its latest report.
    places: dict[str, tuple[DayFilePosition, int]]
    log: AccountingState
    requeued: dict[str, tuple[Run, ...]]
    waiting: dict[str, PendingReport]


@dataclass
class _Input:
    """The accounting log or the spool: its files, what makes reports of them, and the time of its latest report."""

    name: str
    files: DayFiles[Any]
    observe: Callable[[Any], list[JobReport]]
    latest: int = 0
    is_read: bool = False


class _JobCounter:
    """Tells a job's first report from its later ones, in memory that does not grow with the log."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._ended: set[int] = set()
        self._ended_before: set[int] = set()

    def is_new(self, report: JobReport) -> bool:
        key = hash(report.key)
        is_known = key in self._open or key in self._ended or key in self._ended_before
        if report.change is JobChange.ENDED:
            self._open.discard(key)
            self._ended.add(key)
            if len(self._ended) > _ENDS_REMEMBERED:
                self._ended_before, self._ended = self._ended, set()
        else:
            self._open.add(key)
        return not is_known


class OpenPbsSource:
    """The LiveSource of one server."""

    def __init__(
        self,
        accounting: Path | Sequence[Path] | None,
        spool: Path | Sequence[Path] | None,
        describer: Describer,
        wait_seconds: float = 0,
        *,
        cleans_spool: bool = False,
    ) -> None:
        """A path is followed, and need not exist yet. A list of files is read once."""
        self.stats = SourceStats()
        self._describer = describer
        self._once = not isinstance(accounting or spool, Path)
        self._inputs: list[_Input] = []
        self._log_tracker = AccountingTracker(self.stats)
        self._spool_tracker = SpoolTracker(self.stats)
        if accounting:
            days = Folder(accounting, ACCOUNTING_FILE) if isinstance(accounting, Path) else self._prepare(accounting)
            records = DayFiles(days, self._log_tracker.split, self.stats, days_go_back=True)
            self._inputs.append(_Input(_LOG, records, self._log_tracker.observe))
        if spool:
            days = Folder(spool, SPOOL_FILE) if isinstance(spool, Path) else sorted(spool)
            self._inputs.append(_Input(_HOOK, DayFiles(days, split_lines, self.stats), self._spool_tracker.observe))
        self._pairer = ReportPairer(wait_seconds)
        self._spool_to_clean = self._inputs[-1].files if spool and cleans_spool else None
        self._cleaning_outage = OutageLog("the spool's cleaning")
        self._deferred: dict[str, list[PendingReport]] = {}
        self._counter = _JobCounter()
        self._saved_day = ""
        self._has_changed = False

    def __str__(self) -> str:
        return " and ".join(str(each.files) for each in self._inputs)

    def read(self) -> Sequence[Event] | None:
        now = time.time()
        ready: list[PendingReport] = []
        gaps: list[Event] = []
        # The one that is further behind first, so that the two reports of a run come close together.
        for each in sorted(self._inputs, key=lambda each: each.latest):
            before, since = self._bytes_taken(), each.latest
            pieces = each.files.read()
            each.is_read = pieces is None
            offered = [PendingReport(report, each.name, now, before) for report in self._reports(each, pieces or ())]
            ready += chain.from_iterable(map(self._pairer.offer, offered)) if len(self._inputs) == 2 else offered
            if each.files.missed_day:
                gaps.append(self._gap(each, since, now))
            if pieces is not None:
                break
        ready += self._pairer.overdue(now, {each.name: each.latest for each in self._inputs if not each.is_read})
        if self._once:
            ready = self._without_superseded(ready, now)
        if not (ready or gaps) and all(each.is_read for each in self._inputs):
            return None
        self._has_changed = True
        return [*self._events(ready, now), *gaps]

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, _PbsCheckpoint, CHECKPOINT_VERSION)
        self._describer.remember_scheduler(saved.scheduler)
        for each in self._inputs:
            each.files.position, each.latest = saved.places.get(str(each.files), (DayFilePosition(), 0))
            if each.name == _LOG and each.files.position.day:
                self._log_tracker.restore(saved.log)
                self.stats.note_time(each.latest, time.time())
        self._spool_tracker.requeued = saved.requeued
        self._pairer.waiting = saved.waiting
        for waiting in saved.waiting.values():
            waiting.bytes_before = 0

    def checkpoint(self) -> bytes | None:
        if not self._has_changed:
            return None
        self._has_changed = False
        self._saved_day = self._spool_to_clean.position.day if self._spool_to_clean else ""
        places = {str(each.files): (each.files.position, each.latest) for each in self._inputs}
        remembered = self._log_tracker.state, self._spool_tracker.requeued, self._pairer.waiting
        return msgspec.json.encode(_PbsCheckpoint(CHECKPOINT_VERSION, self._describer.scheduler, places, *remembered))

    def remove_read_input(self) -> None:
        if self._spool_to_clean is None:
            return
        try:
            for day, path in self._spool_to_clean.files().items():
                if day < self._saved_day:
                    path.unlink(missing_ok=True)
        except OSError as error:
            cause = f"Cannot clean {self._spool_to_clean}: {error.strerror}"
            self._cleaning_outage.report(f"{cause}. Let this account write in that folder, or it will fill up.")
        else:
            self._cleaning_outage.clear()

    def heartbeat(self, now: float) -> Heartbeat | None:
        scheduler, first = self._describer.scheduler, self._inputs[0]
        starts = (number(job.fields, "stime") for job in self._log_tracker.state.jobs.values() if job.running)
        oldest = min(filter(None, starts), default=None)
        position = Position(first.name, 0, first.latest)
        return Heartbeat(SYSTEM, scheduler, now, position, oldest_start_time=oldest) if scheduler else None

    def bytes_read(self) -> int:
        return min((each.bytes_before for each in self._pairer.waiting.values()), default=self._bytes_taken())

    def bytes_unread(self) -> int:
        return sum(each.files.bytes_unread() for each in self._inputs) + self._bytes_taken() - self.bytes_read()

    def close(self) -> None:
        for each in self._inputs:
            each.files.close()

    def _prepare(self, paths: Sequence[Path]) -> list[Path]:
        """Gets ready to read these accounting files once, and returns them in order."""
        # By name if the names are days, since a wrong clock may have dated a file's first record.
        are_days = all(ACCOUNTING_FILE.fullmatch(path.name) for path in paths)
        ordered = sorted(paths, key=lambda path: int(path.name[:8]) if are_days else first_stamp(head_of(path)) or 0)
        self._log_tracker.restore(_state_before(ordered[0]))
        if len(ordered) > 1:
            # So that a job has its whole id even if a copy with shortened ids is read before the log itself.
            for path in ordered:
                with suppress(InputError):
                    records, _ = split_records({}, head_of(path)[:_PREVIEW_BYTES], at_end=True, complete=True)
                    self._log_tracker.job_ids.preview(records)
        return ordered

    def _bytes_taken(self) -> int:
        return sum(each.files.bytes_read for each in self._inputs)

    def _reports(self, source: _Input, pieces: Iterable[object]) -> list[JobReport]:
        reports: list[JobReport] = []
        for piece in pieces:
            try:
                reports += source.observe(piece)
            except InputError:
                raise
            except Exception as error:
                self.stats.note_failed_job(f"in {source.files}", error)
        source.latest = reports[-1].time if reports else source.latest
        return reports

    def _without_superseded(self, ready: list[PendingReport], now: float) -> list[PendingReport]:
        """Leaves out old reports that their run's end repeats. The past is not announced, so a job is written once."""
        kept = []
        for each in ready:
            report = each.report
            if report.time >= now - NEWS_SECONDS:
                kept += [*self._deferred.pop(report.key, ()), each]
            elif report.change in (JobChange.REQUEUED, JobChange.ENDED):
                kept += [other for other in self._deferred.pop(report.key, ()) if self._adds_to(other.report, report)]
                kept.append(each)
            else:
                self._deferred.setdefault(report.key, []).append(each)
        # What is left at the end is still queued or running.
        is_read = all(each.is_read for each in self._inputs)
        for key in list(islice(self._deferred, _BATCH if is_read or len(self._deferred) > _MAX_DEFERRED else 0)):
            kept += self._deferred.pop(key)
        return kept

    def _adds_to(self, earlier: JobReport, end: JobReport) -> bool:
        if "stime" not in earlier.fields:
            return False
        is_same_run = earlier.fields["stime"] == end.fields.get("stime")
        # The store may have this end already, from a reading that lacked the exclusive start or the release.
        if not is_same_run or earlier.rank is not ReportRank.START:
            return True
        return self._describer.attribution(earlier.fields) != self._describer.attribution(end.fields)

    def _events(self, ready: list[PendingReport], now: float) -> list[Event]:
        events: list[Event] = []
        for each in ready:
            report = each.report
            if self._once:
                self.stats.jobs += self._counter.is_new(report)
            is_past = self._once and report.time < now - NEWS_SECONDS
            try:
                events += self._describer.events(report, each.source, now, only_the_end=is_past)
            except Exception as error:
                self.stats.note_failed_job(report.id, error)
        return events

    def _gap(self, source: _Input, since: int, now: float) -> Gap:
        day = source.files.missed_day
        source.files.missed_day = None
        self.stats.gaps += 1
        _log.warning("The file of %s in %s went before it was read to its end; jobs may be missing", day, source.files)
        scheduler = self._describer.scheduler
        return Gap(f"{scheduler}#{source.name}#{day}#{since}", "log_rotated", int(now), since or None, scheduler)


def _state_before(first: Path) -> AccountingState:
    """Reads the days before this file, since someone who loads one day at a time expects their jobs to be closed."""
    tracker = AccountingTracker(SourceStats())
    if (own := ACCOUNTING_FILE.fullmatch(first.name)) and os.access(first.parent, os.R_OK):
        beside = Folder(first.parent, ACCOUNTING_FILE).files()
        if earlier := [path for day, path in beside.items() if day < own[1]]:
            files = DayFiles(earlier[-_EARLIER_DAYS_READ:], tracker.split, SourceStats())
            for record in chain.from_iterable(iter(files.read, None)):
                tracker.observe(record)
    return tracker.state
