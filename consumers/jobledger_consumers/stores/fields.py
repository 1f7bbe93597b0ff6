"""Lists the fields of a record flatly, for whatever needs columns or mappings."""

from datetime import datetime
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from msgspec import Struct, structs, to_builtins


class Kind(Enum):
    """The type of a field, as far as a column or a mapping depends on it."""

    TEXT = auto()
    INTEGER = auto()
    REAL = auto()
    BOOLEAN = auto()
    TIME = auto()
    TEXT_LIST = auto()
    TEXT_MAP = auto()
    OBJECT = auto()


# The kinds whose values are lists or objects in JSON.
STRUCTURED = frozenset({Kind.TEXT_LIST, Kind.TEXT_MAP, Kind.OBJECT})
_SCALAR_KINDS = {int: Kind.INTEGER, float: Kind.REAL, bool: Kind.BOOLEAN, datetime: Kind.TIME}


class Field(NamedTuple):
    """One field of a record, or of a part of a record such as `dag`."""

    # As in the JSON: ("owner",) or ("dag", "root").
    path: tuple[str, ...]
    kind: Kind
    description: str

    @property
    def name(self) -> str:
        return ".".join(self.path)


@cache
def fields_of(record_class: type[Struct]) -> tuple[Field, ...]:
    """Returns the fields in order, with those of a nested part in the place of that part."""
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
    """Returns a value for each of the record's `fields_of`. Times and enums become text, as in JSON."""
    values = list(structs.astuple(record))
    for start, width in _parts_of(type(record)):
        part = values[start]
        values[start : start + 1] = [None] * width if part is None else structs.astuple(part)
    return list(to_builtins(values))


@cache
def _parts_of(record_class: type[Struct]) -> list[tuple[int, int]]:
    """Returns where each nested part starts among `fields_of`, and how many fields it has."""
    holders = [field.path[:-1] for field in fields_of(record_class)]
    return [(holders.index(holder), holders.count(holder)) for holder in dict.fromkeys(holders) if holder]


def _kind(annotation: Any) -> Kind:
    if get_origin(annotation) is tuple:
        return Kind.TEXT_LIST if get_args(annotation)[0] is str else Kind.OBJECT
    if get_origin(annotation) is dict:
        return Kind.TEXT_MAP if get_args(annotation)[1] is str else Kind.OBJECT
    return _SCALAR_KINDS.get(annotation, Kind.TEXT)


@cache
def kinds_in(record_class: type[Struct]) -> dict[str, Kind]:
    """Returns the kind of each field, by its dotted name."""
    return {field.name: field.kind for field in fields_of(record_class)}
