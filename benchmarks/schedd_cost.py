"""A real schedd's own CPU per job under jobs that fail at once, with and without the producer, the resync and the hook.

    .venv/bin/python -m benchmarks.schedd_cost [--queued 3000] [--rounds 8] [--seconds 10] [--rate 6]

The cases take turns within one burst (see burst.py). The producer follows the log into a real Kafka. Here, unlike at a
site, the starters share the schedd's cores; so the schedd starts jobs at a rate that every case can keep up, or as
fast as it can with `--rate 0`. A resync is too rare to show in a turn, so its query is timed on a standing queue first.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, nullcontext

from benchmarks import burst
from benchmarks.measuring import cpu_of_ended_children, cpu_seconds, report
from benchmarks.rig import Rig
from jobledger_producers.htcondor.schedd import query
from jobledger_producers.htcondor.settings import ScheddSettings
from tests.servers.kafka import Kafka
from tests.servers.machine import wait_for
from tests.support.worker_node import node_settings, pool_with_hook, start_agent

BARE, PRODUCER, ALL = "the schedd alone", "the producer", "the producer and the hook"
# For the starters of the turn before to end, and for the schedd to get over the submit.
SETTLING_SECONDS = 1
RESYNCS = 20


class Site:
    def __init__(self, rig, queued, seconds, rate):
        self._jobledger, self._kafka, self._seconds, self._rate = rig.jobledger(), rig.own(Kafka()), seconds, rate
        self._pool = rig.own(pool_with_hook(self._jobledger, self._prepare, self._set_aside))
        self._jobledger("setup")
        rig.callback(start_agent(self._jobledger, self._pool).kill)
        self.seconds_a_resync = self._cost_of_resync(queued)
        self._burst = burst.Burst(self._pool, queued)
        self.hook_calls, self.crashes = Counter(), Counter()

    def _prepare(self, pool):
        self._jobledger.configure(
            state_dir=self._jobledger.folder / "state",
            kafka={"bootstrap_servers": self._kafka.address},
            schedd={"queue_log": pool.queue_log, "resync_seconds": 0},
            node=node_settings(pool),
        )
        self._hook_file = pool.folder / "hook.conf"
        self._hook_file.touch()
        pool.add_configuration(f"{burst.CONFIGURATION}SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY = 1\nMAX_STARTER_LOG = 0\n")
        if self._rate:
            # A shadow that is used again would not wait for its turn.
            pool.add_configuration(f"JOB_START_COUNT = {self._rate}\nJOB_START_DELAY = 1\nSHADOW_WORKLIFE = 0\n")

    def _cost_of_resync(self, queued):
        """With the children that the schedd forks to answer."""
        pool, schedd = self._pool, burst.schedd_of(self._pool)
        waiting = pool.submit("alice", "waiting", f"executable = /bin/false\nrequirements = false\nqueue {queued}")
        command = [sys.executable, "-m", query.__name__, pool.queue_log.with_name(".schedd_address")]
        time.sleep(SETTLING_SECONDS)
        before = cpu_seconds(schedd) + cpu_of_ended_children(schedd)
        for _ in range(RESYNCS):
            answer = subprocess.run(command, env=self._jobledger.environment, capture_output=True, check=True).stdout
            assert answer.count(b"ClusterId") == queued
        seconds = (cpu_seconds(schedd) + cpu_of_ended_children(schedd) - before) / RESYNCS
        pool.run("alice", "condor_rm", waiting.partition(".")[0])
        wait_for(lambda: not pool.run("alice", "condor_q", "-af", "ProcId"), "the queue to empty")
        return seconds

    def _set_aside(self, printed):
        """Each starter reads the configuration anew, so that the hook can come and go without a reconfig."""
        self._hook_configuration = printed
        return f"include : {self._hook_file}\n"

    def _configure_hook(self, text):
        (draft := self._hook_file.with_suffix(".new")).write_text(text)
        draft.replace(self._hook_file)

    def turn(self, case):
        self._configure_hook(self._hook_configuration if case == ALL else "")
        with nullcontext() if case == BARE else self._producing():
            self._burst.refill()
            time.sleep(SETTLING_SECONDS)
            hook_calls, crashes = self._starters_have_logged()
            turn = self._burst.turn(self._seconds)
            later_calls, later_crashes = self._starters_have_logged()
        assert case != ALL or later_calls > hook_calls, "no starter called the hook"
        self.hook_calls[case] += later_calls - hook_calls
        self.crashes[case] += later_crashes - crashes
        return turn

    @contextmanager
    def _producing(self):
        producer = self._jobledger.start("produce", "schedd")
        producer.wait_until(lambda: _has_caught_up(producer), "the producer to catch up")
        yield
        producer.stop()

    def _starters_have_logged(self):
        text = b"".join(log.read_bytes() for log in self._pool.folder.glob("log/StarterLog.slot*"))
        return text.count(b"jobledger-update) invoked"), text.count(b"Caught signal")


def _has_caught_up(producer):
    time.sleep(0.2)
    is_sending = producer.metric("jobledger_producer_events_acknowledged_total") > 0
    return is_sending and producer.metric("jobledger_producer_lag_bytes") < 200_000


def summarise(site, turns):
    for case, taken in turns.items():
        whole, each = burst.total(taken), " ".join(f"{turn.milliseconds_a_job:.2f}" for turn in taken)
        print(
            f"{case}: {whole.jobs:,} jobs at {whole.jobs / whole.seconds:.0f} a second, "
            f"{whole.milliseconds_a_job:.2f} ms of the schedd's CPU each (by turn: {each}) "
            f"and {whole.reads / whole.jobs:.1f} read and {whole.writes / whole.jobs:.1f} write calls; "
            f"{site.hook_calls[case]:,} hook calls, {site.crashes[case]:,} starters crashed"
        )
    alone, interval = burst.total(turns[BARE]), ScheddSettings().resync_seconds
    share = site.seconds_a_resync / interval / (alone.cpu / alone.seconds) * 100
    report(f"a resync of {site.seconds_a_resync * 1000:.0f} ms every {interval:.0f} s adds", share, "%")
    for case in (PRODUCER, ALL):
        pairs = zip(turns[BARE], turns[case], strict=True)
        added = [(ours.milliseconds_a_job / bare.milliseconds_a_job - 1) * 100 for bare, ours in pairs]
        mean, noise = statistics.mean(added), 2 * statistics.stdev(added) / len(added) ** 0.5
        print(f"with {case}: {mean:+.1f}% ± {noise:.1f}% (two standard errors)")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--queued", type=int, default=3000, help="jobs in the queue as each turn begins")
    parser.add_argument("--rounds", type=int, default=8, help="turns for each case; 2 or more")
    parser.add_argument("--seconds", type=float, default=10, help="of each turn")
    parser.add_argument("--rate", type=int, default=6, help="jobs started a second; 0 for no limit")
    size = parser.parse_args(arguments)
    if size.rounds < 2:
        parser.error("it takes 2 rounds to see the noise")
    with Rig() as rig:
        site = Site(rig, size.queued, size.seconds, size.rate)
        turns = {BARE: [], PRODUCER: [], ALL: []}
        for case in burst.there_and_back(list(turns), size.rounds):
            turns[case].append(site.turn(case))
    summarise(site, turns)


if __name__ == "__main__":
    main()
