"""Where an `a` record ends.

It has no text of the server's after its values, so only a stray closing quote shows that later lines were inside one.
Those lines are dropped only if no other record can have written that quote; else a user could erase others' records.
"""

import re
from collections.abc import Sequence
from typing import Protocol

_CLOSES = re.compile(r"""["'](?= [\w.-]+=| ?\Z)""")
_QUOTED_RESOURCE = re.compile(r"""Resource_List\.[\w.-]+=["']""")


class Written(Protocol):
    kind: str
    text: str
    is_sound: bool


def extent(text: str, following: Sequence[Written]) -> tuple[int, int]:
    """How many of the records that follow this text are part of it, and how many may be."""
    certain = next((index for index, each in enumerate(following) if each.kind), len(following))
    # A value that holds a double quote is put in single ones, and can seem to have ended.
    quote = "'" if "='" in text else '"' if text.count('"') % 2 else ""
    if not quote:
        return certain, certain
    possible, has_rival = certain, False
    for count, record in enumerate(following, 1):
        has_rival |= _can_go_on(record)
        if any(found[0] == quote for found in _CLOSES.finditer(_open_part(record, quote))):
            possible = max(possible, count)
            certain = certain if has_rival else possible
        if quote == '"' and quote in record.text:
            break
    return certain, possible


def _can_go_on(record: Written) -> bool:
    return record.kind in ("a", "Q", "S", "c", "s") or (
        not record.is_sound and bool(_QUOTED_RESOURCE.search(record.text))
    )


def _open_part(record: Written, quote: str) -> str:
    """What the server's own text does not follow, if its quotes do not pair up."""
    part = record.text.rpartition(" end=")[2] if record.kind in ("E", "R") else record.text
    return part if not record.kind or part.count(quote) % 2 else ""
