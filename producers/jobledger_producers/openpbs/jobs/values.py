"""A job's fields under the names that qstat gives them, typed: durations in seconds, sizes in bytes."""

import re
from collections.abc import Callable
from functools import lru_cache

Value = int | str
Fields = dict[str, Value]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DURATION = re.compile(r"(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{1,2})(?:\.[0-9]*)?")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([kmgtp]?)([bw]?)", re.IGNORECASE)
_NUMBERS = frozenset(
    ("ctime", "qtime", "etime", "stime", "obittime", "end", "Exit_status", "run_count", "session_id")
) | {"job_state", "substate", "array_index"}
_DURATIONS = ("walltime", "cput", "_time")
# A large job's list of hosts is long, and all of it is charged.
_PLACES = ("exec_host", "exec_vnode", "exec_gpus")
_BYTES_IN_A_WORD = 8
_LONGEST_TEXT = 200_000


def typing_of(name: str) -> Callable[[str], Value]:
    """From that field's text to its value. What does not look like its type stays text."""
    if name in _PLACES:
        return str
    otherwise = _integer if name in _NUMBERS or "." in name else _text
    if name.endswith(_DURATIONS):
        return lambda text: _seconds(parts) if (parts := _DURATION.fullmatch(text)) else otherwise(text)
    if name.endswith("mem") and "." in name:
        return lambda text: otherwise(text) if (size := size_in_bytes(text)) is None else size
    return otherwise


def _seconds(parts: re.Match[str]) -> int:
    return int(parts[1] or 0) * 3600 + int(parts[2]) * 60 + int(parts[3])


def _integer(text: str) -> Value:
    return int(text) if _INTEGER.fullmatch(text) else text[:_LONGEST_TEXT]


def _text(text: str) -> str:
    return text[:_LONGEST_TEXT]


@lru_cache(maxsize=4096)
def size_in_bytes(text: str) -> int | None:
    if not (parts := _SIZE.fullmatch(text)):
        return None
    unit = 1024 ** " kmgtp".index(parts[2].lower() or " ") * (_BYTES_IN_A_WORD if parts[3] in ("w", "W") else 1)
    size = int(float(parts[1]) * unit)
    return size if size < 2**60 else None


def number(fields: Fields, name: str) -> int | None:
    value = fields.get(name)
    return value if type(value) is int else None


def words(fields: Fields, name: str) -> str | None:
    value = fields.get(name)
    return value if value and type(value) is str else None
