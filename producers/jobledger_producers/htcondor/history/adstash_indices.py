"""Reads the documents of condor_adstash's indices as history, a page at a time.

There are too many for a first pass over all. So each page is surveyed together with the few other documents that say
something of its jobs, which are looked up.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.classads.names import SCHEDULER_UNIVERSE
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.history import adstash_documents
from jobledger_producers.htcondor.history.ad_events import AdEvents
from jobledger_producers.htcondor.history.ad_files import RawAd, ad_of_document
from jobledger_producers.htcondor.history.adstash_documents import HOST_FIELD, TIME_FIELD, Document, Kind
from jobledger_producers.htcondor.history.parsing import parse_ad
from jobledger_producers.htcondor.history.survey import Survey
from jobledger_producers.htcondor.jobs.dags import DEEPEST_DAG
from jobledger_producers.htcondor.jobs.rescues import Rescues
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import SettingsError
from jobledger_schemas.events import JobEvent

_CPU_FIELDS = (("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"), ("RemoteUserCpu", "RemoteSysCpu"))
# All that `AdstashReader.usage_in` needs.
USAGE_FIELDS = (
    *f"{TIME_FIELD} metadata ScheddName GlobalJobId ClusterId ProcId QDate Owner JobStatus JobRunCount".split(),
    *("EpochwriteDate", "EpochWriteDate", "RemoteWallClockTime"),
    *(field for pair in _CPU_FIELDS for field in pair),
)
_MAX_MANAGERS = 10_000
_MAX_WITNESSES = 1000
_MAX_FIGURE = 2**53


class Finder(Protocol):
    """Searches all the indices."""

    def __call__(
        self, having: Mapping[str, Sequence[str | int]], lacking: Mapping[str, Sequence[str | int]], most: int
    ) -> Sequence[Document]:
        """Returns documents in which each field of `having` has one of its values, and no field of `lacking` has."""


class Usage(NamedTuple):
    """A finished job's figures, as adstash has them."""

    job_id: str
    time: int
    attempt: int
    wall_seconds: float
    cpu_seconds: float


class AdstashReader:
    """Turns pages of documents into events. Give it the oldest first, so that a DAG's rescue runs are linked."""

    def __init__(
        self, find: Finder, name: str | None, labels: Sequence[str], attributes: AttributeSettings, rescues: Rescues
    ) -> None:
        self.stats = SourceStats()
        self.passed_over: Counter[Kind] = Counter()
        self._find = find
        self._name = name
        self._rescues = rescues
        self._reader = AdLineReader(Redactor(attributes))
        self._events = AdEvents(self._reader, labels, self.stats)
        self._witnesses = lru_cache(_MAX_WITNESSES)(self._find_witnesses)
        if name:
            self._refuse_several_schedds()

    def events_in(self, page: Sequence[Document]) -> list[JobEvent]:
        ads = [(document, ad_of_document(document)) for document in page]
        self.passed_over.update(kind for _, kind in ads if isinstance(kind, Kind))
        of_jobs = [(document, raw) for document, raw in ads if isinstance(raw, RawAd)]
        documents = [document for document, _ in of_jobs]
        survey = self._survey([raw for _, raw in of_jobs], [*documents, *self._managers(documents)])
        self._rescues.forget_oldest()
        events = []
        for document, raw in of_jobs:
            events += self._events.of_ad(raw, survey, None, f"the document of {document.get('GlobalJobId')}")
        return events

    def usage_in(self, page: Sequence[Document]) -> Iterator[Usage]:
        """The finished jobs. Only their ids go through our rules, so that the figures can check those rules."""
        ads = [(each, ad_of_document(each)) for each in page if adstash_documents.kind_of(each) is Kind.JOB]
        of_jobs = [(document, raw) for document, raw in ads if isinstance(raw, RawAd)]
        survey = self._survey([raw for _, raw in of_jobs], [document for document, _ in of_jobs])
        for document, raw in of_jobs:
            job_id = survey.id_of(parse_ad(raw.lines(), self._reader)[0], None, raw.schedd)
            time, attempt, wall = (_figure(document, key) for key in (TIME_FIELD, "JobRunCount", "RemoteWallClockTime"))
            of_all_runs, of_the_last = (sum(_figure(document, field) for field in pair) for pair in _CPU_FIELDS)
            cpu = max(of_all_runs, of_the_last) if attempt > 1 else of_the_last
            yield Usage(str(job_id), int(time), int(attempt), wall, cpu)

    def _survey(self, ads: Sequence[RawAd], documents: Sequence[Document]) -> Survey:
        """`documents` begins with those of the ads, and goes on with others to note."""
        survey = Survey((), self._reader, self._name, (), self._rescues)
        doubted = {
            (host, str(each.get("ScheddName")), str(each.get("Owner")))
            for each in documents
            if (host := adstash_documents.asked_schedd(each)) and host != each.get("ScheddName")
        }
        witnesses = [witness for doubt in doubted for witness in self._witnesses(*doubt)]
        for raw in (*ads, *map(ad_of_document, (*documents[len(ads) :], *witnesses))):
            if isinstance(raw, RawAd):
                survey.note(raw, None)
        survey.finish()
        return survey

    def _find_witnesses(self, host: str, name: str, owner: str) -> Sequence[Document]:
        """Another owner's job under that name shows that the schedd once had it, and that this is no edit."""
        return self._find({HOST_FIELD: [host], "ScheddName": [name]}, {"Owner": [owner]}, 1)

    def _managers(self, documents: Sequence[Document]) -> Iterator[Document]:
        """The DAGMan jobs above those jobs. They end after their nodes, so they are on later pages."""
        asked: set[int] = set()
        for _ in range(DEEPEST_DAG):
            clusters = {number for each in documents if (number := int(_figure(each, "DAGManJobId")))} - asked
            if not clusters:
                return
            asked |= clusters
            having = {"JobUniverse": [SCHEDULER_UNIVERSE], "ClusterId": sorted(clusters)}
            documents = self._find(having, {}, _MAX_MANAGERS)
            yield from documents

    def _refuse_several_schedds(self) -> None:
        finished: dict[str, Sequence[str | int]] = {"JobStatus": [3, 4]}
        for first in self._find(finished, {}, 1):
            if others := self._find(finished, {"ScheddName": [str(first.get("ScheddName"))]}, 1):
                names = " and ".join(str(each.get("ScheddName")) for each in (first, *others))
                raise SettingsError(
                    f"[schedd] name would give the jobs of {names} the same name, and they could merge",
                    "Leave the name out, or read only the indices of one schedd.",
                )


class PagesSource:
    """The source for some pages of documents."""

    def __init__(self, reader: AdstashReader, pages: Iterable[Sequence[Document]]) -> None:
        self.stats = reader.stats
        self.documents = 0
        self._reader = reader
        self._pages = iter(pages)

    def __str__(self) -> str:
        return "condor_adstash's indices"

    def read(self) -> list[JobEvent] | None:
        if (page := next(self._pages, None)) is None:
            return None
        self.documents += len(page)
        return self._reader.events_in(page)

    def bytes_read(self) -> int:
        return 0

    def bytes_unread(self) -> int:
        return 0

    def close(self) -> None:
        pass


def _figure(document: Document, field: str) -> float:
    value: Any = document.get(field)
    return float(value) if type(value) in (int, float) and 0 < value < _MAX_FIGURE else 0.0
