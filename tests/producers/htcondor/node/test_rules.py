"""What is decided without a clock or a file: stalls, summaries, script values and whom to believe."""

import pytest

from jobledger_producers.htcondor.node.auth import ReportedJob, VerifiedJob, verify
from jobledger_producers.htcondor.node.protocol import Hello, ScriptResult, WatchedFile
from jobledger_producers.htcondor.node.runs.scripts import ScriptSeries, read_result
from jobledger_producers.htcondor.node.runs.stalls import StallDetector
from jobledger_producers.htcondor.node.runs.totals import SampleTotals
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Slot
from jobledger_schemas.events import MAX_SERIES, SeriesTotals


def minutes_stalled(
    values=lambda _: {}, moved=lambda _: 5, watched=lambda _: None, ad=lambda _: {}, calls=range(0, 31, 5), **settings
):
    """Half an hour with a sample each minute, and calls of the hook."""
    settings, detector, stalled = NodeSettings(**{"stall_seconds": 600} | settings), StallDetector(0), []
    for minute in range(31):
        if minute in calls:
            attributes = {name: str(value) for name, value in ({"jobstate": '"Running"'} | ad(minute)).items()}
            detector.note_ad(Hello(1, attributes), minute * 60, settings)
            detector.note_report(moved(minute), watched(minute), minute * 60, settings)
        measured = {name: value for name, value in ({"cpu_cores": 0.001} | values(minute)).items() if value is not None}
        detector.note_sample(measured, minute * 60, settings)
        stalled += [minute] * detector.is_stalled(settings)
    return stalled


def test_a_stall_begins_after_the_set_time_and_ends_with_any_work():
    assert minutes_stalled() == list(range(10, 31))
    assert minutes_stalled(values=lambda minute: {"cpu_cores": 0.5 * (minute == 12)}) == [10, 11, *range(25, 31)]


@pytest.mark.parametrize(
    "sign",
    [
        {"values": lambda _: {"cpu_cores": 0.02}},
        {"values": lambda _: {"cpu_cores": None}},
        {"values": lambda minute: {"read_bytes": 0, "written_bytes": minute}},
        {"values": lambda _: {"cpu_pressure": 0.99}},
        {"moved": lambda minute: minute},
        {"moved": lambda _: None},
        {"moved": lambda _: None, "values": lambda _: {"read_bytes": 0, "written_bytes": 0}},
        {"watched": lambda minute: WatchedFile(10, minute)},
        {"ad": lambda _: {"jobstate": '"Suspended"'}},
        {"ad": lambda minute: {} if minute else {"jobstate": '"Suspended"'}, "calls": (0, 25, 30)},
        {"ad": lambda minute: {"remoteusercpu": minute * 60}},
        {"ad": lambda _: {"gpusaverageusage": 0.9}},
        {"ad": lambda minute: {"gpusaverageusage": minute / 10_000}},
        {"ad": lambda _: {"gpusprovisioned": 1}},
        {"ad": lambda _: {"requestgpus": 1}},
        {"calls": (0, 5)},
        {"stall_seconds": 0},
    ],
)
def test_any_sign_of_life_or_any_doubt_means_no_stall(sign):
    assert minutes_stalled(**sign) == []


def test_a_site_can_overlook_a_trickle_of_io():
    assert minutes_stalled(moved=lambda minute: minute * 600, stall_bytes_per_second=11)


def test_an_idle_gpu_and_a_rounded_second_of_cpu_are_no_signs_of_life():
    def ad(minute):
        return {"gpusprovisioned": 1, "gpusaverageusage": 0.002, "remoteusercpu": minute // 5}

    assert minutes_stalled(ad=ad, stall_cores=0.001) == list(range(10, 31))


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


SLOTS = [
    Slot("slot1_1@second@node.example.org", "7.0", "ap#7.0#100", "alice@example.org"),
    Slot("slot1_10@node", "8.0", "ap#7.0#100", "bob@example.org"),
    Slot("slot1_2@node", "9.0", "ce#9.0", "carol@example.org"),
]


def test_the_id_and_the_owner_are_the_slots():
    assert verify(ReportedJob("ap#7.0#100", 5, 99), "slot1_1", SLOTS, {}) == VerifiedJob(
        "ap#7.0#100", "node.example.org", "slot1_1", "alice"
    )
    assert verify(ReportedJob("ce#9.0", 5, 99), "slot1_2", SLOTS, {"ce": "ce1"}).id == "ce1#9.0#99"
    assert verify(ReportedJob("ap#7.0#100", 5, 99), "", SLOTS[:1], {}).slot == "slot1"


@pytest.mark.parametrize("slot", ["slot1_2", "slot1_10", "slot1_3", ""])
def test_no_other_slot_can_claim_that_job(slot):
    assert verify(ReportedJob("ap#7.0#100", 5, 99), slot, SLOTS, {}) is None
