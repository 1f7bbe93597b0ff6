"""What SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY does to the delay of a job's end, and what it costs a busy schedd.

    .venv/bin/python -m benchmarks.flush_delay [--timed-jobs 15] [--queued 2000] [--rounds 4] [--turn-seconds 4]

On a real pool, Kafka and Elasticsearch. The timed jobs run one at a time, and each for longer than the delay, so that
the schedd is quiet and flushes its log as late as it may. Then the settings take turns under a burst (see burst.py).
"""

import argparse
import random
import statistics
import time

from benchmarks import burst
from benchmarks.measuring import report
from benchmarks.rig import Rig, elasticsearch
from tests.servers import condor
from tests.servers.kafka import Kafka
from tests.servers.machine import wait_for
from tests.support.pipeline import configure_pipeline
from tests.support.receiver import Receiver

DELAYS, RECOMMENDED = (5, 1, 0), 1
SETTING = "SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY"


def set_delay(pool, delay):
    pool.add_configuration(f"{SETTING} = {delay}\n")
    pool.run("root", "condor_reconfig", "-schedd")
    wait_for(lambda: pool.run("root", "condor_config_val", "-schedd", SETTING, check=False) == str(delay), SETTING)


def one_job(pool, server, website, seconds):
    """Seconds from its exit until its webhook has arrived, and until its record is searchable."""
    job = pool.submit(
        "alice", "timed", f"should_transfer_files = NO\nexecutable = stamp.sh\narguments = {seconds:.2f}\nqueue"
    )
    query = {"bool": {"filter": [{"term": {"job_id": job}}, {"term": {"outcome": "succeeded"}}]}}
    wait_for(lambda: server.documents("jobledger-jobs-*", query=query), "the record")
    searchable, exited = time.time(), float((pool.work / "exited").read_text())
    told = wait_for(lambda: [each.time for each in website.taken if each.data["job_id"] == job], "the webhook")
    return told[0] - exited, searchable - exited


def time_quiet_jobs(rig, pool, jobs):
    kafka, server = rig.servers(Kafka, elasticsearch)
    jobledger, website, rng = rig.jobledger(), rig.own(Receiver()), random.Random(1)
    configure_pipeline(jobledger, "jobledger", kafka, server, pool.queue_log, webhooks=[website.endpoint()])
    jobledger("setup")
    for command in (("consume",), ("notify",), ("produce", "schedd")):
        jobledger.start(*command)
    pool.write("stamp.sh", f'#!/bin/sh\nsleep "$1"\ndate +%s.%N > {pool.work}/exited\n')
    # The first job creates the indices.
    set_delay(pool, 0)
    one_job(pool, server, website, 0)
    for delay in DELAYS:
        set_delay(pool, delay)
        # Lengths vary, so that the ends do not keep step with the index's refresh.
        timings = [one_job(pool, server, website, delay + 0.3 + rng.random()) for _ in range(jobs)]
        webhook, searchable = zip(*timings, strict=True)
        print(
            f"flush delay {delay}, {len(timings)} jobs: exit to webhook {_spread(webhook)}; "
            f"to searchable {_spread(searchable)}",
            flush=True,
        )
        if delay == RECOMMENDED:
            report(f"median to the webhook at the recommended {delay}", statistics.median(webhook), " s")


def _spread(seconds):
    return f"median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s"


def cost_busy_schedd(pool, queued, rounds, seconds):
    pool.add_configuration(burst.CONFIGURATION)
    set_delay(pool, RECOMMENDED)
    failing, turns = burst.Burst(pool, queued), {delay: [] for delay in DELAYS}
    for delay in burst.there_and_back(DELAYS, rounds):
        failing.refill()
        set_delay(pool, delay)
        time.sleep(0.5)
        turns[delay].append(failing.turn(seconds))
    for delay, taken in turns.items():
        whole, each = burst.total(taken), " ".join(f"{turn.milliseconds_a_job:.2f}" for turn in taken)
        print(
            f"flush delay {delay}, busy schedd, {whole.jobs:,} jobs: {whole.writes / whole.jobs:.1f} write calls and "
            f"{whole.milliseconds_a_job:.2f} ms of CPU each (by turn: {each})"
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--timed-jobs", type=int, default=15, help="for each setting")
    parser.add_argument("--queued", type=int, default=2000, help="jobs in the busy schedd's queue")
    parser.add_argument("--rounds", type=int, default=4, help="busy turns for each setting")
    parser.add_argument("--turn-seconds", type=float, default=4, help="of each")
    size = parser.parse_args(arguments)
    with Rig() as rig:
        pool = rig.own(condor.Pool())
        with Rig() as pipeline:
            time_quiet_jobs(pipeline, pool, size.timed_jobs)
        cost_busy_schedd(pool, size.queued, size.rounds, size.turn_seconds)


if __name__ == "__main__":
    main()
