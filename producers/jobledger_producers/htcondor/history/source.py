"""Reads files of past jobs' ads once, in two passes."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from jobledger_producers.files.opening import InputFile, open_file
from jobledger_producers.files.paths import plain_or_archive, unreadable
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.history.ad_events import AdEvents, log_passed_over
from jobledger_producers.htcondor.history.ad_files import RawAd, Skipped, read_ads
from jobledger_producers.htcondor.history.adstash_documents import Kind
from jobledger_producers.htcondor.history.survey import KnownJob, Survey
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import JobEvent

_log = logging.getLogger(__name__)

_BATCH_ADS = 500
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
        self._paths = paths
        self._reader = AdLineReader(Redactor(attributes))
        self._survey = Survey(paths, self._reader, name, known, rescues or Rescues())
        self._events = AdEvents(self._reader, labels, self.stats)
        self._total_bytes = sum(map(_size, paths))
        self._bytes_of_passes = 0
        # Open from the start, so that a rotation meanwhile hides nothing. A great many are no live spool.
        self._open_files: dict[Path, InputFile] = {}
        for path in paths if len(paths) <= _MAX_OPEN_FILES else ():
            with suppress(OSError, InputError):
                self._open_files[path] = open_file(path)
        self._batches = self._read_all()

    def __str__(self) -> str:
        return str(self._paths[0]) if len(self._paths) == 1 else "history"

    @property
    def begins(self) -> int | None:
        """When the first job of the first file left the queue."""
        return self._events.begins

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
        passed_over: Counter[Kind] = Counter()
        for path in self._paths:
            try:
                number = 0
                for raw in self._ads_in(path):
                    if isinstance(raw, Kind):
                        passed_over[raw] += 1
                        continue
                    if isinstance(raw, Skipped):
                        place = f"after ad {number}" if number else "at the start"
                        self._events.note_damage(raw.lines, f"Skipped text {place} of {path}: {raw.reason}")
                        continue
                    number += 1
                    batch += self._events.of_ad(raw, self._survey, path, f"ad {number} of {path}")
                    if len(batch) >= _BATCH_ADS:
                        yield batch
                        batch = []
                self.stats.files += 1
            except (OSError, InputError) as error:
                self.stats.failed_files += 1
                _log.error("%s", unreadable(path, error) if isinstance(error, OSError) else error)
        self.close()
        log_passed_over(passed_over)
        yield batch

    def _ads_in(self, path: Path) -> Iterator[RawAd | Skipped | Kind]:
        before = self._bytes_of_passes
        with nullcontext(self._open_files[path]) if path in self._open_files else open_file(path) as file:
            for raw in read_ads(file):
                self._bytes_of_passes = before + file.disk_offset
                yield raw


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
