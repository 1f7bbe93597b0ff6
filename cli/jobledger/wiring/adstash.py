"""Joins the reader of condor_adstash's indices to a sink, remembers how far it has come, and compares both sides."""

import logging
import time
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import Struct, field

from jobledger.settings.sections import Settings
from jobledger_consumers.maintenance.moving_in.comparison import BATCH_JOBS, Comparison
from jobledger_consumers.maintenance.moving_in.old_indices import Day, OldIndices
from jobledger_consumers.stores.protocols import Store
from jobledger_producers.htcondor.history.adstash_documents import TIME_FIELD
from jobledger_producers.htcondor.history.adstash_indices import USAGE_FIELDS, AdstashReader, PagesSource, Usage
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.settings import ScheddSettings
from jobledger_producers.pipeline.read_once import read_once
from jobledger_producers.source import CheckpointError, Sink, decode_checkpoint
from jobledger_runtime.storage.state_files import SavedState, StateFile

_log = logging.getLogger(__name__)

_CHECKPOINT_VERSION = 1
_SAVE_SECONDS = 2

# Takes the number of documents that are done.
OnProgress = Callable[[int], None]


class _Checkpoint(Struct):
    """The days whose events are all durable."""

    version: int
    # By the index and the start of the day.
    stamps: dict[str, dict[int, str]] = field(default_factory=dict)
    rescues: Rescues = field(default_factory=Rescues)


class AdstashMove:
    """One run of `ingest --adstash`. It asks the old server at once, so that a mistake shows before a store is made."""

    def __init__(self, settings: Settings, pattern: str, url: str | None) -> None:
        server, section = settings.adstash.server(url, settings.elasticsearch)
        self._settings = settings
        self._url = server.urls[0].rstrip("/")
        self.indices = OldIndices(server, section, pattern, TIME_FIELD)
        self._days = self.indices.days(settings.elasticsearch.prefix if settings.elasticsearch else None)
        self.documents = sum(day.documents for day in self._days)
        self.documents_read_before = 0
        self._checkpoint = _Checkpoint(_CHECKPOINT_VERSION)
        name = settings.source_context().section(ScheddSettings).name
        rescues = self._checkpoint.rescues
        self.reader = AdstashReader(self.indices.find, name, settings.labels, settings.attributes, rescues)

    def close(self) -> None:
        self.indices.close()

    def read(self, sink: Sink, store: Store | None, on_progress: OnProgress, *, again: bool) -> None:
        """Sends the days that have changed since they were last read, or with `again` all."""
        saved = self._saved_state(sink, store)
        self._restore(saved)
        stamps = self._checkpoint.stamps
        if again:
            for day in self._days:
                stamps.pop(day.index_name, None)
        unread = [day for day in self._days if stamps.get(day.index_name, {}).get(day.start) != day.stamp]
        done = self.documents_read_before = self.documents - sum(day.documents for day in unread)
        saved_at = 0.0
        for day in unread:
            if self._read_day(day, sink, done, on_progress):
                stamps.setdefault(day.index_name, {})[day.start] = day.stamp
            done += day.documents
            if day is unread[-1] or time.monotonic() - saved_at > _SAVE_SECONDS:
                saved.save(msgspec.json.encode(self._checkpoint))
                saved_at = time.monotonic()

    def compare(self, comparison: Comparison, on_progress: OnProgress) -> None:
        """Reads the figures of every day again, including the days that an earlier run sent."""
        done = 0
        for _, group in groupby(self._days, attrgetter("start")):
            days = list(group)
            jobs = self._jobs_of(days, done, on_progress)
            done += sum(day.documents for day in days)
            has_changed = any(map(self.indices.has_changed, days))
            for start in range(0, len(jobs), BATCH_JOBS):
                comparison.add(jobs[start : start + BATCH_JOBS], may_be_unread=has_changed)

    def _read_day(self, day: Day, sink: Sink, done: int, on_progress: OnProgress) -> bool:
        """Returns whether all of it could be read. If not, the next run must report it again."""
        stats = self.reader.stats
        problems = stats.damaged_lines + stats.failed_jobs
        source = PagesSource(self.reader, self.indices.pages(day))
        read_once(source, sink, lambda: on_progress(done + min(source.documents, day.documents)))
        return problems == stats.damaged_lines + stats.failed_jobs

    def _jobs_of(self, days: Sequence[Day], done: int, on_progress: OnProgress) -> list[Usage]:
        """Returns each job of one day once, however many indices have it."""
        jobs: dict[str, Usage] = {}
        for day in days:
            for page in self.indices.pages(day, USAGE_FIELDS):
                for job in self.reader.usage_in(page):
                    jobs[job.job_id] = max(job, jobs.get(job.job_id, job))
                on_progress(done := done + len(page))
        return list(jobs.values())

    def _saved_state(self, sink: Sink, store: Store | None) -> SavedState:
        if store:
            return store.checkpoint_of(f"adstash {self._url}")
        digest = sha256(f"{self._url} {sink}".encode()).hexdigest()[:16]
        return StateFile(self._settings.state_folder() / f"adstash-{digest}.json")

    def _restore(self, saved: SavedState) -> None:
        if encoded := saved.load():
            try:
                checkpoint = decode_checkpoint(encoded, _Checkpoint, _CHECKPOINT_VERSION)
            except CheckpointError as error:
                _log.warning("Reading everything again, because the checkpoint in %s is of no use: %s", saved, error)
            else:
                self._checkpoint.stamps = checkpoint.stamps
                self._checkpoint.rescues.add(checkpoint.rescues)
