"""Puts pseudonyms in the closings and in the summaries of pruned runs, which nothing else ever changes.

A line gets the same fields as its runs do, so that an erasure causes no adjustment. The result depends only on the
document and the erasures, so a restore can tell that an older backup has the same closing.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_consumers.billing.documents import add_numbered, id_of_part, stored_part
from jobledger_consumers.billing.months import UsageLine
from jobledger_consumers.ledger.erasure.fields import Renaming
from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.stores.erasures import erasures_in, has_later_erasure
from jobledger_consumers.stores.protocols import Store

BILL_KINDS = ("closing", "pruned")
# As a closing's problems list them: `alice (3)`.
_COUNTED_OWNER = re.compile(r"(?<= )\S+(?= \([\d,]+\))")


def erased_bill(body: bytes, read_part: Callable[[str], bytes], erasures: Erasures) -> tuple[bytes, dict[str, bytes]]:
    """Returns a closing or a summary without the erased people, and the new parts that it then names."""
    document = msgspec.json.decode(body)
    # It has no job that was submitted later.
    time = document["cutoff"] if "cutoff" in document else min(document["end"], document["closed_time"])
    new_parts = {}
    for ids in _lists_of_parts(document):
        for place, part_id in enumerate(ids):
            if part := _erased_part(read_part(part_id), erasures, time):
                ids[place] = id_of_part(part)
                new_parts[ids[place]] = part

    def renamed(owner: re.Match[str]) -> str:
        erasure = erasures.of(owner[0], time)
        return erasure.pseudonym if erasure else owner[0]

    if "problems" in document:
        document["problems"] = [_COUNTED_OWNER.sub(renamed, text) for text in document["problems"]]
    return body if document == msgspec.json.decode(body) else msgspec.json.encode(document), new_parts


def erase_in_bills(store: Store, erasures: Erasures) -> None:
    """Rewrites the store's closings and summaries. The parts that they named before are left."""
    for document_id, _ in list(_bills(store)):
        while body := store.document(document_id):
            new, parts = erased_bill(body, lambda part_id: stored_part(store, part_id), erasures)
            for part_id, part in parts.items():
                store.add_document(part_id, part)
            if new == body or store.eraser().replace_document(document_id, body, new):
                break


def drop_erased_parts(store: Store, erasures: Erasures) -> None:
    """Drops the parts that name an erased person and that nothing reads, such as those of a killed `close`."""
    parts = ((name, body) for name, body in store.documents() if name.startswith("part/"))
    naming = {name for name, body in parts if names_erased_owner(body, erasures)}
    store.eraser().drop_documents(naming.difference(*(parts_named_in(body) for _, body in _bills(store))))


def add_bill(store: Store, kind: str, number: int, write: Callable[[], Struct], erasures: Erasures) -> bool:
    """As `add_numbered`, for a document that was worked out under these erasures. `write` stores its parts."""
    document = write()
    is_added = not has_later_erasure(store, erasures) and add_numbered(store, kind, number, document)
    if has_later_erasure(store, erasures):
        # That erasure may have missed the document or its parts, or have dropped those.
        write()
        erase_in_bills(store, erasures_in(store))
        drop_erased_parts(store, erasures_in(store))
    return is_added


def billed_lines(store: Store) -> Iterator[tuple[str, UsageLine]]:
    """Yields every line and adjustment, with the id of its closing or summary."""
    for document_id, body in _bills(store):
        for part_id in parts_named_in(body):
            items = msgspec.json.decode(stored_part(store, part_id))["items"]
            yield from ((document_id, line) for line in msgspec.convert(items, list[UsageLine]))


def parts_named_in(body: bytes) -> list[str]:
    """Returns the ids of the parts with the lines of a closing or a summary."""
    return [part_id for ids in _lists_of_parts(msgspec.json.decode(body)) for part_id in ids]


def names_erased_owner(part: bytes, erasures: Erasures) -> bool:
    return _erased_part(part, erasures, 0) is not None


def _bills(store: Store) -> Iterator[tuple[str, bytes]]:
    for kind in BILL_KINDS:
        number = 1
        while body := store.document(document_id := f"{kind}/{number}"):
            yield document_id, body
            number += 1


def _lists_of_parts(document: dict[str, Any]) -> Iterable[list[str]]:
    lines = document["line_parts"]
    return lines.values() if isinstance(lines, dict) else (lines, document["adjustment_parts"])


def _erased_part(body: bytes, erasures: Erasures, time: int) -> bytes | None:
    """Returns None if the part names nobody who is erased."""
    part = msgspec.json.decode(body)
    is_changed = False
    for line in part["items"]:
        owner = line["fields"].get("owner") if isinstance(line, dict) else None
        if erasure := erasures.of(owner, time):
            line["fields"] = Renaming(erasure, owner).fields(line["fields"])
            is_changed = True
    # The old order would tell where in the alphabet the name was.
    return msgspec.json.encode(part | {"items": sorted(part["items"], key=msgspec.json.encode)}) if is_changed else None
