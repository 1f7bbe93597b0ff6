"""The guard that takes erased people out of all that is about to be stored.

The site's rules can read the owner and the ad, which an erased job no longer has. So its state keeps what they gave.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from jobledger_consumers.ledger.derive import payers_of
from jobledger_consumers.ledger.erasure.fields import Renaming
from jobledger_consumers.ledger.erasure.records import Erasure, Erasures, submitted_at
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.samples import with_owner
from jobledger_consumers.ledger.state import Erased, JobState, SampleSummary, new_state
from jobledger_consumers.stores.erasures import erasures_in, has_later_erasure
from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.events import JobEvent, Sample
from jobledger_schemas.records import SampleRecord

# What can be merged into a state. Another state comes from a backup, an alias or a job on another scheduler.
Fact = JobEvent | Sample | JobState


def guarded(
    state: JobState, facts: Sequence[Fact], policy: Policy, erasures: Erasures
) -> tuple[JobState, Sequence[Fact]]:
    """Returns a job's state and the facts for it without any erased person, and else the very same."""
    if not erasures or not any(names_erased_person(each, erasures) for each in (state, *facts)):
        return state, facts
    offered = [each for each in facts if isinstance(each, JobState)]
    # As one state, so that the rules see what the events say together.
    offered.append(new_state(state.id))
    for fact in facts:
        if not isinstance(fact, JobState):
            merge(offered[-1], fact, policy.ruled_attributes)
    erasure = next(filter(None, (erasure_of(each, erasures) for each in (state, *offered))), None)
    state, *offered = (_erased(each, erasure, policy, erasures) for each in (state, *offered))
    return state, offered


def names_erased_person(fact: Fact, erasures: Erasures) -> bool:
    """Whether it is of an erased job, or has an erased person's sample or claim to its id."""
    if isinstance(fact, JobState) and fact.erased:
        return True
    return any(erasures.of(owner, time) or erasures.under(owner) for owner, time in owners_in(fact))


def owners_in(fact: Fact) -> Iterator[tuple[str | None, int]]:
    """Yields each owner that it names, with a time by which that one's job was submitted."""
    if isinstance(fact, JobEvent):
        yield fact.job.owner, submitted_at(fact.job.id, fact.job.submit_time)
    elif isinstance(fact, Sample):
        yield fact.owner, submitted_at(fact.id, fact.run_start_time)
    else:
        if fact.description:
            yield fact.owner, submitted_at(fact.id, fact.description.job.submit_time)
        yield from ((each.owner, submitted_at(each.id, each.submit_time)) for each in fact.alias_of)
        yield from ((each.owner, submitted_at(fact.id, each.run_start_time)) for each in fact.sample_summaries)


def erasure_of(state: JobState, erasures: Erasures) -> Erasure | None:
    """The erasure that covers the job itself, and not only someone's claim to it."""
    if state.erased:
        return erasures.under(state.erased.pseudonym)
    claims = [(owner, time) for owner, time in owners_in(state) if state.owner in (owner, None)]
    # Until its job comes, an alias has only a claim, which may have the pseudonym already.
    return next(filter(None, (erasures.of(*claim) or erasures.under(claim[0]) for claim in claims)), None)


def _erased(state: JobState, erasure: Erasure | None, policy: Policy, erasures: Erasures) -> JobState:
    """`erasure` is that of the job. Another user's job that has taken its id is left as it is."""

    def covering(owner: str, time: int) -> Erasure | None:
        of_name = erasure and erasures.of(owner)
        return erasure if erasure and of_name and of_name.pseudonym == erasure.pseudonym else erasures.of(owner, time)

    def summary(each: SampleSummary) -> SampleSummary:
        found = covering(each.owner, submitted_at(state.id, each.run_start_time))
        return Renaming(found, each.owner).summary(each) if found else each

    claims = [(each, covering(each.owner, submitted_at(each.id, each.submit_time))) for each in state.alias_of]
    renamed = replace(
        state,
        alias_of=sorted({each._replace(owner=found.pseudonym) if found else each for each, found in claims}),
        sample_summaries=list(map(summary, state.sample_summaries)),
    )
    if state.erased or state.description is None:
        return renamed
    own = covering(state.owner, submitted_at(state.id, state.description.job.submit_time)) if state.owner else erasure
    if own is None:
        return renamed
    renaming = Renaming(own, state.owner)
    return replace(_without_text(renamed, renaming), erased=_payers(state, renaming, policy))


def _without_text(state: JobState, renaming: Renaming) -> JobState:
    part = renaming.part
    return replace(
        state,
        description=state.description and replace(state.description, job=part(state.description.job)),
        attributions=[
            replace(each, attribution=each.attribution and part(each.attribution)) for each in state.attributions
        ],
        holds=list(map(part, state.holds)),
        ending=state.ending and replace(state.ending, end=part(state.ending.end)),
        end_observations=[
            replace(each, job=part(each.job), end=part(each.end), ad=None) for each in state.end_observations
        ],
        run_attributes=[],
        ad_source=None,
        ad={},
    )


def _payers(state: JobState, renaming: Renaming, policy: Policy) -> Erased:
    """Where a rule reads the ad and there is none, a later event may yet tell another payer."""
    job, *runs = (
        replace(each, group=renaming.payer(each.group), project=renaming.payer(each.project))
        for each in payers_of(state, policy)
    )
    if state.ad or not (policy.ruled_attributes or policy.reads_token_groups):
        return Erased(renaming.erasure.pseudonym, job, runs)
    if runs and state.run_attributes and not policy.reads_token_groups:
        return Erased(renaming.erasure.pseudonym, None, runs)
    return Erased(renaming.erasure.pseudonym, None, [], (*runs, job))


def index_samples(store: Store, samples: Sequence[SampleRecord]) -> None:
    """Stores the samples. If their owner is erased meanwhile, it replaces them."""
    erasures = erasures_in(store)
    samples = _erased_samples(store, samples, erasures)
    store.add_samples(samples)
    while has_later_erasure(store, erasures):
        erasures = erasures_in(store)
        erase_stored_samples(store, samples, erasures)


def erase_stored_samples(store: Store, samples: Sequence[SampleRecord], erasures: Erasures) -> None:
    """A sample's id is made from its owner, so the old one goes once the new one is there."""
    pairs = zip(samples, _erased_samples(store, samples, erasures), strict=True)
    if changed := [(old, new) for old, new in pairs if new is not old]:
        store.add_samples([new for _, new in changed])
        store.eraser().drop_samples({old.id: old.job for old, new in changed if old.id != new.id})


def _erased_samples(store: Store, samples: Sequence[SampleRecord], erasures: Erasures) -> Sequence[SampleRecord]:
    if not erasures:
        return samples
    covering = erasures_of_samples(store, {(each.job, each.owner) for each in samples}, erasures)
    return [
        _erased_sample(each, erasure) if (erasure := covering.get((each.job, each.owner))) else each for each in samples
    ]


def erasures_of_samples(
    store: Store, jobs_and_owners: Iterable[tuple[str, str]], erasures: Erasures
) -> dict[tuple[str, str], Erasure]:
    """Returns those of the pairs whose samples are erased, each with its erasure."""
    named = [(job, owner) for job, owner in jobs_and_owners if erasures.of(owner)]
    covering = {(job, owner): erasures.of(owner, submitted_at(job, None)) for job, owner in named}
    # Only the job's state shows that it was submitted before the time in its id.
    stored = store.fetch({job for (job, _), erasure in covering.items() if not erasure})
    for job, owner in named:
        if job in stored and (erasure := erasure_of(stored[job].state, erasures)):
            of_name = erasures.of(owner)
            covering[job, owner] = erasure if of_name and of_name.pseudonym == erasure.pseudonym else None
    return {pair: erasure for pair, erasure in covering.items() if erasure}


def _erased_sample(sample: SampleRecord, erasure: Erasure) -> SampleRecord:
    values = Renaming(erasure, sample.owner).series(sample.script_values)
    return replace(with_owner(sample, erasure.pseudonym), script_values=values)
