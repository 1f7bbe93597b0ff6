"""From a TOML file and the environment to checked settings, or to one line that says what is wrong."""

import difflib
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct

from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.settings import names_a_file

Loaded = TypeVar("Loaded", bound=Struct)

_PREFIX = "JOBLEDGER_"
_SEE_THE_DOCS = "See docs/reference/settings.md."
_WORDS = {
    "`str`": "text in quotes",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`date`": "a date such as 2026-01-01",
    "`array`": "a list",
    "`object`": "a section",
}


def read_settings(shape: type[Loaded], path: Path | None, environment: Mapping[str, str]) -> Loaded:
    values = parse_file(path) if path else {}
    _prepare(shape, values, path)
    overridden = _override(shape, values, environment)
    try:
        return msgspec.convert(values, shape, strict=False, dec_hook=_to_path)
    except msgspec.ValidationError as error:
        origin = " and ".join(filter(None, (str(path or ""), ", ".join(overridden))))
        sections = {key_path[0] for key_path, _ in _keys(shape) if len(key_path) > 1}
        raise SettingsError(f"Wrong setting in {origin}: {_in_plain_words(error, sections)}", _SEE_THE_DOCS) from error


def _prepare(shape: type[Struct], values: dict[str, Any], path: Path | None, inside: str = "") -> None:
    _refuse_unknown(shape, values, (), f"{inside}{path}")
    for key_path, annotation in _keys(shape):
        _normalise(values, key_path, annotation, path)
        if get_origin(annotation) is tuple and _is_struct(table_shape := get_args(annotation)[0]):
            name, tables = ".".join(key_path), _holder(values, key_path, create=False).get(key_path[-1], [])
            if isinstance(tables, dict):
                raise SettingsError(f"[{name}] in {path} has single brackets", f"Write [[{name}]] above each of them.")
            for table in tables if isinstance(tables, list) else ():
                if isinstance(table, dict):
                    _prepare(table_shape, table, path, f"[[{name}]] of ")


def parse_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise SettingsError(
            f"Cannot read the settings file {path}: {error.strerror}", "Check the path and its permissions."
        ) from error
    except UnicodeError as error:
        raise SettingsError(f"The settings file {path} is not UTF-8 text", "Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"The settings file {path} is not valid TOML: {error}", "Correct that line; text needs straight quotes."
        ) from error


def _section_shape(annotation: Any) -> type[Struct] | None:
    members = () if get_origin(annotation) is tuple else (annotation, *get_args(annotation))
    return next((each for each in members if get_origin(each) is None and _is_struct(each)), None)


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def _keys(shape: type[Struct]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path and type of every key."""
    for name, annotation in _field_types(shape).items():
        if section := _section_shape(annotation):
            yield from (((name, *path), inner) for path, inner in _keys(section))
        else:
            yield (name,), annotation


def _field_types(shape: type[Struct]) -> dict[str, Any]:
    """The type of each field, without the `Annotated` that holds its description."""
    hints = get_type_hints(shape)
    return {name: hints[name] for name in shape.__struct_fields__}


def _spelt(key_path: tuple[str, ...]) -> str:
    return key_path[0] if len(key_path) == 1 else f"[{key_path[0]}] {key_path[1]}"


def _refuse_unknown(root: type[Struct], values: dict[str, Any], section: tuple[str, ...], place: str) -> None:
    fields = _field_types(root)
    if section:
        fields = {key_path[1]: kind for key_path, kind in _keys(root) if key_path[:-1] == section}
    for key, value in values.items():
        if key not in fields:
            raise SettingsError(f"Unknown setting {_spelt((*section, key))} in {place}", _suggest(root, key, fields))
        if not section and _section_shape(fields[key]) and isinstance(value, dict):
            _refuse_unknown(root, value, (key,), place)


def _suggest(root: type[Struct], key: str, neighbours: Mapping[str, Any]) -> str:
    if near := difflib.get_close_matches(key.lower(), neighbours, 1):
        return f"Did you mean {near[0]}?"
    elsewhere = {key_path[-1]: key_path for key_path, _ in _keys(root)}
    if near := difflib.get_close_matches(key.lower(), elsewhere, 1, 0.8):
        place = elsewhere[near[0]]
        return f"Did you mean {_spelt(place)}{', above the first section' if len(place) == 1 else ''}?"
    return f"The known ones there are {', '.join(neighbours)}."


def _holder(values: dict[str, Any], key_path: tuple[str, ...], *, create: bool) -> dict[str, Any]:
    if len(key_path) == 1:
        return values
    section = values.setdefault(key_path[0], {}) if create else values.get(key_path[0])
    # A section that is no table is reported when the whole is checked.
    return section if isinstance(section, dict) else {}


def _normalise(values: dict[str, Any], key_path: tuple[str, ...], annotation: Any, path: Path | None) -> None:
    holder, key = _holder(values, key_path, create=False), key_path[-1]
    value = holder.get(key)
    if Path in get_args(annotation) and isinstance(value, str):
        holder[key] = _beside(path, value)
    elif Path in get_args(annotation) and isinstance(value, list):
        holder[key] = [_beside(path, member) for member in value]
    elif key == "command" and isinstance(value, list) and value and "/" in str(value[0]):
        value[0] = _beside(path, value[0])
    elif get_origin(annotation) is dict and isinstance(value, dict):
        holder[key] = {
            name: _beside(path, member) if _is_path(key, name, member) else member for name, member in _flattened(value)
        }


def _is_path(table: str, name: str, value: object) -> bool:
    if table == "properties" and names_a_file(name, value):
        return True
    return table in ("properties", "headers") and name.endswith("_file")


def _beside(settings_file: Path | None, value: object) -> str:
    """A service's working folder is anyone's guess, so relative paths start from the settings file."""
    named = os.path.expanduser(str(value))  # noqa: PTH111 (Path's own raises for an unknown user)
    return str(settings_file.absolute().parent / named) if settings_file else named


def _flattened(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Unquoted, `security.protocol` is a nested table to TOML."""
    for name, member in table.items():
        if isinstance(member, dict):
            yield from ((f"{name}.{inner}", value) for inner, value in _flattened(member))
        else:
            yield name, member


def _override(shape: type[Struct], values: dict[str, Any], environment: Mapping[str, str]) -> list[str]:
    known = {_PREFIX + "_".join(key_path).upper(): (key_path, kind) for key_path, kind in _keys(shape)}
    used = []
    for variable, text in sorted(environment.items()):
        if variable in known and text:
            key_path, annotation = known[variable]
            holder, key = _holder(values, key_path, create=True), key_path[-1]
            # Either form of a secret replaces the other.
            holder.pop(key.removesuffix("_file") if key.endswith("_file") else f"{key}_file", None)
            holder[key] = _from_text(variable, text, annotation)
            used.append(variable)
        elif variable not in known and variable.startswith(_PREFIX):
            # Not an error: Kubernetes makes up such names from those of services.
            for near in difflib.get_close_matches(variable, known, 1, 0.9):
                logging.getLogger(__name__).warning(
                    "%s is no setting, and is ignored. Did you mean %s?", variable, near
                )
    return used


def _from_text(variable: str, text: str, annotation: Any) -> Any:
    if get_origin(annotation) not in (tuple, dict):
        return text
    if not text.lstrip().startswith(("[", "{")):
        return [member.strip() for member in text.split(",")]
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(f"{variable} is neither TOML nor JSON", _SEE_THE_DOCS) from error
    return dict(_flattened(value)) if isinstance(value, dict) else value


def _to_path(kind: type, value: Any) -> Path:
    if kind is not Path or not isinstance(value, str) or "\0" in value:
        raise ValueError("expected a path in quotes")
    return Path(value)


def _in_plain_words(error: msgspec.ValidationError, sections: set[str]) -> str:
    problem, _, place = str(error).replace(" | null`", "`").partition(" - at `$.")
    for term, words in _WORDS.items():
        problem = problem.replace(term, words)
    problem = re.sub(r"Object missing required field `(\w+)`", r"\1 is missing", problem)
    problem = problem[0].lower() + problem[1:]
    if table := re.match(r"(webhooks|policy\.\w+)\[([0-9]+)\]\.?(\w*)", place):
        return f"[[{table[1]}]] number {int(table[2]) + 1}{', ' if table[3] else ''}{table[3]}: {problem}"
    section, _, key = re.sub(r"\[.*|`", "", place).partition(".")
    where = f"[{section}] {key}".rstrip() if key or section in sections else section
    return f"{where + ': ' if where else ''}{problem}"
