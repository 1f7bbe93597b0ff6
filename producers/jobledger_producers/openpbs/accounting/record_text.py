"""The fields in the text of an accounting record.

Nothing there is escaped, and users choose their account and some resources. But the server writes the owner before
all of those, and the usage after them, so each is read from its own end.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from jobledger_producers.openpbs.jobs.values import Fields, Value, typing_of

ACCOUNT_OPENS = re.compile(r'(?:gridname="[^"]*" )?user=([^ ]*) (?:group=([^ ]*) )?account="')
_BEFORE_NAME = r'(?:project=(?:"[^"]*"|[^ ]*) )?(?:accounting_id="[^"]*" )?jobname=[^ ]* '
_ACCOUNT_CLOSES = re.compile(rf'" (?={_BEFORE_NAME}queue=[^ ]+ (?:resv\w+=[^ ]+ )*ctime=[0-9])')
_ACCOUNT_MAY_CLOSE = re.compile(rf'" (?={_BEFORE_NAME})')
_PAIR = re.compile(r"""(?<![^ ])([\w.-]{1,200})=(?:"([^"]* [^"]*)"|'(.{0,4096}?)'|([^ ]*))(?= |\Z)""", re.DOTALL)
_WORD, _TIME = "([^ ]*+)", "([1-9][0-9]{9})"
# How nearly every record begins.
_USUAL_OPENING = re.compile(
    rf'user={_WORD} group={_WORD} (?:account="([^"]*+)" )?+project={_WORD} jobname={_WORD} queue=([^ ]++) '
    rf"ctime={_TIME} qtime={_TIME} etime=([1-9][0-9]{{9}}|0) (?:start={_TIME} exec_host={_WORD} exec_vnode={_WORD} )?+"
)
# Torque writes its newer form of a request as it was typed, spaces and all.
_TASKS = re.compile(r"(?<= Resource_Request_2\.0)=(-L tasks=[^ ]*+(?: ++-L tasks=[^ ]*+)*+)")
_LONGEST_USUAL = 2000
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


class Text(Struct, gc=False):
    fields: Fields
    # Whether the same text could have been written for other values.
    ambiguous: bool


def read_usual_text(text: str) -> Fields | None:
    """The fields that `read_text` gives, sooner. None unless the text has the usual order and leaves no doubt."""
    if len(text) > _LONGEST_USUAL or "'" in text or not (opening := _USUAL_OPENING.match(text)):
        return None
    user, group, account, project, name, queue, created, queued, eligible, start, hosts, vnodes = opening.groups()
    if '"' in text and (account is None or text.count('"') > 2):
        return None
    fields: Fields = {
        "euser": user,
        "egroup": group,
        "Account_Name": account,
        "project": project,
        "Job_Name": name,
        "queue": queue,
        "ctime": int(created),
        "qtime": int(queued),
        "etime": int(eligible),
    }
    if account is None:
        del fields["Account_Name"]
    if start:
        fields["stime"], fields["exec_host"], fields["exec_vnode"] = int(start), hosts, vnodes
    resources, session, used = text[opening.end() :].partition(" session=")
    # The same for each of a job's records, and for many jobs.
    pairs = _remembered_pairs(resources)
    if session:
        pairs = pairs + _plain_pairs(session + used)
    count = len(fields) + len(pairs)
    fields.update(pairs)
    return fields if len(fields) == count else None


def read_text(text: str) -> Text | None:
    """None if its account has no end."""
    if '"' not in text or not (opening := ACCOUNT_OPENS.match(text)):
        return _read_pairs(text)
    if (found := read_after_account(text, opening.end())) is None:
        return None
    closes_at, rest = found
    head: Fields = {"euser": opening[1], "egroup": opening[2] or "", "Account_Name": text[opening.end() : closes_at]}
    return Text({**head, **rest.fields, **head}, rest.ambiguous)


def read_closed_phase(text: str) -> Text | None:
    """Of a `u` or an `e`, which have usage like an E, but no end."""
    described, session, used = text.rpartition(" session=")
    if read := read_text(described if session else text):
        read.fields |= _read_pairs(used).fields if session else {}
    return read


def read_after_account(text: str, start: int = 0) -> tuple[int, Text] | None:
    """Where an account ends, and what follows. An account can imitate its own end, but only before the true one."""
    ends = list(_ACCOUNT_CLOSES.finditer(text, start)) or list(_ACCOUNT_MAY_CLOSE.finditer(text, start))
    if not ends:
        return None
    rest = _read_pairs(text[ends[-1].end() :])
    rest.ambiguous |= len(ends) > 1
    return ends[-1].start(), rest


def read_changes(text: str) -> Fields:
    """Of an `a` record: the account and the project. They are all that a job is known by and its owner can alter."""
    pairs = ((name, "" if value == "UNSET" else value) for name, value in _quoted_pairs(text))
    return {name: value for name, value in pairs if name in ("Account_Name", "project", "Job_Name")}


def _read_pairs(text: str) -> Text:
    if len(text) > _MAX_WORDS and text.count(" ") > _MAX_WORDS:
        # The owner comes first and the usage last.
        ends = text.split(" ", _MAX_WORDS // 4)[:-1] + text.rsplit(" ", _MAX_WORDS // 4)[1:]
        return Text(_read_pairs(" ".join(ends)).fields, ambiguous=True)
    imitated = False
    if "=-L tasks=" in text:
        text = _TASKS.sub(lambda found: "=" + "+".join(found[1].split()[1::2]), text)
    if '"' in text or "'" in text:
        described, session, used = text.rpartition(" session=") if " end=" in text else ("", "", "")
        pairs = _quoted_pairs(described if session else text)
        first = next((index for index, (name, _) in enumerate(pairs) if name.startswith(_RESOURCES)), len(pairs))
        if session or " end=" not in text:
            # Whatever else turns up among the resources has come from inside one.
            resources = [pair for pair in pairs[first:] if pair[0].startswith(_AMONG_RESOURCES)]
            imitated, pairs = first + len(resources) < len(pairs), pairs[:first] + resources
        pairs += _quoted_pairs(session + used)
    else:
        pairs = _plain_pairs(text)
    fields = dict(pairs)
    if len(fields) < len(pairs):
        return Text(fields | dict(reversed(pairs)), len(set(pairs)) > len(fields))
    return Text(fields, imitated)


def _quoted_pairs(text: str) -> list[tuple[str, Value]]:
    return [_pair(name, double or single or bare) for name, double, single, bare in _PAIR.findall(text)]


def _plain_pairs(text: str) -> list[tuple[str, Value]]:
    pair_of = _plain_pair if len(text) <= _LONGEST_USUAL else _plain_pair.__wrapped__
    return list(filter(None, map(pair_of, text.split(" "))))


_remembered_pairs = lru_cache(maxsize=1024)(_plain_pairs)


@lru_cache(maxsize=8192)
def _plain_pair(token: str) -> tuple[str, Value] | None:
    name, equals, value = token.partition("=")
    return _pair(name, value) if equals and 0 < len(name) <= 200 else None


def _pair(name: str, value: str) -> tuple[str, Value]:
    name, typed = _field_named(name)
    return name, typed(value)


@lru_cache(maxsize=1024)
def _field_named(name: str) -> tuple[str, Callable[[str], Value]]:
    name = _AS_IN_QSTAT.get(name, name)
    return name, typing_of(name)
