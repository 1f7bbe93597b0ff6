"""What holds for SQLite, Elasticsearch 8 and 9, and OpenSearch alike."""

import json
import random
from contextlib import closing
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.policy import Policy, PolicySettings, Price
from jobledger_consumers.maintenance.audit import differences
from jobledger_consumers.maintenance.backup import backup_lines, restore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_schemas.events import Aliased, Finished, Gap, Heartbeat, Position, RunEnded, Submitted
from jobledger_schemas.records import GapRecord, SchedulerRecord
from tests.support import captures
from tests.support.folding import events_of, fields, history_events, records_of
from tests.support.queue_logs import T0, job_id, text
from tests.support.samples import watch


class Intercepted:
    """The store, with something happening between its fetch and its write."""

    def __init__(self, store, change):
        self._store, self._change = store, change

    def __getattr__(self, name):
        return getattr(self._store, name)

    def write(self, writes):
        return self._store.write(self._change(writes))


def evicted_many_times(log, times):
    job = log.submit(1)
    for number in range(times):
        log.start(job, 100 * number)
        log.use_cpu(job, 3)
        log.evict(job, 100 * number + 10)
    log.start(job, 100 * times)
    log.complete(job, 100 * times + 10)
    return events_of(log.path)


def test_an_empty_store_has_no_records(ledger):
    assert ledger.records() == ([], [])
    assert ledger.store.fetch([job_id("1.0")]) == {}


def test_all_captured_jobs_match(ledger):
    events = [event for name in captures.NAMES for event in events_of(captures.queue_log(name))]
    ledger.index(events)
    jobs, runs = ledger.records()
    assert len(jobs) == 193
    captures.assert_as_expected(jobs, runs)
    assert json.dumps([jobs, runs]) == json.dumps(records_of(events))


def test_events_in_any_order_batches_and_repetition_give_the_same_records(ledger):
    events = [event for name in ("reruns", "compaction") for event in events_of(captures.queue_log(name))]
    chance = random.Random(1)
    delivered = events + chance.sample(events, len(events) // 2)
    chance.shuffle(delivered)
    while delivered:
        ledger.index([delivered.pop() for _ in range(min(chance.randint(1, 40), len(delivered)))])
    assert ledger.records() == records_of(events)


def test_unfinished_jobs_are_visible(ledger, log):
    log.submit(1)
    log.submit(2, JobStatus=5, HoldReason=text("later"))
    log.start(log.submit(3), 10)
    ledger.ingest(log)
    jobs, (run,) = ledger.records()
    assert [fields(job, "state", "wall_seconds", "hold_reason") for job in jobs] == [
        ("idle", 0, None),
        ("held", 0, "later"),
        ("running", None, None),
    ]
    assert fields(run, "ended", "end_time", "host") == (None, None, "node1")


def test_the_reconstructed_run_shrinks_and_goes_as_runs_are_learnt(ledger, log):
    events = evicted_many_times(log, 19)
    early_runs = [event for event in events if isinstance(event, RunEnded)][:4]
    steps = [[event for event in events if isinstance(event, Finished)], *([run] for run in reversed(early_runs))]
    for missed, step in zip((4, 3, 2, 1, 0), steps, strict=True):
        ledger.index(step)
        (job,), runs = ledger.records()
        assert fields(job, "run_count", "wall_seconds", "cpu_seconds") == (20, 200, 57)
        assert [fields(run, "run_count", "wall_seconds") for run in runs if run["reconstructed"]] == [
            (missed, 10 * missed)
        ][:missed]
        assert sorted(run["number"] for run in runs) == list(range(1, len(runs) + 1))
    assert (job["flags"], len(runs)) == ([], 20)


def test_runs_missed_by_a_crash_after_the_job_was_written_are_mended_on_redelivery(ledger, log):
    events = evicted_many_times(log, 19)
    ledger.index(events[-1:])

    def lose_runs(writes):
        return [write._replace(changed_runs=[], dropped_run_ids=[]) for write in writes]

    index_events(Intercepted(ledger.store, lose_runs), events[:-1])
    assert ledger.records() != records_of(events)
    ledger.index(events[:1])
    assert ledger.records() == records_of(events)


def test_a_new_run_rewrites_no_other(ledger, log):
    events = evicted_many_times(log, 30)
    ledger.index(events[:-2])
    written = []
    index_events(Intercepted(ledger.store, lambda writes: written.extend(writes) or writes), events[-2:])
    assert [run.number for write in written for run in write.changed_runs] == [31]


@pytest.mark.parametrize("already_stored", [0, 1], ids=["creating", "updating"])
def test_two_writers_of_one_job_lose_nothing(ledger, log, already_stored):
    events = evicted_many_times(log, 3)
    ledger.index(events[:already_stored])
    rivals = [events[1:5]]
    with closing(ledger.open()) as other:

        def let_the_other_in(writes):
            index_events(other, rivals.pop() if rivals else [])
            return writes

        index_events(Intercepted(ledger.store, let_the_other_in), [events[0], *events[5:-1]])
    assert ledger.records() == records_of(events[:-1])


def test_a_writer_that_never_wins_says_so(ledger, log):
    events = evicted_many_times(log, 0)
    with pytest.raises(UnavailableError, match="Another writer"):
        index_events(Intercepted(ledger.store, lambda writes: ledger.index(events) or writes), events)


@pytest.mark.parametrize("alias_first", [True, False])
def test_an_edited_id_is_not_a_second_job(ledger, log, alias_first):
    job = log.submit(1)
    log.set(job, GlobalJobId=text(job_id(job, 77)))
    log.start(job, 10)
    log.complete(job, 110, leave=False)
    watched = events_of(log.path)
    log.compact(keep=False)
    # Whoever looks only now knows the job by its edited id.
    late = events_of(log.path)
    assert any(isinstance(event, Aliased) and event.alias == late[0].job.id for event in watched)
    for events in (watched, late) if alias_first else (late, watched):
        ledger.index(events)
    jobs, runs = ledger.records()
    assert [fields(each, "id", "core_seconds", "flags") for each in jobs] == [(job_id(job), 100, ["id_edited"])]
    assert [run["job"] for run in runs] == [job_id(job)]


def test_awkward_ads_and_ids_are_kept_whole(ledger, log):
    odd = {
        "_id": text("mine"),
        "_index": 5,
        "a": "[ 'a.b' = 1; a = [ b = 2 ]; '' = 3; '.' = 4 ]",
        "Notes": text("\U0001f680" * 20_000),
        "ExitStatus": text("zero"),
        "RequestDisk": "{ 1, [ x = 2 ] }",
        "Big": 2**63 - 1,
        "Huge": "1e308",
        "Deep": "{" * 32 + "}" * 32,
        "JobBatchName": text("\x00'\"; DROP TABLE jobs; --"),
    }
    log.run_through(1, **odd)
    log.run_through(2, a=1, _id=text("mine"), DAGManJobId=text("x"), ProjectName="{ }")
    log.submit(3, at=-T0 + 1)
    log.submit(4, at=10**17)
    ledger.ingest(log, labels=["_id", "Notes"])
    jobs, runs = ledger.records()
    assert [jobs, runs] == list(records_of(events_of(log.path, labels=["_id", "Notes"])))
    assert (len(jobs), jobs[0]["flags"], len(jobs[0]["ad"]["Notes"])) == (4, [], 20_000)


def test_more_records_than_a_search_returns_are_all_listed(ledger, log):
    log.submit(1, procs=10_050)
    ledger.index(event for event in events_of(log.path) if isinstance(event, Submitted))
    assert len({job["id"] for job in ledger.records()[0]}) == 10_050


def test_a_state_from_a_newer_release_is_left_alone(ledger, log):
    events = evicted_many_times(log, 0)

    def from_the_future(writes):
        writes[0].state.version += 1
        return writes

    index_events(Intercepted(ledger.store, from_the_future), events[:1])
    with pytest.raises(JobledgerError, match=r"The state of job .* has format .* Upgrade"):
        ledger.index(events)
    assert ledger.records()[0][0]["state"] == "idle"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_end_seen_only_under_the_edited_id_is_charged_to_the_first(ledger, log, order):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, GlobalJobId=text(job_id(job, 10**6)))
    readings = [events_of(log.path)]
    log.compact(keep=False)
    log.evict(job, 40)
    log.start(job, 50)
    log.complete(job, 110)
    readings.append(events_of(log.path))
    for which in order:
        ledger.index(readings[which])
    (record,), runs = ledger.records()
    assert fields(record, "id", "outcome", "core_seconds", "flags") == (job_id(job), "succeeded", 100, ["id_edited"])
    assert [fields(run, "job", "ended") for run in runs] == [(job_id(job), "evicted"), (job_id(job), "exited")]


def heartbeat(scheduler, at):
    return Heartbeat("htcondor", scheduler, T0 + at, Position("queue_log"))


def test_the_latest_heartbeat_is_kept_and_a_gap_counts_once(ledger):
    gap = Gap("a#1.3", "log_rotated", T0 + 60, T0, "a")
    for events in ([heartbeat("a", 5), heartbeat("b", 1), heartbeat("a", 9), gap], [heartbeat("a", 7), gap]):
        ledger.index(events)
    ledger.records()
    assert [(each.scheduler, each.timestamp.second) for each in ledger.store.records(SchedulerRecord)] == [
        ("a", 9),
        ("b", 1),
    ]
    assert [(each.end_time - each.start_time).seconds for each in ledger.store.records(GapRecord)] == [60]


def test_a_backup_carries_everything_from_one_store_to_another_and_back(ledger, log, tmp_path):
    def backup(store):
        return sorted(map(msgspec.json.encode, backup_lines(store)))

    job = log.submit(1)
    log.set(job, GlobalJobId=text(job_id(job, 77)))
    events = [*events_of(log.path), *events_of(captures.queue_log("reruns"))]
    with closing(SqliteStore(tmp_path / "other.db", writable=True)) as other:
        index_events(other, [*events[:150], heartbeat("a", 5), Gap("g", "events_expired", T0)])
        for _ in range(2):
            restore("backup", backup(other), ledger.store)
        ledger.records()
        assert backup(ledger.store) == backup(other)
        # The work goes on from restored states; and an old backup undoes none of it.
        ledger.index(events[150:])
        restore("backup", backup(other), ledger.store)
    assert ledger.records() == records_of(events)


def test_an_audit_finds_what_is_missing_unfinished_or_without_its_runs(ledger, log):
    for cluster in (1, 2, 3, 4):
        log.run_through(cluster)
    events = {
        number: [each for each in events_of(log.path) if each.job.job_id == f"{number}.0"] for number in (1, 3, 4)
    }
    ledger.index(events[1] + events[3][:2])
    index_events(
        Intercepted(ledger.store, lambda writes: [each._replace(changed_runs=[]) for each in writes]), events[4]
    )
    past = history_events(log.history)
    problems = {each.event.job.job_id: each.problem for each in differences(ledger.store, past)}
    assert list(problems) == ["2.0", "3.0", "4.0"]
    assert (problems["2.0"], problems["4.0"]) == ("missing", "1 of its runs are missing or stale")
    assert problems["3.0"].startswith("state is running, not finished")
    ledger.index(past)
    assert list(differences(ledger.store, past)) == []


def test_a_store_knows_which_schedulers_it_has_from_event_logs_and_otherwise(ledger, log):
    log.submit(1)
    (event,) = events_of(log.path, name="ce@ap.example.org")
    ledger.index([event])
    ledger.records()
    assert not ledger.store.has_event_logs()
    ledger.index([_from_an_event_log(event)])
    ledger.records()
    assert ledger.store.has_event_logs()
    names = ("ce@ap.example.org", "ap.example.org", "example.org", "mine", "ce@mine", "*", "%")
    others = [(f"{cluster}.0", T0) for cluster in range(2, 2000)]
    for from_event_logs, known in ((False, names[:2]), (True, names[3:5])):
        assert tuple(name for name in names if ledger.store.has_jobs_of(name, from_event_logs=from_event_logs)) == known
        has = partial(ledger.store.has_any_submission, from_event_logs=from_event_logs)
        submissions = ([*others, ("1.0", T0 + 60), ("1.0", T0 + 1)], [("1.0", T0 + 60)], others)
        assert [has(each) for each in submissions] == [True, False, False]


def _from_an_event_log(event):
    job = replace(event.job, id=f"eventlog:mine#{event.job.job_id}#{T0}", scheduler="mine")
    return replace(event, job=job)


@pytest.mark.parametrize("event_log_is_first", [False, True])
def test_a_second_feed_is_refused_though_only_one_late_job_is_in_common(ledger, log, event_log_is_first):
    for cluster in range(1, 501):
        log.submit(cluster)
    stored = events_of(log.path)
    offered = list(map(_from_an_event_log, stored))
    if event_log_is_first:
        stored, offered = offered, stored
    ledger.index([stored[451]])
    ledger.records()
    guard = DuplicateSourceGuard(ledger.store)
    guard.require_one_source(event.job for event in offered[:250])
    with pytest.raises(JobledgerError, match="count twice"):
        guard.require_one_source(event.job for event in offered[250:])


def test_a_late_summary_reaches_a_finished_job_under_any_policy(ledger, log):
    for cluster in (1, 2):
        log.start(log.submit(cluster), 5)
    log.complete("1.0", 3605)
    ledger.ingest(log)
    with closing(ledger.open(Policy(PolicySettings(prices=(Price(core_hour=2),))))) as store:
        index_events(store, [*watch("1.0", 5, [1.0]), *watch("2.0", 5, [1.0])])
    finished, running = ledger.records()[0]
    assert finished["cost"] == 2
    assert finished["metrics"]["samples"] == running["metrics"]["samples"] == 1


def test_a_value_that_is_no_longer_known_is_cleared(ledger, log):
    job = log.submit(1, ProjectName=text("first"))
    ledger.ingest(log)
    log.set(job, ProjectName="undefined")
    ledger.ingest(log)
    assert ledger.records()[0][0]["project"] is None
