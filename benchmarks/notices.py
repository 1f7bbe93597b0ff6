"""How soon and how fast notices go out, through real Kafka.

.venv/bin/python -m benchmarks.notices
"""

import asyncio
import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.servers.kafka import Kafka
from tests.servers.machine import free_port, wait_for
from tests.support.command import Jobledger
from tests.support.queue_logs import QueueLog
from tests.support.receiver import SECRET, now

TIMED_JOBS, JOBS_A_SECOND, WARM_UP_JOBS = 1000, 20, 100
BACKLOG = 20_000
ANSWER_SECONDS = 0.05


def serve(port, arrivals):
    """A website that takes 50 ms. It is a process of its own, and light, so that it is not what is measured."""

    async def converse(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(head.lower().split(b"content-length:")[1].split()[0])
            arrivals.put((json.loads(await reader.readexactly(length))["data"]["job_id"], time.time()))
            await asyncio.sleep(ANSWER_SECONDS)
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    async def listen():
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        await (await asyncio.start_server(converse, "127.0.0.1", port)).serve_forever()

    asyncio.run(listen())


def end_a_job(log, cluster):
    """Returns its number, and a time just before its end was readable."""
    log.start(job := log.submit(cluster, now() - 20), now() - 10)
    before = time.time()
    log.complete(job, now())
    return job, before


def delays(log, arrivals, clusters):
    ended = {}
    for cluster in clusters:
        ended.update([end_a_job(log, cluster)])
        time.sleep(1 / JOBS_A_SECOND)
    return [arrived - ended[job] for job, arrived in (arrivals.get(timeout=60) for _ in clusters)]


def main():
    port, arrivals = free_port(), multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(port, arrivals), daemon=True).start()
    with ExitStack() as stack:
        kafka, folder = stack.enter_context(closing(Kafka())), Path(stack.enter_context(tempfile.TemporaryDirectory()))
        jobledger, log = stack.enter_context(closing(Jobledger(folder))), QueueLog(folder / "spool")
        jobledger.configure(
            state_dir=folder / "state",
            webhooks=[{"name": "portal", "url": f"http://127.0.0.1:{port}/", "secret": SECRET}],
            kafka={"bootstrap_servers": kafka.address},
            schedd={"queue_log": log.path, "resync_seconds": 0},
        )
        jobledger("setup")
        producer, notifier = jobledger.start("produce", "schedd"), jobledger.start("notify")
        delays(log, arrivals, range(1, WARM_UP_JOBS))
        seconds = delays(log, arrivals, range(WARM_UP_JOBS, WARM_UP_JOBS + TIMED_JOBS))
        print(
            f"end readable to POST, {TIMED_JOBS} jobs: median {statistics.median(seconds):.3f} s, "
            f"p99 {statistics.quantiles(seconds, n=100)[98]:.3f} s, most {max(seconds):.3f} s"
        )

        notifier.stop()
        for cluster in range(10_000, 10_000 + BACKLOG):
            end_a_job(log, cluster)
        wait_for(lambda: time.sleep(1) or producer.metric("jobledger_producer_lag_bytes") == 0, "the producer", 600)
        notifier = jobledger.start("notify")
        times = [arrivals.get(timeout=60)[1] for _ in range(BACKLOG)]
        cpu = notifier.metric("process_cpu_seconds_total")
        print(
            f"{BACKLOG} notices from the topic to an endpoint that takes 50 ms: {BACKLOG / (times[-1] - times[0]):.0f} "
            f"a second, {1000 * cpu / BACKLOG:.2f} ms of CPU each"
        )


if __name__ == "__main__":
    main()
