"""The billing documents in a backup: the versions of the policy, the closed months, and the summaries of prunes.

The small numbered documents come before the parts that they name. So a restore has compared all of them with the store
before it writes anything, and it adds them once their parts are there.
"""

import logging
import re
import zlib
from collections.abc import Iterator
from itertools import count, takewhile

from msgspec import Struct

from jobledger_consumers.grid.sent import SENT
from jobledger_consumers.stores import policies
from jobledger_consumers.stores.protocols import PolicyVersion, Store
from jobledger_runtime.errors import InputError, JobledgerError

_log = logging.getLogger(__name__)

_ID = re.compile(r"[a-z-]{1,40}/[0-9a-z]{1,64}")
_PART = "part/"
_CLOSED_KINDS = ("closing", "pruned")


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

    def take(self, document: BackupDocument) -> None:
        """Raises InputError if it contradicts the store, and then adds none of those that came with it."""
        body = document.body.encode()
        if document.id.startswith(_PART):
            self._read_policy()
            self._store.add_document(document.id, body)
            return
        if document.id.partition("/")[0] in _CLOSED_KINDS:
            self._require_no_other(document.id, body)
        self._waiting[document.id] = body

    def finish(self, *, has_jobs: bool) -> None:
        """Adds what it has taken. `has_jobs` says whether the store has records from before that."""
        if not self._waiting:
            return
        self._read_policy()
        if self._versions:
            self._add_policy(has_jobs=has_jobs)
        for kind in _CLOSED_KINDS:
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

    def _read_policy(self) -> None:
        try:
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
            self._discard()
            raise InputError(
                f"The backup {self._name} is not restored, because its closed months contradict those in "
                f"{self._store} (the two differ in {document_id})",
                "Restore it into a new store.",
            )

    def _discard(self) -> None:
        self._waiting = {}
        self._versions = []
