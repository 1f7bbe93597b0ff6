"""What is decided without a clock or a file: stalls, summaries, script values and whom to believe."""

import pytest

from jobledger_consumers.ledger.samples import run_sampled
from jobledger_producers.htcondor.node.protocol import ScriptResult, WatchedFile
from jobledger_producers.htcondor.node.runs.scripts import ScriptSeries, read_result
from jobledger_producers.htcondor.node.runs.stalls import StallDetector
from jobledger_producers.htcondor.node.runs.totals import SampleTotals
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Run, Slot, StartdAnswer
from jobledger_schemas.events import MAX_SERIES, SeriesTotals


def minutes_stalled(
    values=lambda _: {},
    wakeups=lambda _: 9,
    slot=lambda _: {},
    watched=lambda _: None,
    calls=(),
    **settings,
):
    """Half an hour with a sample and an answer of the startd each minute, and any calls of the hook."""
    settings, detector, stalled = NodeSettings(**{"stall_seconds": 600} | settings), StallDetector(0), []
    for minute in range(31):
        if (ad := slot(minute)) is not None:
            detector.note_slot(Slot.of({"Activity": "Busy"} | ad), minute * 60, settings, has_cgroup=False)
        if minute in calls:
            detector.note_report(watched(minute), minute * 60)
        measured = {name: value for name, value in ({"cpu_cores": 0.001} | values(minute)).items() if value is not None}
        detector.note_sample(measured, wakeups(minute), minute * 60, settings)
        stalled += [minute] * detector.is_stalled(settings)
    return stalled


HOOKED = {"calls": range(0, 31, 5)}


def test_a_stall_begins_after_the_set_time_and_ends_with_any_work():
    assert minutes_stalled() == minutes_stalled(**HOOKED) == list(range(10, 31))
    assert minutes_stalled(values=lambda minute: {"cpu_cores": 0.5 * (minute == 12)}) == [10, 11, *range(22, 31)]


@pytest.mark.parametrize(
    "sign",
    [
        {"values": lambda _: {"cpu_cores": 0.02}},
        {"values": lambda _: {"cpu_cores": None}},
        {"values": lambda minute: {"read_bytes": 0, "written_bytes": minute}},
        {"values": lambda _: {"cpu_pressure": 0.99}},
        {"wakeups": lambda minute: minute},
        {"wakeups": lambda _: None},
        {"watched": lambda minute: WatchedFile(10, minute)} | HOOKED,
        {"slot": lambda _: {"Activity": "Suspended"}},
        {"slot": lambda minute: None if minute > 5 else {}},
        {"slot": lambda _: {"CpusUsage": 1.0}},
        {"slot": lambda _: {"GPUsAverageUsage": 0.9}},
        {"slot": lambda minute: {"GPUsAverageUsage": minute / 10_000}},
        {"slot": lambda _: {"GPUs": 1}},
        {"watched": lambda _: WatchedFile(10, 1), "calls": (1, 5)},
        {"stall_seconds": 0},
    ],
)
def test_any_sign_of_life_or_any_doubt_means_no_stall(sign):
    assert minutes_stalled(**sign) == []


def test_a_site_can_overlook_a_trickle_of_io_and_a_job_that_polls():
    assert minutes_stalled(lambda minute: {"read_bytes": minute * 600, "written_bytes": 0}, stall_bytes_per_second=11)
    assert minutes_stalled(wakeups=lambda minute: minute * 60, stall_wakeups_per_second=1)


def test_an_idle_gpu_and_the_starters_own_cpu_are_no_signs_of_life():
    assert minutes_stalled(slot=lambda _: {"GPUs": 1, "GPUsAverageUsage": 0.002, "CPUsUsage": 0.02})[0] == 10


def test_summaries_come_at_doubling_ages_and_then_hourly():
    totals, minutes = SampleTotals(), []
    for minute in range(300):
        totals.add(1e9 + minute * 60, {"cpu_cores": minute % 4} if minute else {}, {"x": -1})
        if totals.is_due():
            summary = totals.summarise({}, final=False)
            minutes.append(minute)
    assert minutes == [1, 2, 4, 8, 16, 32, 64, 124, 184, 244]
    assert (summary.samples, summary.series["cpu_cores"]) == (245, SeriesTotals(244, 366, 3, 0))
    assert summary.scripts["x"].peak == -1


def test_no_two_samples_share_a_time_when_the_clock_is_set_back():
    totals = SampleTotals()
    assert [totals.add(time, {}, {}) for time in (1000, 900, 900)] == [1000, 1000.001, 1000.002]


def printed(output):
    return ScriptResult("exited", 0, output)


def test_lines_are_read_as_people_write_them():
    output = "# progress\n\n  events\t12  \r\nloss -1.5E-3\rrate +.5\nevents 13"
    assert read_result(printed(output)) == ({"events": 13, "loss": -0.0015, "rate": 0.5}, None)


@pytest.mark.parametrize("line", ["a", "a=1", "a 1,5", "a 1 kB", "a nan", "a 1e999", "a.b 1", "1a 1", f"{'a' * 65} 1"])
def test_a_bad_line_is_named_but_not_quoted(line):
    assert read_result(printed(f"good 1\n{line}")) == (
        {"good": 1},
        "line 2 is not a name and a number, such as `events_done 12.5`",
    )


def test_the_sites_names_win_and_a_user_cannot_use_them_all_up():
    def many(letter):
        return printed("".join(f"{letter}{number} 1\n" for number in range(100)))

    series = ScriptSeries()
    values, _, failures = series.collect({"MetricsScript": many("u")})
    assert (len(values), failures) == (32, 1)
    values, taken_over, _ = series.collect({"MetricsScript": printed("u0 1"), "site": printed("u0 2")})
    assert (values, taken_over) == ({"u0": 2}, {"u0"})
    assert series.collect({"MetricsScript": printed("u0 1"), "site": ScriptResult("late")})[0] == {}
    series.collect({"site": many("s")})
    assert len(series.site_names | series.user_names) == MAX_SERIES


AD = {
    "Name": "slot1_1@second@node.example.org",
    "JobId": "7.0",
    "GlobalJobId": "ap#7.0#100",
    "JobStart": 201,
    "RemoteUser": "alice@example.org",
    "RemoteScheddName": "ap",
}


@pytest.mark.parametrize(
    ("changes", "job", "start"),
    [
        ({}, "ap#7.0#100", 201),
        ({"RemoteScheddName": "ce"}, "ce1#7.0#100", 201),
        ({"GlobalJobId": "other#8.0#100"}, "ap#7.0#100", 201),
        ({"GlobalJobId": "ap#7.0", "QDate": 99}, "ap#7.0#99", 201),
        ({"JobCurrentStartDate": 200}, "ap#7.0#100", 200),
        ({"JobCurrentStartDate": 7}, "ap#7.0#100", 201),
        ({"JobCurrentStartDate": "200", "DiskUsage": float("nan"), "JobUniverse": [5]}, "ap#7.0#100", 201),
    ],
)
def test_a_run_is_named_by_what_the_startd_says_and_not_by_its_owner(changes, job, start):
    assert Slot.of(AD | changes).run({"ce": "ce1"}) == Run(job, start, "node.example.org", "slot1_1", "alice")


def test_a_job_whose_id_has_no_time_is_not_named():
    assert Slot.of(AD | {"GlobalJobId": "ap#7.0"}).run({}) is None


def test_a_starter_has_the_slot_that_it_names_or_the_only_one():
    one, ten = Slot("slot1_1@node"), Slot("slot1_10@node")
    assert [StartdAnswer(1, [one, ten]).slot_named(name) for name in ("slot1_1", "slot1", "")] == [one, None, None]
    assert StartdAnswer(1, [Slot.of(AD | {"Name": "node"})]).slot_named("").run({}).slot == "slot1"


@pytest.mark.parametrize(
    ("seen", "run"),
    [(1000, "a"), (1003, "a"), (995, "a"), (1009, "b"), (1011, "b"), (1400, None), (2030, "c"), (9, None)],
)
def test_a_nodes_own_time_finds_the_run_though_its_clock_is_off(seen, run):
    assert run_sampled(seen, {"a": (1000, 1010), "b": (1010, 1100), "c": (2000, None)}) == run
