"""What a real server did, against what the ledger says of it."""

import json
import shutil
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobledger_schemas import decode, encode
from jobledger_schemas.events import Finished
from tests.support.folding import fields, read_all, records_of
from tests.support.openpbs import CAPTURE, append, captured_calls, fill_spool, pbs_events, pbs_source

ACCOUNTING = CAPTURE / "accounting"
DAYS = sorted(ACCOUNTING.iterdir())
EXPECTED = {
    job_id: job
    for job_id, job in json.loads((CAPTURE / "expected.json").read_text())["jobs"].items()
    if job["kind"] != "array_parent"
}
STATES = {"queued": "idle", "held": "held", "running": "running"}
OUTCOMES = {"killed": "killed", "deleted": "removed", "aborted": "removed", "lost": "lost"}
ENDINGS = {
    None: None,
    "exited": "exited",
    "signal": "signalled",
    "walltime_limit": "killed",
    **dict.fromkeys(("deleted", "deleted_forced"), "removed"),
    **dict.fromkeys(("requeued", "requeued_forced"), "evicted"),
    **dict.fromkeys(("node_lost", "requeued_node_lost", "requeued_mom_restart"), "lost"),
}


def seconds(instant):
    return instant and datetime.fromisoformat(instant).timestamp()


def assert_as_expected(events, sides):
    jobs, runs = records_of([decode(encode(event)) for event in events])
    told = {job_id: job for job_id, job in EXPECTED.items() if "log" in sides or job["jobobit_calls"]}
    assert sorted(job["job_id"] for job in jobs) == sorted(told)
    for job in jobs:
        wanted = told[job["job_id"]]
        assert job["id"] == f"pbs1#{job['job_id']}#{wanted['ctime']}"
        assert fields(job, "owner", "name", "queue") == fields(wanted, "user", "name", "queue")
        if "log" in sides:
            assert job["account"] == wanted["account"]
        if "log" in sides or wanted["exit_status"] is not None:
            outcome = "failed" if wanted["exit_status"] else "succeeded"
            state = STATES.get(wanted["final_state"], "finished")
            outcome = OUTCOMES.get(wanted["final_state"], outcome) if state == "finished" else None
            assert fields(job, "state", "outcome") == (state, outcome), job["id"]
        own = [run for run in runs if run["job"] == job["id"]]
        assert len(own) == job["run_count"] == len(wanted["runs"]), job["id"]
        for run, wanted_run in zip(own, wanted["runs"], strict=True):
            assert_run_as_expected(run, wanted_run, sides)
    return jobs, runs


def assert_run_as_expected(run, wanted, sides):
    assert (seconds(run["start_time"]), run["ended"]) == (wanted["start"], ENDINGS[wanted["ended"]]), run["id"]
    assert run["hosts"] == ["pbs1"]
    if wanted["ended"] is None:
        return
    assert run["exit_code"] == (wanted["exit_status"] if wanted["ended"] == "exited" else None)
    assert run["exit_signal"] == (wanted["exit_status"] - 256 if wanted["ended"] == "signal" else None)
    used = wanted["used"] if any(wanted[side]["has_usage"] for side in sides) else dict.fromkeys(wanted["used"])
    peak = used["mem_kb"] and used["mem_kb"] * 1024
    assert fields(run, "cpu_seconds", "memory_peak_bytes") == (used["cput_s"], peak)
    if used["walltime_s"] is None:
        assert run["wall_seconds"] == seconds(run["end_time"]) - wanted["start"]
    else:
        assert run["wall_seconds"] == used["walltime_s"]
    assert [flag for flag in run["flags"] if "wall" in flag] == ["wall_estimated"] * (used["walltime_s"] is None)
    assert run["cores"] == (wanted["used"]["ncpus"] or 1)
    ends = [wanted[side].get("obittime") or wanted[side].get("end") for side in sides]
    assert seconds(run["end_time"]) == min(filter(None, ends), default=wanted["hook"]["obittime"])


def test_the_log_alone():
    assert_as_expected(pbs_events(DAYS), ["log"])


def test_the_hook_alone(captured_spool):
    assert_as_expected(pbs_events(spool=captured_spool), ["hook"])


def test_both_give_the_same_records_together_or_apart(captured_spool):
    together = assert_as_expected(pbs_events(ACCOUNTING, captured_spool, wait_seconds=600), ["hook", "log"])
    log, hook = pbs_events(DAYS), pbs_events(spool=captured_spool)
    assert records_of(log + hook) == records_of(hook + log) == together
    jobs = {job["job_id"]: job for job in together[0]}
    assert [sum(job[name] or 0 for job in jobs.values()) for name in ("wall_seconds", "cpu_seconds")] == [169, 6]
    assert fields(jobs["0.pbs1"], "cores", "gpus", "gpu_seconds", "project", "group") == (2, 1, 8, "atlas", "physics")
    assert fields(jobs["23.pbs1"], "cores", "memory_requested_bytes") == (4, 3548 * 1024**2)
    times = fields(jobs["0.pbs1"]["ad"], "etime", "stime", "obittime", "end")
    assert times == (1798174788, 1798174788, 1798174796, 1798174797)
    assert [jobs[f"{number}.pbs1"]["ad"]["Exit_status"] for number in (29, 33)] == [265, -20]
    classes = [jobs[f"{number}.pbs1"]["failure_class"] for number in (1, 2, 3, 5, 25, 33)]
    assert classes == ["exit_code", "signal", "time_limit", "user_removal", "policy", "node_fault"]
    assert [name for name, job in jobs.items() if job["array_id"] == "8[].pbs1"] == [f"8[{n}].pbs1" for n in "1234"]
    assert [name for name, job in jobs.items() if job["flags"]] == ["37.pbs1"], "the server has no CPU for one run"
    assert seconds(jobs["6.pbs1"]["end_time"]) == 1798174801, "a delete has only the local time"


def test_each_end_is_sent_once_and_stands_alone(captured_spool):
    events = pbs_events(ACCOUNTING, captured_spool, wait_seconds=600)
    stored = {job["id"]: job for job in records_of(events)[0]}
    ends = [event for event in events if isinstance(event, Finished) and event.job.job_id != "30[1].pbs1"]
    for end in reversed(ends):
        (alone,), _ = records_of([end])
        assert alone == stored[end.job.id]
    assert len(ends) == len({end.job.id for end in ends}) == 44


@pytest.mark.parametrize("days", [DAYS, DAYS[::-1]])
def test_one_day_at_a_time(days):
    assert_as_expected([event for day in days for event in pbs_events([day])], ["log"])


@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_any_order_and_repetition_of_both_sources(captured_spool, random):
    events = pbs_events(ACCOUNTING) + pbs_events(spool=captured_spool)
    delivered = events + random.choices(events, k=50)
    random.shuffle(delivered)
    assert records_of(delivered) == records_of(events)


@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_any_cut_and_restart_while_both_grow(tmp_path_factory, captured_spool, random):
    folder = tmp_path_factory.mktemp("growing")
    unwritten = {
        side: [(folder / side / file.name, file.read_bytes()) for file in sorted(origin.iterdir())]
        for side, origin in (("accounting", ACCOUNTING), ("spool", captured_spool))
    }
    events, checkpoint, source = [], None, None
    while sides := [side for side, files in unwritten.items() if files]:
        files, length = unwritten[random.choice(sides)], random.randint(1, 6000)
        path, data = files.pop(0)
        append(path, data[:length])
        files[:0] = [(path, data[length:])] if data[length:] else []
        source = source or pbs_source(folder / "accounting", folder / "spool", checkpoint, wait_seconds=600)
        events += read_all(source)
        assert source.stats.is_whole
        assert not source.stats.gaps
        if random.random() < 0.6:
            checkpoint = source.checkpoint() or checkpoint
        if random.random() < 0.5:
            source = source.close()
    if source:
        source.close()
    events += pbs_events(folder / "accounting", folder / "spool", checkpoint=checkpoint)
    assert_as_expected(events, ["hook", "log"])
    shutil.rmtree(folder)


def test_an_id_that_wraps_is_two_jobs(tmp_path):
    capture = CAPTURE / "id-wrap"
    jobs, _ = records_of(pbs_events(capture / "accounting", fill_spool(tmp_path / "spool", captured_calls(capture))))
    assert [fields(job, "id", "owner", "exit_code", "wall_seconds") for job in jobs] == sorted(
        (f"pbs1#{job['id']}#{job['ctime']}", job["user"], job["exit_status"], job["runs"][0]["used"]["walltime_s"])
        for job in json.loads((capture / "expected.json").read_text())["jobs"]
    )
