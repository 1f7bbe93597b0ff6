"""All statements together equal all usage, and no closed one changes, whatever happens and in whatever order."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from tests.support.closing import KilledError, Site, before_call, kill
from tests.support.paper import HOUR, at, job, run

ZONE = ZoneInfo("Europe/Berlin")
MONTHS = [f"2026-{number:02}" for number in range(2, 10)]
STARTS = [int(datetime(2026, number, 1, tzinfo=ZONE).timestamp()) for number in range(2, 11)]
DAY = 24 * HOUR


@dataclass
class PaperJob:
    """What the test itself knows of a job. It shares no arithmetic with the product."""

    events: list
    runs: list
    sent: int = 0
    # The policy's versions when it was pruned, after which no other reaches it.
    frozen: list | None = None

    @property
    def has_ended(self):
        return self.sent == len(self.events)


class Simulation:
    """Does random things to a site, and keeps its own books."""

    def __init__(self, site, seed):
        self.site, self.dice = site, random.Random(seed)
        self.jobs, self.closed = [], {}
        # From which start of a run each holds, its price, and what it puts before a group's name.
        self.versions = [(0, 1, "")]

    def new_job(self):
        dice, like = self.dice, run("10:00", "11:00")
        start, runs = dice.choice([dice.randrange(STARTS[0], STARTS[5]), dice.choice(STARTS[:5])]), []
        for _ in range(dice.choice([1, 1, 2])):
            wall, cores = dice.choice([1, dice.randrange(1, DAY), dice.randrange(1, 40 * DAY)]), dice.choice([1, 7])
            usage = {"wall_seconds": float(wall), "cpu_seconds": wall * dice.random(), "cores": cores}
            runs.append(replace(like, start_time=start, end_time=start + wall, **usage))
            start += wall + 60
        payer = {"owner": dice.choice(["alice", "bob"]), "group": dice.choice(["physics", "biology"])}
        events = [job(*runs, **payer)]
        if len(runs) == 1 and dice.random() < 0.4:
            # It is first seen running, for too short or too long a time.
            seen = runs[0].start_time + dice.randrange(1, 30 * DAY)
            running = replace(
                run("10:00", None, cores=runs[0].cores), start_time=runs[0].start_time, last_seen_time=seen
            )
            events.insert(0, replace(job(running, **payer), job=events[0].job))
        self.jobs.append(PaperJob(events, runs))
        self.send(self.jobs[-1])

    def late_or_repeated_event(self):
        self.send(self.dice.choice(self.jobs))

    def send(self, paper):
        paper.sent = min(paper.sent + 1, len(paper.events))
        self.site.add(*paper.events[: paper.sent])

    def change_policy(self):
        since, prefix = self.dice.choice([0, *STARTS[1:4]]), self.dice.choice(["", "our_"])
        # Without a start of its own, a change keeps that of the last one if a closed month lies before it.
        kept = self.versions[-1][0] if self.closed else 0
        self.versions = [*self.versions, (since or kept, price := self.dice.randrange(1, 1000) / 997, prefix)]
        self.site.price(price, since or None, groups=[{"field": "group", "value": prefix + r"\g<0>"}])

    def close(self):
        if len(self.closed) < len(MONTHS) - 1:
            month = MONTHS[len(self.closed)]
            with pytest.MonkeyPatch.context() as patch, suppress(KilledError):
                before_call(patch, self.site.store, "add_document", self.dice.randrange(8), kill)
                self.closed[month] = self.site.close(month, ZONE, force=True)

    def prune(self):
        if not self.closed:
            return
        before = f"2026-{self.dice.randrange(2, 8):02}-{self.dice.choice([1, 17]):02}T00:00"
        pruner = type(self.site.store.pruner())
        with pytest.MonkeyPatch.context() as patch, suppress(KilledError):
            before_call(patch, pruner, self.dice.choice(["drop_jobs", "drop_details"]), self.dice.randrange(2), kill)
            self.site.prune(before, self.dice.choice([("jobs", "runs"), ("runs",)]))
        for paper in self.jobs:
            if paper.has_ended and paper.runs[-1].end_time < at(before):
                paper.frozen = paper.frozen or self.versions

    def usage(self):
        totals = Counter()
        for paper in self.jobs:
            about = paper.events[0].job
            for each in paper.runs:
                start, end = each.start_time, each.end_time if paper.has_ended else paper.events[0].run.last_seen_time
                _, price, prefix = [version for version in paper.frozen or self.versions if version[0] <= start][-1]
                for month, first, following in zip(MONTHS, STARTS, STARTS[1:], strict=False):
                    key = month, about.owner, prefix + about.group
                    seconds = max(min(end, following) - max(start, first), 0)
                    totals[*key, "core_seconds"] += each.cores * seconds
                    totals[*key, "cpu_seconds"] += paper.has_ended * each.cpu_seconds * seconds / each.wall_seconds
                    totals[*key, "cost"] += each.cores * seconds * price / HOUR
                    totals[*key, "run_count"] += first <= start < following
                    totals[*key, "job_count"] += first <= start < following and each is paper.runs[0]
        return totals

    def check(self):
        billed = Counter()
        for month in MONTHS:
            statement = self.site.month(month, ZONE)
            assert statement == self.closed.get(month, statement)
            for line in (*statement.lines, *statement.adjustments):
                for name, figure in line.figures.items():
                    billed[getattr(line, "month", month), line.fields["owner"], line.fields["group"], name] += figure
        usage = self.usage()
        for key in usage.keys() | billed.keys():
            if key[-1] in ("core_seconds", "cpu_seconds", "cost", "run_count", "job_count"):
                assert billed[key] == pytest.approx(usage[key], abs=1e-4 if key[-1] == "cost" else 0.1, rel=0), key


@pytest.mark.parametrize(
    ("ledger", "seed"),
    [*(("sqlite", seed) for seed in range(6)), pytest.param("elasticsearch8", 1, marks=pytest.mark.slow)],
    indirect=["ledger"],
)
def test_all_statements_together_equal_all_usage(ledger, seed):
    simulation = Simulation(Site(ledger), seed)
    simulation.new_job()
    steps = [simulation.new_job, simulation.late_or_repeated_event, simulation.change_policy, simulation.close]
    for number, step in enumerate(simulation.dice.choices([*steps, simulation.prune], [5, 4, 1, 2, 2], k=40), 1):
        step()
        if number % 5 == 0:
            simulation.check()
    assert simulation.closed
