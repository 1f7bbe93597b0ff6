"""Writes APEL's messages. They have no escapes and one bad record costs all, so only plain names get into them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jobledger_consumers.stores.batches import batched

_SUMMARY_HEADER = "APEL-normalised-summary-message: v0.4"
_SYNC_HEADER = "APEL-sync-message: v0.1"
# Each must fit into one message of the service that carries it.
_RECORDS_PER_MESSAGE = 1000
_MAX_LENGTH = 255
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_NOT_IN_HOST = re.compile(r"[^A-Za-z0-9._:/@-]")
_READ_AS_NULL = ("", "none", "null")


class Summary(NamedTuple):
    """One normalised summary, without its site and month. Durations are whole seconds, not multiplied by cores."""

    vo: str
    submit_host: str
    nodes: int
    processors: int
    earliest_end: int
    latest_end: int
    wall: int = 0
    cpu: int = 0
    normalised_wall: int = 0
    normalised_cpu: int = 0
    jobs: int = 0

    @property
    def key(self) -> tuple[str, str, int, int]:
        """APEL replaces the summary that has the same key."""
        return self.vo, self.submit_host, self.nodes, self.processors

    @property
    def figures(self) -> tuple[int, ...]:
        return self.wall, self.cpu, self.normalised_wall, self.normalised_cpu, self.jobs

    def emptied(self) -> "Summary":
        return Summary(*self.key, self.earliest_end, self.latest_end)


def is_name(text: str) -> bool:
    """Returns whether the text can be a site or a VO."""
    return len(text) <= _MAX_LENGTH and bool(_NAME.fullmatch(text)) and text.lower() not in _READ_AS_NULL


def is_submit_host(text: str) -> bool:
    return as_submit_host(text) == text


def as_submit_host(scheduler: str) -> str:
    """An owner can edit the scheduler's name in a job's id, so it may be any text."""
    host = _NOT_IN_HOST.sub("_", scheduler)[:_MAX_LENGTH]
    return f"{host}_" if host.lower() in _READ_AS_NULL else host


def messages_of(site: str, month: str, summaries: Sequence[Summary]) -> Iterator[str]:
    """Yields the messages with the summaries, and then those with each submit host's count of jobs."""
    year, number = map(int, month.split("-"))
    when = {"Month": number, "Year": year}
    yield from _messages(_SUMMARY_HEADER, ({"Site": site, **when, **_fields_of(each)} for each in summaries))
    jobs: Counter[str] = Counter()
    for each in summaries:
        jobs[each.submit_host] += each.jobs
    # Zeros come first, so that they cannot replace a count whose host differs only in case.
    hosts = sorted(jobs, key=lambda host: (jobs[host] > 0, host))
    counts = ({"Site": site, "SubmitHost": host, "NumberOfJobs": jobs[host], **when} for host in hosts)
    yield from _messages(_SYNC_HEADER, counts)


def _fields_of(summary: Summary) -> dict[str, object]:
    return {
        "VO": summary.vo,
        "SubmitHost": summary.submit_host,
        "Infrastructure": "grid",
        "NodeCount": summary.nodes,
        "Processors": summary.processors,
        "EarliestEndTime": summary.earliest_end,
        "LatestEndTime": summary.latest_end,
        "WallDuration": summary.wall,
        "CpuDuration": summary.cpu,
        "NormalisedWallDuration": f"{{HEPscore23: {summary.normalised_wall}}}",
        "NormalisedCpuDuration": f"{{HEPscore23: {summary.normalised_cpu}}}",
        "NumberOfJobs": summary.jobs,
    }


def _messages(header: str, records: Iterable[Mapping[str, object]]) -> Iterator[str]:
    for batch in batched(records, _RECORDS_PER_MESSAGE):
        texts = ("".join(f"{key}: {value}\n" for key, value in record.items()) for record in batch)
        yield f"{header}\n" + "".join(f"{text}%%\n" for text in texts)
