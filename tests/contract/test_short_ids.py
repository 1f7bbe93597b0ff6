"""A PBS log and a copy with shortened ids, in separate calls."""

from itertools import permutations

from tests.support.folding import fields
from tests.support.openpbs import T0, life, read_apart


def test_each_job_counts_once_under_the_id_that_came_first(ledger, tmp_path):
    orders = list(permutations(("", ".pbs1", ".pbs1.example.org")))
    others = life("0.pbs10", T0 + 1) + life("1.pbs1.example.com", user="bob") + life("2.pbs2")
    copies = ["".join(life(f"{number}{order[turn]}") for number, order in enumerate(orders)) for turn in range(3)]
    for events in read_apart(tmp_path, [*copies, others, *copies]):
        ledger.index(events)
        jobs, runs = ledger.records()
    first = [f"{number}{order[0]}" for number, order in enumerate(orders)]
    expected = sorted((job_id, 400) for job_id in (*first, "0.pbs10", "1.pbs1.example.com", "2.pbs2"))
    assert sorted(fields(job, "job_id", "core_seconds") for job in jobs) == expected
    assert len(runs) == len(jobs)
