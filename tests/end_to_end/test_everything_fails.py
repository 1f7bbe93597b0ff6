"""3,000 jobs from 3 producers through 2 consumers, while one thing after another breaks."""

import random
import shutil
import signal
import time

from tests.servers.machine import wait_for
from tests.support.pipeline import configure_pipeline
from tests.support.queue_logs import QueueLog, text

JOBS_PER_STEP = 100
SEED = 4


class Schedd:
    """Writes jobs in overlapping lives, so that some are always part-way."""

    def __init__(self, jobledger, number):
        self.name = f"ap{number}"
        self.log = QueueLog(jobledger.folder / self.name)
        self._jobledger, self._chance = jobledger, random.Random(SEED + number)
        self._clusters, self._now, self._running = 0, 0, []
        self.start_producer()

    def start_producer(self):
        own = {"SCHEDD_QUEUE_LOG": self.log.path, "SCHEDD_NAME": self.name, "STATE_DIR": f"state-{self.name}"}
        self.producer = self._jobledger.start("produce", "schedd", **{f"JOBLEDGER_{key}": str(own[key]) for key in own})

    def work(self, jobs=JOBS_PER_STEP, *, reruns=True):
        log, chance = self.log, self._chance
        for _ in range(jobs):
            self._clusters, self._now = self._clusters + 1, self._now + 3
            wishes = {"RequestCpus": chance.choice((1, 2, 8)), "Detector": text(chance.choice("abc"))}
            job = log.submit(self._clusters, self._now, owner=chance.choice(("alice", "bob")), **wishes)
            log.start(job, self._now)
            if reruns and chance.random() < 0.2:
                log.use_cpu(job, 1)
                log.evict(job, self._now + 1)
                if chance.random() < 0.5:
                    log.status(job, 5, self._now + 1, HoldReason=text("look"), NumHolds=1)
                    log.status(job, 1, self._now + 2)
                log.start(job, self._now + 2)
            self._running.append(job)
            if len(self._running) > 30:
                self._finish(self._running.pop(chance.randrange(30)))

    def empty(self):
        while self._running:
            self._finish(self._running.pop())

    def _finish(self, job):
        self.log.use_cpu(job, 2)
        self.log.complete(job, self._now + 3, code=self._chance.choice((0, 0, 0, 1)))


def test_the_records_equal_those_of_an_undisturbed_run(jobledger, prefix, kafka, elasticsearch8, tmp_path):
    search = elasticsearch8
    configure_pipeline(jobledger, prefix, kafka, search, "unused", heartbeat_seconds=5)
    jobledger("setup")
    schedds = [Schedd(jobledger, number) for number in range(3)]
    consumers = [jobledger.start("consume"), jobledger.start("consume")]
    chance = random.Random(SEED)

    def work(**options):
        for schedd in schedds:
            schedd.work(**options)

    def kill_and_restart_one_of_each():
        schedd, which = chance.choice(schedds), chance.randrange(2)
        schedd.producer.kill()
        consumers[which].kill()
        schedd.start_producer()
        consumers[which] = jobledger.start("consume")

    def wait_for_refusal():
        def is_refused():
            return any("Waiting for the store" in consumer.log[start:] for consumer, start in marks)

        consumers[0].wait_until(is_refused, "the store to refuse")

    def mark_logs():
        for consumer in consumers:
            consumer.wait_for_metric("jobledger_consumer_waiting", lambda waiting: waiting == 0)
        return [(consumer, len(consumer.log)) for consumer in consumers]

    for _ in range(2):
        work()
        kill_and_restart_one_of_each()

    work(jobs=JOBS_PER_STEP // 2)
    kafka.stop(signal.SIGKILL)
    try:
        work(jobs=JOBS_PER_STEP // 2)
        kill_and_restart_one_of_each()
    finally:
        kafka.start()

    work(jobs=JOBS_PER_STEP // 2)
    search.kill()
    try:
        work(jobs=JOBS_PER_STEP // 2)
    finally:
        search.start()

    for index, (spoil, mend) in (
        (
            "jobs",
            (("PUT", "_settings", {"index.blocks.write": True}), ("PUT", "_settings", {"index.blocks.write": False})),
        ),
        ("runs", (("POST", "_close", None), ("POST", "_open", None))),
    ):
        consumers[0].wait_until(lambda: search.documents(f"{prefix}-runs-*", size=1), "both indices")
        marks = mark_logs()
        search.ask(spoil[0], f"/{prefix}-{index}-2026.03/{spoil[1]}", spoil[2])
        work()
        wait_for_refusal()
        kill_and_restart_one_of_each()
        search.ask(mend[0], f"/{prefix}-{index}-2026.03/{mend[1]}", mend[2])

    # Two compactions under two stopped producers. The second schedd keeps one generation, as by default.
    keeps, forgets = schedds[:2]
    forgets.producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
    forgets.empty()
    size = forgets.log.path.stat().st_size
    checkpoint = tmp_path / f"state-{forgets.name}/schedd.checkpoint"
    forgets.producer.wait_until(lambda: f'"offset":{size}' in checkpoint.read_text(), "its checkpoint")
    for schedd in (keeps, forgets):
        schedd.producer.kill()
    for _ in range(2):
        # History has no earlier runs, so only jobs of one run can come out the same from it.
        work(reruns=False)
        for schedd in (keeps, forgets):
            schedd.log.compact()
    lost = shutil.move(f"{forgets.log.path}.1", tmp_path / "lost")
    for schedd in (keeps, forgets):
        schedd.start_producer()
    forgets.producer.wait_for_log("history files")
    for _ in range(2):
        work()
        kill_and_restart_one_of_each()
    for schedd in schedds:
        schedd.empty()

    def finished(kind, field):
        body = {"size": 0, "track_total_hits": True, "query": {"exists": {"field": field}}}
        return search.search(f"{prefix}-{kind}-*", **body)["hits"]["total"]["value"]

    total = 3 * 10 * JOBS_PER_STEP
    wait_for(lambda: finished("jobs", "end_time") == total, "all jobs", 600)
    for schedd in schedds:
        schedd.producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
        schedd.producer.stop()
    for consumer in consumers:
        consumer.wait_for_metric("jobledger_consumer_partitions", lambda count: count == 2)
    caught_up = time.time()
    for consumer in consumers:
        consumer.wait_for_metric("jobledger_consumer_lag_measured_timestamp_seconds", lambda when: when > caught_up)
        consumer.wait_for_metric("jobledger_consumer_lag_messages", lambda lag: lag == 0)
        consumer.stop()

    shutil.move(lost, f"{forgets.log.path}.1")
    for schedd in schedds:
        jobledger("ingest", schedd.log.path, "--db", "undisturbed.db", JOBLEDGER_SCHEDD_NAME=schedd.name)
    search.ask("POST", f"/{prefix}-*/_refresh")
    for kind in ("jobs", "runs"):
        found, wanted = jobledger.export(kind), jobledger.export(kind, "--db", "undisturbed.db")
        assert len(found) == len(wanted) >= total
        assert [pair for pair in zip(found, wanted, strict=True) if pair[0] != pair[1]][:1] == []
    assert jobledger.export("gaps") == []
    search.drop_indices(prefix)
