"""A schedd producer as a process, sending to a real Kafka."""

import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.command import Jobledger


@contextmanager
def site(kafka, queue_log):
    """With a topic and a state folder of its own, and otherwise the default settings."""
    with tempfile.TemporaryDirectory() as folder, closing(Jobledger(Path(folder))) as jobledger:
        jobledger.configure(
            state_dir=Path(folder, "state"),
            kafka={"bootstrap_servers": kafka.address, "prefix": f"bench-{uuid.uuid4().hex[:8]}"},
            schedd={"queue_log": queue_log},
        )
        jobledger("setup")
        yield jobledger


def wait_until_sent(producer, events):
    """Until Kafka has acknowledged so many events and the whole log. It asks seldom, since answers cost CPU too."""
    while (
        producer.metric("jobledger_producer_events_acknowledged_total") < events
        or producer.metric("jobledger_producer_lag_bytes") > 0
    ):
        time.sleep(0.25)
    assert producer.metric("jobledger_producer_failed_jobs_total") == 0
