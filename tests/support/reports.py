"""Made-up reports of every shape that the page must hold."""

import random
from datetime import date, timedelta

from jobledger_consumers.reports.report import Column, Report, Unit

DAY, MONTH = Column("day", "Day", Unit.PERIOD), Column("month", "Month", Unit.PERIOD)
OWNER, HOST = Column("owner", "Owner", Unit.TEXT), Column("host", "Host", Unit.TEXT)
CORE = Column("core_seconds", "Core hours", Unit.HOURS)
EFFICIENCY = Column("cpu_efficiency", "CPU efficiency", Unit.SHARE)
WAIT = Column("wait_seconds", "Mean wait", Unit.DURATION)
RUNS = Column("runs", "Runs", Unit.COUNT)
CAUSES = [Column(cause.lower(), cause, Unit.HOURS) for cause in ("Evicted", "Failed", "Removed")]
USAGE = [
    CORE,
    *(Column(name, f"{name} hours", Unit.HOURS) for name in ("CPU", "Wall", "GPU", "HS23")),
    Column("cost", "Cost", Unit.MONEY),
    RUNS,
    Column("jobs", "Jobs", Unit.COUNT),
]


def report(keys, figures, rows, charted=None, **others):
    """Each row is its values in the order of the columns."""
    names = [column.name for column in (*keys, *figures)]
    rows = [dict(zip(names, row, strict=True)) for row in rows]
    total = {
        figure.name: sum(row[figure.name] or 0 for row in rows)
        if figure.unit not in (Unit.SHARE, Unit.DURATION)
        else 0.5
        for figure in figures
    }
    charted = [figure.name for figure in charted or figures[:1]]
    return Report("Usage", "March 2026, UTC", keys, figures, charted, rows, total, [], "CHF")._replace(**others)


def large_report(days, owners, figures=USAGE, charted=None):
    """Every seventh owner has a very long name."""
    dice = random.Random(1)
    largest = {Unit.HOURS: 3e8, Unit.MONEY: 5e3, Unit.COUNT: 9e3, Unit.DURATION: 4e4}
    rows = [
        [
            *([str(date(2026, 3, 1) + timedelta(day))] if days else []),
            f"user{owner}" + ("_with_a_very_long_name" * 9 if owner % 7 == 2 else ""),
            *(dice.uniform(0.5, 1) * largest.get(figure.unit, 1) / (owner + 1) for figure in figures),
        ]
        for day in range(days or 1)
        for owner in range(owners)
    ]
    return report([DAY, OWNER] if days else [OWNER], figures, rows, charted)
