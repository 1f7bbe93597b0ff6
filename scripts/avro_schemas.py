"""Derives Avro schemas from the event classes, for `make generated`. A change of wording alone adds no version."""

import inspect
import json
from enum import Enum
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from msgspec import NODEFAULT, Struct, structs, to_builtins

from jobledger_schemas._avro import EVENT_CLASSES, FOLDER, Schema, shipped_schemas, without_docs

_PRIMITIVES = {str: "string", int: "long", float: "double", bool: "boolean"}


def derive_schema(event_class: type[Struct]) -> Schema:
    return {"namespace": "jobledger", **_record(event_class, set())}


def _record(cls: type[Struct], defined: set[type]) -> Schema:
    hints = get_type_hints(cls, include_extras=True)
    fields = []
    for field in structs.fields(cls):
        annotation, meta = get_args(hints[field.name])
        entry = {"name": field.name, "doc": meta.description, "type": _avro_type(annotation, defined)}
        default = field.default if field.default_factory is NODEFAULT else field.default_factory()
        if default is not NODEFAULT:
            entry["default"] = list(default) if isinstance(default, tuple) else to_builtins(default)
        fields.append(entry)
    return {"type": "record", "name": cls.__name__, "doc": inspect.getdoc(cls), "fields": fields}


def _avro_type(annotation: Any, defined: set[type]) -> Any:
    """`defined` collects the records and enums met so far: Avro spells each out once, and then uses its name."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is UnionType:
        return ["null", *(_avro_type(member, defined) for member in arguments if member is not NoneType)]
    if origin is tuple:
        return {"type": "array", "items": _avro_type(arguments[0], defined)}
    if origin is dict:
        # Free-form values travel as JSON text, several times faster than as a map of unions.
        return "string" if arguments[1] is Any else {"type": "map", "values": _avro_type(arguments[1], defined)}
    if annotation in _PRIMITIVES:
        return _PRIMITIVES[annotation]
    if annotation in defined:
        return annotation.__name__
    defined.add(annotation)
    if issubclass(annotation, Enum):
        symbols = [member.value for member in annotation]
        # The default is what an older reader makes of a symbol added later.
        return {
            "type": "enum",
            "name": annotation.__name__,
            "doc": inspect.getdoc(annotation),
            "symbols": symbols,
            "default": symbols[0],
        }
    return _record(annotation, defined)


def add_changed_schemas() -> None:
    """Write a new version of each schema that no longer matches its class."""
    for event_class in EVENT_CLASSES:
        shipped = shipped_schemas(event_class)
        derived = derive_schema(event_class)
        if not shipped or without_docs(shipped[-1]) != without_docs(derived):
            path = FOLDER / f"{event_class.__name__}.v{len(shipped) + 1}.avsc"
            path.write_text(json.dumps(derived, indent=1) + "\n")
