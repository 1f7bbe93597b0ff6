"""Compares the records and statements after a soak with the generator's own figures. It uses no code of the product."""

import math
from collections import Counter
from decimal import Decimal

from benchmarks.soak_schedds import MIDNIGHT, MONTHS

# A core second then costs a whole number of the last decimal that is compared.
CORE_HOUR, _COST_DECIMALS = 0.036, 5
_SHARED = ("owner", "group", "chargeable", "wall_seconds", "core_seconds", "cpu_seconds", "cost")
FIELDS = {
    "jobs": ("id", "state", "outcome", "run_count", *_SHARED),
    "runs": ("job", "number", "start_time", "end_time", "cores", *_SHARED),
}
_EXAMPLES = 3
# Midnight cuts CPU time into fractions, which are rounded to hundredths in each of a group's several hundred lines.
_ROUNDING = {"cpu_seconds": 5}


def _usage(job, runs):
    # A DAGMan job takes no slot.
    core_seconds = sum((run.end_time - run.start_time) * run.cores for run in runs) if job.chargeable else 0
    known = [run.cpu_seconds for run in runs if run.cpu_seconds is not None]
    cost = round(core_seconds * CORE_HOUR / 3600, _COST_DECIMALS)
    wall_seconds = sum(run.end_time - run.start_time for run in runs)
    return job.owner, job.group, job.chargeable, wall_seconds, core_seconds, sum(known) if known else None, cost


def wanted_rows(kind, jobs, scheduler):
    """The values of `FIELDS[kind]`, had that scheduler run these jobs."""
    for job in jobs:
        job_id = f"{scheduler}#{job.id.partition('#')[2]}"
        if kind == "jobs":
            yield job_id, "finished", job.outcome, len(job.runs), *_usage(job, job.runs)
        else:
            for number, run in enumerate(job.runs, 1):
                yield job_id, number, run.start_time, run.end_time, run.cores, *_usage(job, [run])


def _stored_rows(server, kind, scheduler):
    """From the values that reports add up. A scroll, since paging by id could pass over a second copy."""
    fields = [{"field": name, "format": "epoch_second"} if name.endswith("_time") else name for name in FIELDS[kind]]
    body = {"size": 5000, "sort": ["_doc"], "stored_fields": "_none_", "docvalue_fields": fields}
    page = server.ask(
        "POST", f"/jobledger-{kind}-*/_search?scroll=5m", body | {"query": {"term": {"scheduler": scheduler}}}
    )
    while hits := page["hits"]["hits"]:
        for hit in hits:
            yield tuple(_value(name, hit["fields"].get(name, [None])[0]) for name in FIELDS[kind])
        page = server.ask("POST", "/_search/scroll", {"scroll": "5m", "scroll_id": page["_scroll_id"]})
    server.ask("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]})


def _value(name, value):
    if value is not None and name.endswith("_time"):
        return int(value)
    return round(value, _COST_DECIMALS) if value and name == "cost" else value


def record_faults(server, kind, schedds):
    """A record with a wrong figure is both missing and unexpected."""
    missing, unexpected, total = Counter(), Counter(), 0
    for schedd in schedds:
        for name in schedd.names:
            wanted, stored = Counter(wanted_rows(kind, schedd.ended, name)), Counter(_stored_rows(server, kind, name))
            missing.update(wanted - stored)
            unexpected.update(stored - wanted)
            total += wanted.total()
    count = server.count(f"jobledger-{kind}-*")
    print(f"{kind}: {total:,} generated, {count:,} stored; {missing.total():,} missing or wrong", flush=True)
    if count != total:
        yield f"There are {count:,} {kind}, and not {total:,}."
    for what, rows in (("Missing", missing), ("Unexpected", unexpected)):
        for row in sorted(rows, key=str)[:_EXAMPLES]:
            yield f"{what}, of {rows.total():,} such {kind}: {dict(zip(FIELDS[kind], row, strict=True))}"


def wanted_bill(schedds):
    """Each figure by group and month. Counts have no month, since they are compared over both."""
    bill = Counter()
    for schedd in schedds:
        copies = len(schedd.names)
        for job in (job for job in schedd.ended if job.chargeable):
            bill[job.group, None, "job_count"] += copies
            bill[job.group, None, "run_count"] += copies * len(job.runs)
            for start, end, cores, cpu_seconds in job.runs:
                cut = min(max(start, MIDNIGHT), end)
                for month, seconds in zip(MONTHS, (cut - start, end - cut), strict=True):
                    bill[job.group, month, "wall_seconds"] += copies * seconds
                    bill[job.group, month, "core_seconds"] += copies * seconds * cores
                    bill[job.group, month, "cpu_seconds"] += copies * seconds * (cpu_seconds or 0) / (end - start)
                    bill[job.group, month, "cost"] += copies * seconds * cores * CORE_HOUR / 3600
    return bill


def statement_faults(statements, wanted):
    """A month's usage is on its own statement, and in the adjustments of the next."""
    billed, printed, entries = Counter(), 0, 0
    for statement in statements:
        lines = [*statement["rows"], *statement["adjustments"]]
        for line in lines:
            for name in ("job_count", "run_count"):
                billed[line["group"], None, name] += line[name]
            for name in ("wall_seconds", "core_seconds", "cpu_seconds", "cost"):
                billed[line["group"], line.get("month", statement["month"]), name] += line[name] or 0
        total = Decimal(statement["total"]["amount"])
        if total != sum(Decimal(line["amount"]) for line in lines):
            yield f"The lines of {statement['month']} do not add up to its total, {total}."
        printed, entries = printed + total, entries + len(lines)
    cost = sum(figure for (_, _, name), figure in wanted.items() if name == "cost")
    late = sum(Decimal(line["amount"]) for line in statements[-1]["adjustments"])
    print(f"statements: {printed:,} billed, {late:,} of it as adjustments; the generator has {cost:,.2f}", flush=True)
    # Each line is rounded to cents.
    if abs(float(printed) - cost) > 0.01 * entries:
        yield f"The statements come to {printed}, and not {cost:.2f}."
    for key in sorted(billed.keys() | wanted.keys(), key=str):
        if not math.isclose(billed[key], wanted[key], rel_tol=1e-11, abs_tol=_ROUNDING.get(key[2], 0.001)):
            yield f"The statements have {billed[key]} for {key}, and not {wanted[key]}."
