"""Reads files of past jobs' ads once, in two passes."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import plain_or_archive, unreadable
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.history.ad_files import AdEnd, RawAd, Skipped, read_ads
from jobledger_producers.htcondor.history.epochs import EpochReader
from jobledger_producers.htcondor.history.parsing import is_side_record, parse_ad
from jobledger_producers.htcondor.history.past_jobs import events_of_job, last_change
from jobledger_producers.htcondor.history.survey import KnownJob, Survey
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import JobEvent

_log = logging.getLogger(__name__)

_BATCH_ADS = 500
_MAX_DAMAGE_REPORTS = 5
_PASSES = 2
_MAX_OPEN_FILES = 200
_MAX_SEARCHED_BYTES = 256 * 1024 * 1024


class HistorySource:
    """The source for files of ads. One that cannot be read is logged and counted, and the others are still read."""

    def __init__(
        self,
        paths: Sequence[Path],
        name: str | None,
        labels: Sequence[str],
        attributes: AttributeSettings,
        known: Iterable[KnownJob] = (),
        rescues: Rescues | None = None,
    ) -> None:
        """`known` are jobs that a queue log has shown, whose ids and DAG links are better than history's.

        `rescues` is what it has shown of failed DAGs; those in these files are added to it.
        """
        self.stats = SourceStats()
        # When the first job of the first file left the queue.
        self.begins: int | None = None
        self._paths = paths
        self._labels = labels
        self._reader = AdLineReader(Redactor(attributes))
        self._survey = Survey(paths, self._reader, name, known, rescues or Rescues())
        self._epochs = EpochReader(labels)
        self._total_bytes = sum(map(_size, paths))
        self._bytes_of_passes = self._reports = 0
        # Open from the start, so that a rotation meanwhile hides nothing. A great many are no live spool.
        self._open_files: dict[Path, InputFile] = {}
        for path in paths if len(paths) <= _MAX_OPEN_FILES else ():
            with suppress(OSError, InputError):
                self._open_files[path] = open_file(path)
        self._batches = self._read_all()

    def __str__(self) -> str:
        return str(self._paths[0]) if len(self._paths) == 1 else "history"

    def read(self) -> list[JobEvent] | None:
        return next(self._batches, None)

    def bytes_read(self) -> int:
        return self._bytes_of_passes // _PASSES

    def bytes_unread(self) -> int:
        return max(self._total_bytes - self.bytes_read(), 0)

    def close(self) -> None:
        for file in self._open_files.values():
            file.close()

    def survey(self) -> Iterator[list[JobEvent]]:
        """The first pass, a piece at a time."""
        for path in self._paths:
            # The second pass meets the same trouble, and reports it.
            with suppress(OSError, InputError):
                for count, raw in enumerate(self._ads_in(path), 1):
                    if isinstance(raw, RawAd):
                        self._survey.note(raw, path)
                    if count % _BATCH_ADS == 0:
                        yield []
        self._survey.finish()

    def _read_all(self) -> Iterator[list[JobEvent]]:
        yield from self.survey()
        batch: list[JobEvent] = []
        for path in self._paths:
            try:
                number = 0
                for raw in self._ads_in(path):
                    if isinstance(raw, Skipped):
                        place = f"after ad {number}" if number else "at the start"
                        self._note_damage(raw.lines, f"Skipped text {place} of {path}: {raw.reason}")
                        continue
                    number += 1
                    batch += self._events_of(raw, path, f"ad {number} of {path}")
                    if len(batch) >= _BATCH_ADS:
                        yield batch
                        batch = []
                self.stats.files += 1
            except (OSError, InputError) as error:
                self.stats.failed_files += 1
                _log.error("%s", unreadable(path, error) if isinstance(error, OSError) else error)
        self.close()
        yield batch

    def _ads_in(self, path: Path) -> Iterator[RawAd | Skipped]:
        before = self._bytes_of_passes
        with nullcontext(self._open_files[path]) if path in self._open_files else open_file(path) as file:
            for raw in read_ads(file):
                self._bytes_of_passes = before + file.disk_offset
                yield raw

    def _events_of(self, raw: RawAd, path: Path, place: str) -> list[JobEvent]:
        if raw.closing is AdEnd.TORN:
            _log.warning("Left out %s, which has no banner yet: the schedd may still be writing it", place)
            return []
        ad, damaged, lacking = parse_ad(raw.lines(), self._reader)
        if is_side_record(ad, has_banner=raw.closing is not AdEnd.NOTHING):
            return []
        if lacking:
            self._note_damage(max(len(raw.lines()), 1), f"Skipped {place}: it lacks {lacking}")
            return []
        if damaged:
            reason = "they are not `Name = value`, or an ad without its end"
            self._note_damage(damaged, f"Skipped {damaged} lines of {place}: {reason}")
        try:
            shown_id = self._survey.id_of(ad, path)
            job = self._survey.identify(ad, shown_id)
            # `condor_history -epochs` prints no banners.
            if raw.closing is AdEnd.EPOCH_BANNER or (raw.closing is AdEnd.NOTHING and ad.get("epochwritedate")):
                self.stats.runs += 1
                return self._epochs.events_of_run(ad, job, raw.banner, time.time())
            self.stats.jobs += 1
            self.begins = self.begins or last_change(ad) or None
            in_history = raw.closing is AdEnd.HISTORY_BANNER
            return events_of_job(ad, job, shown_id, self._labels, time.time(), in_history=in_history)
        except Exception as error:
            self.stats.note_failed_job(f"{ad.job_id}, {place}", error)
            return []

    def _note_damage(self, lines: int, problem: str) -> None:
        self.stats.damaged_lines += lines
        self._reports += 1
        if self._reports <= _MAX_DAMAGE_REPORTS:
            _log.warning("%s", problem)


def history_files(current: Path) -> list[Path]:
    """A schedd's history, with those rotated out of it as `<name>.YYYYMMDDTHHMMSS`."""
    try:
        rotated = sorted(each for each in current.parent.iterdir() if each.name.startswith(f"{current.name}.2"))
        return [*rotated, *([newest] if (newest := plain_or_archive(current)).exists() else [])]
    except OSError:
        return []


def latest_with_dags(paths: Sequence[Path]) -> list[Path]:
    """Of files listed oldest first, as many of the newest as are quickly read, less those without a DAGMan job."""
    found: list[Path] = []
    room = _MAX_SEARCHED_BYTES
    for path in reversed(paths):
        if (room := room - _size(path)) < 0:
            break
        with suppress(OSError, InputError), open_file(path) as file:
            if any(b"condor_dagman" in chunk for chunk in file.unchecked_chunks()):
                found.insert(0, path)
    return found


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
