"""History, epoch history and the output of queries: alone, and mixed with the queue log."""

import bz2
import codecs
import gzip
import itertools
import json
import lzma
import os
import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobledger_producers.htcondor.history.source import HistorySource
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import DamagedCheckpointError
from jobledger_schemas import decode, encode
from jobledger_schemas.events import Finished, Gap
from tests.support import captures
from tests.support.folding import events_of, fields, history_events, read_all, records_of, source_of
from tests.support.queue_logs import T0, iso, job_id, text

BASIC = captures.CAPTURES / "basic/history"
FIGURES = (
    "id",
    "owner",
    "group",
    "outcome",
    "exit_code",
    "exit_signal",
    "submit_time",
    "start_time",
    "cores",
    "hold_count",
)


@cache
def sources(name):
    return {
        "log": events_of(captures.queue_log(name)),
        "history": history_events(*captures.history(name)),
        "epochs": history_events(captures.epoch_history(name)),
    }


def by_job(runs):
    ordered = sorted(runs, key=lambda run: (run["job"], run["number"]))
    return {job: list(own) for job, own in itertools.groupby(ordered, lambda run: run["job"])}


def printed(form):
    return gzip.decompress((captures.DATA / f"queries/basic.{form}.gz").read_bytes())


@pytest.mark.parametrize("name", captures.NAMES)
@pytest.mark.parametrize("extra", [(), ("epochs",)], ids=["alone", "with epochs"])
def test_history_gives_the_jobs_that_the_queue_log_gives(name, extra):
    jobs, _ = records_of(event for source in ("history", *extra) for event in sources(name)[source])
    watched, _ = records_of(sources(name)["log"])
    for job, truth in zip(jobs, watched, strict=True):
        names = (*FIGURES, "run_count", "wall_seconds", "core_seconds", "hold_reason", "end_reason", "chargeable")
        names += ("hold_code", "hold_class", "hold_classes", "input_bytes", "output_bytes")
        if job["job_id"] == "16.0" and name == "reruns":
            # Removed twice; history has only the second.
            assert job["end_time"] > truth["end_time"]
            continue
        assert fields(job, "end_time", *names) == fields(truth, "end_time", *names)
        if job["ad"]["JobUniverse"] != 12:
            assert job["cpu_seconds"] == truth["cpu_seconds"], job["id"]
        if job["name"] == "abort.dag+13" and not job["chargeable"]:
            # Its aborts were in runs before the last.
            truth["dag"]["result"], truth["failure_class"] = "removed", "user_removal"
        assert fields(job, "dag", "failure_class") == fields(truth, "dag", "failure_class")


def test_epoch_history_fills_in_the_runs_before_the_last():
    found = by_job(records_of(sources("reruns")["history"] + sources("reruns")["epochs"])[1])
    watched, names = (
        by_job(records_of(sources("reruns")["log"])[1]),
        ("id", "wall_seconds", "cpu_seconds", "exit_code", "exit_signal"),
    )
    for job, wanted in captures.expected_jobs("reruns").items():
        if wanted["epoch_records"]:
            assert [fields(run, *names) for run in found[job]] == [fields(run, *names) for run in watched[job]]
            endings = [run["ended"] for run in found[job]]
            assert endings == (
                ["not_started", "exited"]
                if wanted["label"] == "missing_input"
                else [run["ended"] for run in watched[job]]
            )


def test_epoch_history_alone_claims_no_end_that_it_cannot_know():
    jobs, runs = records_of(sources("reruns")["epochs"])
    watched = {job["id"]: job for job in records_of(sources("reruns")["log"])[0]}
    for job in jobs:
        assert job["outcome"] == watched[job["id"]]["outcome"].replace("removed", "unknown"), job["id"]
        assert abs(job["wall_seconds"] - watched[job["id"]]["wall_seconds"]) <= 2
        assert by_job(runs)[job["id"]][-1]["flags"] == ["wall_estimated"]


@pytest.mark.parametrize("name", captures.NAMES)
@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_any_mix_with_the_queue_log_in_any_order_gives_the_queue_logs_records(name, random):
    events = sources(name)["log"] + [
        event for source in random.choices(("history", "epochs"), k=3) for event in sources(name)[source]
    ]
    random.shuffle(events)
    assert records_of(events) == records_of(sources(name)["log"])


@pytest.mark.parametrize("name", captures.NAMES)
@settings(max_examples=8)
@given(st.randoms(use_true_random=True))
def test_history_completes_a_queue_log_that_stops_anywhere(name, random):
    log = sources(name)["log"]
    jobs, _ = records_of(log[: random.randrange(len(log))] + sources(name)["history"])
    names = (*FIGURES, "run_count", "wall_seconds")
    assert [fields(job, *names) for job in jobs] == [fields(job, *names) for job in records_of(log)[0]]


def test_its_events_survive_the_codec_and_hold_no_secret():
    assert b"CANARYTOKEN" in BASIC.read_bytes()
    for name, source in itertools.product(captures.NAMES, ("history", "epochs")):
        messages = [encode(event) for event in sources(name)[source]]
        assert list(map(decode, messages)) == sources(name)[source]
        captures.assert_no_canary(b"".join(messages))


def lower_names(data):
    return re.sub(rb"(?m)^\w+ = ", lambda found: found[0].lower(), data)


RESAVED = {
    "as is": lambda data: data,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: data.decode(errors="replace").replace("\n", "\r\n").encode("utf-16"),
    "double-spaced": lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
    "stray blank lines": lambda data: data.replace(b"\nOwner", b"\n \nOwner"),
    "no last newline": bytes.rstrip,
    "lower case": lower_names,
    "no spaces": lambda data: re.sub(rb"(?m)^(\w+) = ", rb"\1=", data),
}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("form", ["history", "long", "json", "jsonl"])
def test_every_form_however_saved_gives_the_same_records(tmp_path, form, resave):
    def comparable(records):
        for job in records[0]:
            # JSON has fewer digits, and spells an expression's strings anew.
            job["ad"] = {
                name.lower(): round(value, 9) if type(value) is float else value for name, value in job["ad"].items()
            }
        return records

    (tmp_path / "saved").write_bytes(RESAVED[resave](BASIC.read_bytes() if form == "history" else printed(form)))
    assert comparable(records_of(history_events(tmp_path / "saved"))) == comparable(
        records_of(sources("basic")["history"])
    )


def test_per_job_files_have_no_banner_and_the_last_of_a_repeated_name_holds(tmp_path):
    paths = []
    for number, ad in enumerate(re.split(rb"(?m)^\*\*\* .*\n", (captures.CAPTURES / "dags/history").read_bytes())[:-1]):
        paths.append(tmp_path / f"history.{number}")
        paths[-1].write_bytes(b"JobStatus = 1\nRemoteWallClockTime = 0.0\n" + ad)
    assert records_of(history_events(*paths)) == records_of(sources("dags")["history"])


def read_leniently(path):
    source = HistorySource([path], None, (), AttributeSettings())
    return [job["job_id"] for job in records_of(read_all(source))[0]], source.stats.is_whole


def test_damage_costs_only_the_ad_that_it_is_in(log):
    for cluster in (1, 2, 3):
        log.run_through(cluster)
    whole = log.history.read_bytes()
    log.history.write_bytes(whole[:-40])
    assert read_leniently(log.history) == (["1.0", "2.0"], True)
    log.history.write_bytes(whole.replace(b"ClusterId = 2\n", b"\0\0\0\n"))
    assert read_leniently(log.history) == (["1.0", "3.0"], False)
    log.history.write_bytes(whole.replace(b"*** Offset = 0\n", b"", 1))
    assert read_leniently(log.history) == (["2.0", "3.0"], False)
    log.history.write_bytes(printed("json")[:8000])
    assert read_leniently(log.history)[1] is False
    assert read_leniently(log.history)[0]


def test_other_kinds_of_ad_in_epoch_history_are_no_runs(tmp_path):
    data = gzip.decompress(captures.epoch_history("basic").read_bytes())
    (tmp_path / "mixed").write_bytes(
        data + data.replace(b"*** EPOCH", b"*** SPAWN").replace(b"StartDate = 1", b"StartDate = 2")
    )
    assert records_of(history_events(tmp_path / "mixed")) == records_of(sources("basic")["epochs"])


def test_an_owner_cannot_move_a_job_to_another_schedd_but_a_schedd_can_be_renamed(log):
    for cluster, owner, name in ((1, "alice", "old"), (2, "bob", "old"), *((n, "eve", "victim") for n in (3, 4, 5))):
        job = log.submit(cluster, owner=owner)
        log.set(job, GlobalJobId=text(f"{name}#{job}#{T0}"))
        log.status(job, 3, 5)
        log.destroy(job)
    log.run_through(6, owner="alice")
    log.run_through(7, owner="bob")
    log.history.with_name(".schedd_classad").write_text('Name = "ap.example.org"\n')
    jobs = sorted(records_of(history_events(log.history))[0], key=lambda job: job["job_id"])
    assert [job["scheduler"] for job in jobs] == ["old"] * 2 + ["ap.example.org"] * 5


def test_a_query_may_hold_several_schedds_and_unfinished_jobs(tmp_path):
    ads = [
        {"ClusterId": 1, "ProcId": 0, "Owner": "alice", "GlobalJobId": f"{name}#1.0#{T0}", "JobStatus": status}
        for name, status in (("a", 3), ("b", 5))
    ]
    (tmp_path / "both").write_text("".join(json.dumps([ad]) for ad in ads))
    assert [fields(job, "scheduler", "state") for job in records_of(history_events(tmp_path / "both"))[0]] == [
        ("a", "finished"),
        ("b", "held"),
    ]


def test_a_node_belongs_to_the_dag_that_had_that_number_at_the_time(log):
    for at in (0, 1000):
        dag = log.submit(1, at=at, JobUniverse=7, Cmd=text("condor_dagman"))
        for job in (log.submit(2, at=at + 1, DAGManJobId=1, DAGNodeName=text("A")), dag):
            log.status(job, 3, at + 5)
            log.destroy(job)
    nodes = [job for job in records_of(history_events(log.history))[0] if job["chargeable"]]
    assert [node["dag"]["parent"] for node in nodes] == [job_id("1.0"), job_id("1.0", 1000)]


@pytest.mark.parametrize(("own_nodes", "core_seconds", "flags"), [(3, 90, []), (1, None, ["cores_missing"])])
def test_a_parallel_job_is_charged_only_if_history_has_all_its_nodes(log, own_nodes, core_seconds, flags):
    job = log.submit(1, JobUniverse=11, MaxHosts=own_nodes, AllRemoteHosts=text("s1@a,s2@a,s3@a"))
    log.start(job, 0, MachineAttrCpus0=3)
    log.complete(job, 10)
    assert fields(records_of(history_events(log.history))[0][0], "core_seconds", "flags") == (core_seconds, flags)


@pytest.mark.parametrize(
    ("forged", "wall", "flag"),
    [
        ({"LastRemoteWallClockTime": 1e6}, None, "usage_impossible"),
        ({"LastRemoteWallClockTime": -50.0}, None, "usage_impossible"),
        ({"JobCurrentStartDate": 5, "JobStartDate": 5, "LastRemoteWallClockTime": 1e9}, 100, "wall_estimated"),
        ({"RemoteWallClockTime": 1e6}, 100, None),
        ({"RemoteWallClockTime": 1e6, "JobStartDate": 5, "JobRunCount": 2}, 110, "runs_reconstructed"),
        ({"CompletionDate": T0 + 10**7}, 100, "time_impossible"),
        ({"JobCurrentStartDate": 1000 * T0, "JobStartDate": 0}, 100, "wall_estimated"),
        ({"QDate": 5}, 100, "time_impossible"),
    ],
    ids=str,
)
def test_forged_times_and_usage_are_kept_out_of_totals(log, forged, wall, flag):
    job = log.submit(1)
    log.start(job, 10)
    log.complete(job, 110, leave=False)
    log.set(job, **forged)
    log.destroy(job)
    (record,), _ = records_of(history_events(log.history))
    assert fields(record, "wall_seconds", "submit_time", "end_time") == (wall, iso(0), iso(110))
    assert flag in (record["flags"] or [None])


def test_over_a_gap_a_producer_finds_missed_jobs_in_history_under_the_ids_that_it_knew(log):
    log.submit(1, JobUniverse=7, Cmd=text("condor_dagman"))
    edited = log.submit(2)
    log.set(edited, GlobalJobId=text(job_id(edited, 77)))
    log.start(edited, 0)
    source = source_of(log.path)
    events = read_all(source)
    log.complete(edited, 50)
    log.history.rename(f"{log.history}.20260302T100100")
    log.run_through(3, DAGManJobId=1, DAGNodeName=text("A"))
    log.compact(keep=False)
    (dag, *jobs), _ = records_of(events + read_all(source_of(log.path, source.checkpoint(), history=log.history)))
    assert [fields(job, "id", "outcome", "wall_seconds") for job in jobs] == [
        (job_id("2.0"), "succeeded", 50),
        (job_id("3.0"), "succeeded", 100),
    ]
    assert jobs[1]["dag"]["parent"] == dag["id"]


@pytest.mark.parametrize(("history_from", "gap_until"), [(None, 900), (500, 500), (50, None)])
def test_what_history_cannot_reach_is_a_gap_with_its_span(log, history_from, gap_until):
    log.start(log.submit(1), 100)
    source = source_of(log.path)
    read_all(source)
    for cluster in (2, 3) if history_from else ():
        log.status(job := log.submit(cluster), 3, history_from + cluster - 2)
        log.destroy(job)
        log.history.rename(f"{log.history}.2026030{cluster}T000000")
    log.compact(keep=False)
    os.utime(log.path, (T0 + 900, T0 + 900))
    resumed = source_of(log.path, source.checkpoint(), history=log.history)
    gaps = [
        (event.scheduler, event.start_time, event.end_time) for event in read_all(resumed) if isinstance(event, Gap)
    ]
    assert gaps == ([("ap.example.org", T0 + 100, T0 + gap_until)] if gap_until else [])
    assert resumed.stats.gaps == len(gaps)


def test_with_a_damaged_checkpoint_history_is_read_too(log):
    log.run_through(1)
    log.compact(keep=False)
    for history, found in ((log.history, [Finished, Gap]), (None, [Gap])):
        source = source_of(log.path, history=history)
        with pytest.raises(DamagedCheckpointError):
            source.restore(b"{")
        assert [type(event) for event in read_all(source)] == found


@pytest.mark.parametrize("edited_start", [T0 + 205, T0 + 50, 0])
def test_a_start_date_edited_in_history_does_not_make_a_second_run(log, edited_start):
    job = log.submit(1)
    log.start(job, 10)
    log.evict(job, 30)
    log.start(job, 200)
    log.set(job, JobCurrentStartDate=edited_start, JobStartDate=0)
    log.complete(job, 300)
    assert records_of(events_of(log.path) + history_events(log.history)) == log.records()


def test_a_lone_history_file_that_begins_too_late_does_not_cover_a_gap(log):
    log.run_through(1)
    read_all(source := source_of(log.path))
    log.history.unlink()
    log.status(job := log.submit(2, at=400), 3, 500)
    log.destroy(job)
    log.compact(keep=False)
    events = read_all(source_of(log.path, source.checkpoint(), history=log.history))
    assert [(event.start_time, event.end_time) for event in events if isinstance(event, Gap)] == [(T0 + 110, T0 + 500)]


def test_a_rotation_while_history_is_read_hides_nothing(log):
    log.run_through(1)
    source = HistorySource([log.history], None, (), AttributeSettings())
    log.history.rename(f"{log.history}.20260302T100100")
    log.run_through(2)
    assert [event.job.job_id for event in read_all(source)] == ["1.0"]


def test_one_owners_many_edited_names_do_not_move_anothers_job(log):
    for cluster in (1, 2):
        log.set(job := log.submit(cluster, owner="eve"), GlobalJobId=text(f"other#{job}#{T0}"))
        log.destroy(job)
    log.run_through(3, owner="bob")
    assert job_id("3.0") in {job["id"] for job in records_of(history_events(log.history))[0]}


def test_times_that_agree_with_each_other_but_lie_in_the_future_are_not_charged(log):
    job = log.submit(1)
    log.start(job, 10)
    log.complete(job, 3 * 10**9)
    (record,), _ = records_of(history_events(log.history))
    assert fields(record, "wall_seconds", "end_time") == (None, None)
    assert {"time_impossible", "usage_impossible"} <= set(record["flags"])


@pytest.mark.parametrize("edited_start", [T0 - 10**6, T0 + 14])
def test_an_edited_start_date_leaves_a_job_of_one_run_with_one(log, edited_start):
    job = log.submit(1)
    log.start(job, 10)
    log.set(job, JobCurrentStartDate=edited_start)
    log.complete(job, 30)
    past = history_events(log.history)
    assert fields(records_of(past)[0][0], "run_count", "wall_seconds") == (1, 20)
    assert records_of(events_of(log.path) + past) == log.records()


def test_a_job_in_neither_history_nor_the_snapshot_proves_a_gap(log):
    log.run_through(1)
    lost = log.submit(2)
    read_all(source := source_of(log.path))
    kept = log.history.read_bytes()
    log.destroy(lost)
    log.history.write_bytes(kept)
    log.compact(keep=False)
    resumed = source_of(log.path, source.checkpoint(), history=log.history)
    assert (type(read_all(resumed)[-1]), resumed.stats.gaps) == (Gap, 1)


def test_a_false_start_by_the_owner_neither_shortens_nor_doubles_the_charge(log):
    job = log.submit(1)
    log.start(job, 0)
    log.set(job, JobCurrentStartDate=T0 + 12, JobRunCount=1, ShadowBday=T0 + 12)
    log.complete(job, 20)
    assert records_of(events_of(log.path) + history_events(log.history))[0][0]["wall_seconds"] == 20
