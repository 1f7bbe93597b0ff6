"""Which GPU type a run has, when its observations differ."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from jobledger_consumers.ledger.runs import reconcile_runs
from jobledger_consumers.ledger.state import STATE_VERSION, decode_state, encode_state
from jobledger_schemas import events as e
from jobledger_schemas.terms import Outcome, RunEnding, State
from tests.support.arbitrary import JOB
from tests.support.folding import states_of
from tests.support.queue_logs import T0

OPEN = e.Run(T0 + 100, 1, gpus=1)
ENDED = replace(OPEN, ended=RunEnding.EXITED, end_time=T0 + 200, wall_seconds=100.0)
FROM_AN_AD = replace(ENDED, observed=False)
HEADER = (JOB, e.Status(State.RUNNING), e.Position("queue_log"), True, 1.0)


def event_of(run, gpu_type, earlier=None, **changes):
    kind = e.RunEnded if run.ended else e.RunStarted
    return kind(*HEADER, replace(run, gpu_type=gpu_type, **changes), earlier)


def stored_types(events):
    (state,) = states_of(events).values()
    return [each.run.gpu_type for each in reconcile_runs(decode_state(encode_state(state), {}), T0, running=False)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([event_of(OPEN, "dear"), event_of(FROM_AN_AD, "cheap"), event_of(FROM_AN_AD, None)], "dear"),
        ([event_of(OPEN, None), event_of(FROM_AN_AD, "cheap")], None),
        ([event_of(OPEN, "dear", observed=False), event_of(FROM_AN_AD, "cheap")], "dear"),
        ([event_of(OPEN, "dear"), event_of(FROM_AN_AD, "cheap", attempt=2)], "dear"),
        ([event_of(OPEN, None), event_of(ENDED, None), event_of(ENDED, "dear")], "dear"),
        ([event_of(OPEN, "dear", attempt=0, trust=10), event_of(ENDED, "cheap", trust=60)], "dear"),
        ([event_of(ENDED, "dear", trust=40), event_of(ENDED, None, trust=60)], "dear"),
        ([event_of(OPEN, "dear"), event_of(ENDED, None, gpus=0)], None),
        ([event_of(ENDED, "x" * 99_999)], "x" * 255),
    ],
    ids=["edit", "none at start", "snapshot", "reconnect", "read again", "parts", "one part", "no GPUs", "long"],
)
def test_the_type_seen_nearest_to_the_start_wins_in_any_order(events, expected):
    for order in permutations(events):
        assert stored_types(order) == [expected]


def test_a_reconstructed_run_has_none_even_in_the_second_of_a_known_one():
    for first_start in T0, ENDED.start_time:
        assert stored_types([event_of(ENDED, "dear", e.EarlierRuns(1, first_start, 50.0), attempt=2)]) == [None, "dear"]


def test_a_guessed_run_keeps_its_type():
    runs = (replace(FROM_AN_AD, gpu_type="dear"),)
    assert stored_types([e.Finished(*HEADER, e.End(Outcome.SUCCEEDED), runs, runs_guessed=True)]) == ["dear"]


def test_an_older_state_is_written_back_in_the_format_that_has_types():
    assert decode_state(b'{"version": 2, "id": "x"}', {}).version == STATE_VERSION >= 3
