"""The billing documents in a backup: the versions of the policy, closed months, summaries of prunes, and erasures.

The small numbered documents come before the parts that they name. So a restore has compared all of them with the store
before it writes anything, and it adds them once their parts are there.

Where the backup or the store has an erasure, both are compared and stored as they are without the erased people.
"""

import logging
import re
import zlib
from collections.abc import Iterator
from itertools import count, takewhile
from typing import NoReturn

from msgspec import Struct

from jobledger_consumers.billing.documents import DamagedDocumentError, stored_part
from jobledger_consumers.billing.erasing import BILL_KINDS, erased_bill, names_erased_owner, parts_named_in
from jobledger_consumers.grid.sent import SENT
from jobledger_consumers.ledger.erasure.records import Erasure, Erasures
from jobledger_consumers.maintenance.erasure.sweep import sweep
from jobledger_consumers.stores import policies
from jobledger_consumers.stores.erasures import ERASURE, decode_erasure, erasures_in, unfinished_erasures
from jobledger_consumers.stores.protocols import PolicyVersion, Store
from jobledger_runtime.errors import InputError, JobledgerError

_log = logging.getLogger(__name__)

_ID = re.compile(r"[a-z-]{1,40}/[0-9a-z]{1,64}")
_PART = "part/"


class BackupDocument(Struct):
    """A billing document. Its body is text, so that it comes back byte for byte."""

    id: str
    body: str
    # A stored document can never be replaced, so a damaged one must not get in.
    crc32: int

    def __post_init__(self) -> None:
        if not _ID.fullmatch(self.id) or self.crc32 != _checksum(self.id, self.body.encode()):
            raise ValueError("the document is damaged")


def documents_to_back_up(store: Store, done: set[str], prefix: str = "") -> Iterator[BackupDocument]:
    """Yields the documents with that prefix and all parts, except those in `done`, to which it adds their ids."""
    for is_part in (False, True):
        before = len(done)
        for name, body in store.documents():
            if name not in done and name.startswith(_PART) == is_part and (is_part or name.startswith(prefix)):
                done.add(name)
                yield BackupDocument(name, body.decode(), _checksum(name, body))
        if len(done) == before:
            return


def _checksum(document_id: str, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(document_id.encode()))


class DocumentRestore:
    """Takes the documents of the backup with that name, and adds them to the store."""

    def __init__(self, name: str, store: Store) -> None:
        self._name = name
        self._store = store
        self._waiting: dict[str, bytes] = {}
        self._versions: list[PolicyVersion] = []
        # Those of the store and the backup together. None until the waiting documents have been checked.
        self._erasures: Erasures | None = None
        self._own_erasures: list[Erasure] = []
        # With an erasure no part is stored as it comes, because it may name the person.
        self._parts: dict[str, bytes] = {}

    def take(self, document: BackupDocument) -> None:
        """Raises InputError if it contradicts the store, and then adds none of those that came with it."""
        body = document.body.encode()
        if not document.id.startswith(_PART):
            self._waiting[document.id] = body
            self._erasures = None
        elif self._checked_erasures():
            self._parts[document.id] = body
        else:
            self._store.add_document(document.id, body)

    def finish(self, *, has_jobs: bool) -> None:
        """Adds what it has taken. `has_jobs` says whether the store has records from before that."""
        if not self._waiting:
            return
        if erasures := self._checked_erasures():
            self._erase(erasures)
        if self._versions:
            self._add_policy(has_jobs=has_jobs)
        for kind in BILL_KINDS:
            for document_id in self._unbroken_series(kind):
                if not self._store.add_document(document_id, body := self._waiting[document_id]):
                    self._require_no_other(document_id, body)
        for document_id, body in self._waiting.items():
            if document_id.startswith(f"{SENT}/"):
                self._store.add_document(document_id, body)
        self._discard()

    def _unbroken_series(self, kind: str) -> Iterator[str]:
        """The ids up to the first that a damaged backup has lost. A later one must not follow another in its place."""
        ids = (f"{kind}/{number}" for number in count(1))
        known = takewhile(lambda each: each in self._waiting or self._store.document(each), ids)
        return filter(self._waiting.__contains__, known)

    def _checked_erasures(self) -> Erasures:
        if self._erasures is None:
            self._read_policy_and_erasures()
            self._erasures = Erasures(dict.fromkeys((*erasures_in(self._store).all, *self._own_erasures)))
            for document_id, body in () if self._erasures else self._waiting_bills():
                self._require_no_other(document_id, body)
        return self._erasures

    def _waiting_bills(self) -> list[tuple[str, bytes]]:
        return [(name, body) for name, body in self._waiting.items() if name.partition("/")[0] in BILL_KINDS]

    def _erase(self, erasures: Erasures) -> None:
        """Applies the store's erasures to what is waiting, and the backup's to the store."""
        store = self._store
        self._erase_in_waiting_bills(erasures)
        done = set(erasures_in(store).all).difference(unfinished_erasures(store))
        if (new := Erasures(each for each in self._own_erasures if each not in done)) and sweep(store, new):
            _log.warning(
                "%s has an erasure that %s lacked. Repeat that `jobledger erase` to clear the store's files too.",
                self._name,
                store,
            )
        if lacking := Erasures(each for each in erasures.all if each not in self._own_erasures):
            bodies = policies.without_erased_names(self._versions, lacking, policies.policy_versions(store))
            self._versions = policies.versions_of(bodies, self._name)
        read = {part_id for _, body in self._waiting_bills() for part_id in parts_named_in(body)}
        for part_id, body in self._parts.items():
            if part_id in read or not names_erased_owner(body, erasures):
                store.add_document(part_id, body)

    def _erase_in_waiting_bills(self, erasures: Erasures) -> None:
        def read_part(part_id: str) -> bytes:
            return self._parts.get(part_id) or stored_part(self._store, part_id)

        for document_id, body in self._waiting_bills():
            try:
                self._waiting[document_id], parts = erased_bill(body, read_part, erasures)
            except DamagedDocumentError:
                # The backup has lost a part, and is reported as damaged.
                del self._waiting[document_id]
                continue
            self._parts |= parts
            stored = self._store.document(document_id)
            if stored and erased_bill(stored, read_part, erasures)[0] != self._waiting[document_id]:
                self._refuse(document_id)

    def _read_policy_and_erasures(self) -> None:
        try:
            self._own_erasures = [
                decode_erasure(body, f"The document {name} in {self._name}")
                for name, body in self._waiting.items()
                if name.startswith(f"{ERASURE}/")
            ]
            while body := self._waiting.get(f"{policies.POLICY}/{len(self._versions) + 1}"):
                self._versions.append(policies.next_version(self._versions, body, self._name))
        except JobledgerError as error:
            self._discard()
            raise InputError(error.cause, "Use a whole copy, and the release that wrote it or a later one.") from error

    def _add_policy(self, *, has_jobs: bool) -> None:
        """Adds versions for as long as the store's are the same as the backup's."""
        store = self._store
        for version in self._versions:
            document_id = f"{policies.POLICY}/{version.number}"
            if store.document(document_id) is None:
                if has_jobs:
                    # The backup may lack some of those jobs, and then only `reprocess` gives them this version.
                    policies.add_mark(store, policies.BEGUN, version.number)
                store.add_document(document_id, version.body)
            if store.document(document_id) != version.body:
                break
            for mark in () if has_jobs else (policies.BEGUN, policies.DONE):
                if body := self._waiting.get(mark_id := f"{mark}/{version.number}"):
                    store.add_document(mark_id, body)
        if policies.stored_policy(store).checksum != policies.latest(self._versions).checksum:
            _log.warning("%s keeps its own policy, and not that of %s. It prices the restored jobs.", store, self._name)

    def _require_no_other(self, document_id: str, body: bytes) -> None:
        if self._store.document(document_id) not in (None, body):
            self._refuse(document_id)

    def _refuse(self, document_id: str) -> NoReturn:
        self._discard()
        raise InputError(
            f"The backup {self._name} is not restored, because its closed months contradict those in "
            f"{self._store} (the two differ in {document_id})",
            "Restore it into a new store.",
        )

    def _discard(self) -> None:
        self._waiting = {}
        self._versions = []
