"""Follows a queue log through its generations, and says what it meets. It knows files and records, but no jobs."""

import logging
from collections.abc import Iterable, Iterator

from msgspec import Struct

from jobledger_producers.files.line_reader import LineReader
from jobledger_producers.htcondor.classads.attributes import AttributeReader
from jobledger_producers.htcondor.schedd.generations import Generation, OpenGeneration, QueueLogFiles, generation_of
from jobledger_producers.htcondor.schedd.parser import QueueLogParser
from jobledger_producers.htcondor.schedd.skimming import Parts, SkimmedAds
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError

_log = logging.getLogger(__name__)

_MAX_DAMAGE_REPORTS = 5
_MAX_HEADER_BYTES = 1024


class QueueLogPosition(Struct, frozen=True):
    """A place in a queue log, between two transactions."""

    generation: Generation
    offset: int
    # Whether the generation was read to its end, and the schedd has moved on.
    complete: bool = False


class GenerationStarted(Struct):
    """A generation is read from its first byte. It need not be the one that follows the last."""

    generation: Generation
    # When its file was last written.
    modified_time: float


class GenerationResumed(Struct):
    """The generation of the checkpoint is still there. Its records up to the checkpoint are replayed."""

    position: QueueLogPosition
    # A piece of the file at a time. Their events have been sent.
    replayed: Iterable[Parts]


class NewRecords(Struct):
    """Records that have not been read before. They are parsed as they are taken."""

    parts: Parts
    # The offset up to which the file has been read.
    end: int


class CaughtUp(Struct, kw_only=True):
    """There is nothing more to read for now."""

    # Whether the file is an archive that breaks off.
    is_cut: bool = False


class GenerationEnded(Struct, kw_only=True):
    """The schedd has moved on to a later generation, and this one has been read to its end."""

    is_cut: bool
    # Whether another generation was copied over the file while it was read.
    was_overwritten: bool


LogItem = GenerationStarted | GenerationResumed | NewRecords | CaughtUp | GenerationEnded


class QueueLogReader:
    """Reads the generations in order. A file is held open until its successor exists, so a compaction loses nothing."""

    def __init__(self, files: QueueLogFiles, attributes: AttributeReader, stats: SourceStats) -> None:
        self._files = files
        self._attributes = attributes
        self._stats = stats
        self._opened: OpenGeneration | None = None
        self.parser = self._new_parser()
        self._skimmed = SkimmedAds(self._parse_skimmed)
        # The bytes whose events have been given: in all, and in the open file.
        self.bytes_read = 0
        self._counted_offset = 0

    @property
    def file_name(self) -> str:
        """The name of the file that is being read, or else of the log."""
        return str(self._opened.file.path if self._opened else self._files)

    def items(self, position: QueueLogPosition | None) -> Iterator[LogItem]:
        """Goes on for ever, from that position or from the oldest generation that is kept."""
        wanted = position.generation if position else None
        inclusive = position is not None and not position.complete
        while (opened := self._files.open_from(wanted, inclusive=inclusive)) is None:
            yield CaughtUp()
        lines = self._start(opened)
        if position and opened.generation == position.generation and opened.file.size() >= position.offset:
            self._counted_offset = position.offset
            yield GenerationResumed(position, self._replay(opened, lines, position.offset))
        else:
            yield GenerationStarted(opened.generation, opened.file.status().st_mtime)
        while True:
            yield from self._new_records(opened, lines)
            successor = self._successor(opened, lines.offset)
            if successor is None and self._skimmed:
                # A resync needs them all.
                yield NewRecords(self._skimmed.some(), lines.offset)
            elif successor is None:
                yield CaughtUp(is_cut=opened.file.damage() is not None)
            elif successor.generation == opened.generation and successor.file.size() >= lines.offset:
                # A copy has taken the file's place.
                opened.file.close()
                opened = self._opened = successor
                lines.file = successor.file
            else:
                if successor.generation != opened.generation:
                    # The schedd may have written more before it moved on, but writes nothing after.
                    yield from self._new_records(opened, lines)
                    is_cut = opened.file.damage() is not None
                    yield GenerationEnded(is_cut=is_cut, was_overwritten=_was_overwritten(opened))
                opened = successor
                lines = self._start(opened)
                yield GenerationStarted(opened.generation, opened.file.status().st_mtime)

    def count_as_read(self, records: NewRecords) -> None:
        """Call it once all events of those records are given."""
        self.bytes_read += records.end - self._counted_offset
        self._counted_offset = records.end

    def bytes_unread(self, position: QueueLogPosition | None) -> int:
        """The bytes still to be read; before the first item, those of the generations after that position."""
        if self._opened is None:
            return self._files.bytes_after(position.generation if position else None)
        generation, file = self._opened
        later = 0 if file.is_at(self._files.current) else self._files.bytes_after(generation)
        return max(file.size() - self._counted_offset, 0) + later

    def report_failed_files(self) -> None:
        """Logs and counts the archives that have been passed over since the last call."""
        for error in self._files.take_errors():
            self._report_failed_file(error)

    def close(self) -> None:
        if self._opened:
            self._opened.file.close()

    def _start(self, opened: OpenGeneration) -> LineReader:
        self.close()
        self._opened = opened
        self.parser = self._new_parser()
        self._skimmed = SkimmedAds(self._parse_skimmed)
        self._counted_offset = 0
        self._stats.files += 1
        if damage := opened.file.damage():
            self._report_failed_file(damage)
        return LineReader(opened.file)

    def _replay(self, opened: OpenGeneration, lines: LineReader, up_to: int) -> Iterator[Parts]:
        header_end = lines.offset + lines.file.head(_MAX_HEADER_BYTES).find(b"\n") + 1
        if header := lines.read_lines(min(header_end, up_to)):
            yield self.parser.parse(*header)
        # An archive is slow to read out of order.
        while not lines.file.is_archive and self._skimmed.skim(lines, up_to):
            yield ()
        while not _was_overwritten(opened) and (chunk := lines.read_lines(up_to)):
            yield self._skimmed.ahead_of(self.parser.parse(*chunk))
        # If the file was cut short meanwhile, it must not pass for one that has been read to its end.
        lines.offset = up_to

    def _new_records(self, opened: OpenGeneration, lines: LineReader) -> Iterator[NewRecords]:
        while not _was_overwritten(opened) and (chunk := lines.read_lines()):
            yield NewRecords(self._skimmed.ahead_of(self.parser.parse(*chunk)), lines.offset)

    def _parse_skimmed(self, start: int, end: int) -> Parts:
        text = self._opened.file.peek_at(start, end - start) if self._opened else b""
        if len(text) < end - start or (self._opened and _was_overwritten(self._opened)):
            raise InputError(f"{self.file_name} was overwritten while it was read", "Start jobledger again.")
        return self._new_parser().parse(start, text.split(b"\n"))

    def _successor(self, opened: OpenGeneration, offset: int) -> OpenGeneration | None:
        """A later generation; or this one again, if its file was replaced by a copy or cut short."""
        generation, file = opened
        if file.size() < offset or _was_overwritten(opened):
            return self._files.open_from(generation, inclusive=True)
        if file.is_at(self._files.current):
            return None
        if later := self._files.open_from(generation):
            return later
        again = self._files.open_from(generation, inclusive=True)
        if again and file.is_at(again.file.path):
            again.file.close()
            return None
        return again

    def _new_parser(self) -> QueueLogParser:
        return QueueLogParser(self._attributes, self._report_damaged_line, self._report_oversized)

    def _report_failed_file(self, error: InputError) -> None:
        self._stats.failed_files += 1
        _log.error("%s", error)

    def _report_oversized(self, offset: int, limit: str) -> None:
        self._stats.damaged_lines += 1
        _log.error("Skipped lines from byte %d of %s, which are over the limit of %s", offset, self.file_name, limit)

    def _report_damaged_line(self, offset: int) -> None:
        self._stats.damaged_lines += 1
        if self._stats.damaged_lines <= _MAX_DAMAGE_REPORTS:
            # Not the line itself: it may hold a secret.
            _log.warning("Skipped a line that is no record, at byte %d of %s", offset, self.file_name)


def _was_overwritten(opened: OpenGeneration) -> bool:
    """A tool that copies over the file in place would have us read on in the middle of another generation."""
    return generation_of(opened.file) != opened.generation
