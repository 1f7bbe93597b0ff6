"""A site's whole day through real Kafka, two consumers and real Elasticsearch, while one part after another fails.

    make soak [JOBS=1000000]
    .venv/bin/python -m benchmarks.soak [--jobs 1000000] [--recordings 27]

Three of the 30 schedds have real producers on real queue logs. For the others, this process runs the producer's code,
and sends its messages. That would take most of a large run, so there a recording serves several schedds, whose jobs
then differ only in their ids. Jobs are written as fast as they are stored, and faults come at fixed counts of jobs.

At the end, each job and run must be stored once with the generator's figures, and two statements must add up to those.
The figures for sizing include the work that the faults cause. The indices are measured as they are left, unmerged.
"""

import argparse
import json
import math
import random
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from benchmarks import soak_check
from benchmarks.measuring import cpu_seconds, family, peak_megabytes, report
from benchmarks.rig import Rig, confirm, elasticsearch
from benchmarks.soak_schedds import MONTHS, RealSchedd, RecordedSchedds
from jobledger_runtime.kafka.settings import KafkaSettings
from tests.servers.kafka import Kafka
from tests.servers.machine import wait_for
from tests.support.pipeline import messages_in

SCHEDDS, REAL_SCHEDDS = 30, 3
MOST_JOBS_RECORDED = 100_000
# Each fault comes once in so many jobs.
JOBS_IN_A_ROUND = 350_000
MOST_JOBS_BEHIND = 3000
PROGRESS_SECONDS, STALL_SECONDS = 15, 300
SEED = 1
_FINISHED = {"term": {"state": "finished"}}


class Site:
    def __init__(self, rig, jobs, recordings):
        self.jobs, self.chance = jobs, random.Random(SEED)
        self.kafka, self.server = rig.servers(Kafka, elasticsearch)
        self.jobledger = rig.jobledger()
        self.jobledger.configure(
            timezone="UTC",
            kafka={"bootstrap_servers": self.kafka.address},
            elasticsearch={"url": self.server.url},
            # There is no schedd to ask.
            schedd={"resync_seconds": 0},
            policy={"currency": "EUR", "prices": [{"core_hour": soak_check.CORE_HOUR}]},
        )
        self.jobledger("setup")
        self.consumers = [self.jobledger.start("consume") for _ in range(2)]
        share, rest = divmod(jobs, SCHEDDS)
        self.real = [RealSchedd(n + 1, share + (0 if n else rest), self.jobledger) for n in range(REAL_SCHEDDS)]
        numbers, self.settings = range(REAL_SCHEDDS + 1, SCHEDDS + 1), KafkaSettings(self.kafka.address)
        self.recorded = [
            rig.own(RecordedSchedds(numbers[first::recordings], share, self.settings)) for first in range(recordings)
        ]
        self.schedds = [*self.real, *self.recorded]
        self.statements = []
        # By part and process: its CPU seconds and peak megabytes, when last seen.
        self.taken = {}
        self.began = self._progress_due = time.monotonic()
        self._stored = 0

    @property
    def written(self):
        return sum(len(each.ended) * len(each.names) for each in self.schedds)

    def write(self, jobs):
        """Whether or not anything keeps up."""
        until = min(self.written + jobs, self.jobs)
        while self.written < until:
            for schedd in self.schedds:
                schedd.advance()

    def write_in_step(self, until, most_behind):
        while self.written < until:
            self.wait_until_stored(self.written - most_behind)
            self.write(min(most_behind // 4, until - self.written))

    def wait_until_stored(self, jobs):
        changed = time.monotonic()
        while self._stored < jobs:
            for service in (*self.consumers, *(each.producer for each in self.real)):
                assert service.process.poll() is None, service.log[-2000:]
            time.sleep(0.5)
            self.poll()
            before, self._stored = self._stored, self.server.count("jobledger-jobs-*", query=_FINISHED)
            if self._stored > before:
                changed = time.monotonic()
            elif time.monotonic() > changed + STALL_SECONDS:
                raise StallError(f"No further job was stored for {STALL_SECONDS} s.")
            if time.monotonic() > self._progress_due:
                self.say(f"{self._stored / (time.monotonic() - self.began):.0f} jobs a second")

    def poll(self):
        """Returns whether Kafka has all that was recorded."""
        return sum(not each.poll() for each in self.recorded) == 0

    def drain(self):
        """The last job's end need not be the last message."""
        self.wait_until_stored(self.jobs)
        wait_for(self.poll, "Kafka's acknowledgements")
        for schedd in self.real:
            schedd.producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
        sent = time.time()
        for consumer in self.consumers:
            consumer.wait_for_metric("jobledger_consumer_caught_up_timestamp_seconds", lambda when: when > sent)

    def say(self, what):
        minutes, seconds = divmod(int(time.monotonic() - self.began), 60)
        print(f"{minutes:3}:{seconds:02} {self.written:9,} written {self._stored:9,} stored  {what}", flush=True)
        self._progress_due = time.monotonic() + PROGRESS_SECONDS

    def measure(self):
        """Call it before any process is killed."""
        parts = {
            "producers": [each.producer.process.pid for each in self.real],
            "consumers": [each.process.pid for each in self.consumers],
            "Kafka": family(self.kafka._server.pid),
            "Elasticsearch": family(self.server._server.pid),
        }
        for part, pids in parts.items():
            self.taken.setdefault(part, {}).update({pid: (cpu_seconds(pid), peak_megabytes(pid)) for pid in pids})

    def close_month(self, month):
        self.jobledger("close", month)
        self.statements.append(self.statement(month))

    def statement(self, month):
        return json.loads(self.jobledger("statement", month, "--format", "json").stdout)

    def logs(self):
        return sorted(self.jobledger.folder.glob("*.log"))


class StallError(Exception):
    """Jobs are written, but are not being stored."""


@contextmanager
def producer_killed(site):
    schedd = site.chance.choice(site.real)
    schedd.producer.kill()
    yield
    schedd.start_producer()
    site.chance.choice(site.recorded).repeat()


@contextmanager
def logs_compacted(site):
    """Twice, so that a producer that is down has a whole generation to find."""
    for schedd in site.real:
        schedd.compact()
    yield
    for schedd in site.real:
        schedd.compact()


@contextmanager
def consumer_killed(site):
    site.consumers.pop(site.chance.randrange(2)).kill()
    yield
    site.consumers.append(site.jobledger.start("consume"))


@contextmanager
def broker_killed(site):
    site.kafka.stop(signal.SIGKILL)
    yield
    site.kafka.start()


@contextmanager
def search_server_killed(site):
    site.server.kill()
    yield
    site.server.start()


@contextmanager
def index_blocked(site):
    """That of the runs, so that a job is written and its runs are refused."""
    marks = [(consumer, len(consumer.log)) for consumer in site.consumers]
    site.server.ask("PUT", "/jobledger-runs-*/_settings", {"index.blocks.write": True})
    yield
    wait_for(lambda: any("blocked" in consumer.log[mark:] for consumer, mark in marks), "a refusal")
    site.measure()
    with consumer_killed(site):
        site.server.ask("PUT", "/jobledger-runs-*/_settings", {"index.blocks.write": False})


@contextmanager
def month_closed(site):
    with ThreadPoolExecutor(1) as thread:
        closing = thread.submit(site.close_month, MONTHS[0])
        yield
        closing.result()


def plan(jobs):
    """The faults that strike together, in order. The month is closed before all its jobs have arrived."""
    one_round = [
        (producer_killed, logs_compacted),
        (search_server_killed,),
        (consumer_killed, producer_killed),
        (index_blocked, logs_compacted),
        (broker_killed, producer_killed, logs_compacted),
        (consumer_killed, search_server_killed),
    ]
    faults = one_round * math.ceil(jobs / JOBS_IN_A_ROUND)
    faults.insert(len(faults) * 2 // 5, (month_closed,))
    return faults


def run(site):
    faults = plan(site.jobs)
    step = site.jobs // (len(faults) + 1)
    most_behind = min(step // 2, MOST_JOBS_BEHIND)
    for number, together in enumerate(faults, 1):
        site.write_in_step(number * step, most_behind)
        site.say(", ".join(fault.__name__.replace("_", " ") for fault in together))
        site.measure()
        with ExitStack() as lasting:
            for fault in together:
                lasting.enter_context(fault(site))
            site.write(most_behind // 2)
    site.write_in_step(site.jobs, most_behind)
    site.drain()


def report_sizes(site):
    report("jobs a second, with the faults", site.jobs / (time.monotonic() - site.began), "")
    site.measure()
    for part, processes in site.taken.items():
        seconds, megabytes = zip(*processes.values(), strict=True)
        jobs = sum(len(each.ended) for each in site.real) if part == "producers" else site.jobs
        print(f"{part}: {sum(seconds) / jobs * 1000:.2f} ms of CPU a job; at most {max(megabytes):,.0f} MB a process")
    report("this process, with the recorded producers", time.process_time() / site.jobs * 1000, " ms of CPU a job")
    segments = site.kafka._home.glob(f"data/{site.settings.events_topic}-*/*.log")
    report("on Kafka's disk", sum(path.stat().st_size for path in segments) / site.jobs, " bytes a job")
    site.server.ask("POST", "/jobledger-*/_flush")
    for kind in soak_check.FIELDS:
        stats = site.server.ask("GET", f"/jobledger-{kind}-*/_stats/store")["_all"]["primaries"]
        report(f"in the indices of {kind}", stats["store"]["size_in_bytes"] / site.jobs, " bytes a job")
    if len(site.recorded) < SCHEDDS - REAL_SCHEDDS:
        print("Schedds shared recordings, so those indices are smaller than a real site's would be.")


def faults_found(site):
    site.server.ask("POST", "/jobledger-*/_refresh")
    for kind in soak_check.FIELDS:
        yield from soak_check.record_faults(site.server, kind, site.schedds)
    if site.statement(MONTHS[0]) != site.statements[0]:
        yield "The statement of the closed month has changed."
    site.close_month(MONTHS[1])
    yield from soak_check.statement_faults(site.statements, soak_check.wanted_bill(site.schedds))
    if gaps := site.jobledger.export("gaps"):
        yield f"There are gaps, such as {gaps[0]}."
    if dead := messages_in(site.kafka, site.settings.dead_topic):
        yield f"There are dead letters, such as {dead[0].headers()}."
    yield from (f"{log.name} has a traceback." for log in site.logs() if "Traceback" in log.read_text())


def soak(site):
    try:
        run(site)
    except StallError as error:
        site.say(error)
        # The check shows which jobs are missing, once all have been written.
        if site.written < site.jobs:
            raise
    site.say("checking")
    report_sizes(site)
    faults = list(faults_found(site))
    confirm("\n".join(faults) or "Every job and run is there once, and the statements add up.", not faults)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--recordings", type=int, help="27 gives each schedd its own jobs; a large run has fewer")
    size = parser.parse_args(arguments)
    most = SCHEDDS - REAL_SCHEDDS
    if size.jobs < 1000 or size.recordings not in (None, *range(1, most + 1)):
        parser.error(f"it takes at least 1000 jobs, and from 1 to {most} recordings")
    recordings = size.recordings or min(math.ceil(MOST_JOBS_RECORDED * SCHEDDS / size.jobs), most)
    print(f"Starting the servers for {size.jobs:,} jobs", flush=True)
    with Rig() as rig:
        site = Site(rig, size.jobs, recordings)
        try:
            soak(site)
        except (Exception, SystemExit):
            folder = tempfile.mkdtemp(prefix="soak-logs-")
            for log in site.logs():
                shutil.copy(log, folder)
            print(f"The services' logs are in {folder}", flush=True)
            raise


if __name__ == "__main__":
    main()
