"""What a real schedd wrote about each job of the captures, taken apart so that it can be told again."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

CAPTURES = Path(__file__).parent.parent / "tests/data/captures"
TIME = re.compile(r"\b1798[0-9]{6}\b")
# With what a site adds, such a job's ad has 120 attributes or more.
_FEWEST_ATTRIBUTES = 104


class LogWrite(NamedTuple):
    time: int
    in_transaction: bool
    # Names and values. None deletes.
    writes: list[tuple[str, str | None]]


class Life(NamedTuple):
    number: int
    cluster: dict[str, str]
    # The first is the submit. The job leaves the queue after the last.
    steps: list[LogWrite]

    def final_ad(self):
        ad = self.cluster | {name: value for step in self.steps for name, value in step.writes}
        return {name: value for name, value in ad.items() if value is not None}


def _transactions(log):
    records = None
    for line in log.read_text(errors="replace").split("\n"):
        record = line.split(" ", 3)
        if record[0] == "105":
            records = []
        elif record[0] == "106":
            yield True, records
            records = None
        elif records is not None:
            records.append(record)
        elif line:
            yield False, [record]


@cache
def _lives(capture):
    """Of the first job of each cluster."""
    lives, now = {}, 0
    for in_transaction, records in _transactions(CAPTURES / capture / "job_queue.log"):
        now = max([now, *(int(time) for record in records for time in TIME.findall(record[-1]))])
        writes = {}
        for operation, key, *rest in records:
            number, _, proc = key.partition(".")
            if operation in ("103", "104") and int(number) and proc in ("0", "-1"):
                life = lives.setdefault(int(number), Life(int(number), {}, []))
                if proc == "0":
                    writes.setdefault(life.number, []).append((rest[0], rest[1] if operation == "103" else None))
                elif operation == "103":
                    life.cluster[rest[0]] = rest[1]
        for number, written in writes.items():
            # Leases are renewed by the clock, which runs differently in a copy.
            if [name for name, _ in written] != ["LastJobLeaseRenewal"]:
                lives[number].steps.append(LogWrite(now, in_transaction, written))
    return lives


def _vanilla(capture):
    """Less those that test odd values, and those whose fate is in their cluster's ad."""
    return [
        life
        for life in _lives(capture).values()
        if life.cluster["JobUniverse"] == "5"
        and _FEWEST_ATTRIBUTES <= len(life.final_ad()) <= 140
        and life.cluster.keys().isdisjoint(("HoldReason", "Long", "JobRequiresSandbox"))
        and life.cluster["LeaveJobInQueue"] == "false"
    ]


@cache
def single_runs():
    return [life for life in _vanilla("basic") if "NumHolds" not in life.final_ad()]


@cache
def troubled():
    """Run again, held or removed."""
    return _vanilla("reruns")


@cache
def dags():
    """Each is a DAGMan job with all the jobs below it."""
    lives, families = _lives("dags"), {}
    for life in lives.values():
        top = life
        while "DAGManJobId" in top.cluster:
            top = lives[int(top.cluster["DAGManJobId"])]
        families.setdefault(top.number, []).append(life)
    return [family for family in families.values() if len(family) > 1]
