"""Writes records as JSON lines or CSV, in UTF-8. No terminal or spreadsheet will run a user's text as a command."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.fields import fields_of, flat_values
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import In, JobQuery
from jobledger_runtime.service.logs import printable

# JSON allows these bare, but terminals obey some, and others end a line for some readers.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA_STARTS = ("=", "+", "-", "@")
_JOBS_AT_ONCE = 500


def records_of_jobs(store: Store, query: JobQuery, kind: str) -> Iterator[Struct]:
    """Lists the matching jobs, or their runs or samples, in order of id."""
    for batch in batched(sorted(job.id for job in store.newest_traits(query)), _JOBS_AT_ONCE):
        if kind == "jobs":
            yield from sorted(store.newest_jobs(JobQuery([In("id", batch)])), key=attrgetter("id"))
        elif kind == "runs":
            yield from sorted(store.runs_where([In("job", batch)], 0), key=attrgetter("id"))
        else:
            yield from (sample for job_id in batch for sample in store.samples_of(job_id))


def write_jsonl(records: Iterable[Any], output: BinaryIO) -> None:
    for record in records:
        output.write(_json(record).encode() + b"\n")


def write_csv(records: Iterable[Struct], record_class: type[Struct], output: BinaryIO) -> None:
    headings = [field.name for field in fields_of(record_class)]
    write_csv_rows(headings, map(flat_values, records), output)


def write_csv_rows(headings: list[str], rows: Iterable[list[Any]], output: BinaryIO) -> None:
    """Writes lists and objects as JSON, and text so that a spreadsheet does not take it for a formula."""
    writer = csv.writer(codecs.getwriter("utf-8")(output))
    writer.writerow(headings)
    writer.writerows(map(_cell, row) for row in rows)


def _json(value: Any) -> str:
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(value).decode())


def _cell(value: Any) -> Any:
    if isinstance(value, bool | dict | list | tuple):
        return _json(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
