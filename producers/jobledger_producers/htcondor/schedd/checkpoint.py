"""A schedd producer's checkpoint: a place in the log, and what it knew of the queue's jobs there."""

import zlib
from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.jobs.sharing import NO_LABELS, shared
from jobledger_producers.htcondor.jobs.state import TrackedJob
from jobledger_producers.htcondor.schedd.generations import Generation
from jobledger_producers.source import DamagedCheckpointError

CHECKPOINT_VERSION = 3
MAX_PLAIN_JOBS = 5000
_JOBS_IN_A_PACK = 1000


class Place(Struct, frozen=True):
    generation: Generation
    # Always between two transactions.
    offset: int
    # Whether the generation was read to its end, and the schedd has moved on.
    complete: bool = False


class Checkpoint(Struct, omit_defaults=True):
    version: int
    queue_log: str
    place: Place
    schedd_name: str | None
    latest_time: int | None
    # Since the birth of the queue.
    none_has_left: bool
    jobs: dict[str, TrackedJob]
    rescues: Rescues = field(default_factory=Rescues)
    # In place of `jobs` for a large queue, whose JSON would take as much memory as all else: pieces of it, compressed.
    packed_jobs: tuple[bytes, ...] = ()

    def encoded(self) -> bytes:
        if len(self.jobs) <= MAX_PLAIN_JOBS:
            return msgspec.json.encode(self)
        jobs, packs = iter(self.jobs.items()), []
        while piece := dict(islice(jobs, _JOBS_IN_A_PACK)):
            packs.append(zlib.compress(msgspec.json.encode(piece), level=1))
        return msgspec.json.encode(replace(self, jobs={}, packed_jobs=tuple(packs)))

    def all_jobs(self) -> dict[str, TrackedJob]:
        try:
            jobs = {tracked.job.job_id: tracked for pack in self.packed_jobs for tracked in _unpack(pack)}
        except (zlib.error, msgspec.DecodeError, UnicodeError) as error:
            raise DamagedCheckpointError(str(error)) from error
        jobs.update(self.jobs)
        return jobs


def _unpack(pack: bytes) -> Iterator[TrackedJob]:
    """Its jobs share their equal values again, as they did before they were saved."""
    for tracked in msgspec.json.decode(zlib.decompress(pack), type=dict[str, TrackedJob]).values():
        job = tracked.job
        tracked.job = replace(
            job,
            system=shared(job.system),
            scheduler=shared(job.scheduler),
            owner=shared(job.owner),
            user=shared(job.user),
            accounting_user=shared(job.accounting_user),
            group=shared(job.group),
            project=shared(job.project),
            name=shared(job.name),
            request=shared(job.request),
            labels=job.labels or NO_LABELS,
            submit_time=shared(job.submit_time),
        )
        tracked.status, tracked.shown_epoch = shared(tracked.status), shared(tracked.shown_epoch)
        if run := tracked.runs.open:
            run.fresh = shared(run.fresh)
        yield tracked
