"""The record of an erasure. It recognises the person's name, but does not hold it."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import scrypt

from msgspec import Struct

from jobledger_schemas.events import Job
from jobledger_schemas.ids import parse_job_id

ERASURE_VERSION = 1


class Erasure(Struct, frozen=True, kw_only=True):
    """One owner's jobs that were submitted up to `time` go under the pseudonym."""

    version: int = ERASURE_VERSION
    time: int
    pseudonym: str
    salt: str
    digest: str
    # Others are charged to a group, project or account that has the name in it. Those and the policy then keep it.
    is_name_shared: bool = False
    # The labels and accounting users, as `field=value`, that others have too. Those say nothing about one person.
    shared_values: frozenset[str] = frozenset()

    def is_of(self, name: str) -> bool:
        return digest_of(name, self.salt) == self.digest


@lru_cache(maxsize=100_000)
def digest_of(name: str, salt: str) -> str:
    """Slow, so that each guess at an erased name is. A store has one salt, so a writer pays once for each owner."""
    return scrypt(name.encode(errors="replace"), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()


class Erasures:
    """Some erasures. If all are of one known `name`, nothing needs to be hashed."""

    def __init__(self, erasures: Iterable[Erasure] = (), name: str | None = None) -> None:
        self.all = tuple(erasures)
        self.name = name
        self._by_time = sorted(self.all, key=lambda each: each.time)

    def __len__(self) -> int:
        return len(self.all)

    def of(self, owner: str | None, time: float = 0) -> Erasure | None:
        """The first erasure that covers what this owner did at that time."""
        if owner:
            for erasure in self._by_time:
                if time <= erasure.time and (owner == self.name if self.name else erasure.is_of(owner)):
                    return erasure
        return None

    def of_job(self, job: Job) -> Erasure | None:
        return self.of(job.owner, submitted_at(job.id, job.submit_time)) if self.all else None

    def under(self, pseudonym: str | None) -> Erasure | None:
        return next((each for each in self._by_time if each.pseudonym == pseudonym), None)


def submitted_at(job_id: str, no_later_than: int | None) -> int:
    """The earlier of the two times: an owner can edit either, and a factory makes jobs long after their submission."""
    epoch = parse_job_id(job_id).epoch
    return min(epoch, no_later_than or epoch)
