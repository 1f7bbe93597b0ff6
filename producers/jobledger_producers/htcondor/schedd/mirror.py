"""A copy of the queue, in which jobs share their cluster's ad."""

import re
from dataclasses import dataclass, field

from jobledger_producers.htcondor.ads import Attributes, JobAd
from jobledger_producers.htcondor.attributes import Attribute
from jobledger_producers.htcondor.schedd.queue_log import DELETE, NEW, SET, Record
from jobledger_producers.htcondor.vocabulary import BOOKKEEPING

# Other keys are the header, users, projects, job sets and private cluster ads.
_JOB_OR_CLUSTER = re.compile(rb"0*([1-9][0-9]{0,17})\.(-1|[0-9]{1,18})")
_CLUSTER_PROC = -1


@dataclass(slots=True)
class Change:
    """What one transaction did to one job."""

    ad: JobAd
    # Keys that were set, even to the same value, or deleted.
    written: set[str] = field(default_factory=set)
    created: bool = False
    destroyed: bool = False
    # As the schedd wrote it, before the submitter could.
    first_global_id: object = None


@dataclass(slots=True, eq=False)
class _Cluster:
    number: int
    attributes: Attributes = field(default_factory=dict)
    procs: dict[int, JobAd] = field(default_factory=dict)


class Mirror:
    def __init__(self) -> None:
        self._ads: dict[bytes, JobAd | _Cluster] = {}
        self._clusters: dict[int, _Cluster] = {}
        self._last_created: bytes | None = None
        # Live records right behind a snapshot cannot be told from it, except by being out of their ad's turn.
        self.written_behind_snapshot: dict[JobAd, set[str]] = {}

    def jobs(self) -> list[JobAd]:
        """In order of number, so that a DAGMan job comes before its nodes."""
        jobs = (ad for ad in self._ads.values() if isinstance(ad, JobAd))
        return sorted(jobs, key=lambda ad: (ad.cluster_id, ad.proc_id))

    def load(self, records: list[Record]) -> None:
        """Take in a piece of the snapshot."""
        ad: JobAd | _Cluster | None = None
        last_key = None
        attributes: Attributes = {}
        for operation, key, attribute in records:
            if operation == NEW:
                self._create(key)
                self._last_created, last_key = key, None
                continue
            if key != last_key:
                ad, last_key = self._ads.get(key), key
                attributes = _attributes_of(ad)
            if key != self._last_created and isinstance(ad, JobAd):
                self.written_behind_snapshot.setdefault(ad, set()).add(attribute.key)
            attributes[attribute.key] = attribute

    def apply(self, records: list[Record]) -> list[Change]:
        """A job that is destroyed keeps its final ad, even if its cluster goes with it."""
        changes: dict[JobAd, Change] = {}
        cluster_writes: dict[_Cluster, set[str]] = {}
        ad: JobAd | _Cluster | None = None
        last_key = None
        attributes: Attributes = {}
        written: set[str] = set()
        for operation, key, operand in records:
            if operation != SET and operation != DELETE:
                last_key = None
                touched = self._create(key) if operation == NEW else self._destroy(key)
                if touched is not None:
                    change = changes.setdefault(touched, Change(touched))
                    change.created |= operation == NEW
                    change.destroyed = operation != NEW
                continue
            if key != last_key:
                ad, last_key = self._ads.get(key), key
                attributes = _attributes_of(ad)
                if isinstance(ad, JobAd):
                    written = (changes.get(ad) or changes.setdefault(ad, Change(ad))).written
                else:
                    written = set() if ad is None else cluster_writes.setdefault(ad, set())
            if operation == SET:
                if operand.key == "globaljobid" and isinstance(ad, JobAd) and "globaljobid" not in written:
                    changes[ad].first_global_id = operand.value
                attributes[operand.key] = operand
                written.add(operand.key)
            elif _delete(ad, attributes, operand):
                written.add(operand)
        for cluster, keys in cluster_writes.items():
            _pass_to_procs(cluster, keys, changes)
        return list(changes.values())

    def correct(self, job_id: str, truth: JobAd | None) -> JobAd | None:
        """Put the schedd's own word in place of what the log gave, and return the job's ad if it has one."""
        key = job_id.encode()
        if truth is None:
            self._destroy(key)
            return None
        ad = self._ads.get(key) or self._create(key)
        if not isinstance(ad, JobAd):
            return None
        ad.own.clear()
        ad.own.update(truth.own)
        return ad

    def _create(self, key: bytes) -> JobAd | None:
        numbers = _JOB_OR_CLUSTER.fullmatch(key)
        if numbers is None or key in self._ads:
            return None
        number, proc = int(numbers[1]), int(numbers[2])
        # A job may come before its cluster.
        cluster = self._clusters.get(number) or self._clusters.setdefault(number, _Cluster(number))
        if proc == _CLUSTER_PROC:
            self._ads[key] = cluster
            return None
        ad = self._ads[key] = cluster.procs[proc] = JobAd(number, proc, {}, cluster.attributes, cluster.procs)
        return ad

    def _destroy(self, key: bytes) -> JobAd | None:
        ad = self._ads.pop(key, None)
        if isinstance(ad, _Cluster):
            self._clusters.pop(ad.number, None)
            return None
        if ad is not None and (cluster := self._clusters.get(ad.cluster_id)):
            cluster.procs.pop(ad.proc_id, None)
        return ad


def _attributes_of(ad: JobAd | _Cluster | None) -> Attributes:
    if ad is None:
        return {}
    return ad.own if isinstance(ad, JobAd) else ad.attributes


def _delete(ad: JobAd | _Cluster | None, attributes: Attributes, key: str) -> bool:
    """Whether there was anything to delete."""
    if isinstance(ad, JobAd) and (shared := ad.shared.get(key)):
        # The cluster's value does not show through again.
        attributes[key] = Attribute(key, shared.name, None, dropped=shared.dropped)
        return True
    return attributes.pop(key, None) is not None


def _pass_to_procs(cluster: _Cluster, keys: set[str], changes: dict[JobAd, Change]) -> None:
    # A factory updates its counters for each job that it makes; those must not cost a visit to every other.
    if edited := keys - BOOKKEEPING:
        for ad in cluster.procs.values():
            change = changes.get(ad)
            if not (change and change.created) and (inherited := edited - ad.own.keys()):
                (change or changes.setdefault(ad, Change(ad))).written |= inherited
