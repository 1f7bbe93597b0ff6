"""Each figure of docs/reference/figures.md and docs/policy.md, against a case worked out on paper."""

from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.figures import suggested_request
from jobledger_consumers.ledger.policy import NO_POLICY
from jobledger_schemas import events as e
from jobledger_schemas.terms import FailureClass, State
from tests.support.folding import as_json, events_of, fields, states_of
from tests.support.paper import GIB, HOUR, MIB, at, job, policy, run


def records(*events, under=NO_POLICY):
    (state,) = states_of(events).values()
    return as_json(derive(state, under))


def hold(number, start, release, why="user_hold"):
    return e.Hold(number, start and at(start), failure_class=FailureClass(why), release_time=release and at(release))


def test_efficiency_and_transfers_cover_all_runs():
    record, runs = records(
        job(
            run(
                "10:00",
                "11:00",
                "evicted",
                cores=4,
                cpu=3 * HOUR,
                memory_peak_bytes=GIB,
                input_bytes=100,
                output_bytes=0,
            ),
            run("12:00", "14:00", cores=2, cpu=1 * HOUR, memory_peak_bytes=GIB // 2, input_bytes=100, output_bytes=7),
            memory=4 * GIB,
        )
    )
    # 4 CPU hours in 4 + 4 core hours. The last run's CPU over all wall time at the last cores would give 1/6.
    assert [each["cpu_efficiency"] for each in (*runs, record)] == [0.75, 0.25, 0.5]
    assert [each["memory_efficiency"] for each in (*runs, record)] == [None, 0.125, 0.25]
    assert fields(record, "input_bytes", "output_bytes") == (200, 7)


def test_a_run_without_cpu_time_does_not_lower_the_efficiency():
    record, _ = records(job(run("10:00", "11:00", "lost", cpu=None), run("12:00", "13:00", cpu=HOUR / 2)))
    assert fields(record, "cpu_efficiency", "memory_efficiency", "input_bytes") == (0.5, None, None)


@pytest.mark.parametrize(("peak", "asked"), [(1, 32), (40, 48), (41, 64), (850, 1024), (854, 1536), (1281, 2048)])
def test_the_suggested_request_has_a_fifth_to_spare(peak, asked):
    assert suggested_request(peak * MIB) == asked * MIB


@pytest.mark.parametrize(
    ("endings", "outcome", "wastes"),
    [
        (["evicted", "lost", "held", "not_started", 0], "succeeded", ["evicted"] * 4 + [None]),
        ([1, "signalled", 0], "succeeded", ["failed", "failed", None]),
        ([0, 0], "succeeded", [None, None]),
        ([5], "succeeded", [None]),
        ([0], "failed", ["failed"]),
        (["evicted", 1], "failed", ["evicted", "failed"]),
        (["killed"], "killed", ["failed"]),
        (["evicted", 0, "removed"], "removed", ["evicted", "removed", "removed"]),
        (["unknown", "unknown"], "unknown", ["evicted", None]),
    ],
)
def test_waste_by_cause(endings, outcome, wastes):
    runs = [
        run(f"1{hour}:00", f"1{hour}:30", cores=2, **{"code" if isinstance(ending, int) else "ended": ending})
        for hour, ending in enumerate(endings)
    ]
    record, runs = records(job(*runs, outcome=outcome))
    assert [each["waste"] for each in runs] == wastes
    by_cause = {f"{cause}_core_seconds": HOUR * wastes.count(cause) for cause in ("evicted", "failed", "removed")}
    assert (record["wasted"], record["wasted_core_seconds"]) == (by_cause, sum(by_cause.values()))


def test_a_job_that_only_stands_for_others_is_never_usage_or_waste():
    priced = policy(prices=[{"core_hour": 1}], scores=[{"per_core": 10}])
    record, (only,) = records(job(run("10:00", "11:00", code=1), outcome="failed", chargeable=False), under=priced)
    for each in (record, only):
        assert fields(each, "core_seconds", "wasted_core_seconds", "hs23_seconds", "cost") == (0, 0, 0, 0)
        assert each["cpu_efficiency"] is None


@pytest.mark.parametrize(
    ("holds", "minutes_waited", "minutes_held"),
    [
        ((), 60, 0),
        ((hold(1, "09:00", "09:20"), hold(2, "09:30", "09:40"), hold(3, "10:30", "10:45")), 30, 45),
        ((hold(1, None, None),), None, None),
        ((hold(1, "10:30", "10:45"), hold(2, None, None)), 60, None),
    ],
)
def test_the_wait_is_to_the_first_start_with_holds_apart(holds, minutes_waited, minutes_held):
    runs = run("10:00", "10:30", "evicted"), run("11:00", "12:00")
    record, runs = records(job(*runs, submitted="09:00", holds=holds))
    waited, held = (minutes and 60 * minutes for minutes in (minutes_waited, minutes_held))
    assert fields(record, "queue_wait_seconds", "held_seconds") == (waited, held)
    assert [each["queue_wait_seconds"] for each in runs] == [waited, None]


def test_a_job_removed_on_hold_was_held_to_its_end_and_never_stopped_waiting():
    holds = hold(1, "09:00", "09:10"), hold(2, "09:30", None, "input_transfer")
    removed = job(outcome="removed", submitted="09:00", holds=holds, end={"time": at("10:00")})
    record, _ = records(removed)
    assert fields(record, "queue_wait_seconds", "held_seconds") == (None, 40 * 60)
    assert fields(record, "hold_class", "hold_classes") == ("input_transfer", ["input_transfer", "user_hold"])
    status = e.Status(State.HELD, at("09:00"), 0, 1)
    still_held = e.Held(removed.job, status, removed.position, observed=True, read_time=0, hold=holds[0])
    assert records(replace(still_held, hold=hold(1, "09:00", None)))[0]["held_seconds"] == 0


def test_a_hundred_holds_all_count(log):
    queued = log.submit(1)
    for number in range(100):
        log.status(queued, 5, 10 * number)
        log.status(queued, 1, 10 * number + 7)
    log.start(queued, 1000)
    assert fields(records(*events_of(log.path))[0], "queue_wait_seconds", "held_seconds") == (300, 700)


@pytest.mark.parametrize(
    ("outcome", "end", "failure_class"),
    [
        ("succeeded", {}, None),
        ("failed", {"exit_code": 2}, "exit_code"),
        ("failed", {"exit_signal": 11}, "signal"),
        ("failed", {"exit_signal": 9, "failure_class": FailureClass.OUT_OF_MEMORY}, "out_of_memory"),
        ("unknown", {}, "unknown"),
    ],
)
def test_every_job_that_did_not_succeed_has_a_class(outcome, end, failure_class):
    assert records(job(run("10:00", "11:00"), outcome=outcome, end=end))[0]["failure_class"] == failure_class


SCORES = [
    {"attribute": "hs23"},
    {"hosts": ["Old*", "spare"], "per_core": 10},
    {"hosts": ["old*"], "per_core": 12, "since": "2026-03-03"},
]


@pytest.mark.parametrize(
    ("given", "day", "score"),
    [
        ({"machine": {"HS23": 15.5}}, "02", 15.5),
        ({"host": "old1", "machine": {"HS23": 15.5}}, "02", 15.5),
        ({"host": "old1", "machine": {"HS23": -1.0}}, "02", 10),
        ({"host": "old1"}, "03", 12),
        ({"hosts": ("old1", "spare")}, "02", 10),
        ({"hosts": ("old1", "spare")}, "03", 11),
        ({"hosts": ("old1", "new1")}, "03", None),
        ({"host": "new1"}, "02", None),
    ],
)
def test_a_score_comes_from_the_machine_or_the_table_and_is_never_guessed(given, day, score):
    only = run(f"2026-03-{day}T10:00", f"2026-03-{day}T11:00", cores=2, **given)
    record, _ = records(job(only), under=policy(scores=SCORES))
    assert fields(record, "hs23_seconds", "flags") == ((2 * HOUR * score, []) if score else (None, ["score_missing"]))


def test_each_run_costs_what_was_in_force_at_its_start_by_the_sites_midnight():
    prices = [
        {"since": "2026-04-01", "core_hour": 1, "gpu_hour": 0, "memory_gib_hour": 0},
        {"since": "2026-03-01", "core_hour": 0.02, "gpu_hour": 0.5, "memory_gib_hour": 0.001},
    ]
    record, runs = records(
        job(
            run("2026-02-28T10:00", "2026-02-28T11:00", "evicted"),
            # Ten hours of 4 cores, a GPU and 8 GiB: 0.8 + 5 + 0.08.
            run("2026-03-31T21:59", "2026-04-01T07:59", "evicted", cores=4, gpus=1, memory_allocated_bytes=8 * GIB),
            run("2026-04-01T08:00", "2026-04-01T10:00", cores=4, gpus=1),
        ),
        under=policy(ZoneInfo("Europe/Berlin"), prices=prices),
    )
    assert [each["cost"] for each in (*runs, record)] == [None, *map(pytest.approx, (5.88, 8, 13.88))]
    assert [each["flags"] for each in runs] == [["cost_incomplete"], [], []]
    at_midnight = job(run("2026-03-31T22:00", "2026-03-31T23:00"), memory=None)
    assert records(at_midnight, under=policy(ZoneInfo("Europe/Berlin"), prices=prices))[0]["cost"] == 1
    assert fields(records(at_midnight, under=policy(prices=prices))[0], "cost", "flags") == (0.02, ["cost_incomplete"])


@pytest.mark.parametrize(
    ("described", "attributed"),
    [
        ({"group": "group_physics.higgs"}, ("physics", None, None)),
        ({"group": "other", "project": "kept"}, ("other", "kept", None)),
        ({"token_issuer": "https://auth.example.org/", "group": "other"}, ("cms", None, "cms")),
        ({"token_issuer": "https://auth.example.org", "vo": "atlas"}, ("atlas", None, "atlas")),
        ({"ad": {"GRANT": 17}, "project": "replaced"}, (None, "grant-17", None)),
        ({"labels": {"Team": "none"}, "project": "emptied"}, (None, None, None)),
    ],
)
def test_the_site_derives_groups_projects_and_vos(described, attributed):
    site = policy(
        vo_of_issuer={"https://auth.example.org": "cms"},
        groups=[{"field": "group", "matches": r"group_(\w+).*", "value": r"\1"}, {"field": "vo"}],
        projects=[
            {"field": "ad.Grant", "value": r"grant-\g<0>"},
            {"field": "labels.team", "matches": "none", "value": ""},
        ],
    )
    record, (only,) = records(job(run("10:00", "11:00"), **described), under=site)
    assert fields(record, "group", "project", "vo") == fields(only, "group", "project", "vo") == attributed


def test_an_earlier_runs_memory_is_not_billed_at_a_later_request():
    raised = job(run("10:00", "20:00", "evicted"), run("20:00", "21:00"), memory=64 * GIB)
    _, runs = records(raised, under=policy(prices=[{"memory_gib_hour": 1}]))
    assert [fields(each, "cost", "flags") for each in runs] == [(0, ["cost_incomplete"]), (64, [])]
