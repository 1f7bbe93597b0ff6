"""The records of job_queue.log, grouped into the units that take effect together."""

import codecs
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jobledger_producers.htcondor.attributes import AttributeReader

NEW, DESTROY, SET, DELETE = b"101", b"102", b"103", b"104"
_BEGIN, _COMMIT, _HEADER = b"105", b"106", b"107"

# The operation, the ad's key, and an Attribute to set or the key of one to delete.
Record = tuple[bytes, bytes, Any]


class Transaction(NamedTuple):
    records: list[Record]
    # The byte after it.
    end: int
    # A generation opens with the whole queue as bare records. They are no changes, and come here in large pieces.
    in_snapshot: bool = False


class SecondHeaderError(ValueError):
    """Another generation begins in the middle of the file."""


class QueueLogParser:
    """For one generation, from its first byte."""

    def __init__(self, attributes: AttributeReader, on_damage: Callable[[int], None]) -> None:
        self._attributes = attributes
        self._on_damage = on_damage
        self._header_seen = False
        self._in_snapshot = True
        self._in_transaction = False
        self._records: list[Record] = []

    @property
    def in_transaction(self) -> bool:
        return self._in_transaction

    def parse(self, offset: int, lines: list[bytes]) -> Iterator[Transaction]:
        """What these lines complete. An unfinished transaction is kept for the next call.

        The end of the snapshot is always marked by a transaction that is not part of it, if only an empty one.
        """
        remembered, records = self._attributes.remembered, self._records
        at_once = not (self._in_snapshot or self._in_transaction)
        for line in lines:
            offset += len(line) + 1
            parts = line.split(b" ", 2)
            if parts[0] == SET and len(parts) == 3 and (attribute := remembered.get(parts[2])):
                records.append((SET, parts[1], attribute))
            else:
                operation, record = self._read(line, offset)
                if self._in_snapshot and operation in (_BEGIN, DESTROY, DELETE):
                    # The snapshot has no end marker, but holds none of these.
                    self._in_snapshot = False
                    yield Transaction(records, offset - len(line) - 1, in_snapshot=True)
                    yield Transaction([], offset - len(line) - 1)
                    records = self._records = []
                if record:
                    records.append(record)
                elif operation in (_BEGIN, _COMMIT):
                    self._in_transaction = operation == _BEGIN
                at_once = not (self._in_snapshot or self._in_transaction)
            if at_once and records:
                yield Transaction(records, offset)
                records = self._records = []
        if self._in_snapshot and lines:
            yield Transaction(records, offset, in_snapshot=True)
            self._records = []

    def _read(self, line: bytes, end: int) -> tuple[bytes, Record | None]:
        parts = (line if self._header_seen else line.removeprefix(codecs.BOM_UTF8)).split(None, 2)
        operation = parts[0] if parts else b""
        if operation == SET and len(parts) == 3:
            try:
                attribute = self._attributes.read(parts[2])
            except ValueError:
                pass
            else:
                return operation, None if attribute is None else (SET, parts[1], attribute)
        elif operation == DELETE and len(parts) == 3:
            return operation, (DELETE, parts[1], parts[2].strip().decode(errors="replace").lower())
        elif operation in (NEW, DESTROY) and len(parts) > 1:
            return operation, (operation, parts[1], None)
        elif operation in (_BEGIN, _COMMIT, b""):
            return operation, None
        elif operation == _HEADER:
            if self._header_seen:
                raise SecondHeaderError(end - len(line) - 1)
            self._header_seen = True
            return operation, None
        self._on_damage(end - len(line) - 1)
        return b"", None
