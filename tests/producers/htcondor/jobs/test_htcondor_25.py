"""What a real HTCondor 25.14.1 schedd wrote, and made-up inputs for the codes that it did not show."""

import pytest

from jobledger_schemas.events import Finished
from tests.support import captures
from tests.support.folding import events_of, fields, history_events, records_of
from tests.support.queue_logs import text

FOLDER = captures.DATA / "htcondor-25"
HELD_ONCE = {"32.0": 95, "34.0": 40, "35.0": 43, "38.0": 40, "41.0": 66}
HELD_THREE_TIMES = "5.0"


def watched():
    return events_of(FOLDER / "job_queue.log")


def jobs_of(events):
    return {job["job_id"]: job for job in records_of(events)[0]}


def endings_of(events):
    endings = {}
    for run in records_of(events)[1]:
        endings.setdefault(run["job_id"], []).append(run["ended"])
    return endings


def test_history_and_epochs_change_nothing_that_was_watched():
    later = history_events(FOLDER / "history", FOLDER / "epoch_history")
    assert records_of(later + watched()) == records_of(watched() + later) == records_of(watched())
    jobs = jobs_of(watched())
    assert len(jobs) == 46
    for job_id, seconds in HELD_ONCE.items():
        assert fields(jobs[job_id], "hold_count", "held_seconds", "flags") == (1, seconds, [])


def test_history_alone_agrees_and_flags_the_counts_that_it_must_work_out():
    alone, truth = jobs_of(history_events(FOLDER / "history")), jobs_of(watched())
    same = ("outcome", "failure_class", "hold_count", "hold_classes", "run_count", "core_seconds")
    assert {key: fields(job, *same) for key, job in alone.items()} == {
        key: fields(job, *same) for key, job in truth.items()
    }
    assert {key for key, job in alone.items() if "hold_count_estimated" in job["flags"]} == HELD_ONCE.keys()
    assert alone[HELD_THREE_TIMES]["hold_count"] == 3


def test_a_log_that_ends_early_keeps_the_holds_that_it_watched():
    early = [event for event in watched() if not isinstance(event, Finished)]
    jobs = jobs_of(early + history_events(FOLDER / "history"))
    assert {key: fields(jobs[key], "hold_count", "held_seconds") for key in HELD_ONCE} == {
        key: (1, seconds) for key, seconds in HELD_ONCE.items()
    }


def test_epoch_history_ends_each_run_as_the_queue_log_does():
    epochs, truth = endings_of(history_events(FOLDER / "epoch_history")), endings_of(watched())
    # Its input could not be sent, which only the queue log shows to be a hold.
    assert epochs.pop("7.0") == ["not_started"]
    assert epochs == {job_id: truth[job_id] for job_id in epochs}
    assert [epochs[job_id] for job_id in ("16.0", "17.0", "43.0")] == [["removed"], ["removed"], ["evicted", "exited"]]


def test_each_vacate_code_has_its_ending():
    first = {
        key: endings[0] for key, endings in endings_of(events_of(FOLDER / "made-up/vacate_codes.job_queue.log")).items()
    }
    assert first == {
        **dict.fromkeys(("1.0", "2.0", "3.0"), "not_started"),
        **dict.fromkeys(("4.0", "5.0"), "lost"),
        "6.0": "evicted",
    }


def test_a_requeue_is_no_hold_and_a_transfer_shadow_is_no_job():
    assert endings_of(history_events(FOLDER / "made-up/epoch_history")) == {"1.0": ["removed"], "2.0": ["evicted"]}


def test_a_quiet_jobs_day_has_two_events():
    events = events_of(FOLDER / "made-up/day_mtime.job_queue.log")
    assert [type(event).__name__ for event in events] == ["Submitted", "RunStarted"]


def test_a_counter_that_the_owner_set_does_not_overrule_what_was_watched(log):
    job = log.submit(1, NumHolds=50)
    log.status(job, 5, 10, HoldReasonCode=1, HoldReason=text("mine"), NumHolds=51)
    log.status(job, 3, 30)
    log.destroy(job)
    (record,), _ = records_of(events_of(log.path) + history_events(log.history))
    assert fields(record, "hold_count", "held_seconds", "hold_reason", "hold_classes") == (1, 20, "mine", ["user_hold"])


@pytest.mark.parametrize(("version", "flagged"), [("23.9.6", False), ("24.0.3", True)])
def test_a_counter_without_the_vacates_beside_it_is_flagged_unless_the_release_counts_once(log, version, flagged):
    job = log.submit(1, CondorVersion=text(f"$CondorVersion: {version} 2025-01-01 $"))
    log.start(job, 0)
    log.set(job, NumHolds=3, NumHoldsByReason="[ JobPolicy = 3 ]")
    log.complete(job, 10)
    (record,), _ = records_of(history_events(log.history))
    assert (record["hold_count"], "hold_count_estimated" in record["flags"]) == (3, flagged)
