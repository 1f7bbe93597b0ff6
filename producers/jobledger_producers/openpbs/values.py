"""A job's fields under the names that qstat gives them, typed: durations in seconds, sizes in bytes."""

import re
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
_BYTES_IN_A_WORD = 8
_LONGEST_TEXT = 200_000


def typed(name: str, text: str) -> Value:
    """What does not look like its type stays text."""
    if name.endswith(_DURATIONS) and (parts := _DURATION.fullmatch(text)):
        return int(parts[1] or 0) * 3600 + int(parts[2]) * 60 + int(parts[3])
    if name.endswith("mem") and "." in name and (size := size_in_bytes(text)) is not None:
        return size
    if (name in _NUMBERS or "." in name) and _INTEGER.fullmatch(text):
        return int(text)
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
    return value if isinstance(value, int) else None


def words(fields: Fields, name: str) -> str | None:
    value = fields.get(name)
    return value if value and isinstance(value, str) else None
