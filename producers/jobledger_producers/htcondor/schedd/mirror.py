"""A copy of the queue, in which jobs share their cluster's ad."""

import re
from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from jobledger_producers.htcondor.classads.ad import Attributes, JobAd
from jobledger_producers.htcondor.classads.attributes import GLOBAL_ID, Attribute
from jobledger_producers.htcondor.classads.names import BOOKKEEPING
from jobledger_producers.htcondor.classads.packed import PackedAttributes
from jobledger_producers.htcondor.schedd.parser import (
    DeleteAttribute,
    DestroyAd,
    NewAd,
    Record,
    SetAttributes,
    SnapshotPart,
    Transaction,
)

# Other keys are the header, users, projects, job sets and private cluster ads.
_JOB_OR_CLUSTER = re.compile(rb"0*([1-9][0-9]{0,17})\.(-1|[0-9]{1,18})")
_CLUSTER_PROC = -1
# Of jobs and clusters. Beyond so many, those that were unpacked first are packed.
MAX_UNPACKED = 4000
# A larger cluster's ad is small beside its jobs'.
_MAX_PROCS_TO_PACK = 20


class JobChange(Struct, gc=False):
    """What one transaction did to one job."""

    ad: JobAd
    # Keys that were set, even to the same value, or deleted.
    written: set[str]
    created: bool = False
    destroyed: bool = False
    # As the schedd wrote it, before the submitter could.
    first_global_id: object = None


@dataclass(slots=True, eq=False)
class _Cluster:
    """A cluster's ad, and its jobs by their proc numbers."""

    number: int
    own: Attributes | PackedAttributes = field(default_factory=dict)
    procs: dict[int, JobAd] = field(default_factory=dict)


class Mirror:
    """The ads that are in the queue. Those to which nothing has happened for a while are packed, to save memory."""

    def __init__(self) -> None:
        self._ads: dict[bytes, JobAd | _Cluster] = {}
        self._clusters: dict[int, _Cluster] = {}
        self._unpacked: OrderedDict[JobAd | _Cluster, None] = OrderedDict()
        self._last_created: bytes | None = None
        # Live records right behind a snapshot cannot be told from it, except by being out of their ad's turn.
        self.written_behind_snapshot: dict[JobAd, set[str]] = {}

    def jobs(self) -> list[JobAd]:
        """All jobs in order of number, so that a DAGMan job comes before its nodes."""
        jobs = (ad for ad in self._ads.values() if isinstance(ad, JobAd))
        return sorted(jobs, key=lambda ad: (ad.cluster_id, ad.proc_id))

    def clear(self) -> None:
        # Jobs and their clusters refer to each other.
        for cluster in self._clusters.values():
            cluster.procs.clear()
        for held in (self._ads, self._clusters, self._unpacked, self.written_behind_snapshot):
            held.clear()

    def load(self, records: list[Record]) -> None:
        """Takes in a piece of the snapshot."""
        for record in records:
            if isinstance(record, NewAd):
                self._create(record.key)
                self._last_created = record.key
            elif isinstance(record, SetAttributes) and (ad := self._ads.get(record.key)):
                if record.key != self._last_created and isinstance(ad, JobAd):
                    self.written_behind_snapshot.setdefault(ad, set()).update(record.attributes)
                self._writable(ad).update(record.attributes)

    def apply(self, records: list[Record]) -> Collection[JobChange]:
        """Applies a transaction. A job that is destroyed keeps its final ad, even if its cluster goes with it."""
        changes: dict[JobAd, JobChange] = {}
        cluster_edits: dict[_Cluster, set[str]] = {}
        for record in records:
            ad = self._create(record.key) if type(record) is NewAd else self._ads.get(record.key)
            if type(ad) is JobAd:
                self._change_job(changes.get(ad) or changes.setdefault(ad, JobChange(ad, set())), record)
            elif type(ad) is _Cluster:
                self._edit(ad, record, cluster_edits.setdefault(ad, set()))
        for cluster, keys in cluster_edits.items():
            _pass_to_jobs(cluster, keys, changes)
        return changes.values()

    def replay(self, parts: Iterable[SnapshotPart | Transaction]) -> None:
        """Takes in records whose events have been sent already."""
        for part in parts:
            if isinstance(part, SnapshotPart):
                self.load(part.records)
            else:
                self.apply(part.records)
        self.written_behind_snapshot.clear()

    def correct(self, job_id: str, truth: JobAd | None) -> JobAd | None:
        """Puts the schedd's own ad in place of what the log gave, and returns the job's ad if it still has one."""
        key = job_id.encode()
        if truth is None:
            self._destroy(key)
            return None
        ad = self._ads.get(key) or self._create(key)
        if not isinstance(ad, JobAd):
            return None
        ad.own = truth.own.copy()
        self._note_unpacked(ad)
        return ad

    def _change_job(self, change: JobChange, record: Record) -> None:
        if type(record) is NewAd:
            change.created = True
        elif type(record) is DestroyAd:
            change.destroyed = True
        elif (
            change.created and type(record) is SetAttributes and GLOBAL_ID in record.attributes.keys() - change.written
        ):
            change.first_global_id = record.attributes[GLOBAL_ID].value
        self._edit(change.ad, record, change.written)

    def _edit(self, ad: JobAd | _Cluster, record: Record, written: set[str]) -> None:
        """Adds to `written` the keys that are set, and those that the ad had and loses."""
        if type(record) is SetAttributes:
            written.update(record.attributes)
            if isinstance(ad.own, dict):
                ad.own.update(record.attributes)
            elif not ad.own.note(record.attributes):
                self._writable(ad).update(record.attributes)
        elif type(record) is DeleteAttribute:
            key = record.attribute_key
            if isinstance(ad, JobAd) and (shared := ad.shared.get(key)):
                # The cluster's value does not show through again.
                self._writable(ad)[key] = Attribute(key, shared.name, None, dropped=shared.dropped)
                written.add(key)
            elif key in ad.own:
                del self._writable(ad)[key]
                written.add(key)
        elif type(record) is DestroyAd:
            self._destroy(record.key)

    def _writable(self, ad: JobAd | _Cluster) -> Attributes:
        if isinstance(own := ad.own, dict):
            return own
        # A job that changes is about to be read, and its cluster's ad with it.
        if isinstance(ad, JobAd) and (cluster := self._clusters.get(ad.cluster_id)):
            self._writable(cluster)
        _replace_attributes(ad, unpacked := own.copy())
        self._note_unpacked(ad)
        return unpacked

    def _note_unpacked(self, ad: JobAd | _Cluster) -> None:
        self._unpacked[ad] = None
        self._unpacked.move_to_end(ad)
        if len(self._unpacked) > MAX_UNPACKED:
            oldest, _ = self._unpacked.popitem(last=False)
            if isinstance(oldest.own, dict) and (isinstance(oldest, JobAd) or len(oldest.procs) <= _MAX_PROCS_TO_PACK):
                _replace_attributes(oldest, PackedAttributes(oldest.own))

    def _create(self, key: bytes) -> JobAd | None:
        numbers = _JOB_OR_CLUSTER.fullmatch(key)
        if numbers is None or key in self._ads:
            return None
        number, proc = int(numbers[1]), int(numbers[2])
        # A job may come before its cluster.
        cluster = self._clusters.get(number) or self._clusters.setdefault(number, _Cluster(number))
        if proc == _CLUSTER_PROC:
            self._ads[key] = cluster
            self._note_unpacked(cluster)
            return None
        ad = self._ads[key] = cluster.procs[proc] = JobAd(number, proc, {}, cluster.own, cluster.procs)
        self._note_unpacked(ad)
        return ad

    def _destroy(self, key: bytes) -> None:
        if (ad := self._ads.pop(key, None)) is None:
            return
        self._unpacked.pop(ad, None)
        if isinstance(ad, _Cluster):
            self._clusters.pop(ad.number, None)
        elif cluster := self._clusters.get(ad.cluster_id):
            cluster.procs.pop(ad.proc_id, None)


def _pass_to_jobs(cluster: _Cluster, keys: set[str], changes: dict[JobAd, JobChange]) -> None:
    """An edit of a cluster counts for each of its jobs that has no value of its own."""
    # A factory updates its counters for each job that it makes; those must not cost a visit to every other.
    edited = keys - BOOKKEEPING
    for ad in cluster.procs.values() if edited else ():
        is_new = ad in changes and changes[ad].created
        if not is_new and (inherited := {key for key in edited if key not in ad.own}):
            changes.setdefault(ad, JobChange(ad, set())).written |= inherited


def _replace_attributes(ad: JobAd | _Cluster, attributes: Attributes | PackedAttributes) -> None:
    ad.own = attributes
    if isinstance(ad, _Cluster):
        for job in ad.procs.values():
            job.shared = attributes
