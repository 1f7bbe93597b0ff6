"""An OpenPBS server as a Source: its accounting log, the hook's spool, or both."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import Any, Generic

import msgspec
from msgspec import Struct

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.openpbs.accounting.records import first_stamp, split_records
from jobledger_producers.openpbs.accounting.tracker import LogMemory, LogTracker
from jobledger_producers.openpbs.day_files import (
    ACCOUNTING_FILE,
    DayFiles,
    Folder,
    Listed,
    Piece,
    Place,
    days_before,
    head_of,
)
from jobledger_producers.openpbs.hook.spool import SPOOL_FILE, SpoolTracker, split_lines
from jobledger_producers.openpbs.jobs.counting import CountedJobs
from jobledger_producers.openpbs.jobs.describe import SYSTEM, Describer
from jobledger_producers.openpbs.jobs.pairing import Pairing, Waiting
from jobledger_producers.openpbs.jobs.reports import Report, Step, Trust
from jobledger_producers.openpbs.jobs.spellings import Spellings
from jobledger_producers.openpbs.jobs.values import Value, number
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.events import NEWS_SECONDS, Event, Gap, Heartbeat, Position, Run

_log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 2
_LOG, _HOOK = "accounting_log", "jobobit_hook"
_DAYS_RECALLED = 31
_MAX_PUT_OFF = 50_000
_BATCH = 2000
_FORESEEN_BYTES = 64 * 1024
_ENDS_OF_RUNS = (Step.REQUEUED, Step.ENDED)


class _Checkpoint(Struct):
    version: int
    scheduler: str | None
    # By the path that each is of, and with the time of its latest report.
    places: dict[str, tuple[Place, int]]
    log: LogMemory
    requeued: dict[str, tuple[Run, ...]]
    waiting: dict[str, Waiting]


class _Input(Generic[Piece]):
    def __init__(self, name: str, files: DayFiles[Piece], observe: Callable[[Piece], list[Report]]) -> None:
        self.name = name
        self.files = files
        self.observe = observe
        self.latest = 0
        self.is_read = False


class OpenPbsSource:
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
        self._inputs: list[_Input[Any]] = []
        self._log_tracker, self._spool_tracker = LogTracker(self.stats), SpoolTracker(self.stats)
        if accounting:
            series: Folder | Listed
            if isinstance(accounting, Path):
                series = Folder(accounting, ACCOUNTING_FILE)
            else:
                series = Listed(ordered := _in_order(accounting))
                self._log_tracker.restore(_memory_before(ordered[0]))
                _foresee_ids(ordered, self._log_tracker.spellings)
            tracker = self._log_tracker
            files = DayFiles(series, tracker.split, self.stats, days_go_back=True)
            self._inputs.append(_Input(_LOG, files, tracker.observe))
        if spool:
            series = Folder(spool, SPOOL_FILE) if isinstance(spool, Path) else Listed(sorted(spool))
            self._inputs.append(_Input(_HOOK, DayFiles(series, split_lines, self.stats), self._spool_tracker.observe))
        self._pairing = Pairing(wait_seconds)
        self._pairs = len(self._inputs) == 2
        self._cleaned = self._inputs[-1].files if spool and cleans_spool else None
        self._cleaning_outage = OutageLog("the spool's cleaning")
        self._put_off: dict[tuple[str, Value], list[Waiting]] = {}
        self._counted = CountedJobs()
        self._saved_day = ""
        self._has_changed = False

    def __str__(self) -> str:
        return " and ".join(str(each.files) for each in self._inputs)

    def read(self) -> Sequence[Event] | None:
        now = time.time()
        ready: list[Waiting] = []
        gaps: list[Event] = []
        # The one that is further behind first, so that the two reports of a run come close together.
        for each in sorted(self._inputs, key=lambda each: each.latest):
            before, since = self._bytes_taken(), each.latest
            pieces = each.files.read()
            each.is_read = pieces is None
            offered = [Waiting(report, each.name, now, before) for report in self._reports(each, pieces or ())]
            ready += chain.from_iterable(map(self._pairing.offer, offered)) if self._pairs else offered
            if each.files.missed:
                gaps.append(self._gap(each, since, now))
            if pieces is not None:
                break
        if self._pairing.waiting:
            read_up_to = {each.name: inf if each.is_read else each.latest for each in self._inputs}
            ready += self._pairing.overdue(now, {_LOG: inf, _HOOK: inf} | read_up_to)
        if self._once:
            ready = self._without_passing_states(ready, now)
        if not (ready or gaps) and all(each.is_read for each in self._inputs):
            return None
        self._has_changed = True
        return [*self._events(ready, now), *gaps]

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, _Checkpoint, CHECKPOINT_VERSION)
        self._describer.remember_scheduler(saved.scheduler)
        for each in self._inputs:
            each.files.place, each.latest = saved.places.get(str(each.files), (Place(), 0))
            if each.name == _LOG and each.files.place.day:
                self._log_tracker.restore(saved.log)
                self.stats.note_time(each.latest, time.time())
        self._spool_tracker.requeued, self._pairing.waiting = saved.requeued, saved.waiting
        for waiting in saved.waiting.values():
            waiting.bytes_before = 0

    def checkpoint(self) -> bytes | None:
        if not self._has_changed:
            return None
        self._has_changed, self._saved_day = False, self._cleaned.place.day if self._cleaned else ""
        places = {str(each.files): (each.files.place, each.latest) for each in self._inputs}
        remembered = self._log_tracker.memory, self._spool_tracker.requeued, self._pairing.waiting
        return msgspec.json.encode(_Checkpoint(CHECKPOINT_VERSION, self._describer.scheduler, places, *remembered))

    def remove_read_input(self) -> None:
        if self._cleaned is None:
            return
        try:
            for day, path in self._cleaned.series.files().items():
                if day < self._saved_day:
                    path.unlink(missing_ok=True)
        except OSError as error:
            cause = f"Cannot clean {self._cleaned}: {error.strerror}"
            self._cleaning_outage.report(f"{cause}. Let this account write in that folder, or it will fill up.")
        else:
            self._cleaning_outage.clear()

    def heartbeat(self, now: float) -> Heartbeat | None:
        scheduler, first = self._describer.scheduler, self._inputs[0]
        starts = (number(job.fields, "stime") for job in self._log_tracker.memory.jobs.values() if job.running)
        oldest = min(filter(None, starts), default=None)
        position = Position(first.name, 0, first.latest)
        return Heartbeat(SYSTEM, scheduler, now, position, oldest_start_time=oldest) if scheduler else None

    def bytes_read(self) -> int:
        return min((each.bytes_before for each in self._pairing.waiting.values()), default=self._bytes_taken())

    def bytes_unread(self) -> int:
        return sum(each.files.bytes_unread() for each in self._inputs) + self._bytes_taken() - self.bytes_read()

    def close(self) -> None:
        for each in self._inputs:
            each.files.close()

    def _bytes_taken(self) -> int:
        return sum(each.files.bytes_read for each in self._inputs)

    def _reports(self, source: _Input[Piece], pieces: Iterable[Piece]) -> list[Report]:
        reports: list[Report] = []
        for piece in pieces:
            try:
                reports += source.observe(piece)
            except InputError:
                raise
            except Exception as error:
                self.stats.note_failed_job(f"in {source.files}", error)
        source.latest = reports[-1].time if reports else source.latest
        self.stats.note_time(self._log_tracker.latest_time, time.time())
        return reports

    def _without_passing_states(self, ready: list[Waiting], now: float) -> list[Waiting]:
        """A run's end says all that came before it, and the past is not announced; so a job is written only once."""
        kept, put_off, news_from = [], self._put_off, now - NEWS_SECONDS
        for each in ready:
            report = each.report
            key = report.id, report.fields["ctime"]
            if report.time >= news_from:
                kept += [*put_off.pop(key, ()), each]
            elif report.step in _ENDS_OF_RUNS:
                kept += [*(other for other in put_off.pop(key, ()) if self._tells_more(other.report, report)), each]
            else:
                put_off.setdefault(key, []).append(each)
        # What is left at the end is still queued or running.
        is_read = all(each.is_read for each in self._inputs)
        for key in list(islice(self._put_off, _BATCH if is_read or len(self._put_off) > _MAX_PUT_OFF else 0)):
            kept += self._put_off.pop(key)
        return kept

    def _tells_more(self, earlier: Report, end: Report) -> bool:
        if "stime" not in earlier.fields:
            return False
        is_same_run = earlier.fields["stime"] == end.fields.get("stime")
        # The store may have this end already, from a reading that lacked the exclusive start or the release.
        if not is_same_run or earlier.trust is not Trust.START:
            return True
        return self._describer.attribution(earlier.fields) != self._describer.attribution(end.fields)

    def _events(self, ready: list[Waiting], now: float) -> list[Event]:
        events: list[Event] = []
        for each in ready:
            report = each.report
            if self._once:
                self.stats.jobs += self._counted.is_new(report)
            is_past = self._once and report.time < now - NEWS_SECONDS
            try:
                events += self._describer.events(report, each.source, now, only_the_end=is_past)
            except Exception as error:
                self.stats.note_failed_job(report.id, error)
        return events

    def _gap(self, source: _Input[Any], since: int, now: float) -> Gap:
        day, source.files.missed = source.files.missed, None
        self.stats.gaps += 1
        _log.warning("The file of %s in %s went before it was read to its end; jobs may be missing", day, source.files)
        scheduler = self._describer.scheduler
        return Gap(f"{scheduler}#{source.name}#{day}#{since}", "log_rotated", int(now), since or None, scheduler)


def _in_order(paths: Sequence[Path]) -> list[Path]:
    """By their names if those are days, since a wrong clock may have dated a file's first record."""
    if all(ACCOUNTING_FILE.fullmatch(path.name) for path in paths):
        return sorted(paths, key=lambda path: path.name[:8])
    return sorted(paths, key=lambda path: first_stamp(head_of(path)) or 0)


def _foresee_ids(paths: Sequence[Path], spellings: Spellings) -> None:
    """So that a job has its whole id even if a copy with shortened ids is read before the log itself."""
    if len(paths) > 1:
        for path in paths:
            with suppress(OSError, InputError):
                spellings.foresee(split_records({}, head_of(path)[:_FORESEEN_BYTES], at_end=True, complete=True)[0])


def _memory_before(first: Path) -> LogMemory:
    """Someone who loads one day at a time still expects the jobs of earlier days to be closed."""
    tracker = LogTracker(SourceStats())
    if earlier := days_before(first, _DAYS_RECALLED):
        files = DayFiles(Listed(earlier), tracker.split, SourceStats())
        for records in iter(files.read, None):
            for record in records:
                tracker.observe(record)
    return tracker.memory
