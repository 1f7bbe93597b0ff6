"""Writes a query's conditions as SQL, with their values as parameters."""

from datetime import UTC, datetime
from typing import Any

from jobledger_consumers.stores.fields import Kind, kinds_in
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_consumers.stores.queries import AllOf, AnyOf, AtLeast, Condition, Exists, In, LessThan, StartsWith
from jobledger_consumers.stores.sqlite.tables import column_of
from jobledger_schemas.events import LABEL_NAME


class Clauses:
    """Makes the parts of statements about one kind of record, and collects the `values` to run them with."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._kinds = kinds_in(CLASSES[kind])
        self.values: dict[str, Any] = {}

    def all_of(self, *conditions: Condition) -> str:
        return " AND ".join(["1", *map(self._condition, conditions)])

    def bind(self, value: object) -> str:
        name = f"value{len(self.values)}"
        self.values[name] = value
        return f":{name}"

    def is_list(self, name: str) -> bool:
        return self._kinds.get(name) is Kind.TEXT_LIST

    def field(self, name: str) -> str:
        if name in self._kinds:
            return f"{self._kind}.{column_of(name)}"
        prefix, _, label = name.partition(".")
        if prefix != "labels" or not LABEL_NAME.fullmatch(label):
            raise ValueError(f"{self._kind} have no field {name}")
        return f"json_extract(labels, '$.{label}')"

    def real(self, name: str) -> str:
        """Returns a numeric field as a real, whose sums cannot overflow."""
        return self.field(name) + ("" if self._kinds[name] is Kind.REAL else " + 0.0")

    def _condition(self, condition: Condition) -> str:
        if isinstance(condition, AllOf):
            return f"({self.all_of(*condition.conditions)})"
        if isinstance(condition, AnyOf):
            return f"({' OR '.join(map(self._condition, condition.conditions)) or '0'})"
        field = self.field(condition.field)
        match condition:
            case In(name, values) if self.is_list(name):
                members = f"SELECT 1 FROM json_each({field}) WHERE value IN ({', '.join(map(self.bind, values))})"
                return f"({field} != '[]' AND EXISTS ({members}))"
            case In(_, values):
                return f"{field} IN ({', '.join(map(self.bind, values))})"
            case StartsWith(_, prefix):
                # A range, because LIKE ignores case and cannot use an index. No UTF-8 text has that byte.
                bound = self.bind(prefix)
                return f"({field} >= {bound} AND {field} < {bound} || x'ff')"
            case LessThan():
                return f"coalesce({field} < {self._limit(condition)}, 1)"
            case AtLeast():
                return f"{field} >= {self._limit(condition)}"
            # Written as the partial indexes have them.
            case Exists(name, is_present) if self.is_list(name):
                return f"{field} {'!=' if is_present else '='} '[]'"
            case _:
                return f"{field} IS {'NOT NULL' if condition.is_present else 'NULL'}"

    def _limit(self, condition: LessThan | AtLeast) -> str:
        return self.bind(time_text(condition.limit) if self._kinds[condition.field] is Kind.TIME else condition.limit)


def time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
