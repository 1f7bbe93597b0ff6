"""A copy of the queue, in which jobs share their cluster's ad."""

import re
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec import Struct

from jobledger_producers.htcondor.classads.ad import Attributes, JobAd
from jobledger_producers.htcondor.classads.attributes import GLOBAL_ID, Attribute
from jobledger_producers.htcondor.classads.names import BOOKKEEPING
from jobledger_producers.htcondor.classads.packed import PackedAttributes
from jobledger_producers.htcondor.schedd.queue_log import DELETE, NEW, SET, Record

# Other keys are the header, users, projects, job sets and private cluster ads.
_JOB_OR_CLUSTER = re.compile(rb"0*([1-9][0-9]{0,17})\.(-1|[0-9]{1,18})")
_CLUSTER_PROC = -1
# Of jobs and clusters. Beyond so many, those that were unpacked first are packed.
MAX_UNPACKED = 4000
# A larger cluster's ad is small beside its jobs'.
_MAX_PROCS_TO_PACK = 20


class Change(Struct, gc=False):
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
    number: int
    own: Attributes | PackedAttributes = field(default_factory=dict)
    procs: dict[int, JobAd] = field(default_factory=dict)


class Mirror:
    def __init__(self) -> None:
        self._ads: dict[bytes, JobAd | _Cluster] = {}
        self._clusters: dict[int, _Cluster] = {}
        self._unpacked: OrderedDict[JobAd | _Cluster, None] = OrderedDict()
        self._last_created: bytes | None = None
        # Live records right behind a snapshot cannot be told from it, except by being out of their ad's turn.
        self.written_behind_snapshot: dict[JobAd, set[str]] = {}

    def jobs(self) -> list[JobAd]:
        """In order of number, so that a DAGMan job comes before its nodes."""
        jobs = (ad for ad in self._ads.values() if isinstance(ad, JobAd))
        return sorted(jobs, key=lambda ad: (ad.cluster_id, ad.proc_id))

    def clear(self) -> None:
        # Jobs and their clusters refer to each other.
        for cluster in self._clusters.values():
            cluster.procs.clear()
        for held in (self._ads, self._clusters, self._unpacked, self.written_behind_snapshot):
            held.clear()

    def load(self, records: list[Record]) -> None:
        """Take in a piece of the snapshot."""
        for operation, key, writes in records:
            if operation == NEW:
                self._create(key)
                self._last_created = key
            elif (ad := self._ads.get(key)) is not None:
                if key != self._last_created and isinstance(ad, JobAd):
                    self.written_behind_snapshot.setdefault(ad, set()).update(writes)
                self._writable(ad).update(writes)

    def apply(self, records: list[Record]) -> Collection[Change]:
        """A job that is destroyed keeps its final ad, even if its cluster goes with it."""
        changes: dict[JobAd, Change] = {}
        cluster_writes: dict[_Cluster, set[str]] = {}
        for operation, key, operand in records:
            if operation != SET and operation != DELETE:
                touched = self._create(key) if operation == NEW else self._destroy(key)
                if touched is not None:
                    change = changes.setdefault(touched, Change(touched, set()))
                    change.created |= operation == NEW
                    change.destroyed = operation != NEW
                continue
            if (ad := self._ads.get(key)) is None:
                continue
            if isinstance(ad, JobAd):
                change = changes.get(ad) or changes.setdefault(ad, Change(ad, set()))
                written = change.written
                if change.created and operation == SET and GLOBAL_ID in operand and GLOBAL_ID not in written:
                    change.first_global_id = operand[GLOBAL_ID].value
            else:
                written = cluster_writes.setdefault(ad, set())
            if operation == SET:
                if isinstance(own := ad.own, dict):
                    own.update(operand)
                elif not own.note(operand):
                    self._writable(ad).update(operand)
                written.update(operand)
            elif operand in ad.own or (isinstance(ad, JobAd) and operand in ad.shared):
                _delete(ad, self._writable(ad), operand)
                written.add(operand)
        for cluster, keys in cluster_writes.items():
            _pass_to_procs(cluster, keys, changes)
        return changes.values()

    def correct(self, job_id: str, truth: JobAd | None) -> JobAd | None:
        """Put the schedd's own word in place of what the log gave, and return the job's ad if it has one."""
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

    def _destroy(self, key: bytes) -> JobAd | None:
        if (ad := self._ads.pop(key, None)) is None:
            return None
        self._unpacked.pop(ad, None)
        if isinstance(ad, _Cluster):
            self._clusters.pop(ad.number, None)
            return None
        if cluster := self._clusters.get(ad.cluster_id):
            cluster.procs.pop(ad.proc_id, None)
        return ad


def _replace_attributes(ad: JobAd | _Cluster, attributes: Attributes | PackedAttributes) -> None:
    ad.own = attributes
    if isinstance(ad, _Cluster):
        for job in ad.procs.values():
            job.shared = attributes


def _delete(ad: JobAd | _Cluster, attributes: Attributes, key: str) -> None:
    if isinstance(ad, JobAd) and (shared := ad.shared.get(key)):
        # The cluster's value does not show through again.
        attributes[key] = Attribute(key, shared.name, None, dropped=shared.dropped)
    else:
        del attributes[key]


def _pass_to_procs(cluster: _Cluster, keys: set[str], changes: dict[JobAd, Change]) -> None:
    # A factory updates its counters for each job that it makes; those must not cost a visit to every other.
    if edited := keys - BOOKKEEPING:
        for ad in cluster.procs.values():
            change = changes.get(ad)
            if not (change and change.created) and (inherited := {key for key in edited if key not in ad.own}):
                (change or changes.setdefault(ad, Change(ad, set()))).written |= inherited
