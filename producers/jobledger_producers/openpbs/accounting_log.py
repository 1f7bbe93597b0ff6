"""From the lines of an accounting log to its records.

An account may hold newlines, and so whole lines that look like records. What gives them away is the server's own text
after the account: it fits the type and the time of the line on which the record truly began.
"""

import calendar
import re
from functools import lru_cache

from msgspec import Struct

from jobledger_producers.openpbs.record_text import ACCOUNT_OPENS, Text, read_after_account, read_text
from jobledger_producers.openpbs.values import Fields, number

_HEADER = re.compile(r"([01][0-9]/[0-3][0-9]/[0-9]{4} [0-2][0-9]:[0-5][0-9]):([0-6][0-9]);([A-Za-z]);([^;]{0,300});")
_ANY_HEADER = re.compile(rb"(?m)^" + _HEADER.pattern.encode())
# The field that holds the time at which a record of each type was written.
OWN_TIME = {"Q": "qtime", "S": "stime", "E": "end", "R": "end"}
# Every zone is a whole number of these from UTC.
ZONE_STEP_SECONDS = 900
_SLACK_SECONDS = 2
# How far back a line can belong to a record.
_REACH_BYTES = 64 * 1024
_REACH_RECORDS = 100


class Record(Struct, gc=False):
    # Its first line among those given. A line that belongs to no record has no kind.
    line: int
    kind: str
    id: str
    # The server's local time, counted as if it were UTC.
    stamp: int
    text: str
    content: Text | None = None

    @property
    def is_whole(self) -> bool:
        return self.content is not None and _has_shape(self.kind, self.content.fields)

    @property
    def is_sound(self) -> bool:
        return self.content is not None and self.is_whole and _is_on_time(self, self.content.fields)


def first_stamp(head: bytes) -> int | None:
    """None unless this is the beginning of an accounting log, or of a piece cut from one."""
    header = _ANY_HEADER.search(head[:4096])
    return _minute(header[1].decode()) + int(header[2]) if header else None


def split_records(data: bytes, *, at_end: bool, complete: bool) -> tuple[list[Record], int]:
    """The records that are certain, and their length. `complete` means that no more will come to close an account."""
    lines = data.split(b"\n")
    lines.pop()
    records: list[Record] = []
    # The records that a user's text may have continued on further lines.
    openers: list[int] = []
    for index, raw in enumerate(lines):
        line = raw.decode(errors="replace").removesuffix("\r")
        record = _record(index, line)
        is_plain = record.kind and 'account="' not in line
        if not is_plain and (found := _beginning_of(record, records, openers)) is not None:
            _continue(records, found, lines[records[found].line + 1 : index + 1])
            openers = [each for each in openers if each < found] + [found]
        elif line.strip():
            if (not is_plain and ACCOUNT_OPENS.match(record.text)) or record.kind == "a":
                openers = [*openers[-_REACH_RECORDS:], len(records)]
            records.append(record)
    certain = len(lines)
    if not at_end:
        behind = 0
        while certain and behind < _REACH_BYTES:
            certain -= 1
            behind += len(lines[certain]) + 1
        certain = max((each.line for each in records if each.line <= certain), default=certain)
    elif not complete:
        recent = (records[each] for each in openers if len(records) - each <= _REACH_RECORDS)
        certain = next((each.line for each in recent if _is_unclosed(each)), certain)
    return [each for each in records if each.line < certain], sum(map(len, lines[:certain])) + certain


def _record(index: int, line: str) -> Record:
    if not (header := _HEADER.match(line)):
        return Record(index, "", "", 0, line)
    minute, second, kind, job_id = header.groups()
    text = line[header.end() :]
    content = read_text(text) if kind in OWN_TIME else None
    return Record(index, kind, job_id, _minute(minute) + int(second), text, content)


def _beginning_of(line: Record, records: list[Record], openers: list[int]) -> int | None:
    """The earlier record that this line is part of, if any."""
    near = [each for each in openers if len(records) - each <= _REACH_RECORDS]
    broken = [each for each in near if records[each].kind != "a" and not records[each].is_sound]
    if line.kind and not broken and line.is_sound:
        return None
    if rest := read_after_account(line.text):
        fields = rest[1].fields
        shaped = [each for each in near if _has_shape(records[each].kind, fields)]
        timely = [each for each in shaped if _is_on_time(records[each], fields)]
        found = [each for each in timely if each in broken][:1]
        if not found and not line.is_sound:
            found = [each for each in timely if _is_same_run(records[each], fields)][-1:]
            found = found or [each for each in shaped if not records[each].is_whole][:1]
        if not found and not line.kind:
            found = (timely or shaped)[-1:]
        if found:
            return found[0]
    if line.kind or any(_is_unclosed(records[each]) for each in near):
        return None
    if records and records[-1].kind in OWN_TIME and not records[-1].is_whole:
        # A newline in a resource.
        return len(records) - 1
    altered = [each for each in near[-1:] if records[each].kind == "a" and "Account_Name=" in records[each].text]
    return altered[0] if altered and line.text.strip() else None


def _continue(records: list[Record], index: int, lines: list[bytes]) -> None:
    record = records[index]
    imitates = any(each.kind for each in records[index + 1 :]) or any(map(_ANY_HEADER.match, lines))
    del records[index + 1 :]
    more = (line.decode(errors="replace").removesuffix("\r") for line in lines)
    record.text = "\n".join((record.text.partition("\n")[0], *more))
    if record.kind in OWN_TIME:
        content = read_text(record.text)
        record.content = content and Text(content.fields, content.ambiguous or imitates)


def _is_unclosed(record: Record) -> bool:
    return record.kind in OWN_TIME and not record.is_whole


def _has_shape(kind: str, fields: Fields) -> bool:
    if kind not in OWN_TIME or "ctime" not in fields:
        return False
    return "end" in fields if kind in "ER" else "end" not in fields and ("stime" in fields) == (kind == "S")


def _is_on_time(record: Record, fields: Fields) -> bool:
    written = number(fields, OWN_TIME[record.kind])
    return written is not None and (record.stamp - written + _SLACK_SECONDS) % ZONE_STEP_SECONDS <= 2 * _SLACK_SECONDS


def _is_same_run(record: Record, fields: Fields) -> bool:
    own = record.content.fields if record.content else {}
    return all(own.get(name) == fields.get(name) for name in ("ctime", "stime", "exec_host"))


@lru_cache(maxsize=256)
def _minute(text: str) -> int:
    month, day, year, hour, minute = map(int, re.split("[/ :]", text))
    return calendar.timegm((max(year, 1), min(max(month, 1), 12), day, hour, minute, 0))
