"""What `show`, `report waits` and `wait` make of jobs that have not finished, or do not exist yet."""

import time
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from jobledger_consumers.reports.building import ReportRequest, build_report
from jobledger_consumers.show.activity import activities_of, activity_in_words
from jobledger_consumers.show.cluster import cluster_headline, failure_lines, wait_for_cluster
from jobledger_consumers.show.details import load_details
from jobledger_consumers.show.lookup import AmbiguousNameError, find_job
from jobledger_consumers.show.text import job_lines
from jobledger_consumers.web.access import TOKEN_HOLDER, Viewer, VisibleStore
from jobledger_schemas.events import Heartbeat, Position
from jobledger_schemas.records import JobRecord
from tests.support import captures, paper
from tests.support.folding import events_of
from tests.support.openpbs import CAPTURE, captured_calls, fill_spool, pbs_events, record
from tests.support.paper import HOUR
from tests.support.queue_logs import SCHEDD, T0, text

two_stores = pytest.mark.parametrize(
    "ledger", ["sqlite", pytest.param("elasticsearch8", marks=pytest.mark.slow)], indirect=True
)
one_store = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)


def put(ledger, events):
    ledger.index(events)
    ledger.store.refresh()


def heartbeat(at):
    return Heartbeat("htcondor", SCHEDD, T0 + at, Position("queue_log"), T0 + at)


def cluster_now(ledger, name):
    return wait_for_cluster(ledger.store, name, 0, lambda _cluster: None)


@pytest.fixture
def queue(log):
    log.submit(1, procs=2, RequestMemory=900 * 1024)
    log.start(log.submit(2), HOUR)
    for job in (log.submit(3, owner="bob"), log.submit(4, owner="bob")):
        log.status(job, 5, HOUR, HoldReason=text("Paused"), HoldReasonCode=1)
    log.status("4.0", 1, 2 * HOUR)
    log.start(log.submit(5), 0)
    log.evict("5.0", 2 * HOUR)
    return events_of(log.path)


@two_stores
def test_a_job_goes_on_only_as_long_as_its_scheduler_is_heard(ledger, queue):
    def words(at):
        jobs = list(ledger.store.records(JobRecord))
        activities = activities_of(ledger.store, jobs, T0 + at)
        return [activity_in_words(activities[job.id], UTC) for job in jobs[1:4]]

    def waits(at, by=("owner",), end=None):
        report = build_report(ledger.store, ReportRequest("waits", by, None, None, end, {}, UTC), T0 + at)
        rows = (row for row in report.rows if row["waiting_job_count"])
        return {row[by[0]]: (row["waiting_job_count"], row["longest_waiting_seconds"] / HOUR) for row in rows}

    put(ledger, queue)
    assert words(99 * HOUR)[0] == "idle 2 h when last seen at 2026-03-02 12:00"
    put(ledger, [heartbeat(14 * HOUR)])
    assert words(14 * HOUR) == ["idle 14 h", "running 13 h", "held 13 h"]
    assert words(99 * HOUR)[:2] == ["idle 14 h when last seen at 2026-03-03", "last seen running at 2026-03-03"]
    assert waits(14 * HOUR) == waits(99 * HOUR) == {"alice": (2, 14), "bob": (1, 13)}
    assert waits(14 * HOUR, by=("host",), end=T0 + 5 * HOUR + 1) == {None: (3, 5)}
    assert waits(14 * HOUR, end=T0) == {}


@two_stores
def test_with_no_heartbeat_everyone_is_given_the_last_news_of_the_whole_scheduler(ledger, log):
    log.submit(1)
    log.start(log.submit(2, owner="bob"), 0)
    # The job that ended last is not among the newest, and a job from the future is no news.
    log.submit(3, HOUR, procs=60, owner="bob")
    log.complete("2.0", 5 * HOUR)
    log.submit(4, 200 * HOUR, owner="bob")
    put(ledger, events_of(log.path))
    for viewer in (TOKEN_HOLDER, Viewer("alice", owner="alice", users=None)):
        store = VisibleStore(ledger.store, viewer)
        activity = load_details(store, find_job(store, "1.0"), T0 + 99 * HOUR).activity
        assert activity_in_words(activity, UTC) == "idle 5 h when last seen at 2026-03-02 15:00"


@one_store
def test_show_has_the_time_so_far_and_the_cost_in_the_local_zone(ledger, queue, log):
    ledger.store.close()
    ledger.store = store = ledger.open(paper.policy(currency="EUR", prices=[{"core_hour": 0.25}]))
    put(ledger, [*queue, heartbeat(3 * HOUR)])

    def shown(name):
        details = load_details(store, find_job(store, name), T0 + 9 * HOUR)
        return [" ".join(line.split()) for line in job_lines(details, ZoneInfo("Asia/Tokyo"), blocks=False)]

    assert shown("2.0")[0] == "Job 2.0 of alice: last seen running at 2026-03-02 22:00"
    assert {"2026-03-02 20:00:00 run 1 started on node1", "Wall time 2 h so far in 1 run"} <= {*shown("2.0")}
    assert "Waited 2 h so far, and has not started" in shown("4.0")
    assert "Cost 0.50 EUR" in shown("5.0")
    log.start("5.0", 2 * HOUR + 60)
    put(ledger, events_of(log.path))
    assert "Charged 2.000 core hours, without the run that has not ended" in shown("5.0")
    store.close()


@two_stores
def test_a_cluster_is_not_over_while_its_factory_has_jobs_to_make(ledger):
    events = events_of(captures.queue_log("factory"))
    put(ledger, [each for each in events if each.job.job_id in ("1.0", "1.1", "6.0")])
    early = cluster_now(ledger, "1")
    assert (early.is_over, cluster_headline(early)) == (False, "Cluster 1 of alice: 2 succeeded, 6 not seen")
    # The others are lost or pruned, and must not be waited for.
    put(ledger, [each for each in events if each.job.job_id == "1.7"])
    assert (cluster_now(ledger, "1").is_over, cluster_now(ledger, "1").has_succeeded) == (True, False)
    put(ledger, events)
    clusters = [cluster_now(ledger, str(number)) for number in range(1, 9)]
    assert all(each.is_over for each in clusters)
    # The fourth was removed when it had made 2 of 50.
    assert [each.missing for each in clusters] == [0, 0, 0, 48, 0, 0, 0, 0]
    assert (clusters[1].has_succeeded, clusters[3].has_succeeded) == (True, False)


@one_store
def test_a_cluster_waits_for_the_jobs_that_are_still_in_kafka(ledger, log, jobledger, tmp_path):
    now = int(time.time()) - T0 - 20
    log.submit(12, now, procs=3, TotalSubmitProcs=3)
    for proc, code in enumerate((0, 3, 3)):
        log.start(f"12.{proc}", now)
        log.complete(f"12.{proc}", now + 10, code)
    events = events_of(log.path)
    put(ledger, [each for each in events if each.job.job_id == "12.0"])
    assert "1 succeeded, 2 not seen" in jobledger.error("wait", "12", "--timeout", 0, "--db", "ledger.db", status=4)
    assert "their cluster 12" in jobledger.error("wait", "12.1-2", "--timeout", 0, "--db", "ledger.db", status=2)
    put(ledger, events)
    assert jobledger("wait", "12", "--db", "ledger.db", status=3).stdout.splitlines() == [
        "Cluster 12 of alice: 2 failed, 1 succeeded",
        "  12.1 and 1 more  failed  exit 3",
    ]
    put(ledger, events_of(log.path, name="other"))
    with pytest.raises(AmbiguousNameError):
        cluster_now(ledger, "12")
    assert cluster_now(ledger, "other#12").is_over


@one_store
def test_an_array_is_not_over_while_subjobs_wait(ledger, tmp_path):
    day = tmp_path / "20261223"
    day.write_text(record("Q", "5[].pbs1", more="array_indices=1-3:2 ") + record("E", "5[1].pbs1"))
    put(ledger, pbs_events(tmp_path))
    assert not cluster_now(ledger, "5").is_over
    day.write_text(day.read_text() + record("E", "5[3].pbs1", status=2))
    put(ledger, pbs_events(tmp_path))
    done = cluster_now(ledger, "5[].pbs1")
    assert (done.is_over, [*failure_lines(ledger.store, done)]) == (True, ["  5[3].pbs1  failed  exit 2"])


@one_store
def test_a_real_arrays_size_is_known_with_the_hook_too(ledger, tmp_path):
    put(ledger, pbs_events(CAPTURE / "accounting", fill_spool(tmp_path / "spool", captured_calls())))
    assert cluster_now(ledger, "8[]")[1:] == (4, True)
