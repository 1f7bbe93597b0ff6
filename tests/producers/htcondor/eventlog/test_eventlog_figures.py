"""What the runs of an event log are charged."""

import itertools
import re
from contextlib import closing

import htcondor2
import msgspec
import pytest

from jobledger_consumers.notify.notices import notice_of
from jobledger_producers.htcondor.eventlog.checkpoint import EventLogPosition
from jobledger_producers.htcondor.eventlog.parsing import EventType
from jobledger_producers.htcondor.eventlog.reader import EventLogReader
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Finished, RunEnded, RunStarted, Share
from tests.producers.htcondor.eventlog.test_eventlog import (  # noqa: F401 (zone is a fixture)
    EXECUTE,
    LOGS,
    RUN_USAGE,
    SUBMIT,
    TERMINATED,
    event,
    events_of,
    job_of,
    source_of,
    zone,
)
from tests.support import folding
from tests.support.captures import DATA
from tests.support.folding import fields, read_all, records_of

ROUTING, CURRENT = DATA / "eventlogs_routing", DATA / "htcondor-25"
ON_FOUR_CORES = f"{EXECUTE}\n\tSlotName: slot1@a\n\tCpus = 4"
IMAGE_SIZE = "Image size of job updated: 5"
EVICTED = f"Job was evicted.\n\t(0) CPU times\n{RUN_USAGE}".rstrip("\n")
DISCONNECTED = "Job disconnected, attempting to reconnect\n    {}\n    Trying to reconnect to a <10.0.0.2:9618>"
CLOSED = DISCONNECTED.format("Socket between submit and execute hosts closed unexpectedly")
RESTARTED = DISCONNECTED.format("Local schedd and job shadow died, schedd now running again")
GAVE_UP = "Job reconnection failed\n    Job disconnected too long\n    Can not reconnect to a, rescheduling job"
SENT_OUTPUT = "Finished transferring output files"
BYTES = "".join(f"\n\t0  -  {span} Bytes {way} By Job" for span in ("Run", "Total") for way in ("Sent", "Received"))
TABLE = (
    "\n\tPartitionable Resources :    Usage  Request Allocated "
    "\n\t   Cpus                 :                 2         2 "
)
CRASHES = "quantize(-9223372036854775806,-1)"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "my.log"


def by_number(events):
    jobs, runs = records_of(events)
    return {job["job_id"]: job | {"runs": [run for run in runs if run["job"] == job["id"]]} for job in jobs}


def last_of(kind, events, job_id="1.0"):
    return [each for each in events if type(each) is kind and each.job.job_id == job_id][-1]


def information(when, trigger, attributes):
    return event(28, when, f"Job ad information event triggered.\nTriggerEventTypeNumber = {trigger}\n{attributes}")


@pytest.mark.parametrize(
    "path", [LOGS / "reruns.log", LOGS / "crash.log", ROUTING / "global.log", CURRENT / "event.log"]
)
def test_events_are_read_as_htcondor_reads_them(path):
    numbers = {"holdreasoncode": "code", "holdreasonsubcode": "subcode"}
    for name in ("cpus", "gpus", "memory"):
        numbers |= {name: name, f"request{name}": f"request{name}"}
    same = "returnvalue terminatedbysignal sentbytes receivedbytes totalsentbytes totalreceivedbytes memoryusage"
    numbers |= {name: name for name in [*same.split(), "residentsetsize"]}
    texts = {name: name for name in ("submithost", "executehost", "slotname", "gridjobid")} | {"holdreason": "reason"}
    log_reader = EventLogReader(path, EventLogPosition(), SourceStats())
    with closing(log_reader), htcondor2.JobEventLog(str(path)) as reader:
        ours = [each for events, _ in iter(log_reader.read, None) for each in events]
        theirs = [dict(each) for each in reader.events(stop_after=0) if int(each.type) in [*EventType]]
    for own, other in zip(ours, theirs, strict=True):
        stated = {name.lower(): value for name, value in (other | dict(other.get("ExecuteProps", {}))).items()}
        if own.kind not in (EventType.AD_INFORMATION, EventType.REMOTE_ERROR):
            for names, read in ((numbers, own.integer), (texts, own.text)):
                known = [name for name in names if name in stated and stated[name] != -1]
                assert {name: read(names[name]) for name in known} == {name: stated[name] for name in known}
            assert (own.text("runremoteusage") or "").startswith(stated.get("runremoteusage", ""))


@pytest.mark.parametrize(
    ("events", "flagged"),
    [
        ([event(1, 1, ON_FOUR_CORES), information(1, 1, f"RequestFoo = {CRASHES}")], True),
        ([event(1, 1, ON_FOUR_CORES), information(1, 1, f"Portal = {CRASHES}")], True),
        ([event(1, 1, f"{ON_FOUR_CORES}\n\tMemory = {CRASHES}")], True),
        ([event(1, 1, f"{ON_FOUR_CORES}\n\tUnread = {{ {CRASHES} }}\n\tDeep = {'(' * 50_000}")], False),
    ],
    ids=["request", "label", "slot", "unread"],
)
def test_no_expression_stops_a_job_being_counted(log, events, flagged):
    submit = event(0, 0, f'{SUBMIT}\n    [ A = {CRASHES}; JobBatchName = "mine" ]\n    {"[a=" * 2000}')
    job, _ = job_of(log, submit, *events, event(5, 11, f"{TERMINATED}\n\tToE = {CRASHES}"), labels=["Portal"])
    assert fields(job, "core_seconds", "name", "flags") == (40, "mine", ["expression_refused"] * flagged)


@pytest.mark.parametrize(
    ("afterwards", "seconds", "estimated"),
    [
        ([event(1, 50, EXECUTE)], 10, True),
        ([event(0, 50, SUBMIT)], 10, True),
        ([event(10, 20, "Job was suspended."), event(1, 50, EXECUTE)], 20, True),
        ([event(40, 20, SENT_OUTPUT), event(1, 50, EXECUTE)], 20, True),
        ([event(40, 40, "Started transferring input files"), event(9, 50, "Job was aborted.")], 10, True),
        ([event(22, 40, RESTARTED), event(24, 40, GAVE_UP)], 10, True),
        ([event(22, 30, RESTARTED), event(23, 30, "Job reconnected to a"), event(1, 50, EXECUTE)], 30, True),
        ([event(22, 20, CLOSED), event(24, 50, GAVE_UP), event(4, 50, EVICTED)], 20, True),
        ([event(22, 20, CLOSED), event(24, 20, GAVE_UP)], 20, False),
    ],
)
def test_a_run_whose_end_is_not_seen_keeps_the_time_up_to_its_last_sign_of_life(log, afterwards, seconds, estimated):
    events, checkpoint = [], None
    # With a restart after each event.
    for text in itertools.accumulate(
        [event(0, 0, SUBMIT), event(1, 0, ON_FOUR_CORES), event(6, 10, IMAGE_SIZE), *afterwards]
    ):
        log.write_text(text)
        with source_of(log, checkpoint) as source:
            events += read_all(source)
            checkpoint = source.checkpoint()
    (run,) = (run for run in records_of(events)[1] if run["ended"])
    assert (run["core_seconds"], "wall_estimated" in run["flags"]) == (4 * seconds, estimated)


def test_a_run_whose_start_was_lost_has_the_time_that_its_termination_states_once(log):
    table = (
        f"{TABLE}\n\t   TimeExecute (s)      :       30\n\tJob terminated of its own accord at 2024-05-06T07:00:40Z."
    )
    submit, end = event(0, 0, SUBMIT), event(5, 40, TERMINATED + BYTES + table)
    job, _ = job_of(log, submit, end)
    assert fields(job, "core_seconds", "flags") == (60, ["wall_estimated"])
    partial = events_of(log)
    log.write_text(submit + event(1, 9, EXECUTE) + end)
    assert fields(by_number(partial + events_of(log))["1.0"], "core_seconds", "run_count") == (62, 1)


def test_a_run_that_names_no_slot_has_the_cores_of_the_last(log):
    lost = event(0, 0, SUBMIT) + event(1, 0, EXECUTE) + event(6, 10, IMAGE_SIZE)
    log.write_text(lost + event(1, 20, EXECUTE) + event(5, 25, TERMINATED + BYTES + TABLE))
    assert by_number([last_of(Finished, events_of(log))])["1.0"]["core_seconds"] == 30


def test_the_code_of_an_eviction_decides():
    assert [run["ended"] for run in by_number(events_of(CURRENT / "made-up/evicted.log"))["1.0"]["runs"]] == ["lost"]


def test_htcondor_25s_event_log_agrees_with_its_queue_log():
    logged, queued = (
        by_number(events_of(CURRENT / "event.log")),
        by_number(folding.events_of(CURRENT / "job_queue.log")),
    )
    names = "outcome", "exit_code", "failure_class"
    assert {number: fields(job, *names) for number, job in logged.items()} == {
        number: fields(job, *names) for number, job in queued.items()
    }
    assert [logged[number]["hold_count"] for number in ("32.0", "34.0", "35.0", "38.0", "43.0")] == [1, 1, 1, 1, 0]
    assert logged["43.0"]["name"] == "mem"
    assert not any("expression_refused" in job["flags"] for job in [*logged.values(), *queued.values()])


def test_the_global_log_charges_the_copies_and_what_ran_here():
    jobs = by_number(events_of(ROUTING / "global.log"))
    # Routed; routed to Condor-C, and its copy; Condor-C; routed and removed; routed and evicted; a routed node.
    for number in ("1.0", "2.0", "19.0", "3.0", "4.0", "7.0", "22.0"):
        assert fields(jobs[number], "chargeable", "state", "run_count", "core_seconds") == (False, "finished", 0, 0)
    copies = {"21.0": ("1.0", 14), "20.0": ("4.0", 21), "18.0": ("7.0", 27), "24.0": (None, 6), "25.0": (None, 6)}
    assert {number: fields(jobs[number], "routed_from", "core_seconds") for number in copies} == copies
    # Handed back, and run here before it was routed.
    assert [fields(jobs[number], "chargeable", "core_seconds") for number in ("5.0", "6.0")] == [(True, 6), (True, 21)]
    # A DAGMan job holds no slot.
    assert fields(jobs["16.0"], "cores", "core_seconds") == (None, None)


@pytest.mark.parametrize(
    ("name", "alone"), [("routed", 14), ("condor_c", 8), ("copy_evicted", 29), ("ran_first", 28), ("handed_back", 27)]
)
def test_a_jobs_own_log_is_charged_only_while_it_is_the_only_record(name, alone):
    own, everything = events_of(ROUTING / f"{name}.log"), events_of(ROUTING / "global.log")
    ((number, job),) = by_number(own).items()
    assert fields(job, "chargeable", "core_seconds") == (True, alone)
    for events in (own + everything, everything + own):
        charged = fields(by_number(events)[number], "chargeable", "core_seconds")
        assert charged == fields(by_number(everything)[number], "chargeable", "core_seconds")


def test_a_routed_pair_is_announced_as_finished_once():
    notices = filter(None, map(notice_of, events_of(ROUTING / "global.log")))
    finished = {notice.event.job.job_id for notice in notices if notice.type == "job.finished"}
    assert finished & {"1.0", "21.0"} == {"21.0"}


@pytest.mark.parametrize(
    ("old", "new"), [("(024.", "(099."), ("027 (003.000.000) 2026-12-30 07:40", "027 (003.000.000) 2026-12-30 07:45")]
)
def test_a_condor_c_job_whose_far_end_is_not_in_the_log_stays_charged(log, old, new):
    log.write_text((ROUTING / "global.log").read_text().replace(old, new))
    assert fields(by_number(events_of(log))["3.0"], "chargeable", "core_seconds") == (True, 8)


def test_a_routed_copy_that_ends_between_two_polls_is_counted_once(log):
    log.write_text(re.sub(r"001 .* host: 21\.0\n\.\.\.\n", "", (ROUTING / "global.log").read_text()))
    assert fields(by_number(events_of(log))["1.0"], "chargeable", "run_count") == (False, 0)


@pytest.mark.parametrize(
    ("nodes", "shares"),
    [
        ([("a", 1), ("b", 4), ("a", 2)], (Share("a", 3, 0, 2 << 20), Share("b", 4, 0, 1 << 20))),
        ([("a", 2), ("b", 2)], ()),
    ],
)
def test_each_hosts_share_of_a_parallel_run(log, nodes, shares):
    starts = [
        f"014 (001.000.{number:03}) 2024-05-06 07:00:01 Node {number} executing on host: <10.0.0.2:9618>\n"
        f"\tSlotName: slot1@{host}\n\tCpus = {cores}\n\tMemory = 1\n...\n"
        for number, (host, cores) in enumerate(nodes)
    ]
    job_of(log, event(0, 0, SUBMIT), *starts, event(1, 1, "Job executing on host: MPI_job"), event(5, 9, TERMINATED))
    run = last_of(RunEnded, events_of(log)).run
    assert (run.cores, run.shares) == (sum(cores for _, cores in nodes), shares)


def test_a_programs_own_checkpoints_save_time_and_its_last_output_does_not():
    events = events_of(ROUTING / "global.log")
    checkpointed, spooled = last_of(Finished, events, "10.0"), last_of(Finished, events, "11.0")
    assert ([run.saved_seconds for run in checkpointed.runs], checkpointed.earlier.saved_seconds) == ([12, None], 12)
    assert [run.saved_seconds for run in spooled.runs] == [None, None]
    assert last_of(Finished, events_of(LOGS / "reruns.log"), "25.0").runs[0].saved_seconds == 15


@pytest.mark.parametrize(
    ("last_words", "saved"), [("(0) Job was not checkpointed.", 20), ("(1) Job was checkpointed.", 30)]
)
def test_an_old_logs_checkpoints(log, last_words, saved):
    checkpointed = event(3, 20, f"Job was checkpointed.\n{RUN_USAGE}")
    evicted = event(4, 30, EVICTED.replace("(0) CPU times", last_words))
    job_of(log, event(0, 0, SUBMIT), event(1, 0, EXECUTE), checkpointed, evicted)
    assert last_of(RunEnded, events_of(log)).run.saved_seconds == saved


def test_each_runs_latest_start_has_the_project_that_it_ran_under_and_no_notice_repeats():
    events = events_of(ROUTING / "regrouped.log")
    starts = [each for each in events if type(each) is RunStarted]
    assert [(each.run.attempt, each.job.project) for each in starts] == [(1, "first"), (2, "first"), (2, "second")]
    assert msgspec.structs.astuple(starts[2].position) > msgspec.structs.astuple(starts[1].position)
    notices = [notice.type for notice in map(notice_of, events) if notice]
    assert notices == ["job.submitted", "run.ended", "run.ended", "job.finished"]
