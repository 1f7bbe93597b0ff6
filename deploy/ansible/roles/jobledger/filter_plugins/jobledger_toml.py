"""The filter `jobledger_toml`: Ansible itself cannot write TOML."""

import json
from collections.abc import Callable, Mapping


def to_toml(settings: Mapping[str, object]) -> str:
    sections = {name: keys for name, keys in settings.items() if isinstance(keys, Mapping)}
    lines = _pairs({key: value for key, value in settings.items() if key not in sections})
    for name, keys in sections.items():
        lines += ["", f"[{_key(name)}]", *_pairs(keys)]
    return "".join(f"{line}\n" for line in lines)


def _pairs(table: Mapping[str, object]) -> list[str]:
    """Null leaves a key out, so that a service can undo a shared setting."""
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items() if value is not None]


def _key(key: object) -> str:
    text = str(key)
    return text if text.isascii() and text.isidentifier() else _value(text)


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_pairs(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, int | float):
        return json.dumps(value)
    # Dates and values from a vault become text too.
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")


class FilterModule:
    def filters(self) -> dict[str, Callable[[Mapping[str, object]], str]]:
        return {"jobledger_toml": to_toml}
