"""Lists of jobs on both stores: which jobs they have, how they are folded, and how they are paged."""

import csv
import json
import random
from collections import Counter
from datetime import UTC

import pytest
from msgspec.structs import replace

from jobledger_consumers.show.listing import Cursor, job_page, line_page
from jobledger_consumers.show.listing_filters import JobFilters, why_empty
from jobledger_consumers.stores.elasticsearch import listing as search_listing
from jobledger_consumers.stores.queries import AggregateQuery, AllOf, AnyOf, Exists, In, JobQuery, StartsWith
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas import events as e
from jobledger_schemas.terms import FailureClass, State
from tests.support import captures, paper
from tests.support.folding import events_of
from tests.support.paper import GIB, HOUR, MIB, at, run
from tests.support.samples import watch

NOW = at("23:00")
FINE, EXIT_3 = run("10:00", "11:00"), run("10:00", "11:00", code=3)
MISSING = "Transfer input files failure: reading from file /in.dat: (errno 2) No such file or directory"


def job(number, *runs, submitted=None, **described):
    """One that has ended, or is running. `submitted` is in seconds; by default, clusters come a minute apart."""
    failed = {"outcome": "failed"} if runs and runs[-1].exit_code else {}
    event = paper.job(*runs, submitted="09:00", **failed | described)
    born = at("09:00") + 60 * int(number.replace("[", ".").partition(".")[0]) if submitted is None else submitted
    about = replace(event.job, id=f"{event.job.scheduler}#{number}#{born}", job_id=number, submit_time=born or None)
    return replace(event, job=about)


def waiting(number, hold=None, **described):
    event = job(number, **described)
    about, source = event.job, (event.position, True, 0)
    if hold is None:
        return e.Submitted(about, e.Status(State.IDLE, about.submit_time), *source)
    hold = e.Hold(1, about.submit_time, 13, 2, hold, FailureClass.INPUT_TRANSFER)
    return e.Held(about, e.Status(State.HELD, hold.time, hold_count=1), *source, hold=hold)


def fill(ledger, *events):
    ledger.index(events)
    ledger.store.refresh()
    return ledger.store


def filters(start=None, end=None, **given):
    lists = {name: value.split() for name, value in given.items()}
    return JobFilters.parse(lists, (start and at(start), end and at(end)), ["Campaign"])


def lines(store, wanted=None, **paging):
    page = line_page(store, wanted or filters(), UTC, NOW, **paging)
    return [(line.numbers, line.status, line.reason) for line in page.lines]


def pages(read, cursor=None):
    while True:
        found, cursor = read(cursor)
        yield found
        if cursor is None:
            return
        cursor = Cursor.parse(str(cursor))


@pytest.fixture(autouse=True)
def _small_requests(monkeypatch):
    monkeypatch.setattr(search_listing, "_RECORDS_PER_PAGE", (3, 20))
    monkeypatch.setattr(search_listing, "_TRAITS_PER_PAGE", (8, 200))
    monkeypatch.setattr(search_listing, "_IDS_AT_ONCE", 2)


@pytest.fixture
def store(ledger):
    return fill(
        ledger,
        job("1.0", run("10:00", "10:30", "evicted", host="bad"), run("12:00", "13:00"), group="physics"),
        job("2.0", run("10:00", "11:00", hosts=("node2", "bad")), group="physics.cms", labels={"Campaign": "x=1"}),
        job("3.0", run("10:00", "11:00", host="bad", code=3), owner="bob", group="physics2", name="scan"),
        job("4.0", run("10:00", None), owner="bob", group="Physics.cms", flags=("cores_estimated",)),
        waiting("5.0", MISSING, scheduler="ap2"),
        waiting("6.0", owner="carol"),
        job("7.0", FINE, submitted=0),
        job("8.0", FINE, submitted=0),
        job("10.0", run("15:00", "16:00"), submitted=at("14:00")),
    )


def test_each_filter_finds_its_jobs_newest_first(store):
    cases = [
        ({}, [10, 6, 5, 4, 3, 2, 1, 8, 7]),
        ({"owner": "bob"}, [4, 3]),
        ({"owner": "bob carol"}, [6, 4, 3]),
        ({"group": "physics"}, [1]),
        ({"group": "physics.*"}, [2, 1]),
        ({"group": "physics.cms.* physics2"}, [3, 2]),
        ({"scheduler": "ap2"}, [5]),
        ({"host": "bad"}, [3, 2, 1]),
        ({"host": "bad node1"}, [10, 4, 3, 2, 1, 8, 7]),
        ({"host": "bad", "owner": "alice"}, [2, 1]),
        ({"host": "nowhere"}, []),
        ({"state": "idle held"}, [6, 5]),
        ({"outcome": "failed"}, [3]),
        ({"failure_class": "exit_code input_transfer"}, [5, 3]),
        ({"flag": "cores_estimated stalled"}, [4]),
        ({"name": "scan"}, [3]),
        ({"label": "campaign=x=1"}, [2]),
        ({"cluster": "1"}, [1]),
        ({"start": "13:00"}, [10, 6, 5, 4, 1]),
        ({"start": "13:01", "end": "14:00"}, [6, 5, 4]),
        ({"end": "09:02"}, [1, 8, 7]),
    ]
    for given, clusters in cases:
        wanted = filters(**given)
        paged = pages(lambda cursor, wanted=wanted: job_page(store, wanted, limit=2, cursor=cursor))
        jobs = [each for page in paged for each in page]
        assert [each.job_id for each in jobs] == [f"{cluster}.0" for cluster in clusters], given
        traits = store.newest_traits(wanted.query())
        assert [(each.id, each.flags, each.exit_code) for each in traits] == [
            (each.id, each.flags, each.exit_code) for each in jobs
        ]


def test_conditions_nest_in_every_query_and_no_alternative_matches_nothing(store):
    nested = AnyOf([AllOf([In("owner", ["bob"]), Exists("name")]), StartsWith("group", "physics.")])
    for condition, numbers in ((nested, ["2.0", "3.0"]), (AnyOf([]), [])):
        assert sorted(each.job_id for each in store.newest_jobs(JobQuery([condition]))) == numbers
        assert sorted(each.job_id for each in store.runs_where([condition], 0)) == numbers
        for kind in ("jobs", "runs"):
            buckets = store.totals(AggregateQuery(kind, ["job_id"], [condition], (0, END_OF_TIME)))
            assert sorted(bucket.key[0] for bucket in buckets) == numbers


def test_an_empty_list_says_what_is_to_blame(store):
    assert [
        why_empty(store, filters(**given), UTC)
        for given in (
            {"owner": "alise", "state": "held"},
            {"host": "bad1"},
            {"owner": "carol", "state": "held"},
            {"outcome": "failed", "start": "20:00"},
        )
    ] == [
        "No job has the owner 'alise'. Did you mean alice?",
        "No job ran on the host 'bad1'. Did you mean bad?",
        "Each filter matches some job, but no job matches them all.",
        "No such job was in the queue in that period. The newest was submitted at 2026-03-02 09:03.",
    ]


def test_like_jobs_of_a_cluster_share_a_line(ledger):
    store = fill(
        ledger,
        *(job(f"2[{index}].pbs1", FINE) for index in (1, 2, 3)),
        *(job(f"3.{proc}", FINE if proc in (3, 5, 7, 9) else EXIT_3) for proc in range(10)),
        *(job(f"4.{proc}", replace(FINE, memory_peak_bytes=peak * MIB)) for proc, peak in enumerate((9, 200, 50))),
        *(waiting(f"5.{proc}", reason) for proc, reason in enumerate((MISSING, f"{MISSING}.", "Permission denied"))),
        waiting("6.0", memory=900 * GIB, submitted=NOW - 14 * HOUR + 600),
        e.Heartbeat("htcondor", "ap1", NOW, e.Position("queue_log")),
    )
    assert lines(store) == [
        ("6.0", "idle 13 h 50 min", "asks 900 GiB"),
        ("5.0-1", "2 held", "input file missing"),
        ("5.2", "held 13 h 55 min", "input transfer failed"),
        ("4.0-2", "3 succeeded", ""),
        ("3.0-2,4,6,...", "6 failed", "exit 3"),
        ("3.3,5,7,...", "4 succeeded", ""),
        ("2[1-3].pbs1", "3 succeeded", ""),
    ]
    # The request must fit the largest of them.
    (advice,) = line_page(store, filters(), UTC, NOW).lines[3].advice
    assert "It used 200 MiB" in advice
    assert lines(store, filters(cluster="4"), limit=2) == [("4.2", "succeeded", ""), ("4.1", "succeeded", "")]


@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
def test_one_seconds_jobs_go_by_number_and_a_dag_has_the_result_that_show_gives(ledger):
    ledger.index(events_of(captures.queue_log("dags")))
    found = lines(ledger.store, limit=60)
    assert {("22.0", "aborted", "DAG aborted"), ("51.0", "removed", "with its DAG")} <= set(found)
    store = fill(ledger, *(job(number, FINE, submitted=NOW, scheduler="pbs1") for number in ("8[1].p", "9.p", "10.p")))
    assert [line[0] for line in lines(store, filters(scheduler="pbs1"))] == ["10.p", "9.p", "8[1].p"]


def test_a_large_cluster_hides_no_other_and_is_counted_whole(ledger):
    large = (job(f"2.{proc}", run("10:00", "11:00", code=max(proc - 279, 0))) for proc in range(300))
    store = fill(ledger, job("1.0", FINE), *large, job("3.0", FINE))
    found = lines(store, limit=3)
    assert (len(found), found[1], found[-1][0]) == (8, ("2.0-279", "280 succeeded", ""), "1.0")
    assert Counter(status for _, status, _ in found[2:-1]) == {"failed": 4, "16 failed": 1}
    assert "16 other reasons" in [reason for *_, reason in found]
    assert lines(store, limit=2) == found[:-1]


def test_pages_have_each_job_once_though_clusters_overlap_and_jobs_arrive(ledger):
    dice, morning = random.Random(1), at("09:00")
    # As factories make them, and several in one second.
    jobs = [
        job(f"{cluster}.{proc}", dice.choice((FINE, EXIT_3)), submitted=morning + dice.randrange(20))
        for cluster in range(1, 13)
        for proc in range(dice.randrange(1, 6))
    ]
    # The schedd had used these numbers before.
    earlier = [job(f"{cluster}.{proc}", FINE, submitted=morning - 900) for cluster in (1, 2) for proc in range(7)]
    store = fill(ledger, *jobs, *earlier)
    whole = line_page(store, filters(), UTC, NOW).lines
    assert sum(line.count for line in whole) == len(jobs) + len(earlier)
    assert [line.numbers for line in whole[-2:]] == ["2.0-6", "1.0-6"]

    def read(cursor, limit=4):
        return line_page(store, filters(), UTC, NOW, limit=limit, cursor=cursor)

    def counts(*found):
        return sorted((line.job.id, line.count) for page in found for line in page)

    assert counts(*pages(lambda cursor: read(cursor, 1))) == counts(whole)
    first = read(None)
    fill(ledger, *(job(f"{cluster}.9", FINE, submitted=morning + 60) for cluster in range(1, 14)))
    assert counts(first.lines, *pages(read, first.next)) == counts(whole)


def test_bad_filters_and_cursors_are_refused_with_their_cause():
    for given, words in (
        ({"state": "failed"}, "Did you mean --outcome failed"),
        ({"failure_class": "out_of_memry"}, "Did you mean out_of_memory"),
        ({"label": "Campaign"}, "NAME=VALUE"),
        ({"cluster": "3.0"}, "a number"),
        ({"owner": "a " * 201}, "more than 200"),
    ):
        with pytest.raises(ValueError, match=words):
            filters(**given)
    for text in ("", "1-2", "1-999999999999-x", "1-2-\ud800"):
        with pytest.raises(ValueError, match="first page"):
            Cursor.parse(text)


@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
def test_the_commands_print_tables_and_records(store, ledger, jobledger):
    def printed(*words):
        return jobledger(*words, "--db", "ledger.db").stdout.splitlines()

    fill(ledger, job("9.0", EXIT_3, owner="bob", name="\x1b[2Jwipe"))
    assert printed("jobs", "--owner", "bob", "--outcome", "failed", "--limit", 1, "--timezone", "Asia/Tokyo") == [
        "job  status  reason  owner  submitted         name",
        "---  ------  ------  -----  ----------------  -----------",
        "9.0  failed  exit 3  bob    2026-03-02 18:09  \\x1b[2Jwipe",
        "",
        "There are more. To see them, give a --limit above 1, or more filters.",
    ]
    exported = printed("export", "jobs", "--host", "bad")
    assert [json.loads(line)["job_id"] for line in exported] == ["1.0", "2.0", "3.0"]
    assert printed("jobs", "--host", "bad", "--format", "jsonl") == exported[::-1]
    runs = csv.DictReader(printed("export", "runs", "--group", "physics", "--format", "csv"))
    assert [(each["job_id"], each["host"]) for each in runs] == [("1.0", "bad"), ("1.0", "node1")]
    for owner, number in (("alice", 1), ("bob", 3)):
        (sample,) = watch("1.0", 0, [GIB], owner=owner)
        fill(ledger, replace(sample, id=job(f"{number}.0", FINE).job.id))
    assert [json.loads(line)["owner"] for line in printed("export", "samples", "--owner", "bob")] == ["bob"]
    nothing = jobledger("jobs", "--name", "none", "--format", "jsonl", "--db", "ledger.db")
    assert (nothing.stdout, nothing.stderr) == ("", "jobledger: No job has the name 'none'.\n")
    assert "takes none" in jobledger.error("export", "all", "--owner", "bob", status=2)
