"""A change that is not meant to alter an event or a record alters none."""

import time
from functools import cache

import pytest

from tests.support.frozen import GROUPS, frozen_results, results_of

_frozen = cache(frozen_results)


@pytest.fixture(autouse=True)
def _in_utc(monkeypatch):
    """Event logs and accounting logs have local times."""
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(("group", "case"), [(group, case) for group, cases in GROUPS.items() for case in cases])
def test_a_case_gives_its_frozen_events_and_records(group, case):
    results, frozen = results_of(GROUPS[group][case]), _frozen(group)[case]
    assert frozen["jobs"]
    for kind in ("events", "jobs", "runs"):
        for result, wanted in zip(results[kind], frozen[kind], strict=False):
            assert result == wanted
        assert len(results[kind]) == len(frozen[kind]), kind
