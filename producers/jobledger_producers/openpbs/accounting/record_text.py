"""Parses the text of one accounting record.

Nothing there is escaped, and users choose their account and some resources. But the server writes the owner before
all of those, and the usage after them, so each is read from its own end.
"""

import calendar
import re
from functools import lru_cache

from msgspec import Struct

from jobledger_producers.openpbs.jobs.values import Fields, Value, number, typed_value

HEADER = re.compile(r"([01][0-9]/[0-3][0-9]/[0-9]{4} [0-2][0-9]:[0-5][0-9]):([0-6][0-9]);([A-Za-z]);([^;]{0,300});")
# The field that holds the time at which a record of each type was written.
OWN_TIME = {"Q": "qtime", "S": "stime", "E": "end", "R": "end"}
# Records of a run whose nodes change. They have the fields of an S, and no time of their own.
OPENS_PHASE, CLOSES_PHASE = ("c", "s"), ("u", "e")
OF_PHASES = (*OPENS_PHASE, *CLOSES_PHASE)
_WITH_FIELDS = frozenset((*OWN_TIME, *OF_PHASES))
# Every zone is a whole number of these from UTC.
ZONE_STEP_SECONDS = 900
_SLACK_SECONDS = 2
ACCOUNT_OPENS = re.compile(r'(?:gridname="[^"]*" )?user=([^ ]*) (?:group=([^ ]*) )?account="')
_BEFORE_NAME = r'(?:project=(?:"[^"]*"|[^ ]*) )?(?:accounting_id="[^"]*" )?jobname=[^ ]* '
_ACCOUNT_CLOSES = re.compile(rf'" (?={_BEFORE_NAME}queue=[^ ]+ (?:resv\w+=[^ ]+ )*ctime=[0-9])')
_ACCOUNT_MAY_CLOSE = re.compile(rf'" (?={_BEFORE_NAME})')
_PAIR = re.compile(r"""(?<![^ ])([\w.-]{1,200})=(?:"([^"]* [^"]*)"|'(.{0,4096}?)'|([^ ]*))(?= |\Z)""", re.DOTALL)
# How nearly every record begins.
_USUAL_OPENING = re.compile(
    r'user=(?P<euser>[^ ]*+) group=(?P<egroup>[^ ]*+) (?>account="(?P<Account_Name>[^"]*+)" )?+'
    r"project=(?P<project>[^ ]*+) jobname=(?P<Job_Name>[^ ]*+) queue=(?P<queue>[^ ]++) "
    r"ctime=(?P<ctime>[1-9][0-9]{9}) qtime=(?P<qtime>[1-9][0-9]{9}) etime=(?P<etime>[1-9][0-9]{9}|0) "
    r"(?>start=(?P<stime>[1-9][0-9]{9}) exec_host=(?P<exec_host>[^ ]*+) exec_vnode=(?P<exec_vnode>[^ ]*+) )?+"
)
# Torque writes its newer form of a request as it was typed, spaces and all.
_TASKS = re.compile(r"(?<= Resource_Request_2\.0)=(-L tasks=[^ ]*+(?> ++-L tasks=[^ ]*+)*+)")
_MAX_CACHED_LENGTH = 2000
_MAX_WORDS = 20_000
_RESOURCES = ("Resource_List.", "resource_assigned.")
# Some servers end an S record with it.
_AMONG_RESOURCES = (*_RESOURCES, "eligible_time")
_AS_IN_QSTAT = {
    "user": "euser",
    "group": "egroup",
    "account": "Account_Name",
    "jobname": "Job_Name",
    "owner": "Job_Owner",
    "start": "stime",
    "session": "session_id",
}
# The fields in a text, and whether it is ambiguous.
_Parsed = tuple[Fields, bool]


class Record(Struct):
    """One record of the log. A line that belongs to no record is given as one with no kind."""

    # The index of its first line, among those that were read together.
    line: int
    kind: str
    id: str
    # The server's local time, counted as if it were UTC.
    stamp: int
    text: str
    fields: Fields
    # Whether the same text could have been written for other values.
    ambiguous: bool = False
    # Whether it has the fields of its kind; and whether their time is that of its stamp too.
    is_whole: bool = False
    is_consistent: bool = False

    @property
    def is_unclosed(self) -> bool:
        return self.kind in _WITH_FIELDS and not self.is_whole

    def fits(self, fields: Fields) -> bool:
        """Whether these are the fields of a record of this kind."""
        if self.kind not in _WITH_FIELDS or "ctime" not in fields:
            return False
        if self.kind in "ER":
            return "end" in fields
        return "end" not in fields and ("stime" in fields) == (self.kind != "Q")

    def is_on_time(self, fields: Fields) -> bool:
        """Whether the time in these fields is that of the stamp, in some time zone."""
        time = number(fields, OWN_TIME.get(self.kind, ""))
        return time is not None and (self.stamp - time + _SLACK_SECONDS) % ZONE_STEP_SECONDS <= 2 * _SLACK_SECONDS


def parse_record(index: int, line: str) -> Record:
    if not (header := HEADER.match(line)):
        return Record(index, "", "", 0, line, {})
    minute, second, kind, job_id = header.groups()
    record = Record(index, kind, job_id, stamp_of(minute) + int(second), line[header.end() :], {})
    if kind in _WITH_FIELDS:
        read = _read_closed_phase if kind in CLOSES_PHASE else read_text
        record.fields, record.ambiguous = read_usual_text(record.text) or read(record.text)
        record.is_whole = record.fits(record.fields)
        record.is_consistent = record.is_whole and (kind in OF_PHASES or record.is_on_time(record.fields))
    return record


def parse_lines(lines: list[str], first: int, end: int) -> Record:
    """Parses these lines as one record, which is ambiguous if a later one looks like a record of its own."""
    record = parse_record(first, "\n".join(lines[first:end]))
    record.ambiguous |= any(map(HEADER.match, lines[first + 1 : end]))
    return record


@lru_cache(maxsize=256)
def stamp_of(minute_text: str) -> int:
    month, day, year, hour, minute = map(int, re.split("[/ :]", minute_text))
    return calendar.timegm((max(year, 1), min(max(month, 1), 12), day, hour, minute, 0))


def read_usual_text(text: str) -> _Parsed | None:
    """A fast path for `read_text`. None unless the text is usual and leaves no doubt."""
    if len(text) > _MAX_CACHED_LENGTH or "'" in text or not (opening := _USUAL_OPENING.match(text)):
        return None
    fields: Fields = {name: value for name, value in opening.groupdict().items() if value is not None}
    for name in ("ctime", "qtime", "etime", "stime"):
        if name in fields:
            fields[name] = int(fields[name])
    if text.count('"') != (2 if "Account_Name" in fields else 0):
        return None
    pairs = _plain_pairs(text[opening.end() :])
    count = len(fields) + len(pairs)
    fields.update(pairs)
    return (fields, False) if len(fields) == count else None


def read_text(text: str) -> _Parsed:
    """A text whose account has no end has no fields."""
    if not (opening := ACCOUNT_OPENS.match(text)):
        return _read_pairs(text)
    if not (ends := _ends_of_account(text, opening.end())):
        return {}, False
    account = text[opening.end() : ends[-1].start()]
    head: Fields = {"euser": opening[1], "egroup": opening[2] or "", "Account_Name": account}
    rest, ambiguous = _read_pairs(text[ends[-1].end() :])
    return head | rest | head, ambiguous or len(ends) > 1


def _read_closed_phase(text: str) -> _Parsed:
    """Reads a `u` or an `e`, which have usage like an E, but no end."""
    described, session, used = text.rpartition(" session=")
    if not session:
        return read_text(text)
    fields, ambiguous = read_text(described)
    return fields and fields | _read_pairs(session + used)[0], ambiguous


def fields_after_account(text: str) -> Fields:
    """The fields that follow the end of an account, if the text has one."""
    ends = _ends_of_account(text, 0)
    return _read_pairs(text[ends[-1].end() :])[0] if ends else {}


def _ends_of_account(text: str, start: int) -> list[re.Match[str]]:
    """An account can imitate its own end, but only before the true one, which is thus the last."""
    return list(_ACCOUNT_CLOSES.finditer(text, start)) or list(_ACCOUNT_MAY_CLOSE.finditer(text, start))


def read_changes(text: str) -> Fields:
    """Reads from an `a` record all that a job is known by and its owner can alter."""
    pairs = ((name, "" if value == "UNSET" else value) for name, value in _quoted_pairs(text))
    return {name: value for name, value in pairs if name in ("Account_Name", "project", "Job_Name")}


def _read_pairs(text: str) -> _Parsed:
    if len(text) > _MAX_WORDS and text.count(" ") > _MAX_WORDS:
        # The owner comes first and the usage last.
        ends = text.split(" ", _MAX_WORDS // 4)[:-1] + text.rsplit(" ", _MAX_WORDS // 4)[1:]
        return _read_pairs(" ".join(ends))[0], True
    if "=-L tasks=" in text:
        text = _TASKS.sub(lambda found: "=" + "+".join(found[1].split()[1::2]), text)
    if '"' in text or "'" in text:
        pairs, imitated = _pairs_without_imitations(text)
    else:
        pairs, imitated = _plain_pairs(text), False
    fields = dict(pairs)
    if len(fields) < len(pairs):
        # The first of two values counts.
        return fields | dict(reversed(pairs)), len(set(pairs)) > len(fields)
    return fields, imitated


def _pairs_without_imitations(text: str) -> tuple[list[tuple[str, Value]], bool]:
    """The pairs, and whether any were left out. Any other field among the resources has come from inside one."""
    described, session, used = text, "", ""
    if " end=" in text:
        described, session, used = text.rpartition(" session=")
        if not session:
            return _quoted_pairs(text), False
    pairs = _quoted_pairs(described)
    first = next((index for index, (name, _) in enumerate(pairs) if name.startswith(_RESOURCES)), len(pairs))
    kept = pairs[:first] + [pair for pair in pairs[first:] if pair[0].startswith(_AMONG_RESOURCES)]
    return kept + _quoted_pairs(session + used), len(kept) < len(pairs)


def _quoted_pairs(text: str) -> list[tuple[str, Value]]:
    return [_pair(name, double or single or bare) for name, double, single, bare in _PAIR.findall(text)]


def _plain_pairs(text: str) -> list[tuple[str, Value]]:
    # A long text must not fill the cache.
    pair_of = _plain_pair if len(text) <= _MAX_CACHED_LENGTH else _plain_pair.__wrapped__
    return list(filter(None, map(pair_of, text.split(" "))))


# Most pairs are the same in many records.
@lru_cache(maxsize=8192)
def _plain_pair(token: str) -> tuple[str, Value] | None:
    name, equals, value = token.partition("=")
    return _pair(name, value) if equals and 0 < len(name) <= 200 else None


def _pair(name: str, value: str) -> tuple[str, Value]:
    name = _AS_IN_QSTAT.get(name, name)
    return name, typed_value(name, value)
