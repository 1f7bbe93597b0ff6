"""The schedds of the `site` benchmark: real producers, or recordings of what they send."""

import tempfile
from contextlib import closing
from itertools import cycle
from pathlib import Path

from benchmarks import load
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.codec import encode
from jobledger_schemas.events import key_of
from tests.support.folding import read_all, source_of

# Queues then fill within the warm-up, and the last minute has as much log for each job as the first.
JOBS_PER_HOUR = 200


def log_of(number, jobs):
    """A piece of log for each job, with the id of the job that ends with it."""
    lives = load.job_lives(jobs, number + 1, f"ap{number + 1}.example.org", jobs_per_hour=JOBS_PER_HOUR)
    return [(piece, job) for piece, (job,) in lives]


def recorded(log):
    """Puts in place of each piece of log the messages that a producer makes of it."""
    with tempfile.NamedTemporaryFile(buffering=0) as file, closing(source_of(Path(file.name))) as source:
        for piece, job in log:
            file.write(piece)
            yield [(key_of(event).encode(), encode(event)) for event in read_all(source)], job


class Producers:
    prepare = staticmethod(log_of)

    def __init__(self, rig, jobledger, _kafka, logs):
        self._files, services = [], []
        for number, log in enumerate(logs):
            (spool := jobledger.folder / f"spool{number}").mkdir()
            self._files.append(file := rig.enter_context((spool / "job_queue.log").open("ab", buffering=0)))
            header, newline, rest = log[0][0].partition(b"\n")
            file.write(header + newline)
            log[0] = rest, log[0][1]
            own = {"JOBLEDGER_SCHEDD_QUEUE_LOG": file.name, "JOBLEDGER_STATE_DIR": str(spool / "state")}
            services.append(jobledger.start("produce", "schedd", **own))
        self.pids = [each.process.pid for each in services]
        self._in_turn = cycle(services)

    def write(self, number, piece):
        self._files[number].write(piece)

    def unsent_bytes(self):
        """Of one producer; they take turns."""
        return next(self._in_turn).metric("jobledger_producer_lag_bytes")


class Recordings:
    """A Kafka client for each schedd. That leaves the cores to the central servers, as at a real site."""

    pids = ()

    @staticmethod
    def prepare(number, jobs):
        return list(recorded(log_of(number, jobs)))

    def __init__(self, _rig, _jobledger, kafka, recordings):
        settings = KafkaSettings(kafka.address)
        self._publishers = [Publisher(settings, settings.events_topic) for _ in recordings]
        self._in_turn = cycle(self._publishers)

    def write(self, number, messages):
        publisher = self._publishers[number]
        publisher.poll(0)
        for key, value in messages:
            publisher.publish(key, value)

    def unsent_bytes(self):
        """With the last piece, whose acknowledgement is collected only at the next."""
        return next(self._in_turn).waiting_bytes
