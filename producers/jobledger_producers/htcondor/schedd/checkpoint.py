"""The stored form of a schedd producer's checkpoint."""

import zlib
from itertools import islice

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.schedd.reader import QueueLogPosition
from jobledger_producers.source import DamagedCheckpointError, decode_checkpoint

CHECKPOINT_VERSION = 4
MAX_PLAIN_JOBS = 5000
_JOBS_IN_A_PACK = 1000


class ScheddCheckpoint(Struct, omit_defaults=True, kw_only=True):
    """A position in the queue log, and what the tracker knew there. It has no ads: a restart reads those again."""

    version: int
    queue_log: str
    position: QueueLogPosition = field(name="place")
    schedd_name: str | None
    latest_time: int | None
    none_has_left: bool
    jobs: dict[str, TrackedJob]
    rescues: Rescues = field(default_factory=Rescues)
    # In place of `jobs` for a large queue, whose JSON would take as much memory as all else: pieces of it, compressed.
    packed_jobs: tuple[bytes, ...] = ()

    @classmethod
    def decode(cls, encoded: bytes) -> "ScheddCheckpoint":
        """Gives it with all jobs in `jobs`. Raises CheckpointError."""
        saved = decode_checkpoint(encoded, cls, CHECKPOINT_VERSION)
        try:
            for pack in saved.packed_jobs:
                saved.jobs |= msgspec.json.decode(zlib.decompress(pack), type=dict[str, TrackedJob])
        except (zlib.error, msgspec.DecodeError, UnicodeError) as error:
            raise DamagedCheckpointError(str(error)) from error
        return replace(saved, packed_jobs=())

    def encode(self) -> bytes:
        if len(self.jobs) <= MAX_PLAIN_JOBS:
            return msgspec.json.encode(self)
        jobs, packs = iter(self.jobs.items()), []
        while piece := dict(islice(jobs, _JOBS_IN_A_PACK)):
            packs.append(zlib.compress(msgspec.json.encode(piece), level=1))
        return msgspec.json.encode(replace(self, jobs={}, packed_jobs=tuple(packs)))
