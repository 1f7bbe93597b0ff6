"""Does for an erasure what an SQLite file otherwise never does."""

from collections.abc import Callable, Collection, Iterator

from jobledger_runtime.storage.sqlite import Database


class SqliteEraser:
    """The `Eraser` of an SQLite file."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def keep_out_older_releases(self) -> None:
        """No release that lacks erasures opens a file of this format."""

    def sample_owners(self) -> Iterator[tuple[str, str]]:
        return iter(list(self._database.rows("SELECT DISTINCT job, owner FROM samples")))

    def drop_samples(self, job_of: dict[str, str]) -> None:
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM samples WHERE id = ?", zip(job_of))

    def replace_document(self, document_id: str, old: bytes, new: bytes) -> bool:
        with self._database.transaction() as connection:
            values = (new.decode(), document_id, old.decode())
            return connection.execute("UPDATE billing SET body = ? WHERE id = ? AND body = ?", values).rowcount == 1

    def drop_documents(self, document_ids: Collection[str]) -> None:
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM billing WHERE id = ?", zip(document_ids))

    def checkpoints(self) -> dict[str, bytes]:
        return dict(self._database.rows("SELECT source, CAST(checkpoint AS BLOB) FROM checkpoints"))

    def purge(self, job_ids: Collection[str], on_progress: Callable[[str], None]) -> None:
        on_progress("rewriting the file")
        self._database.purge()
