"""Checking the mirror against the schedd's own answer, now and then.

The log lags the schedd, so a difference counts only if neither side has changed some seconds later.
"""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import AdLineReader
from jobledger_producers.htcondor.history.parsing import parse_attributes
from jobledger_producers.htcondor.jobs.sharing import shared
from jobledger_producers.htcondor.schedd import query
from jobledger_producers.source import SourceStats

_log = logging.getLogger(__name__)

# Three times the schedd's default delay in flushing its log.
_SETTLING_SECONDS = 15
_QUERY_SECONDS = 120
_MAX_REPAIRS = 200

# The schedd's whole ad of each job that is wrong in the mirror; None for one that it no longer has.
Repairs = dict[str, JobAd | None]
_Standing = tuple[int, int]


class _QueryError(Exception):
    pass


class Resync:
    def __init__(
        self,
        queue_log: Path,
        seconds: float,
        mirrored: Callable[[], list[JobAd]],
        reader: AdLineReader,
        stats: SourceStats,
    ) -> None:
        # Only the file beside the log is sure to be of the same schedd.
        self._address_file = queue_log.with_name(".schedd_address")
        self._seconds = seconds
        self._mirrored = mirrored
        self._reader = reader
        self._tally = stats
        self._rounds = self._resync_forever()

    def poll(self) -> Repairs | None:
        """Call it whenever the log is read to its end. It never waits."""
        return next(self._rounds)

    def _resync_forever(self) -> Generator[Repairs | None, None, None]:
        while True:
            yield from _pause(self._seconds)
            try:
                yield (yield from self._one_round())
            except _QueryError as error:
                self._tally.failed_queries += 1
                _log.warning("Cannot ask the schedd for a resync: %s. [schedd] resync_seconds = 0 turns it off.", error)

    def _one_round(self) -> Generator[None, None, Repairs]:
        theirs, ours = _standings((yield from self._ask(()))), _standings(self._mirrored())
        suspects = [job_id for job_id, standing in theirs.items() if standing != ours.get(job_id)]
        suspects += [job_id for job_id in ours if job_id not in theirs]
        if not suspects:
            return {}
        yield from _pause(_SETTLING_SECONDS)
        ours_later = _standings(self._mirrored())
        suspects = sorted(job_id for job_id in suspects if ours_later.get(job_id) == ours.get(job_id))[:_MAX_REPAIRS]
        if not suspects:
            return {}
        ads = {ad.job_id: ad for ad in (yield from self._ask(suspects))}
        theirs_later, ours_later = _standings(ads.values()), _standings(self._mirrored())
        return {
            job_id: ads.get(job_id)
            for job_id in suspects
            if (theirs_later.get(job_id), ours_later.get(job_id)) == (theirs.get(job_id), ours.get(job_id))
        }

    def _ask(self, job_ids: Sequence[str]) -> Generator[None, None, Iterator[JobAd]]:
        if not self._address_file.exists():
            raise _QueryError(f"there is no {self._address_file}")
        answer: Future[bytes] = Future()
        command = [sys.executable, "-P", "-m", query.__name__, str(self._address_file), *job_ids]
        threading.Thread(target=_run, args=(command, answer), daemon=True).start()
        while not answer.done():
            yield None
        return self._ads_in(answer.result())

    def _ads_in(self, answer: bytes) -> Iterator[JobAd]:
        """One at a time: a large queue's would take much memory."""
        for text in filter(None, answer.split(b"\n\n")):
            attributes = parse_attributes(text.split(b"\n"), self._reader)[0]
            unplaced = JobAd(0, 0, attributes, {}, {})
            yield JobAd(unplaced.integer("clusterid") or 0, unplaced.integer("procid") or 0, attributes, {}, {})


def _run(command: list[str], answer: Future[bytes]) -> None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS, check=True
        )
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        answer.set_exception(_QueryError(last_words[:300] or f"exit status {error.returncode}"))
    except (OSError, subprocess.TimeoutExpired) as error:
        answer.set_exception(_QueryError(type(error).__name__))
    else:
        answer.set_result(done.stdout)


def _standings(ads: Iterable[JobAd]) -> dict[str, _Standing]:
    return {ad.job_id: shared((ad.status, ad.integer("jobruncount") or 0)) for ad in ads}


def _pause(seconds: float) -> Generator[None, None, None]:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield None
