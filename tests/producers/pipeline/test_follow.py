"""The rule that a position moves only behind durable work, against a sink that acknowledges when the test says."""

import json

from jobledger_producers.pipeline.follow import CheckpointedSource
from jobledger_producers.pipeline.metrics import Lag
from jobledger_runtime.storage.state_files import StateFile
from tests.support.folding import read_all, source_of


class CountingSink:
    sent = acknowledged = 0


def test_a_checkpoint_waits_for_every_event_before_it(log, tmp_path):
    log.run_through(1)
    saved, sink = StateFile(tmp_path / "state/checkpoint"), CountingSink()
    followed = CheckpointedSource(source_of(log.path), saved, heartbeat_seconds=0)
    followed.save_if_acknowledged(sink)
    sink.sent, size = len(read_all(followed.source)), log.path.stat().st_size
    followed.take_checkpoint(sink)
    log.run_through(2)
    needed, sink.sent = sink.sent, sink.sent + len(read_all(followed.source))

    sink.acknowledged = needed - 1
    followed.take_checkpoint(sink)
    followed.save_if_acknowledged(sink)
    assert json.loads(saved.load())["source"] is None
    sink.acknowledged = needed
    followed.save_if_acknowledged(sink)
    assert json.loads(saved.load())["source"]["place"]["offset"] == size
    assert (tmp_path / "state/checkpoint").stat().st_mode & 0o077 == 0


def test_lag_is_of_the_oldest_bytes_not_acknowledged():
    lag = Lag()
    for now, amount, events in ((10.0, 100, 1), (20.0, 250, 3)):
        lag.note_available(amount, now)
        lag.note_read(amount, events)
    seen = []
    for acknowledged in range(4):
        lag.note_acknowledged(acknowledged)
        seen.append((lag.bytes, lag.since))
    assert seen == [(250, 10.0), (150, 20.0), (150, 20.0), (0, None)]


def test_the_backlog_covers_later_generations_but_not_a_half_written_transaction(log):
    log.run_through(1)
    log.compact()
    log.run_through(2)
    log.append("105 ", "103 0.0 NextClusterNum 3")
    source, size = source_of(log.path), sum(path.stat().st_size for path in log.path.parent.glob("job_queue.*"))
    assert source.bytes_unread() == size
    for _ in iter(source.read, None):
        assert source.bytes_read() + source.bytes_unread() == size
    assert source.bytes_unread() == 0


def test_a_checkpoint_that_could_not_be_saved_is_tried_again(log, tmp_path):
    saved, sink = StateFile(tmp_path / "state/checkpoint"), CountingSink()
    log.submit(1)
    followed = CheckpointedSource(source_of(log.path), saved, heartbeat_seconds=0)
    read_all(followed.source)
    followed.take_checkpoint(sink)
    (tmp_path / "state/checkpoint.new").mkdir()
    followed.save_if_acknowledged(sink)
    (tmp_path / "state/checkpoint.new").rmdir()
    assert saved.load() is None
    followed.save_if_acknowledged(sink, now=True)
    assert saved.load()
