"""Checks the mirror against the schedd's own answer, now and then.

The log lags the schedd, so a difference counts only if neither side has changed some seconds later.
"""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.history.parsing import parse_attributes
from jobledger_producers.htcondor.schedd import query
from jobledger_producers.source import SourceStats

_log = logging.getLogger(__name__)

# Three times the schedd's default delay in flushing its log.
_SETTLING_SECONDS = 15
_QUERY_SECONDS = 120
_MAX_REPAIRS = 200

# The schedd's whole ad of each job that is wrong in the mirror; None for one that it no longer has.
Repairs = dict[str, JobAd | None]
# What is compared of each job: JobStatus and JobRunCount.
_Progress = tuple[int, int]


class _QueryError(Exception):
    """The schedd could not be asked."""


@dataclass
class Resync:
    """Queries the schedd every so many seconds, and finds the jobs that are wrong in the mirror. 0 means never."""

    queue_log: Path
    seconds: float
    mirrored: Callable[[], list[JobAd]]
    reader: AdLineReader
    stats: SourceStats

    def __post_init__(self) -> None:
        self._rounds = self._resync_forever()

    def poll(self) -> Repairs | None:
        """The repairs, once a round has found any. Call it whenever the log is read to its end; it never waits."""
        return next(self._rounds) if self.seconds else None

    def _resync_forever(self) -> Generator[Repairs | None, None, None]:
        while True:
            yield from _pause(self.seconds)
            try:
                yield (yield from self._one_round())
            except _QueryError as error:
                self.stats.failed_queries += 1
                _log.warning("Cannot ask the schedd for a resync: %s. [schedd] resync_seconds = 0 turns it off.", error)

    def _one_round(self) -> Generator[None, None, Repairs]:
        theirs, ours = _progress_of((yield from self._query(()))), _progress_of(self.mirrored())
        suspects = [job_id for job_id, progress in theirs.items() if progress != ours.get(job_id)]
        suspects += [job_id for job_id in ours if job_id not in theirs]
        if not suspects:
            return {}
        yield from _pause(_SETTLING_SECONDS)
        ours_later = _progress_of(self.mirrored())
        suspects = sorted(job_id for job_id in suspects if ours_later.get(job_id) == ours.get(job_id))[:_MAX_REPAIRS]
        if not suspects:
            return {}
        ads = {ad.job_id: ad for ad in (yield from self._query(suspects))}
        theirs_later, ours_later = _progress_of(ads.values()), _progress_of(self.mirrored())
        return {
            job_id: ads.get(job_id)
            for job_id in suspects
            if (theirs_later.get(job_id), ours_later.get(job_id)) == (theirs.get(job_id), ours.get(job_id))
        }

    def _query(self, job_ids: Sequence[str]) -> Generator[None, None, Iterator[JobAd]]:
        # Only the file beside the log is sure to be of the same schedd.
        address_file = self.queue_log.with_name(".schedd_address")
        if not address_file.exists():
            raise _QueryError(f"there is no {address_file}")
        output: Future[bytes] = Future()
        command = [sys.executable, "-P", "-m", query.__name__, str(address_file), *job_ids]
        threading.Thread(target=_run, args=(command, output), daemon=True).start()
        while not output.done():
            yield None
        return self._ads_in(output.result())

    def _ads_in(self, output: bytes) -> Iterator[JobAd]:
        """Parses them one at a time: a large queue's would take much memory."""
        for text in filter(None, output.split(b"\n\n")):
            attributes = parse_attributes(text.split(b"\n"), self.reader)[0]
            unplaced = JobAd(0, 0, attributes)
            yield JobAd(unplaced.integer("clusterid") or 0, unplaced.integer("procid") or 0, attributes)


def _run(command: list[str], output: Future[bytes]) -> None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS, check=True
        )
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        output.set_exception(_QueryError(last_line[:300] or f"exit status {error.returncode}"))
    except (OSError, subprocess.TimeoutExpired) as error:
        output.set_exception(_QueryError(type(error).__name__))
    else:
        output.set_result(done.stdout)


def _progress_of(ads: Iterable[JobAd]) -> dict[str, _Progress]:
    return {ad.job_id: (ad.status, ad.integer("jobruncount") or 0) for ad in ads}


def _pause(seconds: float) -> Generator[None, None, None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield None
