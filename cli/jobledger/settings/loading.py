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

_log = logging.getLogger(__name__)

_PREFIX = "JOBLEDGER_"
_SEE_THE_DOCS = "See docs/reference/settings.md."
_WORDS = {
    "`str | array`": "text in quotes or a list",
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
    _prepare(shape, values, path, place=str(path))
    overridden = _override(shape, values, environment)
    try:
        return msgspec.convert(values, shape, strict=False, dec_hook=_to_path)
    except msgspec.ValidationError as error:
        origin = " and ".join(filter(None, (str(path or ""), ", ".join(overridden))))
        sections = {section for section, _, _ in _keys(shape) if section}
        raise SettingsError(f"Wrong setting in {origin}: {_in_plain_words(error, sections)}", _SEE_THE_DOCS) from error


def _prepare(root: type[Struct], values: dict[str, Any], file: Path | None, place: str, section: str = "") -> None:
    """Refuses the unknown keys among the values of the root or of one of its sections, and normalises the others."""
    types = _field_types(root)
    if section:
        types = _field_types(_structs_in(types[section])[0])
    for key, value in values.items():
        if key not in types:
            raise SettingsError(f"Unknown setting {_spelt(section, key)} in {place}", _suggest(root, key, types))
        if not (structs := _structs_in(types[key])):
            values[key] = _normalised(key, value, types[key], file)
        elif get_origin(types[key]) is tuple:
            _prepare_tables(structs[0], f"{section}.{key}".lstrip("."), value, file)
        elif isinstance(value, dict):
            _prepare(root, value, file, place, section=key)


def _prepare_tables(shape: type[Struct], name: str, tables: object, file: Path | None) -> None:
    if isinstance(tables, dict):
        raise SettingsError(f"[{name}] in {file} has single brackets", f"Write [[{name}]] above each of them.")
    for table in tables if isinstance(tables, list) else ():
        if isinstance(table, dict):
            _prepare(shape, table, file, place=f"[[{name}]] of {file}")


def parse_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        cause = f"Cannot read the settings file {path}: {error.strerror}"
        raise SettingsError(cause, "Check the path and its permissions.") from error
    except UnicodeError as error:
        raise SettingsError(f"The settings file {path} is not UTF-8 text", "Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        cause = f"The settings file {path} is not valid TOML: {error}"
        raise SettingsError(cause, "Correct that line; text needs straight quotes.") from error


def _structs_in(annotation: Any) -> list[type[Struct]]:
    """The Struct of a section, which may be optional, or of a tuple of tables. A plain key has none."""
    return [each for each in (annotation, *get_args(annotation)) if isinstance(each, type) and issubclass(each, Struct)]


def _keys(shape: type[Struct]) -> Iterator[tuple[str, str, Any]]:
    """The section, name and type of every key. Above the first section, the section is empty."""
    for name, annotation in _field_types(shape).items():
        if (structs := _structs_in(annotation)) and get_origin(annotation) is not tuple:
            yield from ((name, key, inner) for key, inner in _field_types(structs[0]).items())
        else:
            yield "", name, annotation


def _field_types(shape: type[Struct]) -> dict[str, Any]:
    """The type of each field, without the `Annotated` that holds its description."""
    hints = get_type_hints(shape)
    return {name: hints[name] for name in shape.__struct_fields__}


def _spelt(section: str, key: str) -> str:
    return f"[{section}] {key}" if section else key


def _suggest(root: type[Struct], key: str, neighbours: Mapping[str, Any]) -> str:
    if near := difflib.get_close_matches(key.lower(), neighbours, 1):
        return f"Did you mean {near[0]}?"
    sections = {name: section for section, name, _ in _keys(root)}
    if near := difflib.get_close_matches(key.lower(), sections, 1, 0.8):
        section = sections[near[0]]
        return f"Did you mean {_spelt(section, near[0])}{'' if section else ', above the first section'}?"
    return f"The known ones there are {', '.join(neighbours)}."


def _normalised(key: str, value: Any, annotation: Any, file: Path | None) -> Any:
    """The value with its paths made absolute, and with a table's dotted keys joined."""
    if Path in (annotation, *get_args(annotation)) and isinstance(value, str):
        return _beside(file, value)
    if Path in get_args(annotation) and isinstance(value, list):
        return [_beside(file, member) for member in value]
    if key == "command" and isinstance(value, list) and value and "/" in str(value[0]):
        return [_beside(file, value[0]), *value[1:]]
    if get_origin(annotation) is dict and isinstance(value, dict):
        return {name: _beside(file, each) if _is_path(key, name, each) else each for name, each in _flattened(value)}
    return value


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
    """Sets the values that the environment gives, and returns the names of those variables."""
    known = {}
    for section, key, annotation in _keys(shape):
        known[_PREFIX + f"{section}_{key}".lstrip("_").upper()] = section, key, annotation
    used = []
    for variable, text in sorted(environment.items()):
        if variable in known and text:
            section, key, annotation = known[variable]
            table = values.setdefault(section, {}) if section else values
            # A section that is no table is reported when the whole is checked.
            if isinstance(table, dict):
                # Either form of a secret replaces the other.
                table.pop(key.removesuffix("_file") if key.endswith("_file") else f"{key}_file", None)
                table[key] = _from_text(variable, text, annotation)
            used.append(variable)
        elif variable not in known and variable.startswith(_PREFIX):
            # Not an error: Kubernetes makes up such names from those of services.
            for near in difflib.get_close_matches(variable, known, 1, 0.9):
                _log.warning("%s is no setting, and is ignored. Did you mean %s?", variable, near)
    return used


def _from_text(variable: str, text: str, annotation: Any) -> Any:
    is_bracketed = text.lstrip().startswith(("[", "{"))
    if get_origin(annotation) in (tuple, dict):
        if not is_bracketed:
            return [member.strip() for member in text.split(",")]
    elif not (is_bracketed and any(get_origin(each) is tuple for each in get_args(annotation))):
        return text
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
