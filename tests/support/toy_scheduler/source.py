"""Turns the toy scheduler's log into events."""

import re
import time
from pathlib import Path

import msgspec

from jobledger_producers.files.line_reader import LineReader
from jobledger_producers.files.opening import open_file
from jobledger_producers.files.paths import name_of, unreadable
from jobledger_producers.source import SourceStats, decode_checkpoint
from jobledger_schemas.events import End, Finished, Heartbeat, Job, Position, Run, Status
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import Outcome, RunEnding, State

_LINE = re.compile(rb"TOY (\d+) (\w+) (\d+) (\d+) (\d+)")
_CHECKPOINT_VERSION = 1


class _ToyCheckpoint(msgspec.Struct):
    version: int
    offset: int


class ToySource:
    """A `LiveSource` that gives one `Finished` event for each line of a log that is never rotated."""

    def __init__(self, path: Path, scheduler: str) -> None:
        try:
            self._reader = LineReader(open_file(path))
        except OSError as error:
            raise unreadable(path, error) from error
        self._scheduler = scheduler
        # The end of the last whole line.
        self._offset = 0
        self.stats = SourceStats(files=1)

    def __str__(self) -> str:
        return name_of(self._reader.file.path)

    def read(self) -> list[Finished] | None:
        if (batch := self._reader.read_lines()) is None:
            return None
        self._offset, lines = batch
        events = []
        for line in lines:
            self._offset += len(line) + 1
            if fields := _LINE.fullmatch(line):
                events.append(self._finished(fields))
            else:
                self.stats.damaged_lines += 1
        self.stats.jobs += len(events)
        return events

    def bytes_read(self) -> int:
        return self._offset

    def bytes_unread(self) -> int:
        return self._reader.file.size() - self._offset

    def heartbeat(self, now: float) -> Heartbeat:
        return Heartbeat("toy", self._scheduler, now, Position("toy_log", offset=self._offset))

    def checkpoint(self) -> bytes:
        return msgspec.json.encode(_ToyCheckpoint(_CHECKPOINT_VERSION, self._offset))

    def restore(self, checkpoint: bytes) -> None:
        self._offset = decode_checkpoint(checkpoint, _ToyCheckpoint, _CHECKPOINT_VERSION).offset
        self._reader.offset = self._offset

    def close(self) -> None:
        self._reader.file.close()

    def _finished(self, fields: re.Match[bytes]) -> Finished:
        number, owner = map(bytes.decode, fields.group(1, 2))
        start, end, exit_code = map(int, fields.group(3, 4, 5))
        job_id = JobId(self._scheduler, number, start)
        return Finished(
            job=Job(str(job_id), "toy", self._scheduler, number, owner),
            status=Status(State.FINISHED, since=end, attempt=1),
            position=Position("toy_log", offset=self._offset),
            observed=True,
            read_time=time.time(),
            end=End(Outcome.FAILED if exit_code else Outcome.SUCCEEDED, end, exit_code),
            runs=(Run(start, attempt=1, cores=1, ended=RunEnding.EXITED, end_time=end, wall_seconds=end - start),),
        )
