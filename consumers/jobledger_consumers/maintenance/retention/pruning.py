"""Finding what is past its retention, and having the store drop it. Writers may go on meanwhile."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

from jobledger_consumers.ledger.aliases import id_with_the_record
from jobledger_consumers.ledger.notes import Note
from jobledger_consumers.maintenance.retention.marks import MARKED_KINDS, PRUNED, mark_of
from jobledger_consumers.maintenance.retention.verdicts import Horizon, standing_of
from jobledger_consumers.stores.protocols import Expired, ExpiredJob, Prunable, Store, StoredJob
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import GapRecord, SchedulerRecord

_BATCH = 500
_MONTHLY = ("jobs", "runs", "samples")

_Member = TypeVar("_Member")


class Pruning:
    def __init__(self, store: Store, prunable: Prunable, cutoffs: Mapping[str, int], *, dry_run: bool) -> None:
        self._store = store
        self._prunable = prunable
        self._cutoffs = cutoffs
        self._dry_run = dry_run
        self._horizons: dict[int, Horizon] = {}
        self._marked: set[str] = set()
        self._going: Counter[str] = Counter()
        # By kind: the records that are dropped, or would be; and the old ones that their job or DAG keeps.
        self.dropped: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()

    def drop_records(self) -> None:
        if self._cutoffs.keys() & _MONTHLY:
            self._prunable.require_whole({"jobs", "runs", *self._cutoffs})
        # Samples first, while their jobs can still tell when they ended.
        if "samples" in self._cutoffs:
            self._drop_parts("samples")
        if "jobs" in self._cutoffs:
            self._drop_jobs()
        if "runs" in self._cutoffs:
            self._drop_parts("runs")
        if "gaps" in self._cutoffs:
            self._drop_notes("gaps", [gap for gap in self._store.records(GapRecord) if gap.cause != PRUNED])
        if "schedulers" in self._cutoffs:
            self._drop_notes("schedulers", self._store.records(SchedulerRecord))

    def empty_places(self) -> list[str]:
        """After `drop_records`: the indices that are left with nothing, or would be."""
        kinds = [kind for kind in _MONTHLY if kind in self._cutoffs]
        return [
            place for kind in kinds for place in self._prunable.empty_places(kind, self._cutoffs[kind], self._going)
        ]

    def _drop_parts(self, kind: str) -> None:
        horizon = self._horizon(self._cutoffs[kind])
        for batch in _batches(self._prunable.old_parts(kind, horizon.cutoff)):
            counts = {job_id: count for job_id, count in batch if _is_job_id(job_id)}
            judged = self._true_jobs(counts, self._store.fetch(counts))
            expired = [
                Expired(job_id, true_id, stored.revision if stored else None)
                for job_id, (true_id, stored) in judged.items()
                # Without a job, they go by their own age.
                if stored is None or horizon.has_passed(standing_of(stored.state))
            ]
            self.kept[kind] += sum(counts.values()) - sum(counts[job.id] for job in expired)
            if self._dry_run:
                for job in expired:
                    self.dropped[kind] += counts[job.id]
                    self._going[self._prunable.place_of(kind, job.id)] += counts[job.id]
            elif expired:
                self._mark(kind)
                self.dropped[kind] += self._prunable.drop_parts(kind, expired, horizon.cutoff)

    def _drop_jobs(self) -> None:
        of_records = self._horizon(self._cutoffs["jobs"])
        # A job's state stays as long as its runs. Without it, reading the job again could count those twice.
        of_states = self._horizon(min(of_records.cutoff, self._cutoffs["runs"])) if "runs" in self._cutoffs else None
        # The bare ones first, so that those that this pass makes are not read again.
        candidates = chain(
            ((job_id, False) for job_id in (self._prunable.bare_states(of_states.cutoff) if of_states else ())),
            ((job_id, True) for job_id in self._prunable.old_jobs(of_records.cutoff)),
        )
        for batch in _batches(candidates):
            has_record = {job_id: flag for job_id, flag in batch if _is_job_id(job_id)}
            states = self._store.fetch(has_record)
            expired = []
            for job_id, (true_id, true_job) in self._true_jobs(states, states).items():
                own = standing_of(states[job_id].state)
                # An alias must outlast its job, or a later event under it would make a second record.
                standings = [own, *([standing_of(true_job.state)] if true_job and true_id != job_id else [])]
                wholly = of_states is not None and all(map(of_states.has_passed, standings))
                if wholly or (has_record[job_id] and own.has_record and of_records.has_passed(own)):
                    expired.append(ExpiredJob(states[job_id], wholly, has_record[job_id], own.last_time))
                else:
                    self.kept["jobs"] += has_record[job_id]
            if self._dry_run:
                self.dropped["jobs"] += sum(job.has_record for job in expired)
                self._going.update(
                    self._prunable.place_of("jobs", job.stored.state.id) for job in expired if job.wholly
                )
            elif expired:
                self._mark("jobs", *(["runs"] if any(job.wholly for job in expired) else []))
                self.dropped += self._prunable.drop_jobs(expired, self._cutoffs.get("runs", 0))

    def _drop_notes(self, kind: str, notes: Iterable[Note]) -> None:
        old = [note for note in notes if note.timestamp.timestamp() < self._cutoffs[kind]]
        if self._dry_run:
            self.dropped[kind] += len(old)
        elif old:
            self._mark(*(MARKED_KINDS if kind == "gaps" else ()))
            self.dropped[kind] += self._prunable.drop_notes(kind, old)

    def _true_jobs(
        self, job_ids: Collection[str], states: Mapping[str, StoredJob]
    ) -> dict[str, tuple[str, StoredJob | None]]:
        """For each id, the job that decides for it: its own, or that of which it is an alias."""
        true_ids = {each: id_with_the_record(states[each].state) if each in states else each for each in job_ids}
        others = {true_id for each, true_id in true_ids.items() if true_id != each and _is_job_id(true_id)}
        known = {**states, **self._store.fetch(others)}
        return {each: (true_id, known.get(true_id)) for each, true_id in true_ids.items()}

    def _horizon(self, cutoff: int) -> Horizon:
        if cutoff not in self._horizons:
            self._horizons[cutoff] = Horizon(cutoff, self._prunable.dags_in_use(cutoff), self._prunable.sub_dags())
        return self._horizons[cutoff]

    def _mark(self, *kinds: str) -> None:
        """Before anything goes, so that a prune that is cut short does not pass unnoticed."""
        if unmarked := [kind for kind in kinds if kind in MARKED_KINDS and kind not in self._marked]:
            self._store.note([mark_of(kind, self._cutoffs[kind]) for kind in unmarked])
            self._marked.update(unmarked)


def _is_job_id(text: str) -> bool:
    """Somebody else may have put a record there."""
    with suppress(ValueError):
        return bool(parse_job_id(text))
    return False


def _batches(members: Iterable[_Member]) -> Iterator[list[_Member]]:
    rest = iter(members)
    while batch := list(islice(rest, _BATCH)):
        yield batch
