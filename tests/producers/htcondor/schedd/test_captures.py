"""What real schedds wrote."""

import json
from collections import Counter

import pytest

from jobledger_producers.htcondor.classads.attributes import AttributeReader
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_schemas import encode
from jobledger_schemas.events import Finished, Submitted
from tests.support import captures
from tests.support.folding import events_of, fields, records_of


def job_in(capture, job_id):
    jobs, runs = records_of(events_of(captures.queue_log(capture)))
    (job,) = (job for job in jobs if job["job_id"] == job_id)
    return job, [run for run in runs if run["job"] == job["id"]]


@pytest.mark.parametrize("name", captures.NAMES)
def test_every_job_and_run_is_as_it_was_meant_to_be(name):
    captures.assert_as_expected(*records_of(events_of(captures.queue_log(name))), name)


@pytest.mark.parametrize("name", captures.NAMES)
def test_each_job_is_submitted_once_and_finished_once(name):
    events = events_of(captures.queue_log(name))
    once = Counter(captures.expected_jobs(name).keys())
    for kind in (Submitted, Finished):
        assert Counter(event.job.id for event in events if isinstance(event, kind) and event.observed) == once


@pytest.mark.parametrize("name", captures.NAMES)
def test_finished_alone_gives_the_figures_of_the_final_record(name):
    events = events_of(captures.queue_log(name))
    (jobs, runs), (alone, runs_alone) = records_of(events), records_of(e for e in events if isinstance(e, Finished))
    # The ad can still change after the end, until the job leaves the queue.
    assert [job | {"ad": None} for job in alone] == [job | {"ad": None} for job in jobs]
    assert all(job["held_seconds"] is not None and "unknown" not in job["hold_classes"] for job in alone)
    assert runs_alone == runs


@pytest.mark.parametrize("name", captures.NAMES)
def test_the_final_ad_and_end_time_are_those_in_history(name):
    reader, history, ad = AttributeReader(Redactor(AttributeSettings())), {}, {}
    for path in sorted((captures.CAPTURES / name).glob("history*"), key=lambda path: (not path.suffix, path)):
        for line in path.read_bytes().split(b"\n")[:-1]:
            if line.startswith(b"*** "):
                history[ad["GlobalJobId"]], ad = ad, {}
            elif (attribute := reader.read(line.replace(b" = ", b" ", 1))) and not attribute.dropped:
                ad[attribute.name] = attribute.value
    for event in events_of(captures.queue_log(name)):
        if isinstance(event, Finished) and history[event.job.id].get("CompletionDate"):
            assert event.end.time == history[event.job.id]["CompletionDate"]
    for job in records_of(events_of(captures.queue_log(name)))[0]:
        plain = {key: value for key, value in history[job["id"]].items() if not str(value).startswith("/Expr(")}
        plain.pop("JobSetId", None)
        assert {key: job["ad"].get(key, "absent") for key in plain} == plain
        assert job["ad"].keys() <= history[job["id"]].keys()


def test_no_message_holds_a_secret():
    logs = b"".join(data for name in captures.NAMES for _, data in captures.generations(name))
    assert all(canary in logs for canary in captures.CANARIES)
    for name in captures.NAMES:
        captures.assert_no_canary(b"".join(map(encode, events_of(captures.queue_log(name)))))


def test_a_parallel_job_is_charged_for_both_nodes():
    job, _ = job_in("reruns", "26.0")
    assert fields(job, "cores", "wall_seconds", "core_seconds", "memory_requested_bytes") == (2, 7, 14, 128 * 2**20)


def test_a_forced_removal_ends_the_run_when_it_was_forced():
    job, (run,) = job_in("reruns", "17.0")
    assert fields(run, "wall_seconds", "end_time") == (10, job["end_time"])


def test_a_run_lost_without_a_trace_has_no_wall_time_and_says_so():
    job, (lost, _) = job_in("compaction", "9.0")
    assert fields(lost, "ended", "wall_seconds", "core_seconds") == ("lost", None, None)
    assert "wall_missing" in job["flags"]


def test_groups_projects_and_names():
    names = ("owner", "accounting_user", "group", "project", "name", "cores")
    assert fields(job_in("basic", "7.0")[0], *names) == (
        "alice",
        "alice",
        "group_physics.higgs",
        "Higgs",
        "first batch",
        2,
    )
    assert fields(job_in("basic", "8.0")[0], "accounting_user", "group") == ("carol", "group_bio")


def test_awkward_values_keep_their_types():
    ad = job_in("basic", "12.0")[0]["ad"]
    wanted = {
        "_id": "mine",
        "Big": 2**63 - 1,
        "Neg": -5,
        "Tiny": 1e-7,
        "Undef": None,
        "NaN": '/Expr(real("NaN"))/',
        "Concat": '/Expr("a" == "b")/',
        "Nested": {"a": 1, "b": {"c": "x\\y", "d": [1, 2]}, "e": "/Expr(a + 1)/"},
        "OddKeys": {"a.b": 1, "with space": 2},
        "StrList": ["a\\b", 'c"d'],
        "MixedList": [1, "two", 3.0, True, None, [4], {"a": 5}],
        "EmptyAd": {},
    }
    assert json.dumps({name: ad[name] for name in wanted}) == json.dumps(wanted)
    assert job_in("basic", "11.0")[0]["ad"]["Latin1"] == "caf\ufffd \ufffd\ufffd"
