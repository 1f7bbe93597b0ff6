"""The real captures, and the check of records against what their jobs were meant to do."""

import json
from pathlib import Path

PROJECT = Path(__file__).parents[2]
DATA = PROJECT / "tests/data"
CAPTURES = DATA / "captures"
NAMES = ("basic", "compaction", "crash", "dags", "factory", "reruns")
CANARIES = (b"CANARYSECRET", b"CANARYTOKEN")

_ENDINGS = {"vacated": "evicted", "shadow_killed": "lost", "held_before_exec": "held"}
_SCHEDULER_UNIVERSE = 7


def queue_log(name):
    return CAPTURES / name / "job_queue.log"


def history(name):
    return sorted((CAPTURES / name).glob("history*"))


def epoch_history(name):
    return CAPTURES / name / "epoch_history.gz"


def expected_jobs(*names):
    jobs = {}
    for name in names or NAMES:
        jobs |= json.loads((CAPTURES / name / "expected.json").read_bytes())["jobs"]
    return jobs


def generations(name):
    """The capture's files as (name, bytes), oldest first."""
    files = json.loads((CAPTURES / name / "expected.json").read_bytes())["log_files"]
    return [(file, (CAPTURES / name / file).read_bytes()) for file in files]


def assert_no_canary(data):
    assert not [canary for canary in CANARIES if canary in data]


def assert_as_expected(jobs, runs, *names):
    """`jobs` and `runs` are lists of JSON documents."""
    expected = expected_jobs(*names)
    assert sorted(job["id"] for job in jobs) == sorted(expected)
    assert {run["job"] for run in runs} <= expected.keys()
    for job in jobs:
        own_runs = sorted((run for run in runs if run["job"] == job["id"]), key=lambda run: run["number"])
        _assert_job(job, expected[job["id"]], expected)
        _assert_runs(job, own_runs, expected[job["id"]])


def _assert_job(job, wanted, everyone):
    outcome = (
        "removed"
        if not wanted["completed"]
        else "failed"
        if wanted["exit_code"] or wanted["exit_signal"]
        else "succeeded"
    )
    same = {name: wanted[name] for name in ("job_id", "owner", "exit_code", "exit_signal")} | {
        "state": "finished",
        "outcome": outcome,
        "run_count": len(wanted["runs"]),
        "hold_count": wanted["holds"],
        "chargeable": "dag" not in wanted,
    }
    assert {name: job[name] for name in same} == same, job["id"]
    assert job["submit_time"] <= (job["start_time"] or job["end_time"]) <= job["end_time"], job["id"]
    assert (job["ad"]["JobStatus"], job["ad"]["JobUniverse"]) == (wanted["job_status"], wanted["universe"]), job["id"]
    attributes = wanted["history"] | wanted.get("string_attributes", {}) | wanted.get("dag", {}).get("in_final_ad", {})
    assert {name: job["ad"].get(name) for name in attributes} == attributes, job["id"]

    root = wanted.get("dag_parent")
    while root and "dag_parent" in everyone[root]:
        root = everyone[root]["dag_parent"]
    dag = job["dag"] or {}
    links = [wanted.get("dag_node"), wanted.get("dag_parent"), root]
    assert [dag.get(name) for name in ("node", "parent", "root")] == links, job["id"]
    if "dag" in wanted:
        assert dag["result"] == wanted["dag"]["result"].replace("success", "succeeded"), job["id"]
        for count in ("Total", "Done", "Failed"):
            assert dag[f"nodes_{count.lower()}"] == wanted["dag"]["in_final_ad"].get(f"DAG_Nodes{count}"), job["id"]
        assert job["core_seconds"] == 0, job["id"]


def _assert_runs(job, runs, wanted):
    told = [(run["ended"], run["exit_code"], run["exit_signal"]) for run in runs]
    assert told == [_ending(word) for word in wanted["runs"]], job["id"]
    assert [run["number"] for run in runs] == list(range(1, len(runs) + 1)), job["id"]
    assert not any(run["reconstructed"] for run in runs), job["id"]
    for figure in ("wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds"):
        assert (job[figure] or 0) == sum(run[figure] or 0 for run in runs), job["id"]
    if wanted["reconnects"]:
        # The schedd's own wall time is short after a restart; with a single good run, the committed time is not.
        assert job["wall_seconds"] == wanted["history"]["CommittedTime"], job["id"]
    elif wanted["label"] != "forcex_while_running":
        assert job["wall_seconds"] == wanted["history"]["RemoteWallClockTime"], job["id"]
    if "run_user_cpu" in wanted:
        system = job["ad"]["CumulativeRemoteSysCpu"]
        assert all(
            0 <= run["cpu_seconds"] - user <= system for run, user in zip(runs, wanted["run_user_cpu"], strict=True)
        )
        assert job["cpu_seconds"] == sum(wanted["run_user_cpu"]) + system, job["id"]
    if wanted["universe"] == _SCHEDULER_UNIVERSE:
        assert job["cpu_seconds"] is None, job["id"]


def _ending(word):
    kind, _, number = word.removesuffix("+held").partition(":")
    if kind == "exit":
        return "exited", int(number), None
    if kind == "signal":
        return "signalled", None, int(number)
    return _ENDINGS.get(word, word), None, None
