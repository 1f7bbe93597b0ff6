"""Parses job_queue.log into records, and groups them into the units that take effect together."""

import re
from collections.abc import Callable, Iterator
from math import inf

from msgspec import Struct

from jobledger_producers.htcondor.classads.attributes import GLOBAL_ID, Attribute, AttributeReader

# The number that each line begins with.
_NEW, _DESTROY, _SET, _DELETE, _BEGIN, _COMMIT, _HEADER = b"101", b"102", b"103", b"104", b"105", b"106", b"107"
_FEWEST_FIELDS = {_NEW: 2, _DESTROY: 2, _SET: 3, _DELETE: 3, _BEGIN: 1, _COMMIT: 1, _HEADER: 1}
# The snapshot has no end marker, but holds none of these.
_NOT_IN_A_SNAPSHOT = (_BEGIN, _DESTROY, _DELETE)

# A transaction is kept in memory until it ends. A real one is large only by having many jobs.
_MAX_ADS = 1_000_000
_MAX_LINES, _LINES_PER_AD = 1_000_000, 100
_MAX_BYTES, _BYTES_PER_AD = 256 * 1024 * 1024, 64 * 1024
_LIMITS = "a transaction: a million jobs, or a million lines and 256 MiB with 100 lines and 64 KiB more for each job"
# Behind the snapshot, each line outside a transaction may make an event.
_MAX_BARE_LINES = 10_000
_LONG_STRETCH_LINES = 1000
_ANY_RECORD = re.compile(rb"\n[ \t]*10[1-7]\b")
_EDGE_OF_TRANSACTION = re.compile(rb"\n10[56]\b")
_SETS_AN_AD = re.compile(rb"103 \S+ ")


class NewAd(Struct, gc=False):
    """Record 101 creates an ad. The key is `12.0` for a job, and `012.-1` for its cluster."""

    key: bytes


class DestroyAd(Struct, gc=False):
    """Record 102 destroys an ad."""

    key: bytes


class SetAttributes(Struct, gc=False):
    """Records 103, one or several in a row, set attributes of one ad."""

    key: bytes
    attributes: dict[str, Attribute]


class DeleteAttribute(Struct, gc=False):
    """Record 104 deletes an attribute of an ad."""

    key: bytes
    attribute_key: str


Record = NewAd | DestroyAd | SetAttributes | DeleteAttribute


class SnapshotPart(Struct, gc=False):
    """A piece of the whole queue, with which a generation opens. Its records are no changes."""

    records: list[Record]
    # The byte after it.
    end: int


class Transaction(Struct, gc=False):
    """Records that take effect together: those between a 105 and a 106, or one that stands alone."""

    records: list[Record]
    end: int


class SecondHeaderError(ValueError):
    """Another generation begins in the middle of the file."""


class QueueLogParser:
    """Parses a queue log into transactions. Use a new one for each file."""

    def __init__(
        self, attributes: AttributeReader, on_damage: Callable[[int], None], on_oversized: Callable[[int, str], None]
    ) -> None:
        """Each callback is given the offset of what is skipped: a line, or lines over the limit that it names."""
        self._on_oversized = on_oversized
        self._attributes = attributes
        self._on_damage = on_damage
        self._header_seen = False
        self._in_snapshot = True
        self.in_transaction = False
        self._records: list[Record] = []
        # Of the open transaction: its offset, and its lines and ads as far as they have been counted.
        self._begun_at = self._lines = self._records_counted = 0
        self._ads: set[bytes] = set()
        self._last_record_end = self._lines_of_one_ad = 0
        # While it is set, all lines before the one that it finds are skipped.
        self._skip_until: re.Pattern[bytes] | None = None

    def parse(self, offset: int, lines: list[bytes]) -> Iterator[SnapshotPart | Transaction]:
        """Gives what these lines complete. An unfinished transaction is kept for the next call.

        The end of the snapshot is always marked by a transaction, if only an empty one.
        """
        if self._skip_until:
            text = b"\n" + b"\n".join(lines) if any(lines) else b""
            if (found := self._skip_until.search(text)) is None:
                return
            offset += found.start()
            lines = text[found.start() + 1 :].split(b"\n")
            self._skip_until = None
        if self._is_past_limit_of_ad(offset, lines):
            return
        yield from self._parse_lines(offset, lines)
        if len(lines) > _LONG_STRETCH_LINES and self._last_record_end <= offset:
            # A long stretch of other text is searched, and not parsed line by line.
            self._skip_until = _ANY_RECORD
        if self.in_transaction and self._begun_at < offset:
            self._keep_within_limits(len(lines), offset - self._begun_at)

    def _is_past_limit_of_ad(self, offset: int, lines: list[bytes]) -> bool:
        """Outside a transaction: whether all of these lines go on setting one ad, which has had too many in a row."""
        start = _SETS_AN_AD.match(lines[0]) if len(lines) > _LONG_STRETCH_LINES and not self.in_transaction else None
        if start is None or not all(line.startswith(start[0]) for line in lines):
            self._lines_of_one_ad = 0
            return False
        before, self._lines_of_one_ad = self._lines_of_one_ad, self._lines_of_one_ad + len(lines)
        limit = _MAX_LINES if self._in_snapshot else _MAX_BARE_LINES
        if before <= limit < self._lines_of_one_ad:
            self._on_oversized(offset, f"{limit:,} lines in a row for one ad")
        return self._lines_of_one_ad > limit

    def _keep_within_limits(self, more_lines: int, size: int) -> None:
        self._lines += more_lines
        if self._lines <= _MAX_LINES and size <= _MAX_BYTES:
            return
        self._ads.update(record.key for record in self._records[self._records_counted :])
        self._records_counted, ads = len(self._records), len(self._ads)
        if ads > _MAX_ADS or self._lines > _MAX_LINES + ads * _LINES_PER_AD or size > _MAX_BYTES + ads * _BYTES_PER_AD:
            self._on_oversized(self._begun_at, _LIMITS)
            self._records, self._skip_until = [], _EDGE_OF_TRANSACTION
            self._end_transaction()

    def _end_transaction(self) -> None:
        self.in_transaction = False
        self._lines = self._records_counted = 0
        self._ads.clear()

    def _parse_lines(self, offset: int, lines: list[bytes]) -> Iterator[SnapshotPart | Transaction]:
        remembered, read = self._attributes.remembered, self._attributes.read
        # Most lines go on setting the same ad. They begin with this prefix, and join the last record's attributes.
        prefix = b""
        attributes: dict[str, Attribute] = {}
        for line in lines:
            offset += len(line) + 1
            assignment = line.removeprefix(prefix)
            if assignment == line:
                prefix, fields = b"", line.split(None, 2)
                if len(fields) < 3 or fields[0] != _SET:
                    yield from self._parse_other_line(fields, offset - len(line) - 1, offset)
                    continue
                self._last_record_end, assignment = offset, fields[2]
            try:
                attribute = remembered.get(assignment) or read(assignment)
            except ValueError:
                self._on_damage(offset - len(line) - 1)
                continue
            if attribute is None:
                continue
            key = attribute.key
            if prefix:
                attributes[key] = attribute
            elif self.in_transaction or self._in_snapshot:
                prefix, attributes = b"103 %b " % fields[1], {key: attribute}
                self._records.append(SetAttributes(fields[1], attributes))
            else:
                yield Transaction([SetAttributes(fields[1], {key: attribute})], offset)
            if key == GLOBAL_ID:
                # The first value is the schedd's own, so a second must not replace it in the same record.
                prefix = b""
        if self._in_snapshot and lines:
            yield SnapshotPart(self._take_records(), offset)

    def _parse_other_line(self, fields: list[bytes], start: int, end: int) -> list[SnapshotPart | Transaction]:
        """Takes in a line that sets no attribute, as its operation, ad's key and the rest. Gives what it completes."""
        if not fields:
            return []
        operation = fields[0]
        if len(fields) < _FEWEST_FIELDS.get(operation, inf):
            self._on_damage(start)
            return []
        self._last_record_end = end
        completed: list[SnapshotPart | Transaction] = []
        if self._in_snapshot and operation in _NOT_IN_A_SNAPSHOT:
            self._in_snapshot = False
            completed += SnapshotPart(self._take_records(), start), Transaction([], start)
        if operation == _DELETE:
            self._records.append(DeleteAttribute(fields[1], fields[2].strip().decode("utf-8", "replace").lower()))
        elif operation == _BEGIN:
            self._begun_at = self._begun_at if self.in_transaction else start
            self.in_transaction = True
        elif operation == _COMMIT:
            self._end_transaction()
        elif operation == _NEW:
            self._records.append(NewAd(fields[1]))
        elif operation == _DESTROY:
            self._records.append(DestroyAd(fields[1]))
        elif self._header_seen:
            raise SecondHeaderError(start)
        else:
            self._header_seen = True
        if not (self.in_transaction or self._in_snapshot) and self._records:
            completed.append(Transaction(self._take_records(), end))
        return completed

    def _take_records(self) -> list[Record]:
        records, self._records = self._records, []
        return records
