"""From the lines of an accounting log to its records.

An account may hold newlines, and so whole lines that look like records. What gives them away is the server's own text
after the account: it fits the type and the time of the line on which the record truly began. And since no one line can
pass for a Q, an S and an E, an account is known by the time that it could do harm.
"""

import calendar
import re
from bisect import bisect_left
from collections import deque
from functools import cached_property, lru_cache
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct

from jobledger_producers.openpbs.accounting.alterations import extent
from jobledger_producers.openpbs.accounting.record_text import (
    ACCOUNT_OPENS,
    read_after_account,
    read_closed_phase,
    read_text,
    read_usual_text,
)
from jobledger_producers.openpbs.jobs.values import Fields, Value, number

_HEADER = re.compile(r"([01][0-9]/[0-3][0-9]/[0-9]{4} [0-2][0-9]:[0-5][0-9]):([0-6][0-9]);([A-Za-z]);([^;]{0,300});")
_ANY_HEADER = re.compile(rb"(?m)^" + _HEADER.pattern.encode())
# The field that holds the time at which a record of each type was written.
OWN_TIME = {"Q": "qtime", "S": "stime", "E": "end", "R": "end"}
# Records of a run whose nodes change. They have the fields of an S, and no time of their own.
OPENS_PHASE, CLOSES_PHASE = ("c", "s"), ("u", "e")
OF_PHASES = (*OPENS_PHASE, *CLOSES_PHASE)
_WITH_FIELDS = frozenset((*OWN_TIME, *OF_PHASES))
# Every zone is a whole number of these from UTC.
ZONE_STEP_SECONDS = 900
_SLACK_SECONDS = 2
# A busy server stamps a record later than the time in it, but not by this much.
_MAX_DELAY_SECONDS = 600
# How far back a line can belong to a record.
_REACH_BYTES = 32 * 1024
_REACH_RECORDS = 100
# How far an account that plainly has not ended can go on, in however many lines.
_LONGEST_ACCOUNT = 256 * 1024
_MAX_LONG_ACCOUNTS = 200
_MAX_REMEMBERED_BYTES = 4 * 1024 * 1024


class Record(Struct, gc=False):
    # Its first line among those given. A line that belongs to no record has no kind.
    line: int
    kind: str
    id: str
    # The server's local time, counted as if it were UTC.
    stamp: int
    text: str
    fields: Fields
    ambiguous: bool = False
    # Whether it has the fields of its type; and whether their time is that of its stamp too.
    is_whole: bool = False
    is_sound: bool = False


def first_stamp(head: bytes) -> int | None:
    """None unless this is the beginning of an accounting log, or of a piece cut from one."""
    # The first line may be the rest of a very long record.
    header = _ANY_HEADER.search(head[: head.find(b"\n") + 4096])
    return _minute(header[1].decode()) + int(header[2]) if header else None


def split_records(
    long_accounts: dict[str, str], data: bytes, *, at_end: bool, complete: bool
) -> tuple[list[Record], int]:
    """The records that are certain, and their length. `complete` means that no more will come to close an account.

    `long_accounts` learns how records with an account of several lines begin: their first line, and the others.
    """
    text = data.decode(errors="replace")
    text = text.replace("\r\n", "\n") if "\r" in text else text
    lines = text.split("\n")[:-1]
    lengths = list(map(len, lines if len(text) == len(data) else data.split(b"\n")[:-1]))
    reading = _Reading(lines, long_accounts)
    records, certain = _with_whole_alterations(reading.records(), lines), len(lines)
    if not at_end:
        behind = 0
        while certain and behind < _REACH_BYTES:
            certain -= 1
            behind += lengths[certain] + 1
    if not complete:
        certain = min(reading.first_unclosed(), certain)
    if certain < len(lines):
        certain = next((each.line for each in reversed(records) if each.line <= certain), certain)
    return records[: bisect_left(records, certain, key=attrgetter("line"))], sum(lengths[:certain]) + certain


class _Reading:
    def __init__(self, lines: list[str], long_accounts: dict[str, str]) -> None:
        self._lines = lines
        self._long_accounts = long_accounts
        self._records: list[Record] = []
        # Where the records are that a user's text may have continued on further lines, and the last unsound one.
        self._openers: deque[int] = deque(maxlen=_REACH_RECORDS)
        self._doubted = -_REACH_RECORDS - 1
        self._first_open: int | None = None

    def records(self) -> list[Record]:
        records, taken_up_to = self._records, 0
        for index, line in enumerate(self._lines):
            if index < taken_up_to or not line:
                continue
            record = _record(index, line)
            may_be_torn = record.ambiguous or not record.is_sound or record.kind in OF_PHASES
            if may_be_torn and (glued := self._glued_at(line)):
                records.append(Record(index, "", "", 0, line[:glued], {}))
                record = _record(index, line := line[glued:])
            has_account = 'account="' in line
            may_continue = not record.kind or (
                has_account and (not record.is_sound or len(records) - self._doubted <= _REACH_RECORDS)
            )
            if may_continue and (found := self._beginning_of(record)) is not None:
                self._continue(found, index + 1)
                continue
            records.append(record)
            if has_account and ACCOUNT_OPENS.match(record.text):
                self._openers.append(len(records) - 1)
                if not record.is_sound:
                    self._doubted = len(records) - 1
                    if _is_unclosed(record) and not self._still_open():
                        self._first_open = self._doubted
                if self._long_accounts and record.text in self._long_accounts:
                    taken_up_to = self._take_known_account(record)
        return records

    def first_unclosed(self) -> int:
        records = (self._records[each] for each in self._still_open() + self._near())
        return next((each.line for each in records if _is_unclosed(each)), len(self._lines))

    def _glued_at(self, line: str) -> int:
        """After a crash, the server goes on in the middle of a line. Before a user's text there is a quote."""
        header = _HEADER.search(line, 1)
        if not header or '"' in line[: header.start()] or "'" in line[: header.start()]:
            return 0
        return 0 if self.first_unclosed() < len(self._lines) else header.start()

    def _near(self) -> list[int]:
        return [each for each in self._openers if len(self._records) - each <= _REACH_RECORDS]

    def _still_open(self) -> list[int]:
        if (index := self._first_open) is None or not _is_unclosed(record := self._records[index]):
            return []
        length = self._line_ends[self._records[-1].line] - self._line_ends[record.line]
        return [index] if length <= _LONGEST_ACCOUNT else []

    @cached_property
    def _line_ends(self) -> list[int]:
        return list(accumulate(len(line) + 1 for line in self._lines))

    def _take_known_account(self, record: Record) -> int:
        known = self._long_accounts[record.text]
        end = record.line + 2 + known.count("\n")
        following = "\n".join(self._lines[record.line + 1 : end])
        if following.startswith(known):
            self._continue(len(self._records) - 1, end)
            return end
        if end > len(self._lines) and known.startswith(following):
            record.is_whole = record.is_sound = False
            return end
        return 0

    def _beginning_of(self, line: Record) -> int | None:
        """The earlier record that this line is part of, if any."""
        records, near = self._records, self._near()
        if line.is_sound:
            near = [each for each in near if not records[each].is_sound]
        far = [] if line.is_sound else [each for each in self._still_open() if each not in near]
        if (near or far) and (rest := read_after_account(line.text)):
            closed = self._closed_by(line, rest[1].fields, near, far)
            if closed is not None:
                return closed
        if line.kind or any(_is_unclosed(records[each]) for each in far + near):
            return None
        # A newline in a resource.
        return len(records) - 1 if records and _is_unclosed(records[-1]) else None

    def _closed_by(self, line: Record, fields: Fields, near: list[int], far: list[int]) -> int | None:
        """The record whose account this line ends, given the fields that follow that end."""
        records = self._records
        shaped, far_shaped = ([each for each in some if _has_shape(records[each].kind, fields)] for some in (near, far))
        timely = [
            each
            for each in far_shaped + shaped
            if _is_on_time(records[each].stamp, fields.get(OWN_TIME.get(records[each].kind, "")))
        ]
        found = [each for each in timely if not records[each].is_whole][:1]
        if not found and not line.is_sound:
            found = [each for each in shaped if not records[each].fields][:1]
        found = found or [each for each in timely if _has_false_end(records[each], line.stamp, fields)][-1:]
        if not found and not line.kind:
            found = (timely or shaped)[-1:]
        return found[0] if found else None

    def _continue(self, index: int, up_to_line: int) -> None:
        record = _joined(self._lines, self._records[index].line, up_to_line)
        self._records[index:] = [record]
        if self._first_open is not None and self._first_open > index:
            self._first_open = None
        while self._openers and self._openers[-1] > index:
            self._openers.pop()
        account, opening = record.fields.get("Account_Name"), ACCOUNT_OPENS.match(record.text)
        if record.ambiguous and opening and isinstance(account, str) and "\n" in account:
            first_line, _, others = f'{opening[0]}{account}" '.partition("\n")
            known = self._long_accounts
            if len(account) <= _LONGEST_ACCOUNT:
                known[first_line] = others
            while len(known) > _MAX_LONG_ACCOUNTS or sum(map(len, (*known, *known.values()))) > _MAX_REMEMBERED_BYTES:
                del known[next(iter(known))]


def _with_whole_alterations(records: list[Record], lines: list[str]) -> list[Record]:
    if "a" not in map(attrgetter("kind"), records):
        return records
    whole, taken_up_to = [], 0
    for index, record in enumerate(records):
        if index < taken_up_to:
            continue
        whole.append(record)
        if record.kind == "a":
            following = records[index + 1 : index + 1 + _REACH_RECORDS]
            certain, possible = extent(record.text, following)
            for doubtful in following[certain:possible]:
                doubtful.ambiguous = True
            if certain:
                taken_up_to = index + 1 + certain
                end = records[taken_up_to].line if taken_up_to < len(records) else len(lines)
                whole[-1] = _joined(lines, record.line, end)
    return whole


def _joined(lines: list[str], first: int, end: int) -> Record:
    record = _record(first, "\n".join(lines[first:end]))
    record.ambiguous |= any(map(_HEADER.match, lines[first + 1 : end]))
    return record


def _record(index: int, line: str) -> Record:
    if not (header := _HEADER.match(line)):
        return Record(index, "", "", 0, line, {})
    minute, second, kind, job_id = header.groups()
    text, stamp = line[header.end() :], _minute(minute) + int(second)
    if kind not in _WITH_FIELDS:
        return Record(index, kind, job_id, stamp, text, {})
    fields, ambiguous = read_usual_text(text), False
    if fields is None:
        read = read_closed_phase(text) if kind in CLOSES_PHASE else read_text(text)
        fields, ambiguous = (read.fields, read.ambiguous) if read else ({}, False)
    is_whole = _has_shape(kind, fields)
    is_sound = is_whole and (kind in OF_PHASES or _is_on_time(stamp, fields.get(OWN_TIME[kind])))
    return Record(index, kind, job_id, stamp, text, fields, ambiguous, is_whole, is_sound)


def _is_unclosed(record: Record) -> bool:
    return record.kind in _WITH_FIELDS and not record.is_whole


def _has_shape(kind: str, fields: Fields) -> bool:
    if kind not in _WITH_FIELDS or "ctime" not in fields:
        return False
    return "end" in fields if kind in "ER" else "end" not in fields and ("stime" in fields) == (kind != "Q")


def _is_on_time(stamp: int, written: Value | None) -> bool:
    return type(written) is int and (stamp - written + _SLACK_SECONDS) % ZONE_STEP_SECONDS <= 2 * _SLACK_SECONDS


def _has_false_end(record: Record, later_stamp: int, later: Fields) -> bool:
    """Whether a later line's fields are this record's, and not those that it seems to have."""
    own = record.fields
    if record.kind == "Q":
        return False
    off_by = abs((number(own, "end") or 0) - (number(later, "end") or 0))
    is_same_run = all(own.get(name) == later.get(name) for name in ("ctime", "stime", "exec_host"))
    # Two true records keep one clock, even if their times are a whole number of zones apart.
    drift = (record.stamp - (number(own, "end") or 0)) - (later_stamp - (number(later, "end") or 0))
    return is_same_run or (min(off_by, abs(drift)) > _MAX_DELAY_SECONDS and not record.is_sound)


@lru_cache(maxsize=256)
def _minute(text: str) -> int:
    month, day, year, hour, minute = map(int, re.split("[/ :]", text))
    return calendar.timegm((max(year, 1), min(max(month, 1), 12), day, hour, minute, 0))
