"""Rewrites the files that derive from the code: Avro schemas, the dashboards and the manual's reference pages.

Run it with `make generated`. The pages only arrange descriptions that stand beside the code that they describe.
"""

import ast
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import click
import msgspec
from msgspec import Struct, structs
from prometheus_client import CollectorRegistry

from jobledger.main import jobledger
from jobledger.settings.sections import Settings
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.store_probe import StoreProbe
from jobledger_consumers.kibana.deployment import Deployment
from jobledger_consumers.kibana.saved_objects import as_ndjson, saved_objects
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.stores.fields import fields_of
from jobledger_consumers.web.serving import RequestMetrics
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.pipeline.metrics import ProducerMetrics
from jobledger_runtime.kafka.reader import TopicMetrics
from jobledger_runtime.service.metrics import OFF, MetricsSettings, serve_metrics
from jobledger_schemas import events, records, terms
from jobledger_schemas._avro import EVENT_CLASSES
from scripts.avro_schemas import add_changed_schemas
from tests.support.folding import events_of

PROJECT = Path(__file__).parent.parent
REFERENCE = PROJECT / "docs/reference"
DASHBOARDS_FILE = PROJECT / "deploy/kibana/jobledger.ndjson"
EXAMPLE_LOG = PROJECT / "examples/capture/job_queue.log"
EXAMPLE_JOB = "ap2@ap.example.org#1.0#1798174206"
GENERATED_MARK = "*This page is generated from the code by `make generated`. Do not edit it.*"

_FIELD_TYPES = {"REAL": "number", "TEXT_LIST": "list", "TEXT_MAP": "object"}


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield from _command_sections(click.Context(jobledger, info_name="jobledger"))


def _command_sections(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f"## {context.command_path}"
    formatter = click.HelpFormatter(width=110)
    command.format_help(context, formatter)
    yield f"```text\n{formatter.getvalue().rstrip()}\n```"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _command_sections(click.Context(command.get_command(context, name), context, name))


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield "See also [how settings are read](../start/pipeline.md#how-settings-are-read)."
    yield "## Above the first section"
    yield from _settings_sections(Settings, ())
    yield "## Attributes that are always typed"
    by_type: dict[str, list[str]] = {}
    for name, type_name in indexed_types({}).items():
        by_type.setdefault(type_name, []).append(name)
    yield _table(("Type", "Attributes"), ((f"`{name}`", ", ".join(names)) for name, names in by_type.items()))


def _settings_sections(shape: type[Struct], path: tuple[str, ...]) -> Iterator[str]:
    fields = structs.fields(shape)
    keys = [field for field in fields if not _struct_in(field.type)]
    yield _table(("Key", "Default", "Meaning"), ((f"`{key.name}`", _default(key), _meaning(key)) for key in keys))
    for field in fields:
        if section := _struct_in(field.type):
            name = ".".join((*path, field.name))
            heading = f"[[{name}]]" if get_origin(_bare(field.type)) is tuple else f"[{name}]"
            yield f"{'#' * (len(path) + 2)} `{heading}`"
            yield inspect.cleandoc(section.__doc__ or "")
            yield from _settings_sections(section, (*path, field.name))


def _default(field: structs.FieldInfo) -> str:
    if field.required:
        return "required"
    if field.default in (msgspec.NODEFAULT, None, ()):
        return ""
    return f"`{json.dumps(field.default, default=str)}`"


def records_page() -> Iterator[str]:
    yield "# Records"
    yield "Times are ISO 8601 in UTC, and an unknown value is null. See also the [examples](examples.md)."
    jobs, runs = fields_of(records.JobRecord), fields_of(records.RunRecord)
    groups = {
        "both jobs and runs": [field for field in jobs if field in runs],
        "a job": [field for field in jobs if field not in runs],
        "a run": [field for field in runs if field not in jobs],
        "a sample": fields_of(records.SampleRecord),
        "a gap": fields_of(records.GapRecord),
        "a scheduler": fields_of(records.SchedulerRecord),
        "a reading of a pool": fields_of(records.ReadingRecord),
    }
    for title, fields in groups.items():
        yield f"## Fields of {title}"
        rows = (
            (f"`{field.name}`", _FIELD_TYPES.get(field.kind.name, field.kind.name.lower()), field.description)
            for field in fields
        )
        yield _table(("Field", "Type", "Meaning"), rows)
    yield "## Fields of a run's share"
    yield _table(
        ("Field", "Meaning"), ((f"`{each.name}`", _meaning(each)) for each in structs.fields(records.ShareRecord))
    )
    words = {
        "Flags": terms.Flag,
        "Outcomes": terms.Outcome,
        "How a run ended": terms.RunEnding,
        "Failure classes": terms.FailureClass,
        "DAG results": terms.DagResult,
        "Notification types": terms.NoticeType,
    }
    for title, enum in words.items():
        yield f"## {title}"
        yield inspect.cleandoc(enum.__doc__)
        meanings = _member_docstrings(enum)
        yield _table(("Value", "Meaning"), ((f"`{member}`", meanings.get(member.name, "")) for member in enum))


def _member_docstrings(enum: type[Enum]) -> dict[str, str]:
    """Python does not keep the string below a member, so this reads it from the source."""
    (definition,) = ast.parse(inspect.getsource(enum)).body
    return {
        member.targets[0].id: below.value.value
        for member, below in pairwise(definition.body)
        if isinstance(member, ast.Assign) and isinstance(below, ast.Expr)
    }


def event_fields_page() -> Iterator[str]:
    yield "# Event fields"
    yield "[Events](events.md) says how to read these. Times are seconds since 1970."
    shapes = list(EVENT_CLASSES)
    # The list grows by each part that is met, so the parts follow the events.
    for shape in shapes:
        yield f"## {shape.__name__}"
        yield inspect.cleandoc(shape.__doc__)
        rows = []
        for field in structs.fields(shape):
            part = _struct_in(field.type)
            if part and part not in shapes:
                shapes.append(part)
            link = f"[{part.__name__}](#{part.__name__.lower()})" if part else ""
            rows.append((f"`{field.encode_name}`", _meaning(field), link))
        yield _table(("Field", "Meaning", "Made of"), rows)


def metrics_page() -> Iterator[str]:
    yield "# Metrics"
    yield "[Monitoring](../operations/monitoring.md) says how to collect these."
    for title, registry in _registries().items():
        yield f"## {title}"
        rows = (
            (f"`{family.name}{'_total' if family.type == 'counter' else ''}`", family.type, family.documentation)
            for family in registry.collect()
            if family.name.startswith("jobledger_")
        )
        yield _table(("Metric", "Type", "Meaning"), rows)


def _registries() -> dict[str, CollectorRegistry]:
    producers, agents, readers, store, notifier, site = (CollectorRegistry() for _ in range(6))
    producers.register(ProducerMetrics({}))
    agents.register(NodeMetrics())
    TopicMetrics(readers)
    StoreMetrics(store)
    store.register(StoreProbe(None))
    NotifyMetrics(notifier, [])
    RequestMetrics(site)
    return {
        "Every service": serve_metrics(MetricsSettings(), OFF),
        "Producers, by `source`": producers,
        "Node agents": agents,
        "Consumers and notifiers, by `topic`": readers,
        "The store": store,
        "Webhooks, by `endpoint`": notifier,
        "The site, by `route`": site,
    }


def examples_page() -> Iterator[str]:
    yield "# An event, a job and a run"
    yield "These are whole, and come from job 1.0 of `examples/capture`, which was evicted once and then succeeded."
    ended = next(each for each in events_of(EXAMPLE_LOG) if _is_example_run_end(each))
    yield "## An event"
    yield "This is the `RunEnded` of its eviction, as JSON. It leaves out defaults, and `read_time`, which varies."
    yield _json_block({name: value for name, value in msgspec.to_builtins(ended).items() if name != "read_time"})
    with tempfile.TemporaryDirectory() as folder:
        _run_jobledger(folder, "ingest", str(EXAMPLE_LOG))
        jobs = map(json.loads, _run_jobledger(folder, "export", "jobs").splitlines())
        runs = map(json.loads, _run_jobledger(folder, "export", "runs").splitlines())
    yield "## A run"
    yield "This is the record that the same run gets."
    yield _json_block(next(run for run in runs if run["job"] == EXAMPLE_JOB and run["first"]))
    yield "## A job"
    yield "This is the job's record, with the totals of both runs."
    yield _json_block(next(job for job in jobs if job["id"] == EXAMPLE_JOB))


def _is_example_run_end(event: events.Event) -> bool:
    return isinstance(event, events.RunEnded) and event.job.id == EXAMPLE_JOB


def _run_jobledger(folder: str, *arguments: str) -> str:
    command = [Path(sys.executable).with_name("jobledger"), *arguments]
    return subprocess.run(
        command, cwd=folder, env={"JOBLEDGER_CONFIG": os.devnull}, check=True, capture_output=True, encoding="utf-8"
    ).stdout


def _json_block(value: Any) -> str:
    return f"```json\n{json.dumps(value, indent=2, ensure_ascii=False)}\n```"


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _struct_in(annotation: Any) -> type[Struct] | None:
    """The Struct that a field holds: alone, optionally, or in a list or table."""
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return annotation
    return next(filter(None, map(_struct_in, get_args(annotation))), None)


def _meaning(field: structs.FieldInfo) -> str:
    return next((meta.description for meta in get_args(field.type) if isinstance(meta, msgspec.Meta)), "")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    # Outside code, Markdown would take a placeholder such as <scheduler> for an HTML tag.
    escaped = re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)
    return " ".join(escaped.split()).replace("|", r"\|")


PAGES = {
    "commands.md": commands_page,
    "settings.md": settings_page,
    "records.md": records_page,
    "event-fields.md": event_fields_page,
    "metrics.md": metrics_page,
    "examples.md": examples_page,
}


def page_text(name: str) -> str:
    title, *blocks = PAGES[name]()
    return "\n\n".join([title, GENERATED_MARK, *filter(None, blocks)]) + "\n"


def default_dashboards() -> str:
    return as_ndjson(saved_objects(Deployment("jobledger", indexed_types({}))))


if __name__ == "__main__":
    add_changed_schemas()
    DASHBOARDS_FILE.write_text(default_dashboards())
    for page in PAGES:
        (REFERENCE / page).write_text(page_text(page))
