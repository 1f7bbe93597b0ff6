"""The fields of a record as a flat list, for whatever needs columns or mappings."""

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from msgspec import Struct, structs


class Kind(Enum):
    TEXT = auto()
    INTEGER = auto()
    REAL = auto()
    BOOLEAN = auto()
    TIME = auto()
    TEXT_LIST = auto()
    TEXT_MAP = auto()
    OBJECT = auto()


STRUCTURED = frozenset({Kind.TEXT_LIST, Kind.TEXT_MAP, Kind.OBJECT})
_SCALAR_KINDS = {int: Kind.INTEGER, float: Kind.REAL, bool: Kind.BOOLEAN, datetime: Kind.TIME}


class Field(NamedTuple):
    # As in the JSON: ("owner",) or ("dag", "root").
    path: tuple[str, ...]
    kind: Kind
    description: str

    @property
    def name(self) -> str:
        return ".".join(self.path)


@cache
def fields_of(record_class: type[Struct]) -> tuple[Field, ...]:
    hints = get_type_hints(record_class, include_extras=True)
    flat: list[Field] = []
    for field in structs.fields(record_class):
        annotation, meta = get_args(hints[field.name])
        if get_origin(annotation) is UnionType:
            (annotation,) = (member for member in get_args(annotation) if member is not NoneType)
        if get_origin(annotation) is None and issubclass(annotation, Struct):
            flat += (inner._replace(path=(field.encode_name, *inner.path)) for inner in fields_of(annotation))
        else:
            flat.append(Field((field.encode_name,), _kind(annotation), meta.description))
    return tuple(flat)


def flat_values(record: Struct) -> list[Any]:
    """One for each of its `fields_of`."""
    values = list(structs.astuple(record))
    for index, absent in _parts_of(type(record)):
        part = values[index]
        values[index : index + 1] = absent if part is None else structs.astuple(part)
    return values


def columns_of(records: Sequence[Struct]) -> list[Sequence[Any]]:
    """The `flat_values` of one or more records of a class, field by field."""
    columns: list[Sequence[Any]] = list(zip(*map(structs.astuple, records), strict=True))
    for index, absent in _parts_of(type(records[0])):
        parts = [absent if part is None else structs.astuple(part) for part in columns[index]]
        columns[index : index + 1] = zip(*parts, strict=True)
    return columns


@cache
def _parts_of(record_class: type[Struct]) -> list[tuple[int, list[None]]]:
    """The place of each field that has fields of its own, and a None for each of those; the last first."""
    inner: dict[str, list[None]] = {}
    for field in fields_of(record_class):
        inner.setdefault(field.path[0], []).extend(None for _ in field.path[1:])
    return [(index, absent) for index, absent in enumerate(inner.values()) if absent][::-1]


def _kind(annotation: Any) -> Kind:
    if get_origin(annotation) is tuple:
        return Kind.TEXT_LIST if get_args(annotation)[0] is str else Kind.OBJECT
    if get_origin(annotation) is dict:
        return Kind.TEXT_MAP if get_args(annotation)[1] is str else Kind.OBJECT
    return _SCALAR_KINDS.get(annotation, Kind.TEXT)


@cache
def kinds_in(record_class: type[Struct]) -> dict[str, Kind]:
    return {field.name: field.kind for field in fields_of(record_class)}
