"""Makes the events of one printed ad, whether it is a job's or a run's, and counts what cannot be read."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.names import PARALLEL_UNIVERSE
from jobledger_producers.htcondor.history.ad_files import AdEnd, RawAd
from jobledger_producers.htcondor.history.adstash_documents import Kind
from jobledger_producers.htcondor.history.epochs import EpochReader
from jobledger_producers.htcondor.history.parsing import is_side_record, parse_ad
from jobledger_producers.htcondor.history.past_jobs import events_of_job, last_change
from jobledger_producers.htcondor.history.survey import Survey
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Finished, JobEvent
from jobledger_schemas.terms import Flag

_log = logging.getLogger(__name__)

_MAX_DAMAGE_REPORTS = 5


class AdEvents:
    """Takes the ads of one source in their order, and keeps its counts."""

    def __init__(self, reader: AdLineReader, labels: Sequence[str], stats: SourceStats) -> None:
        # When the first job left the queue.
        self.begins: int | None = None
        self._reader = reader
        self._labels = labels
        self._stats = stats
        self._epochs = EpochReader(labels)
        self._reports = 0

    def of_ad(self, raw: RawAd, survey: Survey, path: Path | None, place: str) -> list[JobEvent]:
        if raw.closing is AdEnd.TORN:
            _log.warning("Left out %s, which has no banner yet: the schedd may still be writing it", place)
            return []
        ad, damaged, lacking = parse_ad(raw.lines(), self._reader)
        if is_side_record(ad, has_banner=raw.closing is not AdEnd.NOTHING):
            return []
        if lacking:
            self.note_damage(max(len(raw.lines()), 1), f"Skipped {place}: it lacks {lacking}")
            return []
        if damaged:
            reason = "they are not `Name = value`, or an ad without its end"
            self.note_damage(damaged, f"Skipped {damaged} lines of {place}: {reason}")
        try:
            events = self._of_parsed(ad, raw, survey, path)
        except Exception as error:
            self._stats.note_failed_job(f"{ad.job_id}, {place}", error)
            return []
        return [_below_the_original(event, ad) for event in events] if raw.is_from_adstash else events

    def note_damage(self, lines: int, problem: str) -> None:
        self._stats.damaged_lines += lines
        self._reports += 1
        if self._reports <= _MAX_DAMAGE_REPORTS:
            _log.warning("%s", problem)

    def _of_parsed(self, ad: JobAd, raw: RawAd, survey: Survey, path: Path | None) -> list[JobEvent]:
        shown_id = survey.id_of(ad, path, raw.schedd)
        job = survey.identify(ad, shown_id)
        # `condor_history -epochs` prints no banners.
        if raw.closing is AdEnd.EPOCH_BANNER or (raw.closing is AdEnd.NOTHING and ad.get("epochwritedate")):
            self._stats.runs += 1
            return self._epochs.events_of_run(ad, job, raw.banner, time.time())
        self._stats.jobs += 1
        self.begins = self.begins or last_change(ad) or None
        in_history = raw.closing is AdEnd.HISTORY_BANNER
        return events_of_job(ad, job, shown_id, self._labels, time.time(), in_history=in_history)


def log_passed_over(counts: Mapping[Kind, int]) -> None:
    for kind, count in counts.items():
        _log.warning("Passed over %s %s", f"{count:,} document{'s' * (count != 1)}", kind.value)


def _below_the_original(event: JobEvent, ad: JobAd) -> JobEvent:
    """adstash keeps less than the ad had, so the ad itself must win, whichever is read first."""
    event = replace(event, position=replace(event.position, offset=event.position.offset - 1))
    if isinstance(event, Finished) and ad.universe == PARALLEL_UNIVERSE and not ad.get("allremotehosts"):
        # The list was cut, so the number of nodes is the one that was asked for.
        runs = (replace(run, flags=tuple(sorted({*run.flags, Flag.CORES_ESTIMATED.value}))) for run in event.runs)
        return replace(event, runs=tuple(runs))
    return event
