"""The records of job_queue.log, grouped into the units that take effect together."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Any

from jobledger_producers.htcondor.classads.attributes import GLOBAL_ID, Attribute, AttributeReader

NEW, DESTROY, SET, DELETE = b"101", b"102", b"103", b"104"
_BEGIN, _COMMIT, _HEADER = b"105", b"106", b"107"
_FEWEST_PARTS = {NEW: 2, DESTROY: 2, DELETE: 3, _BEGIN: 1, _COMMIT: 1, _HEADER: 1}
# More than a line is split into.
_UNKNOWN = 4
# A transaction is kept in memory until it ends. A real one is large only by having many jobs.
_MAX_ADS = 1_000_000
_MAX_LINES, _LINES_PER_AD = 1_000_000, 100
_MAX_BYTES, _BYTES_PER_AD = 256 * 1024 * 1024, 64 * 1024
_LIMITS = "a transaction: a million jobs, or a million lines and 256 MiB with 100 lines and 64 KiB more for each job"
# Behind the snapshot, each line outside a transaction may make an event.
_MAX_BARE_LINES = 10_000
_ANY_RECORD, _EDGE_OF_TRANSACTION = re.compile(rb"\n[ \t]*10[1-7]\b"), re.compile(rb"\n10[56]\b")
_SETS_AN_AD = re.compile(rb"103 \S+ ")
_LONG_STRETCH_LINES = 1000

# The operation, the ad's key, and the attributes that a run of lines sets or the key of one to delete.
Record = tuple[bytes, bytes, Any]


# Its records, the byte after it, and whether it is part of the snapshot. A generation opens with the whole queue as
# bare records. They are no changes, and come here in large pieces.
Transaction = tuple[list[Record], int, bool]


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
        self._in_transaction = False
        self._records: list[Record] = []
        # Of the open transaction: its offset, and its lines and ads as far as they have been counted.
        self._begun_at = self._lines = self._records_counted = 0
        self._ads: set[bytes] = set()
        self._last_record_end = self._lines_of_one_ad = 0
        # While it is set, all lines before the one that it finds are skipped.
        self._awaited: re.Pattern[bytes] | None = None

    @property
    def in_transaction(self) -> bool:
        return self._in_transaction

    def parse(self, offset: int, lines: list[bytes]) -> Iterator[Transaction]:
        """What these lines complete. An unfinished transaction is kept for the next call.

        The end of the snapshot is always marked by a transaction that is not part of it, if only an empty one.
        """
        if self._awaited:
            text = b"\n" + b"\n".join(lines) if any(lines) else b""
            if (found := self._awaited.search(text)) is None:
                return
            offset, lines, self._awaited = offset + found.start(), text[found.start() + 1 :].split(b"\n"), None
        if self._is_past_limit_of_ad(offset, lines):
            return
        yield from self._transactions(offset, lines)
        if len(lines) > _LONG_STRETCH_LINES and self._last_record_end <= offset:
            self._awaited = _ANY_RECORD
        if self._in_transaction and self._begun_at < offset:
            self._keep_within_limits(len(lines), offset - self._begun_at)

    def _is_past_limit_of_ad(self, offset: int, lines: list[bytes]) -> bool:
        """Outside a transaction: whether all of these lines go on setting one ad, which has had too many in a row."""
        start = _SETS_AN_AD.match(lines[0]) if len(lines) > _LONG_STRETCH_LINES and not self._in_transaction else None
        if start is None or not all(line.startswith(start[0]) for line in lines):
            self._lines_of_one_ad = 0
            return False
        before, self._lines_of_one_ad = self._lines_of_one_ad, self._lines_of_one_ad + len(lines)
        most = _MAX_LINES if self._in_snapshot else _MAX_BARE_LINES
        if before <= most < self._lines_of_one_ad:
            self._on_oversized(offset, f"{most:,} lines in a row for one ad")
        return self._lines_of_one_ad > most

    def _keep_within_limits(self, more_lines: int, size: int) -> None:
        self._lines += more_lines
        if self._lines <= _MAX_LINES and size <= _MAX_BYTES:
            return
        self._ads.update(key for _, key, _ in self._records[self._records_counted :])
        self._records_counted, ads = len(self._records), len(self._ads)
        if ads > _MAX_ADS or self._lines > _MAX_LINES + ads * _LINES_PER_AD or size > _MAX_BYTES + ads * _BYTES_PER_AD:
            self._on_oversized(self._begun_at, _LIMITS)
            self._records, self._awaited = [], _EDGE_OF_TRANSACTION
            self._note_edge(_COMMIT, 0)

    def _note_edge(self, operation: bytes, start: int) -> None:
        if operation == _COMMIT:
            self._lines = self._records_counted = 0
            self._ads.clear()
        elif not self._in_transaction:
            self._begun_at = start
        self._in_transaction = operation == _BEGIN

    def _transactions(self, offset: int, lines: list[bytes]) -> Iterator[Transaction]:
        remembered, read, records = self._attributes.remembered, self._attributes.read, self._records
        at_once = not (self._in_snapshot or self._in_transaction)
        # Most lines go on setting attributes of the same ad, so begin as the last one did.
        prefix = b""
        writes: dict[str, Attribute] = {}
        for line in lines:
            offset += len(line) + 1
            assignment = line.removeprefix(prefix)
            if assignment != line:
                if (attribute := remembered.get(assignment)) is None:
                    try:
                        if (attribute := read(assignment)) is None:
                            continue
                    except ValueError:
                        self._on_damage(offset - len(line) - 1)
                        continue
                    if attribute.key == GLOBAL_ID:
                        prefix = b""
                writes[attribute.key] = attribute
                continue
            prefix = b""
            parts = (line if self._header_seen else line.removeprefix(codecs.BOM_UTF8)).split(None, 2)
            operation = parts[0] if parts else b""
            if operation == SET and len(parts) == 3:
                self._last_record_end = offset
                if attribute := remembered.get(parts[2]) or self._read(parts[2], offset - len(line) - 1):
                    writes = {attribute.key: attribute}
                    records.append((SET, parts[1], writes))
                    if not at_once and attribute.key != GLOBAL_ID:
                        prefix = b"103 " + parts[1] + b" "
            elif len(parts) >= _FEWEST_PARTS.get(operation, _UNKNOWN):
                if self._in_snapshot and operation in (_BEGIN, DESTROY, DELETE):
                    # The snapshot has no end marker, but holds none of these.
                    self._in_snapshot = False
                    yield records, offset - len(line) - 1, True
                    yield [], offset - len(line) - 1, False
                    records = self._records = []
                if operation == DELETE:
                    records.append((DELETE, parts[1], parts[2].strip().decode("utf-8", "replace").lower()))
                elif operation in (_BEGIN, _COMMIT):
                    self._note_edge(operation, offset - len(line) - 1)
                elif operation == _HEADER:
                    self._note_header(offset - len(line) - 1)
                else:
                    records.append((operation, parts[1], None))
                at_once, self._last_record_end = not (self._in_snapshot or self._in_transaction), offset
            elif parts:
                self._on_damage(offset - len(line) - 1)
            if at_once and records:
                yield records, offset, False
                records = self._records = []
        if self._in_snapshot and lines:
            yield records, offset, True
            self._records = []

    def _read(self, assignment: bytes, start: int) -> Attribute | None:
        try:
            return self._attributes.read(assignment)
        except ValueError:
            self._on_damage(start)
            return None

    def _note_header(self, start: int) -> None:
        if self._header_seen:
            raise SecondHeaderError(start)
        self._header_seen = True
