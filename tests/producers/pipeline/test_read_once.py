"""When reading a source once gives up on its sink."""

import time

import pytest

from jobledger_producers.pipeline.read_once import read_once
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Gap


class Clock:
    def __init__(self, monkeypatch):
        self.now = 0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)


class SlowSource:
    stats = SourceStats()

    def __init__(self, clock, seconds):
        self._clock, self._seconds, self._batches = clock, seconds, [[Gap("gap", "log_rotated", 1)]]

    def read(self):
        self._clock.now += self._seconds * len(self._batches)
        return self._batches.pop() if self._batches else None


class SlowSink:
    sent = acknowledged = 0
    is_full, problem = False, None

    def __init__(self, clock, polls):
        self._clock, self._polls = clock, polls

    def send(self, events):
        self.sent += len(events)

    def poll(self, _seconds):
        self._clock.now, self._polls = self._clock.now + 1, self._polls - 1
        self.acknowledged = 0 if self._polls > 0 else self.sent


def test_a_slow_read_is_not_held_against_the_sink(monkeypatch):
    clock = Clock(monkeypatch)
    read_once(SlowSource(clock, 600), sink := SlowSink(clock, 20), lambda: None)
    assert sink.acknowledged == 1


def test_a_sink_that_stays_silent_is_given_up(monkeypatch):
    clock = Clock(monkeypatch)
    with pytest.raises(UnavailableError, match="No answer"):
        read_once(SlowSource(clock, 0), SlowSink(clock, 40), lambda: None)
