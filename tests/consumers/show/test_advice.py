"""Reasons and advice, which come from a job's record alone."""

from datetime import UTC, datetime

import msgspec
import pytest

from jobledger_consumers.show.activity import Activity
from jobledger_consumers.show.advice import advice_for
from jobledger_consumers.show.reasons import reason_of
from jobledger_schemas.records import JobRecord
from tests.support.frozen import frozen_results
from tests.support.paper import GIB, HOUR, MIB

GOOD = {"state": "finished", "outcome": "succeeded", "run_count": 1, "wall_seconds": HOUR}
PBS = {"system": "openpbs", "job_id": "7.pbs1"}
HOG = {"state": "held", "hold_class": "out_of_memory", "hold_code": 34, "memory_requested_bytes": 2 * GIB}
KILLED = {"state": "finished", "outcome": "failed", "failure_class": "signal", "exit_signal": 9}


def memory(peak, asked):
    return {"memory_peak_bytes": peak, "memory_requested_bytes": asked}


def record(**fields):
    return msgspec.convert(
        {"id": "a#7.0#1", "system": "htcondor", "scheduler": "a", "job_id": "7.0"} | fields, JobRecord
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (GOOD | memory(700 * MIB, 16 * GIB), "`request_memory = 1GB` would have fitted"),
        (GOOD | memory(600 * MIB, 16 * GIB) | PBS, "`mem=768mb` would have fitted"),
        (GOOD | memory(3 * GIB, 2 * GIB), "`request_memory = 4GB` would have fitted"),
        (GOOD | {"cores": 8, "cpu_efficiency": 0.12}, "`request_cpus = 1` would do"),
        (GOOD | {"cores": 1, "cpu_efficiency": 3.9} | PBS, "Ask for `ncpus=4`"),
        # The last measurement was long before the end.
        (HOG | {"memory_peak_bytes": 100 * MIB}, "3GB`, or for this job `condor_qedit 7.0 RequestMemory 3072`"),
        (HOG | {"hold_code": 26, "memory_peak_bytes": 100 * MIB}, "do not show how much it needs"),
        # Its owner has followed that advice.
        (HOG | {"memory_allocated_bytes": GIB, "memory_peak_bytes": GIB}, "had 1 GiB. Its request is now 2 GiB."),
        (HOG | {"ad": {"MinHosts": 4}}, "more on each node"),
        (KILLED | memory(2 * GIB - MIB, 2 * GIB), "probably killed for its memory"),
        (KILLED | {"ad": {"Iwd": "/home/a", "err": "job.err"}}, "in /home/a/job.err"),
        ({"state": "held", "hold_class": "user_hold"}, "until `condor_release 7.0`"),
    ],
)
def test_advice_is_in_the_words_of_the_batch_system(fields, expected):
    assert expected in advice_for(record(**fields), None)[0]


@pytest.mark.parametrize(
    "fields",
    [
        GOOD | memory(1200 * MIB, 2 * GIB),
        GOOD | memory(None, 16 * GIB),
        GOOD | memory(MIB, 16 * GIB) | {"wall_seconds": 5},
        GOOD | memory(GIB, 16 * GIB) | PBS | {"ad": {"Resource_List.nodect": 2}},
        GOOD | {"cores": 8, "cpu_efficiency": 0.1, "flags": ["cpu_missing"]},
        GOOD | {"cores": 8, "cpu_efficiency": 0.6},
        # It may have died before it needed its memory.
        KILLED | memory(MIB, 16 * GIB),
        GOOD | memory(GIB, 16 * GIB) | {"hold_class": "out_of_memory", "system": "toy"},
        {"state": "running", "hold_class": "out_of_memory", "hold_code": 34},
    ],
)
def test_there_is_no_advice_that_the_figures_do_not_support(fields):
    assert advice_for(record(**fields), None) == []


def test_only_a_job_that_is_known_to_have_waited_long_gets_advice_on_that():
    job, since = record(state="idle", memory_requested_bytes=900 * GIB, cores=1), datetime(2026, 3, 2, tzinfo=UTC)
    assert reason_of(job) == "asks 900 GiB"
    assert advice_for(job, Activity(job.state, since, 60, since)) == []
    assert advice_for(job, Activity(job.state, since, 14 * HOUR, None)) == [
        "It asks for 900 GiB. `condor_q -better-analyze 7.0` says why it has not started."
    ]


def test_real_jobs_that_did_not_succeed_have_a_reason():
    cases = [
        frozen_results("htcondor-25")["htcondor-25/job_queue.log"],
        frozen_results("openpbs")["openpbs/accounting"],
    ]
    jobs = [job for case in cases for job in msgspec.convert(case["jobs"], list[JobRecord]) if job.failure_class]
    reasons = set(map(reason_of, jobs))
    assert "" not in reasons
    assert reasons >= {"exit 3", "signal 11 (SIGSEGV)", "input file missing", "output file missing", "time limit"}
    assert reasons >= {"by alice", "was held by PeriodicHold", "node fault"}
    advice = {sentence for job in jobs for sentence in advice_for(job, None)}
    assert "It reached its walltime limit of 5 s. Ask for more with `-l walltime=HH:MM:SS`." in advice
    assert any(sentence.startswith("/pools/h25/work/missing.txt does not exist") for sentence in advice)
