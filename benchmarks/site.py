"""A whole site on one machine: many schedd producers, real Kafka, the consumer and real Elasticsearch.

    .venv/bin/python -m benchmarks.site [--rate 300] [--seconds 300] [--warm-up 300] [--producers 30] [--consumers 1]
                                        [--recorded]

Each producer's log is generated beforehand, and appended to at a steady rate, whether or not anything keeps up. The
warm-up is the start of the same load, and is long because the servers compile their code as they run. A sample of the
ends is searched for, all in one query, ten times a second.

With --recorded, the logs are also turned into messages beforehand, and those are sent at that rate. The delay then
lacks a producer's own share.
"""

import argparse
import gc
import http.client
import json
import math
import random
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

from benchmarks.measuring import cpu_seconds, family, report
from benchmarks.rig import Rig, confirm, elasticsearch
from benchmarks.site_schedds import Producers, Recordings
from tests.servers.kafka import Kafka

PROBES_A_SECOND, PROBE_SECONDS, MAX_IN_A_PROBE = 15, 0.1, 500
# The longest waits for the store to catch up: after the warm-up, and after the load.
RECOVERY_SECONDS, DRAIN_SECONDS = 90, 45
STILL_SECONDS = 5
_FINISHED = {"term": {"state": "finished"}}


class Searcher:
    """On one connection, and without reading any document, so that it takes little from what it measures."""

    def __init__(self, server):
        self._server = server
        self._connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=120)

    def close(self):
        self._connection.close()

    def finished(self):
        return self._search(size=0, track_total_hits=True, query=_FINISHED)["total"]["value"]

    def finished_among(self, jobs):
        query = {"bool": {"filter": [{"terms": {"id": jobs}}, _FINISHED]}}
        return self._ids(size=len(jobs), query=query)

    def finished_once_still(self):
        """The server goes on with a request whose sender was killed."""
        before, count = None, self.finished()
        while count != before:
            time.sleep(STILL_SECONDS)
            self._server.ask("POST", "/jobledger-jobs-*/_refresh")
            before, count = count, self.finished()
        return count

    def all_finished(self):
        jobs = []
        while page := self._ids(size=10_000, query=_FINISHED, sort=["id"], search_after=jobs[-1:] or [""]):
            jobs += page
        return jobs

    def _ids(self, **body):
        hits = self._search(stored_fields="_none_", docvalue_fields=["id"], **body)["hits"]
        return [hit["fields"]["id"][0] for hit in hits]

    def _search(self, **body):
        while True:
            self._connection.request(
                "POST", "/jobledger-jobs-*/_search", json.dumps(body), {"content-type": "application/json"}
            )
            answer = self._connection.getresponse()
            text = answer.read()
            # 503 while a new index's shard is starting.
            if answer.status != 503:
                assert answer.status == 200, text
                return json.loads(text)["hits"]
            time.sleep(PROBE_SECONDS)


class Lag(NamedTuple):
    at: float
    # Ends that are in a log, and not yet searchable.
    jobs: int
    producer_bytes: float
    consumer_messages: float


class Site:
    def __init__(self, rig, schedds, logs, consumers):
        kafka, self.server = rig.servers(Kafka, elasticsearch)
        jobledger, self.searcher = rig.jobledger(), rig.own(Searcher(self.server))
        jobledger.configure(
            kafka={"bootstrap_servers": kafka.address},
            elasticsearch={"url": self.server.url},
            # There is no schedd to ask.
            schedd={"resync_seconds": 0},
        )
        jobledger("setup")
        self.consumers = [jobledger.start("consume") for _ in range(consumers)]
        self.schedds = schedds(rig, jobledger, kafka, logs)
        self._due = ((schedd, *end) for ends in zip(*logs, strict=True) for schedd, end in enumerate(ends))
        self.written = []
        self._kinds = {
            "producers": self.schedds.pids,
            "consumers": [each.process.pid for each in self.consumers],
            "Kafka": list(family(kafka._server.pid)),
            "Elasticsearch": list(family(self.server._server.pid)),
        }

    def write(self, jobs, rate, note=lambda _job: None):
        began = time.monotonic()
        for number, (schedd, piece, job) in enumerate(islice(self._due, jobs)):
            time.sleep(max(began + number / rate - time.monotonic(), 0))
            note(job)
            self.schedds.write(schedd, piece)
            self.written.append(job)

    def catch_up(self, seconds):
        """Whether all that is written became searchable in that time."""
        until = time.monotonic() + seconds
        while (is_behind := self.searcher.finished() < len(self.written)) and time.monotonic() < until:
            time.sleep(0.5)
        return not is_behind

    def cpu(self):
        taken = {kind: sum(map(cpu_seconds, pids)) for kind, pids in self._kinds.items()}
        return taken | {"this benchmark": time.process_time()}


class Probes:
    def __init__(self, share):
        self._share, self._rng = share, random.Random(1)
        self.awaited, self.delays = {}, []

    def note(self, job):
        if self._rng.random() < self._share:
            self.awaited[job] = time.monotonic()

    def look(self, searcher):
        if jobs := list(self.awaited)[:MAX_IN_A_PROBE]:
            found = set(searcher.finished_among(jobs))
            self.delays += [time.monotonic() - self.awaited.pop(job) for job in found]


@contextmanager
def repeating(server, seconds, action):
    """Calls `action(searcher)` in a thread, with pauses of that length."""

    def repeat():
        with closing(Searcher(server)) as searcher:
            while not stop.wait(seconds):
                action(searcher)
            action(searcher)

    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def measure(site, jobs, rate):
    probes, lags = Probes(PROBES_A_SECOND / rate), []

    def note_lag(searcher):
        behind = len(site.written) - searcher.finished()
        unsent = site.schedds.unsent_bytes()
        unstored = sum(each.metric("jobledger_consumer_lag_messages") for each in site.consumers)
        lags.append(Lag(time.monotonic() - began, behind, unsent, unstored))

    with repeating(site.server, PROBE_SECONDS, probes.look):
        finished, cpu, began = site.searcher.finished(), site.cpu(), time.monotonic()
        with repeating(site.server, 2, note_lag):
            site.write(jobs, rate, probes.note)
            seconds, finished = time.monotonic() - began, site.searcher.finished() - finished
            cpu = {kind: now - cpu[kind] for kind, now in site.cpu().items()}
        has_caught_up = site.catch_up(DRAIN_SECONDS)
    print(
        f"{jobs:,} jobs in {seconds:.0f} s: {jobs / seconds:.0f} a second offered, {finished / seconds:.0f} sustained"
    )
    report_lag(lags, seconds, rate)
    report_delays(probes)
    for kind, taken in (cpu | {"all": sum(cpu.values())}).items():
        print(f"CPU of {kind}: {taken / seconds:.2f} cores, {taken / max(finished, 1) * 1000:.2f} ms a job")
    report_arrivals(site, has_caught_up)


def report_lag(lags, seconds, rate):
    """By the minute, or in halves if the load is shorter than two."""
    count, periods = max(round(seconds / 60), 2), {}
    for lag in lags:
        periods.setdefault(min(int(lag.at / seconds * count), count - 1), []).append(lag)
    medians = []
    for number, period in periods.items():
        _, jobs, unsent, unstored = zip(*period, strict=True)
        medians.append(statistics.median(jobs))
        print(
            f"lag until {(number + 1) * seconds / count:.0f} s, median (most): "
            f"a producer {statistics.median(unsent) / 1000:,.0f} ({max(unsent) / 1000:,.0f}) kB, "
            f"consumers {statistics.median(unstored):,.0f} ({max(unstored):,.0f}) messages, "
            f"ends not yet searchable {medians[-1]:,.0f} ({max(jobs):,})"
        )
    # Lag swings by a second's load with each refresh of the index.
    report("growth of the lag, first period to last", (medians[-1] - medians[0]) / rate, " s of load")


def report_delays(probes):
    delays = sorted([*probes.delays, *(time.monotonic() - since for since in probes.awaited.values())])
    unfound = f"; {len(probes.awaited):,} were not found, and count as long as they waited" if probes.awaited else ""
    print(
        f"end readable to searchable, {len(delays):,} ends: median {statistics.median(delays):.2f} s, "
        f"most {delays[-1]:.2f} s{unfound}"
    )
    report("p99", delays[math.ceil(len(delays) * 0.99) - 1], " s")


def report_arrivals(site, has_caught_up):
    if not has_caught_up:
        print(f"it had not caught up {DRAIN_SECONDS} s after the load, so the missing jobs may only be late")
        for consumer in site.consumers:
            consumer.kill()
    stored = site.searcher.finished_once_still()
    found, written = set(site.searcher.all_finished()), set(site.written)
    missing, surplus = len(written - found), stored - len(written & found)
    confirm(
        f"every job once: {len(written):,} written, {missing:,} missing, {surplus:,} surplus", missing == surplus == 0
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", type=float, default=300, help="jobs a second, of all producers together")
    parser.add_argument("--seconds", type=float, default=300, help="of the measured load")
    parser.add_argument("--warm-up", type=float, default=300, help="seconds of the same load before it")
    parser.add_argument("--producers", type=int, default=30)
    parser.add_argument("--consumers", type=int, default=1)
    parser.add_argument("--recorded", action="store_true", help="send what the producers would, without running them")
    size = parser.parse_args(arguments)
    early, measured = (math.ceil(size.rate * seconds / size.producers) for seconds in (size.warm_up, size.seconds))
    schedds = Recordings if size.recorded else Producers
    with ProcessPoolExecutor() as workers:
        logs = list(workers.map(schedds.prepare, range(size.producers), [early + measured] * size.producers))
    # A search for cycles among so many pieces would pause the load and the probes.
    gc.freeze()
    with Rig() as rig:
        site = Site(rig, schedds, logs, size.consumers)
        print(f"{size.producers} schedds are ready; warming up", flush=True)
        # Searches need warming up too.
        probes = Probes(PROBES_A_SECOND / size.rate)
        with repeating(site.server, PROBE_SECONDS, probes.look):
            site.write(early * size.producers, size.rate, probes.note)
            if not site.catch_up(RECOVERY_SECONDS):
                print(f"it had not caught up {RECOVERY_SECONDS} s after the warm-up, and starts behind", flush=True)
        measure(site, measured * size.producers, size.rate)


if __name__ == "__main__":
    main()
