"""The soak runs outside these tests, which keep its schedds and its check in step with the product."""

import json
from datetime import datetime
from types import SimpleNamespace

import pytest

from benchmarks import soak_check
from benchmarks.soak_schedds import MONTHS, RealSchedd


class Store:
    """Exported records, which it gives as a search server would."""

    def __init__(self, records):
        self.records = records

    def count(self, _indices):
        return len(self.records)

    def ask(self, _method, path, _body):
        hits = [{"fields": {name: [_indexed(name, each[name])] for name in each}} for each in self.records]
        return {"_scroll_id": "", "hits": {"hits": hits if "?scroll" in path else []}}


def _indexed(name, value):
    return datetime.fromisoformat(value).timestamp() if value and name.endswith("_time") else value


@pytest.fixture
def schedd(jobledger):
    """Its log, in several generations, has been read into a database."""
    schedd = RealSchedd(1, 60, SimpleNamespace(folder=jobledger.folder, start=lambda *_, **__: None))
    for number in range(1, 61):
        schedd.advance()
        if number % 16 == 0:
            schedd.compact()
    jobledger.configure(timezone="UTC", policy={"currency": "EUR", "prices": [{"core_hour": soak_check.CORE_HOUR}]})
    jobledger("ingest", jobledger.folder / schedd.names[0] / "job_queue.log")
    return schedd


def test_the_check_passes_right_records_and_finds_a_lost_a_repeated_and_a_wrong_one(jobledger, schedd):
    for kind in soak_check.FIELDS:
        first, *rest = jobledger.export(kind)
        wrong = first | {"core_seconds": first["core_seconds"] + 1}
        stores = [first, *rest], rest, [first, first, *rest], [wrong, *rest]
        found = [[fault.split()[0] for fault in soak_check.record_faults(Store(s), kind, [schedd])] for s in stores]
        assert found == [[], ["There", "Missing,"], ["There", "Unexpected,"], ["Missing,", "Unexpected,"]]


def test_the_check_passes_right_statements_and_finds_a_second_too_many(jobledger, schedd):
    statements = [json.loads(jobledger("statement", month, "--format", "json").stdout) for month in MONTHS]
    wanted = soak_check.wanted_bill([schedd])
    assert list(soak_check.statement_faults(statements, wanted)) == []
    statements[1]["rows"][0]["core_seconds"] += 1
    (fault,) = soak_check.statement_faults(statements, wanted)
    assert "'2026-06', 'core_seconds'" in fault
