"""Types a job's fields, under the names that qstat gives them: durations in seconds, sizes in bytes."""

import re

Value = int | str
Fields = dict[str, Value]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DURATION = re.compile(r"(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{1,2})(?:\.[0-9]*)?")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([kmgtp]?)([bw]?)", re.IGNORECASE)
_TIMES = ("ctime", "qtime", "etime", "stime", "obittime", "end")
_NUMBERS = frozenset((*_TIMES, "Exit_status", "run_count", "session_id", "job_state", "substate", "array_index"))
_DURATIONS = ("walltime", "cput", "_time")
# A large job's list of hosts is long, and all of it is charged.
_HOST_LISTS = ("exec_host", "exec_vnode", "exec_gpus")
_BYTES_IN_A_WORD = 8
_MAX_TEXT_LENGTH = 200_000


def typed_value(name: str, text: str) -> Value:
    """The value of the field with that name. What does not look like its type stays text."""
    if name in _HOST_LISTS:
        return text
    if name.endswith(_DURATIONS) and (parts := _DURATION.fullmatch(text)):
        return int(parts[1] or 0) * 3600 + int(parts[2]) * 60 + int(parts[3])
    is_resource = "." in name
    if is_resource and name.endswith("mem") and (size := size_in_bytes(text)) is not None:
        return size
    if (is_resource or name in _NUMBERS) and _INTEGER.fullmatch(text):
        return int(text)
    return text[:_MAX_TEXT_LENGTH]


def size_in_bytes(text: str) -> int | None:
    if not (parts := _SIZE.fullmatch(text)):
        return None
    unit = 1024 ** " kmgtp".index(parts[2].lower() or " ") * (_BYTES_IN_A_WORD if parts[3] in ("w", "W") else 1)
    size = int(float(parts[1]) * unit)
    return size if size < 2**60 else None


def number(fields: Fields, name: str) -> int | None:
    value = fields.get(name)
    return value if type(value) is int else None


def text_of(fields: Fields, name: str) -> str:
    value = fields.get(name)
    return value if type(value) is str else ""
