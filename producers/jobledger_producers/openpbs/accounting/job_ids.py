"""Gives one id to a job that a log names in several ways, such as `6`, `6.pbs1` and `6.pbs1.example.org`."""

from collections.abc import Sequence
from itertools import islice

from jobledger_producers.openpbs.accounting.record_text import Record
from jobledger_producers.openpbs.jobs.values import Fields, Value

_MAX_REMEMBERED = 50_000

# When a job was submitted, and by whom.
_Submission = tuple[Value | None, Value | None]


class JobIdResolver:
    """Keeps for each job the id under which it was first reported: the longest that had been seen by then."""

    def __init__(self) -> None:
        self._used: dict[str, tuple[str, _Submission]] = {}
        self._longest: dict[tuple[str, _Submission], str] = {}

    def preview(self, records: Sequence[Record]) -> None:
        """Notes the ids in records that are yet to be reported."""
        if len(self._longest) > _MAX_REMEMBERED:
            self._longest.clear()
        for record in records:
            if record.is_whole:
                key = record.id.partition(".")[0], _submission(record.fields)
                self._longest[key] = max(self._longest.get(key, ""), record.id, key=len)

    def id_of(self, written: str, fields: Fields) -> str:
        """The job's one id. A record without fields, such as a delete, is of the latest job with its number."""
        number, submission = written.partition(".")[0], _submission(fields)
        known, its_submission = self._used.get(number, ("", None))
        if (submission == its_submission or submission[0] is None) and _are_alike(written, known):
            return known
        if submission[0] is None:
            return written
        longest = self._longest.get((number, submission), "")
        chosen = longest if longest.startswith(f"{written}.") else written
        self._used[number] = chosen, submission
        if len(self._used) > _MAX_REMEMBERED:
            for oldest in list(islice(self._used, _MAX_REMEMBERED // 100)):
                del self._used[oldest]
        return chosen


def _are_alike(first: str, second: str) -> bool:
    return first == second or first.startswith(f"{second}.") or second.startswith(f"{first}.")


def _submission(fields: Fields) -> _Submission:
    return fields.get("ctime"), fields.get("euser")
