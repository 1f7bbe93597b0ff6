"""Wall time that is missing, or that the run's start and end contradict."""

import pytest

from jobledger_producers.openpbs.accounting.tracker import AccountingTracker
from jobledger_producers.source import SourceStats
from tests.support.folding import fields, records_of
from tests.support.openpbs import START, line, placed_on, read_apart, record, run_in_any_order, run_record, spool_line

HOSTS = {"a": [4]}
STARTED = run_record("S", 0, HOSTS)
SUSPENDED = STARTED + line("z", "1.pbs1", START + 1000, "") + line("r", "1.pbs1", START + 6000, "")
DELETED = line("D", "1.pbs1", START + 7200, "requestor=root@pbs1")
INCONSISTENT, ESTIMATED = ["wall_inconsistent"], ["wall_estimated"]


def ended(wall, kind="E", **options):
    return run_record(kind, 7200, HOSTS, wall=wall, **options)


def hook(stated, after=7200, **changes):
    used = {"resources_used.walltime": stated, "resources_used.cput": None if stated is None else 60}
    return spool_line(wall=after, **placed_on(HOSTS), **used | changes)


@pytest.mark.parametrize(
    ("texts", "wall", "flags"),
    [
        ([STARTED + ended(6900), hook(6900)], 6900, []),
        ([STARTED + ended(0), hook(0)], 7200, INCONSISTENT),
        ([hook(0)], 7200, INCONSISTENT),
        ([hook(21_600)], 7200, INCONSISTENT),
        ([ended(21_600), hook(21_600)], 7200, INCONSISTENT),
        ([STARTED + ended(600), hook(600)], 600, INCONSISTENT),
        ([ended(600, cput=28_000)], 7200, INCONSISTENT),
        ([ended(0, more="Resource_List.walltime=01:00:00 ")], 3600, INCONSISTENT),
        ([STARTED + ended(0), hook(7190)], 7190, []),
        ([SUSPENDED + ended(2200), hook(2200)], 2200, []),
        ([SUSPENDED + ended(0), hook(0)], 2200, INCONSISTENT),
        ([SUSPENDED, ended(2200), hook(2200)], 2200, []),
        ([STARTED + line("z", "1.pbs1", START, "") + DELETED + ended(0, status=271), hook(0)], 0, []),
        # The server was down, and the hook's first call has the true end.
        ([STARTED + ended(600), hook(600, after=601)], 600, []),
        ([STARTED + DELETED + ended(600, status=265), hook(600, Exit_status=None)], 600, []),
        ([STARTED + ended(600, "R"), hook(600, substate=63, Exit_status=-20)], 600, []),
        ([STARTED + ended(0, status=-1)], 0, []),
        ([STARTED + ended(0, "R", status=-4)], 7200, ESTIMATED),
        ([SUSPENDED + ended(None), hook(None)], 2200, ESTIMATED),
        ([STARTED + ended(7000, "R", status=-11), hook(None, substate=63, Exit_status=-11)], 7000, []),
        ([STARTED + line("D", "1.pbs1", START + 7200, "Job deleted, execution node a down")], 7200, ESTIMATED),
        ([STARTED + line("A", "1.pbs1", START + 7200, "Job aborted")], 7200, ESTIMATED),
        ([STARTED + line("R", "1.pbs1", START + 7200, "")], 7200, ESTIMATED),
    ],
)
def test_what_is_charged(tmp_path, texts, wall, flags):
    run = run_in_any_order(tmp_path, *texts)
    assert (run["wall_seconds"], [flag for flag in run["flags"] if "wall" in flag]) == (wall, flags)
    assert run["core_seconds"] == 4 * wall


def test_a_deleted_run_with_no_end_record_ends_at_the_delete_until_one_comes(tmp_path):
    text = STARTED + DELETED + line("L", "license", START + 8000, "")
    late = run_record("E", 9000, HOSTS, wall=9000, status=271)
    names = "outcome", "wall_seconds", "end_time", "flags"
    (presumed,), _ = records_of(*read_apart(tmp_path, [text]))
    assert fields(presumed, *names) == (
        *("removed", 7200, "2026-12-23T06:26:50Z"),
        ["cpu_missing", "end_not_seen", "wall_estimated"],
    )
    (told,), _ = records_of(*read_apart(tmp_path, [text + late]))
    assert fields(told, *names) == ("removed", 9000, "2026-12-23T06:56:50Z", [])


@pytest.mark.parametrize("time", [0, 1, 4_000_000_000, 250_000_000_000])
def test_a_record_from_a_wrong_clock_misdates_no_other(tmp_path, time):
    # Its stamp and its end are decades apart, by a whole number of zones.
    odd = line("E", "2.pbs1", time + (START + 100 - time) % 900, record("E", "2.pbs1").split(";", 3)[3].strip())
    odd += record("E", "3.pbs1").replace(f"end={START + 100}", f"end={time}")
    jobs, _ = records_of(*read_apart(tmp_path, [STARTED + odd + line("A", "1.pbs1", START + 7200, "Job aborted")]))
    assert [job["wall_seconds"] for job in jobs] == [7200, 100, 100]


def test_the_latest_time_of_a_log_is_that_of_any_record_that_is_not_in_the_future():
    tracker, began = AccountingTracker(stats := SourceStats()), 1_700_000_000
    text = record("S", born=began) + line("L", "license", began + 5000, "") + line("L", "license", 4_000_000_000, "")
    for each in tracker.split(text.encode(), at_end=True, complete=True)[0]:
        tracker.observe(each)
    assert stats.latest_time == began + 5000
