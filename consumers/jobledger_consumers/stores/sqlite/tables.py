"""A table for each kind of record, with a plain column for each field."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_consumers.stores.fields import STRUCTURED, Kind, columns_of, fields_of
from jobledger_consumers.stores.protocols import KINDS

# In one statement, as any build of SQLite allows.
MAX_VARIABLES = 999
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
        self._columns = columns
        self._name = name
        # An upsert, because REPLACE would empty any column that a user has added.
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns[1:])
        self._on_conflict = f"ON CONFLICT (id) DO UPDATE SET {updates}"
        self.select = f"SELECT {', '.join(columns)} FROM {name}"

    def upsert(self, connection: Connection, records: Sequence[Struct], only_if: str = "true") -> None:
        """Column by column, which spares a step for each value. Columns that no record fills are not even named."""
        if not records:
            return
        columns = zip(self._columns, self._fields, columns_of(records), strict=True)
        filled = {name: values for name, field, column in columns if (values := _as_stored(field.kind, column))}
        width = len(filled)
        by_row: list[Any] = [None] * (width * len(records))
        for place, values in enumerate(filled.values()):
            by_row[place::width] = values
        insert, row = f"INSERT INTO {self._name} ({', '.join(filled)}) VALUES", f"({','.join('?' * width)})"

        def write(values: list[Any], rows_at_once: int) -> None:
            if values:
                statement = f"{insert} {','.join([row] * rows_at_once)} {self._on_conflict} WHERE {only_if}"
                step = rows_at_once * width
                connection.executemany(statement, (values[at : at + step] for at in range(0, len(values), step)))

        # Many rows in a statement, because each one opens all the indices anew.
        many = MAX_VARIABLES // width
        remainder_at = len(by_row) - len(by_row) % (many * width)
        write(by_row[:remainder_at], many)
        write(by_row[remainder_at:], 1)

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


def _as_stored(kind: Kind, values: Sequence[Any]) -> Sequence[Any] | None:
    """None if they are all None."""
    nulls = 0 if all(values) else values.count(None)
    if nulls == len(values):
        return None
    if kind in STRUCTURED:
        if not (nulls or any(values)):
            return [_encode(values[0]).decode()] * len(values)
        return [_NULL if each is None else _encode(each).decode() for each in values]
    if kind is Kind.TIME or kind is Kind.TEXT:
        values = msgspec.to_builtins(values)
    return [_NULL if each is None else each for each in values] if nulls else values


TABLES = {record_class: Table(name, record_class) for record_class, name in KINDS.items()}
