"""A site that closes months, over any store under test."""

from collections import Counter
from contextlib import closing
from datetime import UTC

from jobledger_consumers.billing.closing import billed_month, close_month
from jobledger_consumers.maintenance.reprocess import reprocess
from jobledger_consumers.maintenance.retention.pruning import Pruning
from tests.support.paper import HOUR, at, job, policy, run

NOW = at("2026-12-15T00:00")


class KilledError(Exception):
    """Stands for the end of the process."""


class Site:
    """It starts at 1 for a core hour. The present is NOW."""

    def __init__(self, ledger):
        self.ledger, self.store = ledger, ledger.store
        self.price(1)

    def price(self, core_hour, since=None, **settings):
        self.install(since, prices=[{"core_hour": core_hour}], **settings)

    def install(self, since=None, **settings):
        with closing(self.ledger.open(policy(**settings))) as store:
            list(reprocess(store, since))

    def add(self, *events):
        self.ledger.index(events)
        self.store.refresh()

    def close(self, month, zone=UTC, now=NOW, *, force=False):
        close_month(self.store, month, zone, now, force=force)
        return self.month(month)

    def month(self, month, zone=UTC, now=NOW):
        self.store.refresh()
        return billed_month(self.store, month, zone, now)

    def prune(self, before, kinds=("jobs", "runs")):
        pruning = Pruning(self.store, dict.fromkeys(kinds, at(before)), dry_run=False)
        pruning.drop_records()
        return pruning


def hours_on(day, hours, **described):
    """A job of one core, from midnight on that day of 2026."""
    return job(run(f"2026-{day}T00:00", f"2026-{day}T{hours:02}:00"), **described)


def costs(lines, field="owner"):
    totals = Counter()
    for line in lines:
        totals[line.fields.get(field)] += line.figures.get("cost", 0)
    return dict(totals)


def changes(billed):
    """Each adjustment as its month, owner, core hours, cost and cause."""
    return [
        (each.month, each.fields["owner"], each.figures["core_seconds"] / HOUR, each.figures["cost"], each.cause)
        for each in billed.adjustments
    ]


def before_call(patch, target, name, number, action):
    """Does the action just before that call of a method, counted from 0."""
    original, calls = getattr(target, name), []

    def interrupted(*arguments, **keywords):
        calls.append(name)
        if len(calls) == number + 1:
            action()
        return original(*arguments, **keywords)

    patch.setattr(target, name, interrupted)


def kill():
    raise KilledError
