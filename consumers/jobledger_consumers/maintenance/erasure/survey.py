"""Reads a whole store to find what it has of one person, and what they share with others."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from jobledger_consumers.billing.erasing import billed_lines
from jobledger_consumers.indexer.erasing import owners_in
from jobledger_consumers.ledger.derive import payers_of
from jobledger_consumers.ledger.erasure.fields import PAYER_FIELDS, is_named_in, word_pattern
from jobledger_consumers.ledger.erasure.records import Erasure, Erasures, digest_of, submitted_at
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.stores import policies
from jobledger_consumers.stores.erasures import erasures_in, unfinished_erasures
from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.events import Job
from jobledger_schemas.terms import State

# A scheduler's clock, or the time zone of an event log, can be this far ahead of ours.
_CLOCK_SLACK_SECONDS = 86_400
_STATES_PER_UPDATE = 1000


class Survey:
    """What the store has of the owner with this name. `erasures` are those that will then hold for the name."""

    def __init__(self, store: Store, name: str, now: int, on_progress: Callable[[int], None] = lambda _: None) -> None:
        self.name = name
        self._pattern = word_pattern(name)
        self.owners: set[str] = set()
        # Also of aliases, and of others' jobs for which a worker node has named this owner.
        self.job_ids: set[str] = set()
        self.jobs = self.unfinished_jobs = 0
        self.sampled_jobs: set[str] = set()
        self.bills: set[str] = set()
        # These keep the name: others' jobs that have it in their text, and values such as a host `alice-laptop`.
        self.mentions = self.mentions_without_owner = 0
        self.lookalikes: set[str] = set()
        self._times: set[int] = set()
        self._own_values: set[str] = set()
        self._others_values: set[str] = set()
        self._is_name_shared = False

        stored = erasures_in(store)
        versions = policies.policy_versions(store)
        self._policy = policies.policy_for_reading(store)
        # An erasure hides the name in the policy first, and may have been killed then.
        known = (*stored.all, *self._policy.hidden)
        earlier = [each for each in known if each.is_of(name)]
        salt = known[0].salt if known else secrets.token_hex(16)
        blank = Erasure(time=now, pseudonym=f"erased-{secrets.token_hex(4)}", salt=salt, digest=digest_of(name, salt))
        hidden = policies.without_erased_names(versions, Erasures([blank], name))
        self.is_in_policy = hidden != [each.body for each in versions]
        self._hidden_policy = policies.latest(policies.versions_of(hidden, str(store)))
        self._read(store, on_progress)

        time = max([now, *(each for each in self._times if each <= now + _CLOCK_SLACK_SECONDS)])
        common = self._own_values & self._others_values
        shared = frozenset(each for each in common if not is_named_in(name, each.partition("=")[2]))
        # A name keeps its pseudonym, which the policy may have in its place.
        first = earlier[0] if earlier else replace(blank, is_name_shared=self._is_name_shared, shared_values=shared)
        own = [each for each in stored.all if each in earlier]
        self.was_erased = bool(own)
        has_more = max(self._times, default=0) > max((each.time for each in own), default=0)
        if has_more or (self.bills and not set(own) & set(unfinished_erasures(store))) or not own:
            own.append(replace(first, time=time))
        self.erasures = Erasures(own, name)

    @property
    def erasure(self) -> Erasure:
        return self.erasures.all[-1]

    @property
    def has_found_any(self) -> bool:
        return bool(self.job_ids or self.sampled_jobs or self.bills)

    def _read(self, store: Store, on_progress: Callable[[int], None]) -> None:
        store.refresh()
        for number, state in enumerate(store.states()):
            if number % _STATES_PER_UPDATE == 0:
                on_progress(number)
            self._note_state(state)
        for job_id, owner in store.eraser().sample_owners():
            if owner == self.name:
                self.sampled_jobs.add(job_id)
                self._times.add(submitted_at(job_id, None))
        for document_id, line in billed_lines(store):
            self._note_fields(line.fields.get("owner"), line.fields)
            if line.fields.get("owner") == self.name:
                self.bills.add(document_id)

    def _note_state(self, state: JobState) -> None:
        if times := [time for owner, time in owners_in(state) if owner == self.name]:
            self.job_ids.add(state.id)
            self._times.add(min(times))
        if (description := state.description) is None:
            return
        for part in (description.job, *(each.attribution for each in state.attributions if each.attribution)):
            self._note_fields(state.owner, asdict(part))
        if state.owner == self.name:
            self.jobs += not state.alias_of
            self.unfinished_jobs += description.status.state is not State.FINISHED and not state.alias_of
            self._note_lookalikes(state, description.job)
        else:
            self._note_job_of_another(state)

    def _note_lookalikes(self, state: JobState, job: Job) -> None:
        kept = [job.scheduler, job.queue, job.vo, *(host for run in state.run_observations for host in run.hosts)]
        kept.append(state.forwarding.scheduler if state.forwarding else None)
        payers = [
            job.account,
            *(name for each in payers_of(state, self._policy) for name in (each.group, each.project)),
        ]
        kept += (each for each in payers if each and not self._pattern.search(each))
        self.lookalikes.update(each for each in kept if each and self.name.lower() in each.lower())

    def _note_job_of_another(self, state: JobState) -> None:
        text = encode_state(replace(state, alias_of=[], sample_summaries=[])) + msgspec.json.encode(state.ad)
        is_mentioned = self.name.encode() in text and bool(self._pattern.search(text.decode()))
        self.mentions += is_mentioned and bool(state.owner)
        self.mentions_without_owner += is_mentioned and not state.owner
        if is_mentioned or self.is_in_policy:
            payers = payers_of(state, self._policy)
            for payer in payers:
                self._note_fields(state.owner, asdict(payer))
            self._is_name_shared |= self.is_in_policy and payers != payers_of(state, self._hidden_policy)

    def _note_fields(self, owner: str | None, fields: Mapping[str, Any]) -> None:
        if owner == self.name:
            self._own_values.update(_values_in(fields))
            return
        if owner:
            self.owners.add(owner)
        self._others_values.update(_values_in(fields), [f"accounting_user={owner}"])
        self._is_name_shared |= any(self._pattern.search(fields.get(each) or "") for each in PAYER_FIELDS)


def _values_in(fields: Mapping[str, Any]) -> Iterator[str]:
    """As `Erasure.shared_values` has them."""
    if user := fields.get("accounting_user"):
        yield f"accounting_user={user}"
    yield from (f"labels.{label}={value}" for label, value in fields.get("labels", {}).items())
