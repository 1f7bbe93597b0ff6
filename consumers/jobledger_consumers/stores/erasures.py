"""The erasures that a store holds.

Each is the billing document `erasure/N`, and binds every writer from the moment that it is there. `erasure-done/N` says
that it has also reached all that was stored before.
"""

import msgspec

from jobledger_consumers.ledger.erasure.records import ERASURE_VERSION, Erasure, Erasures
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.versions import require_known_format, version_of_json

ERASURE = "erasure"
_DONE = "erasure-done"


def erasures_in(store: Store) -> Erasures:
    """Returns the store's erasures in the order of their numbers. It reads on from those that it has read before."""
    known = store.known_erasures
    # Indices can be deleted and filled again under a running service.
    if known and _read(store, len(known)) != known.all[-1]:
        known = Erasures()
    while erasure := _read(store, len(known) + 1):
        known = Erasures((*known.all, erasure))
    store.known_erasures = known
    return known


def has_later_erasure(store: Store, erasures: Erasures) -> bool:
    return store.document(f"{ERASURE}/{len(erasures) + 1}") is not None


def add_erasure(store: Store, erasure: Erasure) -> None:
    """Stores it under the next number, unless the store has it."""
    while erasure not in (known := erasures_in(store)).all:
        store.eraser().keep_out_older_releases()
        store.add_document(f"{ERASURE}/{len(known) + 1}", msgspec.json.encode(erasure, order="deterministic"))


def unfinished_erasures(store: Store) -> list[Erasure]:
    numbered = enumerate(erasures_in(store).all, 1)
    return [erasure for number, erasure in numbered if store.document(f"{_DONE}/{number}") is None]


def mark_as_done(store: Store, erasures: Erasures) -> None:
    for number, erasure in enumerate(erasures_in(store).all, 1):
        if erasure in erasures.all:
            store.add_document(f"{_DONE}/{number}", msgspec.json.encode({"version": ERASURE_VERSION}))


def finished_erasures(store: Store) -> Erasures:
    """Returns the store's erasures, or raises while one person's usage may be under two names."""
    erasures = erasures_in(store)
    if erasures and (unfinished := unfinished_erasures(store)):
        raise JobledgerError(
            f"The erasure that gives the pseudonym {unfinished[0].pseudonym} is running, or was interrupted",
            "Wait for it, or repeat that `jobledger erase` or that restore.",
        )
    return erasures


def decode_erasure(body: bytes, what: str) -> Erasure:
    try:
        require_known_format(what, version_of_json(body), ERASURE_VERSION)
        return msgspec.json.decode(body, type=Erasure)
    except msgspec.DecodeError as error:
        raise JobledgerError(f"{what} cannot be read: {error}", "Restore a sound backup into a new store.") from error


def _read(store: Store, number: int) -> Erasure | None:
    body = store.document(f"{ERASURE}/{number}")
    return None if body is None else decode_erasure(body, f"Erasure {number} in {store}")
