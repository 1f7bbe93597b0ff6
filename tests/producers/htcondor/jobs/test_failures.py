"""Failure classes and holds, for what a test pool cannot provoke."""

import pytest

from jobledger_producers.htcondor.jobs import failures
from jobledger_schemas.events import Finished, Released
from tests.support.folding import events_of, fields, history_events, read_all, records_of, source_of
from tests.support.queue_logs import T0, text

NODE = "Error from slot1@node: "


def rule(expression):
    return f"The system macro SYSTEM_PERIODIC_HOLD expression '{expression}' evaluated to TRUE"


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "kind"),
    [
        (34, 0, f"{NODE}Job has gone over cgroup memory limit of 128 megabytes.", "out_of_memory"),
        (34, 102, None, "out_of_memory"),
        (34, 104, f"{NODE}Job has exceeded request_disk", "other"),
        (21, 102, f"{NODE}over the line", "out_of_memory"),
        (21, 0, f"{NODE}memory usage exceeded request_memory", "out_of_memory"),
        (21, 0, f"{NODE}not on Sundays", "policy"),
        (26, 0, rule("ResidentSetSize > 1000 * RequestMemory"), "out_of_memory"),
        (26, 0, rule("JobStatus == 2 && time() - EnteredCurrentStatus > 86400"), "time_limit"),
        (26, 0, rule("JobStatus == 1 && time() - EnteredCurrentStatus > 86400"), "policy"),
        (26, 0, rule("MemoryUsage > RequestMemory || NumJobStarts > 9"), "policy"),
        (26, 0, rule("RequestMemory > 64000"), "policy"),
        (3, 0, "Job exceeded its maximum wall time", "time_limit"),
        (1, 0, "out of memory (by user alice)", "user_hold"),
        (16, None, "Spooling input data files", "user_hold"),
        (13, 2, f"{NODE}STARTER at 10.0.0.2 failed to send file(s) to <10.0.0.1:9618>", "output_transfer"),
        (12, 28, f"{NODE}SHADOW at 10.0.0.1 failed to send file(s) to <10.0.0.2:9618>", "input_transfer"),
        (13, 2, "Transfer input files failure. Details: reading from file /bin/work: (errno 2) No", "missing_program"),
        (13, 2, "Transfer input files failure. Details: reading from file /bin/work2: (errno 2) No", "input_transfer"),
        (6, 12, f"{NODE}Failed to execute '/bin/work': (errno=12: 'Cannot allocate memory')", "node_fault"),
        (1007, 0, None, "node_fault"),
        (47, 0, "The job exceeded allowed execute duration of 00:01", "time_limit"),
        (0, 0, f"{NODE}Worker node is out of memory", "node_fault"),
        (None, None, "via condor_hold (by user alice)", "user_hold"),
        (None, None, f"{NODE}Job has gone over memory limit of 128 megabytes.", "out_of_memory"),
        (999, 0, "out of memory", "other"),
        (None, None, None, "unknown"),
    ],
)
def test_the_class_of_a_hold(code, subcode, reason, kind):
    assert failures.of_hold(code, subcode, reason, "/bin/work") == kind


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("needs too much memory (by user alice)", "user_removal"),
        ("DAG Removed: User removed scheduler job from queue. (by user alice)", "user_removal"),
        ("removed because <OtherJobRemoveRequirements = DAGManJobId =?= 12> fired when job (12.0)", "user_removal"),
        ("DAG Abort: DAG is exiting and writing rescue file. (by user alice)", "policy"),
        ("JobRouter orphan (by user condor)", "other"),
        ("The job attribute PeriodicRemove expression 'RemoteWallClockTime > 60' evaluated to TRUE", "time_limit"),
        ("Idle for a week", "policy"),
        (None, "unknown"),
    ],
)
def test_the_class_of_a_removal(reason, kind):
    assert failures.of_removal(reason, None) == kind


def hold(log, job, at, code, by_reason="[ ]"):
    count = log.get(job, "NumHolds", 0) + 1
    log.status(job, 5, at, HoldReasonCode=code, HoldReason=text("why"), NumHolds=count, NumHoldsByReason=by_reason)


def leave_hold(log, job, at, status=1, **more):
    last = {"LastHoldReasonCode": log.get(job, "HoldReasonCode"), "LastHoldReason": text("why")}
    log.status(job, status, at, LastJobStatus=5, HoldReasonCode=None, HoldReason=None, **last, **more)


@pytest.mark.parametrize(("released", "kind"), [(False, "out_of_memory"), (True, "user_removal")])
def test_a_removal_has_the_class_of_a_fault_only_while_the_job_is_held_for_it(log, released, kind):
    job, reason = log.submit(1), text("via condor_rm (by user alice)")
    hold(log, job, 10, 34)
    if released:
        leave_hold(log, job, 20)
        log.status(job, 3, 30, LastJobStatus=1, RemoveReason=reason)
    else:
        leave_hold(log, job, 30, status=3, RemoveReason=reason)
    log.destroy(job)
    for events in (events_of(log.path, drop=("*Reason",)), history_events(log.history)):
        assert [each["failure_class"] for each in records_of(events)[0]] == [kind]


def test_finished_has_the_latest_twenty_holds_with_their_times(log):
    job = log.submit(1)
    for number in range(1, 26):
        hold(log, job, 10 * number, 1)
        leave_hold(log, job, 10 * number + 3)
    log.start(job, 300)
    log.complete(job, 310)
    (finished,) = (event for event in events_of(log.path) if isinstance(event, Finished))
    assert [(each.number, each.time - T0, each.release_time - T0) for each in finished.holds] == [
        (number, 10 * number, 10 * number + 3) for number in range(6, 26)
    ]
    assert fields(log.only_job()[0], "held_seconds", "queue_wait_seconds") == (75, 225)


@pytest.mark.parametrize(
    ("by_reason", "classes"),
    [
        ("[ UserRequest = 1; JobOutOfResources = 1; TransferInputError = 1 ]", ["input_transfer", "out_of_memory"]),
        ("[ UserRequest = 1; JobOutOfResources = 900000000000 ]", ["unknown"]),
        ('[ UserRequest = "x" ]', ["unknown"]),
    ],
)
def test_history_tells_the_classes_of_holds_but_no_times(log, by_reason, classes):
    job = log.submit(1)
    for at, code in ((10, 34), (20, 13), (30, 1)):
        hold(log, job, at, code, by_reason)
        leave_hold(log, job, at + 5)
    log.start(job, 50)
    log.complete(job, 60)
    (record,), _ = records_of(history_events(log.history))
    assert fields(record, "hold_classes", "hold_class") == ([*classes, "user_hold"], "user_hold")
    assert fields(record, "held_seconds", "queue_wait_seconds") == (None, None)


def test_a_release_in_a_gap_is_given_no_time_that_is_anothers(log):
    job = log.submit(1)
    hold(log, job, 10, 1)
    events = read_all(source := source_of(log.path))
    checkpoint = source.checkpoint()
    source.close()
    leave_hold(log, job, 20)
    log.start(job, 500)
    log.set(job, LastJobStatus=1)
    log.compact(keep=False)
    log.complete(job, 600)
    events += read_all(source := source_of(log.path, checkpoint))
    source.close()
    assert not [event for event in events if isinstance(event, Released)]
    (finished,) = (event for event in events if isinstance(event, Finished))
    assert [(each.time, each.release_time) for each in finished.holds] == [(T0 + 10, None)]
    assert [each["held_seconds"] for each in records_of(events)[0]] == [None]
