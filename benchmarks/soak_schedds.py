"""The schedds of the soak. Each writes its share of the jobs in one day, around the end of a month."""

from collections import deque
from datetime import UTC, datetime

from benchmarks import load
from benchmarks.site_schedds import recorded
from jobledger_runtime.kafka.publisher import Publisher
from tests.support.queue_logs import QueueLog

MONTHS = "2026-05", "2026-06"
MIDNIGHT = int(datetime(2026, 6, 1, tzinfo=UTC).timestamp())
_START = MIDNIGHT - 12 * 3600
# As the example deployment sets MAX_JOB_QUEUE_LOG_ROTATIONS.
_KEPT_GENERATIONS = 5
_MESSAGES_SINCE_CHECKPOINT = 100


def name_of(number):
    """All are of one length, so that one can stand for another in an encoded message."""
    return f"ap{number:02}.example.org"


def _lives(number, jobs):
    return load.lives_with_figures(jobs, number, name_of(number), _START, jobs / 24)


class RealSchedd:
    """A queue log, and `jobledger produce schedd` following it."""

    def __init__(self, number, jobs, jobledger):
        self.names, self.ended = [name_of(number)], []
        self._jobledger, self._lives = jobledger, _lives(number, jobs)
        self._log = QueueLog(jobledger.folder / name_of(number), _START)
        self.start_producer()

    def start_producer(self):
        state = self._log.path.with_name("state")
        own = {"JOBLEDGER_SCHEDD_QUEUE_LOG": str(self._log.path), "JOBLEDGER_STATE_DIR": str(state)}
        self.producer = self._jobledger.start("produce", "schedd", **own)

    def advance(self):
        """Until one more job has left the queue, if any is left."""
        piece, job = next(self._lives, (None, None))
        if job:
            # The file has its first two lines already.
            self._log.append_generated(piece if self.ended else piece.split(b"\n", 2)[2])
            self.ended.append(job)

    def compact(self):
        self._log.compact()
        kept = sorted(self._log.path.parent.glob("job_queue.log.*"), key=lambda path: int(path.suffix[1:]))
        for path in kept[:-_KEPT_GENERATIONS]:
            path.unlink()


class RecordedSchedds:
    """What a producer makes of the first schedd's log, sent under each one's name by a Kafka client of its own."""

    def __init__(self, numbers, jobs, settings):
        self.names, self.ended = [name_of(number) for number in numbers], []
        self._recording = recorded(_lives(numbers[0], jobs))
        self._publishers = {name.encode(): Publisher(settings, settings.events_topic) for name in self.names}
        self._latest = deque(maxlen=_MESSAGES_SINCE_CHECKPOINT)

    def advance(self):
        messages, job = next(self._recording, (None, None))
        if job:
            self._send(messages)
            self._latest += messages
            self.ended.append(job)

    def repeat(self):
        """As producers do after a crash."""
        self._send(self._latest)

    def poll(self):
        """Returns whether Kafka has everything."""
        for publisher in self._publishers.values():
            publisher.poll(0)
        return not any(publisher.waiting_bytes for publisher in self._publishers.values())

    def close(self):
        self._recording.close()

    def _send(self, messages):
        first = self.names[0].encode()
        for name, publisher in self._publishers.items():
            for key, value in messages:
                publisher.publish(key.replace(first, name), value.replace(first, name))
        self.poll()
