"""Carries out an erasure. Each step can be repeated, and consumers may write meanwhile.

1. The policy loses the name, which changes nothing that it means.
2. The erasure is stored. From then on every writer applies it, and no month is closed and no summary made.
3. The jobs, samples and bills that are there lose the name.
4. The erasure is marked as done.
"""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from msgspec.structs import replace

from jobledger_consumers.billing.erasing import drop_erased_parts, erase_in_bills
from jobledger_consumers.indexer.erasing import erase_stored_samples, erasures_of_samples, guarded, names_erased_person
from jobledger_consumers.ledger.erasure.fields import Renaming
from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.runs import possible_run_ids
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores import policies
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.erasures import add_erasure, mark_as_done
from jobledger_consumers.stores.protocols import JobWrite, Store
from jobledger_schemas.records import JobRecord, RunRecord

_Record = TypeVar("_Record", JobRecord, RunRecord)

_BATCH_SIZE = 500
_END_OF_TIME = 2**62


def sweep(
    store: Store,
    erasures: Erasures,
    found: Collection[str] = (),
    on_progress: Callable[[int, int], None] = lambda _done, _total: None,
) -> set[str]:
    """Returns the ids of the erased jobs. Those that a survey has `found` are erased even if their times lie ahead."""
    _hide_in_policy(store, erasures)
    for erasure in erasures.all:
        add_erasure(store, erasure)
    # A `reprocess` may have installed a version meanwhile.
    _hide_in_policy(store, erasures)
    # Whoever writes after this applies the erasure, and whatever was written before is listed.
    store.refresh()
    timeless = Erasures((replace(each, time=_END_OF_TIME) for each in erasures.all), erasures.name)
    job_ids = sorted({*found, *(state.id for state in store.states() if _is_concerned(state, erasures))})
    for number, batch in enumerate(batched(job_ids, _BATCH_SIZE)):
        on_progress(number * _BATCH_SIZE, len(job_ids))
        _erase_jobs(store, [each for each in batch if each in found], timeless)
        _erase_jobs(store, [each for each in batch if each not in found], erasures)
    pairs = list(store.eraser().sample_owners())
    sampled = {job_id for job_id, _ in erasures_of_samples(store, pairs, erasures)}
    sampled.update(job_id for job_id, owner in pairs if job_id in found and owner == erasures.name)
    for job_id in sorted(sampled):
        erase_stored_samples(store, list(store.samples_of(job_id)), timeless if job_id in found else erasures)
    erase_in_bills(store, erasures)
    drop_erased_parts(store, erasures)
    store.refresh()
    mark_as_done(store, erasures)
    return sampled.union(job_ids)


def _hide_in_policy(store: Store, erasures: Erasures) -> None:
    replace_document = store.eraser().replace_document
    while True:
        store.known_policies = ()
        versions = policies.policy_versions(store)
        pairs = zip(versions, policies.without_erased_names(versions, erasures), strict=True)
        if all(
            new == old.body or replace_document(f"{policies.POLICY}/{old.number}", old.body, new) for old, new in pairs
        ):
            return


def _is_concerned(state: JobState, erasures: Erasures) -> bool:
    """A job whose state is erased counts too: a kill may have come before its runs were written."""
    if state.erased and erasures.under(state.erased.pseudonym):
        return True
    return names_erased_person(replace(state, erased=None), erasures)


def _erase_jobs(store: Store, job_ids: Iterable[str], erasures: Erasures) -> None:
    """Changes the stored records, and derives none: that would bring back what is pruned, and might reprice runs."""
    while stored := store.fetch(list(job_ids)):
        policy = policies.policy_for_reading(store)
        run_ids = {job_id: dict.fromkeys(possible_run_ids(job.state)) for job_id, job in stored.items()}
        jobs = store.look_up(JobRecord, {job_id: job_id for job_id in stored})
        runs = store.look_up(RunRecord, {run_id: job_id for job_id, ids in run_ids.items() for run_id in ids})
        writes = []
        for job_id, (old_state, revision) in stored.items():
            state, _ = guarded(old_state, [], policy, erasures)
            record = _erased(jobs[job_id], state, erasures) if job_id in jobs else None
            own_runs = [_erased(runs[each], state, erasures) for each in run_ids[job_id] if each in runs]
            writes.append(JobWrite(state, revision, record, own_runs, [], own_runs))
        job_ids = store.write(writes)


def _erased(record: _Record, state: JobState, erasures: Erasures) -> _Record:
    erasure = erasures.under(state.erased.pseudonym) if state.erased else None
    is_theirs = record.owner is None or erasures.of(record.owner)
    return Renaming(erasure, record.owner).part(record) if erasure and is_theirs else record
