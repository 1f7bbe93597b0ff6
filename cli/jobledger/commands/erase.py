"""`jobledger erase` puts a pseudonym in place of a person, and drops their free text."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import click
import msgspec

from jobledger.commands.options import config_option, db_option
from jobledger.progress import progress
from jobledger.settings.sections import Settings
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, choose_store, outbox_path, used_store
from jobledger_consumers.amounts import counted
from jobledger_consumers.ledger.erasure.fields import word_pattern
from jobledger_consumers.maintenance.erasure.survey import Survey
from jobledger_consumers.maintenance.erasure.sweep import sweep
from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.erasures import erasures_in
from jobledger_consumers.stores.policies import is_priced_otherwise, policy_versions, versions_for_writing
from jobledger_consumers.stores.protocols import Store
from jobledger_producers.pipeline.forgetting import without_ended_jobs
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.service.logs import printable
from jobledger_runtime.suggestions import did_you_mean

_MAX_LISTED = 10
_GIVE_OWNERS = "A global event log names no owners: `ingest` the person's own event logs, and repeat this."
_OUT_OF_REACH = (
    "Kafka's topics, until their retention ends.",
    "Dead letters, until the retention of their topic ends.",
    "The schedds' and servers' files: queue logs, history, event and accounting logs, and producers' checkpoints.",
    "Earlier backups. One that is restored into an empty store brings the name back, so make a new one now.",
    "Snapshots, copies of indices, logs, and the statements, exports and webhooks that have gone out.",
)


@click.command()
@click.option("--owner", metavar="NAME", required=True, help="The person's account, exactly as `owner` has it.")
@click.option("--dry-run", is_flag=True, help="Print what would be erased, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@db_option
@config_option
def erase(*, owner: str, dry_run: bool, yes: bool, db: Path | None, config: Path | None) -> None:
    """Erase a person's name and free text for good, and keep their figures under a pseudonym.

    It covers the jobs that they have submitted so far, with their runs, samples, closed statements, pruned usage and
    waiting webhooks. Ads, job names, DAG files, node names and reasons go. A label or an accounting user stays only if
    another owner has the same value. A group, project or account that is named after the person gets the pseudonym too,
    unless others are charged to such a one. Every total stays as it was.

    These jobs keep the group, project and VO that they have, whatever rules come later; new prices still reach them.
    The stored policy hides the name, and goes on meaning what it did. Jobs that are submitted later under the same name
    are left alone, until you erase it again; they then get the same pseudonym.

    The store keeps a salted scrypt hash of the name, by which every writer and notifier erases these jobs when they
    come again. It cannot be read back, but whoever can read the store or a backup can try names against it, at some
    twenty guesses a second for each core. Job ids, times and hosts stay too. So this is a pseudonym, and no anonymity.

    It reads the whole store twice. SQLite's file is then written anew, which needs as much free space again and holds
    up writers. A search server merges the indices concerned, which takes the role jobledger_pruner. Consumers can go
    on meanwhile. It is safe to repeat the command, and you must if it was interrupted: no month closes until then.
    """
    if not owner or not owner.isprintable():
        raise click.UsageError("--owner must be the name of an account.")
    settings = start_command(config)
    file = choose_store(settings, db, Use.SITE)
    outbox = outbox_path(settings, file) if file or settings.kafka else None
    with used_store(settings, db, Use.SITE) as store:
        survey = _survey(store, owner)
        _say(_findings(survey, "Would erase" if dry_run else "To erase"))
        if not dry_run:
            if not yes:
                _confirm(survey)
            _erase(store, survey, outbox)
            _say([f"Erased. The figures are kept under the pseudonym {survey.erasure.pseudonym}."])
        reasons = (*_left_in_store(store, survey, settings, dry_run=dry_run), *_OUT_OF_REACH)
        _say(["", "This cannot reach:", *(f"- {each}" for each in reasons)])


def _survey(store: Store, owner: str) -> Survey:
    if erasures_in(store).under(owner):
        raise SettingsError(f"{owner} is the pseudonym of someone who is erased", "To repeat that, give their name.")
    if not policy_versions(store) and is_priced_otherwise(store):
        cause = "The store does not hold the policy that its runs were priced by, so their groups could not be kept"
        raise JobledgerError(cause, "First run `jobledger reprocess`, with the settings that priced them.")
    with progress("Searching the store") as update:
        store.require_undamaged()
        survey = Survey(store, owner, int(time.time()), lambda jobs: update(counted(jobs, "job")))
    if not (survey.has_found_any or survey.was_erased):
        if survey.mentions_without_owner:
            raise JobledgerError(
                f"{store} has no job that {owner} is known to own, but {_ownerless(survey)}", _GIVE_OWNERS
            )
        if survey.mentions:
            cause = (
                f"{store} has no job that {owner} owns, but {counted(survey.mentions, 'job')} of others with that name"
            )
            raise JobledgerError(cause, "Those are not erased. An event log's jobs belong to the owner of its file.")
        remedy = did_you_mean(owner, survey.owners).strip() or "`jobledger report --by owner` lists the owners."
        raise JobledgerError(f"{store} has nothing of the owner {owner}", remedy)
    return survey


def _ownerless(survey: Survey) -> str:
    return f"{counted(survey.mentions_without_owner, 'job')} of no known owner with this name in a reason or a path"


def _findings(survey: Survey, heading: str) -> Iterator[str]:
    if survey.was_erased:
        yield f"{survey.name} has been erased before, as {survey.erasure.pseudonym}. This covers what is left or new."
    unfinished = f" ({survey.unfinished_jobs:,} unfinished)" if survey.unfinished_jobs else ""
    closings = sum(each.startswith("closing/") for each in survey.bills)
    parts = [
        f"{counted(survey.jobs, 'job')}{unfinished}",
        f"the samples of {counted(len(survey.sampled_jobs), 'job')}",
        f"lines in {counted(closings, 'closed month')}",
        *["pruned usage"] * (len(survey.bills) > closings),
        *["the name in the stored policy"] * (survey.is_in_policy and not survey.erasure.is_name_shared),
    ]
    yield f"{heading} of {survey.name}: {', '.join(parts)}."


def _confirm(survey: Survey) -> None:
    with suppress(click.Abort):
        if click.confirm(f"This cannot be undone. Erase {survey.name}?"):
            return
    raise JobledgerError("Nothing was erased", "Answer y, or give --yes.")


def _erase(store: Store, survey: Survey, outbox_file: Path | None) -> None:
    # So that the policy which the jobs' groups are fixed by is also the store's.
    versions_for_writing(store)
    with progress("Erasing") as update:
        job_ids = sweep(store, survey.erasures, survey.job_ids, lambda done, of: update(counted(done, "job"), done, of))
        for source, checkpoint in store.eraser().checkpoints().items():
            # One that is damaged is replaced at the next start.
            with suppress(msgspec.DecodeError):
                if (rest := without_ended_jobs(checkpoint, survey.erasures.of_job)) != checkpoint:
                    store.checkpoint_of(source).save(rest)
        if outbox_file and os.access(outbox_file, os.W_OK):
            with closing(Outbox(outbox_file, create=False)) as outbox:
                outbox.erase(erasures_in(store))
                outbox.purge()
        store.eraser().purge(job_ids, update)


def _left_in_store(store: Store, survey: Survey, settings: Settings, *, dry_run: bool) -> Iterator[str]:
    pattern = word_pattern(survey.name)
    if survey.erasure.is_name_shared:
        yield "The groups, projects, accounts and policy that have this name: others are charged by them."
    if survey.mentions:
        yield f"{counted(survey.mentions, 'job')} of other owners with this name in an ad, a reason or another field."
    if survey.mentions_without_owner:
        yield f"{_ownerless(survey)}. {_GIVE_OWNERS}"
    if names := sorted(survey.lookalikes):
        listed = ", ".join(names[:_MAX_LISTED]) + " and more" * (len(names) > _MAX_LISTED)
        yield f"Schedulers, hosts, queues, VOs or groups of their jobs that look like the name: {listed}."
    for source, checkpoint in {} if dry_run else store.eraser().checkpoints().items():
        if pattern.search(f"{source} {checkpoint.decode(errors='replace')}"):
            yield f"The checkpoint of {source}, which `run` needs. Repeat this when their jobs have left the queue."
    if pattern.search(repr((settings.policy, settings.webhooks, settings.web))):
        yield "Your settings, which have this name."
    if settings.kafka:
        yield "An outbox of another host or account. Its notifier erases it as soon as it reads the store."


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)
