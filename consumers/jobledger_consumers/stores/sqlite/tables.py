"""Defines a table for each kind of record, with a plain column for each field."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_consumers.stores.fields import STRUCTURED, Kind, fields_of, flat_values
from jobledger_consumers.stores.protocols import KINDS

_COLUMN_TYPES = {Kind.INTEGER: "INTEGER", Kind.BOOLEAN: "INTEGER", Kind.REAL: "REAL"}


def column_of(field_name: str) -> str:
    """Returns the quoted name of a field's column: `dag.root` is "dag_root", and `@timestamp` is "timestamp"."""
    return '"' + field_name.lstrip("@").replace(".", "_") + '"'


class Table:
    """Holds the SQL for one kind of record, and converts between its records and rows."""

    def __init__(self, name: str, record_class: type[Struct]) -> None:
        self._record_class: type[Struct] = record_class
        self._fields = fields_of(record_class)
        self._json_positions = [position for position, field in enumerate(self._fields) if field.kind in STRUCTURED]
        columns = [column_of(field.name) for field in self._fields]
        definitions = (f"{column_of(field.name)} {_COLUMN_TYPES.get(field.kind, 'TEXT')}" for field in self._fields)
        self.columns = ", ".join(columns)
        self.create = f"CREATE TABLE {name} ({', '.join(definitions)}, PRIMARY KEY (id))"
        self.select = f"SELECT {self.columns} FROM {name}"
        # An upsert, because REPLACE would empty any column that a user has added.
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns[1:])
        self._upsert = f"""INSERT INTO {name} ({self.columns}) VALUES ({",".join("?" * len(columns))})
            ON CONFLICT (id) DO UPDATE SET {updates}"""

    def upsert(self, connection: Connection, records: Sequence[Struct], only_if: str = "true") -> None:
        """Writes the records. A row that exists is replaced only if that SQL condition holds."""
        connection.executemany(f"{self._upsert} WHERE {only_if}", map(self._row, records))

    def record(self, row: Sequence[Any]) -> Any:
        """Decodes a row that `select` gave."""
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

    def _row(self, record: Struct) -> list[Any]:
        values = flat_values(record)
        for position in self._json_positions:
            if values[position] is not None:
                values[position] = msgspec.json.encode(values[position]).decode()
        return values


TABLES = {record_class: Table(name, record_class) for record_class, name in KINDS.items()}
