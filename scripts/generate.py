"""Rewrites what derives from the event and record classes, and the dashboards' file. Run it with `make generated`."""

import re
from pathlib import Path

from jobledger_consumers.kibana.saved_objects import as_ndjson, saved_objects
from jobledger_consumers.kibana.site import Site
from jobledger_consumers.stores.fields import Field, Kind, fields_of
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_schemas._avro import add_changed_schemas
from jobledger_schemas.records import GapRecord, JobRecord, RunRecord, SampleRecord, SchedulerRecord

RECORDS_PAGE = Path(__file__).parent.parent / "docs/reference/records.md"
DASHBOARDS_FILE = Path(__file__).parent.parent / "deploy/kibana/jobledger.ndjson"
_TYPE_WORDS = {
    Kind.TEXT: "text",
    Kind.INTEGER: "integer",
    Kind.REAL: "number",
    Kind.BOOLEAN: "boolean",
    Kind.TIME: "time",
    Kind.TEXT_LIST: "list",
    Kind.TEXT_MAP: "object",
    Kind.OBJECT: "object",
}


def with_field_tables(page: str) -> str:
    jobs, runs = fields_of(JobRecord), fields_of(RunRecord)
    groups = {
        "both": [field for field in jobs if field in runs],
        "jobs": [field for field in jobs if field not in runs],
        "runs": [field for field in runs if field not in jobs],
        "samples": list(fields_of(SampleRecord)),
        "gaps": list(fields_of(GapRecord)),
        "schedulers": list(fields_of(SchedulerRecord)),
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: found[1] + _table(groups[found[2]]) + found[3],
        page,
        flags=re.DOTALL,
    )


def _table(fields: list[Field]) -> str:
    rows = (f"| `{field.name}` | {_TYPE_WORDS[field.kind]} | {field.description} |\n" for field in fields)
    return "| Field | Type | Meaning |\n|---|---|---|\n" + "".join(rows)


def default_dashboards() -> str:
    return as_ndjson(saved_objects(Site("jobledger", indexed_types({}))))


if __name__ == "__main__":
    add_changed_schemas()
    RECORDS_PAGE.write_text(with_field_tables(RECORDS_PAGE.read_text()))
    DASHBOARDS_FILE.write_text(default_dashboards())
