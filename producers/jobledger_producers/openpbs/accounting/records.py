"""Groups the lines of an accounting log into records.

An account may hold newlines, and so whole lines that look like records. What gives them away is the server's own text
after the account: it fits the type and the time of the line on which the record truly began. And since no one line can
pass for a Q, an S and an E, an account is known by the time that it could do harm.
"""

import re
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from jobledger_producers.openpbs.accounting import record_text
from jobledger_producers.openpbs.accounting.record_text import ACCOUNT_OPENS, HEADER, Record, parse_lines, parse_record
from jobledger_producers.openpbs.jobs.values import Fields, number

_ANY_HEADER = re.compile(rb"(?m)^" + HEADER.pattern.encode())
_CLOSING_QUOTE = re.compile(r"""["'](?= [\w.-]+=| ?\Z)""")
_QUOTED_RESOURCE = re.compile(r"""Resource_List\.[\w.-]+=["']""")
# A busy server stamps a record later than the time in it, but not by this much.
_MAX_DELAY_SECONDS = 600
# How far back a line can belong to a record.
_REACH_BYTES = 32 * 1024
_REACH_RECORDS = 100
# How far an account that plainly has not ended can go on, in however many lines.
_MAX_ACCOUNT_LENGTH = 256 * 1024
_MAX_LONG_ACCOUNTS = 200
_MAX_REMEMBERED_BYTES = 4 * 1024 * 1024


def first_stamp(head: bytes) -> int | None:
    """The first record's stamp. None unless this is the beginning of an accounting log, or of a piece cut from one."""
    # The first line may be the rest of a very long record.
    header = _ANY_HEADER.search(head[: head.find(b"\n") + 4096])
    return record_text.stamp_of(header[1].decode()) + int(header[2]) if header else None


def split_records(
    long_accounts: dict[str, str], data: bytes, *, at_end: bool, complete: bool
) -> tuple[list[Record], int]:
    """The records that are certain, and their length. `complete` means that no more will come to close an account.

    `long_accounts` learns how records with an account of several lines begin: their first line, and the others.
    """
    lines = data.decode(errors="replace").replace("\r\n", "\n").split("\n")[:-1]
    lengths = list(map(len, data.split(b"\n")[:-1]))
    assembler = _RecordAssembler(lines, long_accounts)
    records = _with_whole_alterations(assembler.records(), lines)
    certain = len(lines)
    behind = 0
    while not at_end and certain and behind < _REACH_BYTES:
        certain -= 1
        behind += lengths[certain] + 1
    if not complete:
        certain = min(assembler.first_unclosed(), certain)
    if certain < len(lines):
        certain = next((each.line for each in reversed(records) if each.line <= certain), certain)
    return [each for each in records if each.line < certain], sum(lengths[:certain]) + certain


class _RecordAssembler:
    """Goes through lines once, and joins to its record each line that is the rest of a user's text."""

    def __init__(self, lines: list[str], long_accounts: dict[str, str]) -> None:
        self._lines = lines
        self._long_accounts = long_accounts
        self._records: list[Record] = []
        # Indices of records with an account: the latest ones, the last inconsistent one, and the first unclosed one.
        self._with_account: deque[int] = deque(maxlen=_REACH_RECORDS)
        self._last_inconsistent = -_REACH_RECORDS - 1
        self._first_open: int | None = None

    def records(self) -> list[Record]:
        taken_up_to = 0
        for index, line in enumerate(self._lines):
            if line and index >= taken_up_to:
                taken_up_to = self._take_line(index, line)
        return self._records

    def first_unclosed(self) -> int:
        """The line of the first record that later lines may yet complete."""
        records = (self._records[each] for each in self._still_open() + self._near())
        return next((each.line for each in records if each.is_unclosed), len(self._lines))

    def _take_line(self, index: int, line: str) -> int:
        """Returns the line to go on from, or 0 for the next."""
        record = parse_record(index, line)
        may_be_torn = record.ambiguous or not record.is_consistent or record.kind in record_text.OF_PHASES
        if may_be_torn and (start := self._start_after_torn_record(line)):
            self._records.append(Record(index, "", "", 0, line[:start], {}))
            record = parse_record(index, line[start:])
        if self._may_be_inside_a_record(record) and (found := self._beginning_of(record)) is not None:
            self._extend_record(found, index + 1)
            return 0
        self._records.append(record)
        if not ACCOUNT_OPENS.match(record.text):
            return 0
        latest = len(self._records) - 1
        self._with_account.append(latest)
        if not record.is_consistent:
            self._last_inconsistent = latest
        if record.is_unclosed and not self._still_open():
            self._first_open = latest
        return self._take_known_account(record)

    def _may_be_inside_a_record(self, line: Record) -> bool:
        is_after_doubt = len(self._records) - self._last_inconsistent <= _REACH_RECORDS
        has_account = 'account="' in line.text or 'account="' in line.id
        return not line.kind or (has_account and (not line.is_consistent or is_after_doubt))

    def _start_after_torn_record(self, line: str) -> int:
        """After a crash, the server goes on in the middle of a line. Before a user's text there is a quote."""
        header = HEADER.search(line, 1)
        if not header or '"' in line[: header.start()] or "'" in line[: header.start()]:
            return 0
        return 0 if self.first_unclosed() < len(self._lines) else header.start()

    def _near(self) -> list[int]:
        return [each for each in self._with_account if len(self._records) - each <= _REACH_RECORDS]

    def _still_open(self) -> list[int]:
        if (index := self._first_open) is None or not self._records[index].is_unclosed:
            return []
        length = self._line_ends[self._records[-1].line] - self._line_ends[self._records[index].line]
        return [index] if length <= _MAX_ACCOUNT_LENGTH else []

    @cached_property
    def _line_ends(self) -> list[int]:
        return list(accumulate(len(line) + 1 for line in self._lines))

    def _take_known_account(self, record: Record) -> int:
        """Takes the lines that an earlier record has shown to be this account's. Returns as `_take_line` does."""
        if (known := self._long_accounts.get(record.text)) is None:
            return 0
        end = record.line + 2 + known.count("\n")
        following = "\n".join(self._lines[record.line + 1 : end])
        if following.startswith(known):
            self._extend_record(len(self._records) - 1, end)
            return end
        if end > len(self._lines) and known.startswith(following):
            record.is_whole = record.is_consistent = False
            return end
        return 0

    def _beginning_of(self, line: Record) -> int | None:
        """The earlier record that this line is part of, if any."""
        records, near = self._records, self._near()
        if line.is_consistent:
            near = [each for each in near if not records[each].is_consistent]
        far = [] if line.is_consistent else [each for each in self._still_open() if each not in near]
        fields = record_text.fields_after_account(line.text) if near or far else {}
        if fields and (closed := self._closed_by(line, fields, near, far)) is not None:
            return closed
        if line.kind or any(records[each].is_unclosed for each in far + near):
            return None
        # A newline in a resource.
        return len(records) - 1 if records and records[-1].is_unclosed else None

    def _closed_by(self, line: Record, fields: Fields, near: list[int], far: list[int]) -> int | None:
        """The record whose account this line ends, as the fields after that end show. The surest sign comes first."""
        records = self._records
        timely = [each for each in far + near if records[each].fits(fields) and records[each].is_on_time(fields)]
        fitting = [each for each in near if records[each].fits(fields)]
        if unclosed := [each for each in timely if not records[each].is_whole]:
            return unclosed[0]
        if not line.is_consistent and (empty := [each for each in fitting if not records[each].fields]):
            return empty[0]
        if imitated := [each for each in timely if _has_false_end(records[each], line.stamp, fields)]:
            return imitated[-1]
        return None if line.kind else next(reversed(timely or fitting), None)

    def _extend_record(self, index: int, up_to_line: int) -> None:
        record = parse_lines(self._lines, self._records[index].line, up_to_line)
        self._records[index:] = [record]
        if self._first_open is not None and self._first_open > index:
            self._first_open = None
        while self._with_account and self._with_account[-1] > index:
            self._with_account.pop()
        self._remember_account(record)

    def _remember_account(self, record: Record) -> None:
        account, opening = record.fields.get("Account_Name"), ACCOUNT_OPENS.match(record.text)
        if record.ambiguous and opening and isinstance(account, str) and "\n" in account:
            first_line, _, others = f'{opening[0]}{account}" '.partition("\n")
            known = self._long_accounts
            if len(account) <= _MAX_ACCOUNT_LENGTH:
                known[first_line] = others
            while len(known) > _MAX_LONG_ACCOUNTS or sum(map(len, (*known, *known.values()))) > _MAX_REMEMBERED_BYTES:
                del known[next(iter(known))]


def _with_whole_alterations(records: list[Record], lines: list[str]) -> list[Record]:
    whole = []
    taken_up_to = 0
    for index, record in enumerate(records):
        if index < taken_up_to:
            continue
        whole.append(record)
        if record.kind == "a":
            following = records[index + 1 : index + 1 + _REACH_RECORDS]
            certain, possible = _extent_of_alteration(record.text, following)
            for doubtful in following[certain:possible]:
                doubtful.ambiguous = True
            if certain:
                taken_up_to = index + 1 + certain
                end = records[taken_up_to].line if taken_up_to < len(records) else len(lines)
                whole[-1] = parse_lines(lines, record.line, end)
    return whole


def _extent_of_alteration(text: str, following: Sequence[Record]) -> tuple[int, int]:
    """How many of the records that follow the text of an `a` record are part of it, and how many may be.

    It has no text of the server's after its values, so only a stray closing quote shows that later lines were inside
    one. They are dropped only if no other record can have written that quote; else a user could erase others' records.
    """
    certain = next((index for index, each in enumerate(following) if each.kind), len(following))
    # A value that holds a double quote is put in single ones, and can seem to have ended.
    quote = "'" if "='" in text else '"' if text.count('"') % 2 else ""
    if not quote:
        return certain, certain
    possible, has_rival = certain, False
    for count, record in enumerate(following, 1):
        has_rival |= _may_own_the_quote(record)
        if any(found[0] == quote for found in _CLOSING_QUOTE.finditer(_open_part(record, quote))):
            possible = max(possible, count)
            certain = certain if has_rival else possible
        if quote == '"' and quote in record.text:
            break
    return certain, possible


def _may_own_the_quote(record: Record) -> bool:
    return record.kind in ("a", "Q", "S", "c", "s") or (
        not record.is_consistent and bool(_QUOTED_RESOURCE.search(record.text))
    )


def _open_part(record: Record, quote: str) -> str:
    """What the server's own text does not follow, if its quotes do not pair up."""
    part = record.text.rpartition(" end=")[2] if record.kind in ("E", "R") else record.text
    return part if not record.kind or part.count(quote) % 2 else ""


def _has_false_end(record: Record, later_stamp: int, later: Fields) -> bool:
    """Whether a later line's fields are this record's, and not those that it seems to have."""
    own = record.fields
    if record.kind == "Q":
        return False
    off_by = abs((number(own, "end") or 0) - (number(later, "end") or 0))
    is_same_run = all(own.get(name) == later.get(name) for name in ("ctime", "stime", "exec_host"))
    # Two true records keep one clock, even if their times are a whole number of zones apart.
    drift = (record.stamp - (number(own, "end") or 0)) - (later_stamp - (number(later, "end") or 0))
    return is_same_run or (min(off_by, abs(drift)) > _MAX_DELAY_SECONDS and not record.is_consistent)
