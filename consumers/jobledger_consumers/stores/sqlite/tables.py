"""A table for each kind of record, with a plain column for each field."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_consumers.stores.fields import STRUCTURED, Kind, fields_of, flat_values
from jobledger_consumers.stores.protocols import KINDS

_COLUMN_TYPES = {Kind.INTEGER: "INTEGER", Kind.BOOLEAN: "INTEGER", Kind.REAL: "REAL"}
# SQLite stores this as NULL. For None, Python's module first searches for an adapter, which doubles a row's cost.
_NULL = float("nan")
_encode = msgspec.json.Encoder().encode


class Table:
    def __init__(self, name: str, record_class: type[Struct]) -> None:
        self._record_class: type[Struct] = record_class
        self._fields = fields_of(record_class)
        columns = ['"' + "_".join(field.path).lstrip("@") + '"' for field in self._fields]
        definitions = (
            f"{column} {_COLUMN_TYPES.get(field.kind, 'TEXT')}"
            for column, field in zip(columns, self._fields, strict=True)
        )
        self.create = f"CREATE TABLE {name} ({', '.join(definitions)}, PRIMARY KEY (id))"
        # An upsert, because REPLACE would empty any column that a user has added.
        self.upsert = (
            f"INSERT INTO {name} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
            f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{column} = excluded.{column}' for column in columns[1:])}"
        )
        self.select = f"SELECT {', '.join(columns)} FROM {name}"
        self._structured = [index for index, field in enumerate(self._fields) if field.kind in STRUCTURED]

    def row(self, record: Struct) -> list[Any]:
        row = flat_values(record)
        for index in self._structured:
            if row[index] is not None:
                row[index] = _encode(row[index]).decode()
        return [_NULL if value is None else value for value in msgspec.to_builtins(row)]

    def record(self, row: Sequence[Any]) -> Any:
        document: dict[str, Any] = {}
        for field, value in zip(self._fields, row, strict=True):
            if value is None:
                continue
            if field.kind in STRUCTURED:
                value = msgspec.json.decode(value)
            elif field.kind is Kind.BOOLEAN:
                value = bool(value)
            holder = document if len(field.path) == 1 else document.setdefault(field.path[0], {})
            holder[field.path[-1]] = value
        return msgspec.convert(document, self._record_class)


TABLES = {record_class: Table(name, record_class) for record_class, name in KINDS.items()}
