"""How many samples a second one consumer takes from real Kafka into real Elasticsearch.

    .venv/bin/python -m benchmarks.sample_intake

Each sample has every series and two script values. One in twelve carries totals, and so rewrites its job and run: that
is once an hour at an interval of 5 minutes.
"""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas import encode
from jobledger_schemas.events import Sample, SeriesTotals, Summary
from jobledger_schemas.terms import Series
from tests.servers import search
from tests.servers.kafka import Kafka
from tests.servers.machine import wait_for
from tests.support.command import Jobledger
from tests.support.pipeline import configure_pipeline
from tests.support.queue_logs import T0, QueueLog, job_id

JOBS, ROUNDS = 10_000, 12
SCRIPTS = ("events_done", "files_open")


def samples_of_round(number):
    for cluster in range(1, JOBS + 1):
        values = {name: 1000.5 * index * number + cluster for index, name in enumerate((*map(str, Series), *SCRIPTS))}
        totals = {name: SeriesTotals(number + 1, value * number, value, value) for name, value in values.items()}
        scripts, script_totals = ({name: each.pop(name) for name in SCRIPTS} for each in (values, totals))
        has_summary = (cluster + number) % 12 == 0
        summary = Summary(T0, number + 1, series=totals, scripts=script_totals) if has_summary else None
        place = (f"node{cluster // 64}", f"slot1_{cluster % 64}", "alice")
        yield Sample(job_id(f"{cluster}.0"), T0, T0 + 300.0 * number, *place, values, scripts, summary=summary)


def main():
    with ExitStack() as stack:
        kafka, server = (
            stack.enter_context(closing(start())) for start in (Kafka, lambda: search.elasticsearch("8.19.20"))
        )
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        jobledger, log = stack.enter_context(closing(Jobledger(folder))), QueueLog(folder / "spool")
        configure_pipeline(jobledger, "jobledger", kafka, server, log.path)
        jobledger("setup")
        for cluster in range(1, JOBS + 1):
            log.start(log.submit(cluster, **{f"Attribute{number}": number for number in range(70)}), 0)
        jobledger("ingest", log.path)
        publisher = Publisher(KafkaSettings(kafka.address), "jobledger.samples")
        for name, rounds in (("cold", range(ROUNDS)), ("warm", range(ROUNDS, 2 * ROUNDS))):
            for sample in (sample for number in rounds for sample in samples_of_round(number)):
                publisher.publish(sample.id.encode(), encode(sample))
                publisher.poll(0)
            wait_for(lambda: publisher.poll(0.1) or publisher.acknowledged == publisher.published, "Kafka")
            measure(name, jobledger.start("consume"))


def measure(name, consumer):
    def stored():
        time.sleep(0.5)
        return consumer.metric("jobledger_store_samples_total")

    first, began = wait_for(stored, "the first samples"), time.monotonic()
    wait_for(lambda: stored() >= JOBS * ROUNDS, "all samples", 900)
    rate, cpu = (JOBS * ROUNDS - first) / (time.monotonic() - began), consumer.metric("process_cpu_seconds_total")
    print(
        f"{name} server: {rate:.0f} samples a second; {JOBS * ROUNDS / cpu:.0f} per CPU second of the consumer",
        flush=True,
    )
    consumer.stop()


if __name__ == "__main__":
    main()
