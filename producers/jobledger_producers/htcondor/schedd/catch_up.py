"""Over a gap in the queue log: the jobs that history can tell of, and a record of what even it cannot."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.htcondor.history.survey import KnownJob
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import Tally
from jobledger_schemas.events import Event, Gap

_log = logging.getLogger(__name__)


class CatchUp(NamedTuple):
    # Oldest first.
    history_files: Callable[[], Sequence[Path]]
    name: str | None
    labels: Sequence[str]
    attributes: AttributeSettings
    tally: Tally

    def events(
        self, known: list[KnownJob], gap: Gap | None, *, none_left_before: bool = False
    ) -> Iterator[Sequence[Event]]:
        """All of history: jobs that are recorded already do not change, and no time in an ad is safe to skip by.

        `gap` follows, narrowed, unless history covers it.
        """
        paths = self.history_files()
        history = HistorySource(paths, self.name, self.labels, self.attributes, known)
        yield from iter(history.read, None)
        self.tally.damaged_lines += history.tally.damaged_lines
        self.tally.failed_jobs += history.tally.failed_jobs
        if paths:
            _log.info("Read %d jobs from %d history files", history.tally.jobs, history.tally.files)
        if gap is None:
            return
        # A history that was empty before the gap, and has never been rotated, cannot reach back but lacks nothing.
        is_young = none_left_before and len(paths) == 1
        reaches_back = is_young or (history.begins or gap.end_time) <= (gap.start_time or 0)
        if not (paths and history.tally.is_whole and reaches_back):
            end = min(gap.end_time, history.begins or gap.end_time) if history.tally.is_whole else gap.end_time
            self.tally.gaps += 1
            _log.error(
                "Jobs that left the queue between %s and %s may be missing: neither its log nor history reaches back "
                "that far. Check [schedd] history, and raise MAX_JOB_QUEUE_LOG_ROTATIONS.",
                *(_in_words(gap.start_time), _in_words(end)),
            )
            yield [Gap(gap.id, gap.cause, max(end, gap.start_time or 0), gap.start_time, gap.scheduler)]


def _in_words(seconds: int | None) -> str:
    return "an unknown time" if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
