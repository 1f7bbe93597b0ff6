"""Samples of every stored format, as the release that introduced it wrote them.

`make generated` adds those that are missing, and never changes one.
"""

import json
import tempfile
from contextlib import closing
from enum import Enum
from itertools import product
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from prometheus_client import CollectorRegistry

from jobledger_consumers.billing.documents import BILLING_VERSION
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.state import STATE_VERSION, encode_state
from jobledger_consumers.maintenance.backup import BACKUP_VERSION, backup_lines
from jobledger_consumers.notify.intake import Intake
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.outbox import OUTBOX_VERSION, Outbox
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.sqlite.layout import FORMAT_VERSION
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.eventlog import checkpoint as event_log_checkpoint
from jobledger_producers.htcondor.eventlog.source import EventLogSource
from jobledger_producers.htcondor.schedd.checkpoint import CHECKPOINT_VERSION
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.pipeline.follow import FEED_VERSION, CheckpointedSource
from jobledger_runtime.kafka.positions import POSITION_VERSION, Positions
from jobledger_runtime.kafka.subscriber import Expiry
from jobledger_runtime.storage.state_files import StateFile
from jobledger_schemas import encode
from jobledger_schemas._avro import EVENT_CLASSES, shipped_schemas
from tests.support import captures
from tests.support.command import Jobledger
from tests.support.dag_files import dag_source, nested_in_mid_run
from tests.support.folding import read_all, source_of, states_of

FOLDER = captures.DATA / "released"
# The other samples are of this capture, read up to a byte where jobs are idle, running, held and finished.
CAPTURE, CUT = "reruns", 150_000
BILLING_EXAMPLES = Path(__file__).parents[2] / "examples/billing"
_BILLING_SETTINGS = """
timezone = "Europe/Berlin"
retention = { jobs_days = 1, runs_days = 1 }
policy = { currency = "EUR", prices = [{ core_hour = 0.05, gpu_hour = 1.2 }] }
"""
_NAMED_VALUES = {
    "id": "ap.example.org#1.0#1772445600",
    "alias": "ap.example.org#1.0#7",
    "known_as": "ap#1.0#1772445600",
    "forwarded_from": "other.example.org#2.0#1772445000",
    "outcome": "failed",
}


def filled(annotation, name="", salt=1):
    """A value in which no field is at its default, and neighbours differ."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, UnionType):
        return filled(arguments[0], name, salt)
    if origin is tuple:
        return (filled(arguments[0], name, salt),)
    if origin is dict:
        return {"Name": [1, 2.5, None, {"é": True}] if arguments[1] is Any else filled(arguments[1], name, salt)}
    if name in _NAMED_VALUES:
        return annotation(_NAMED_VALUES[name])
    if issubclass(annotation, Enum):
        return list(annotation)[-1]
    if issubclass(annotation, msgspec.Struct):
        hints = get_type_hints(annotation, include_extras=True)
        fields = enumerate(annotation.__struct_fields__)
        return annotation(**{field: filled(hints[field], field, salt + index) for index, field in fields})
    return {str: f"{name} é", int: 2**32 + salt, float: salt + 0.5, bool: name not in ("chargeable", "observed")}[
        annotation
    ]


def event_log_source():
    """Its first read stops part-way through the file."""
    return EventLogSource(captures.DATA / "eventlogs/dags.log", None, (), AttributeSettings())


def add_missing_samples():
    (FOLDER / "messages").mkdir(parents=True, exist_ok=True)
    for event_class in EVENT_CLASSES:
        path = FOLDER / f"messages/{event_class.__name__}.v{len(shipped_schemas(event_class))}.avro"
        _add(path, encode(event := filled(event_class)))
        _add(path.with_suffix(".json"), msgspec.json.encode(event))
    with closing(event_log_source()) as source:
        source.read()
        _add(FOLDER / f"event-log-checkpoint.v{event_log_checkpoint.CHECKPOINT_VERSION}.json", source.checkpoint())
    with tempfile.TemporaryDirectory() as scratch:
        log, database = Path(scratch, "job_queue.log"), Path(scratch, "sample")
        log.write_bytes(captures.queue_log(CAPTURE).read_bytes()[:CUT])
        with closing(source_of(log)) as source:
            events, checkpoint = read_all(source), source.checkpoint()
        _add(
            FOLDER / f"checkpoint.v{CHECKPOINT_VERSION}.json",
            checkpoint.replace(scratch.encode(), b"/var/lib/condor/spool"),
        )
        states = [{"fold": json.loads(encode_state(state)), "ad": state.ad} for state in states_of(events).values()]
        _add(FOLDER / f"fold-states.v{STATE_VERSION}.json", json.dumps(states).encode())
        with closing(SqliteStore(database, writable=True)) as store:
            index_events(store, events)
            _add(FOLDER / f"backup.v{BACKUP_VERSION}.jsonl", b"\n".join(map(msgspec.json.encode, backup_lines(store))))
        _add(FOLDER / f"database.v{FORMAT_VERSION}.sqlite", database.read_bytes())
        _add(FOLDER / f"outbox.v{OUTBOX_VERSION}.sqlite", _outbox_of(events, Path(scratch, "outbox")))
        _add(FOLDER / f"feed-checkpoint.v{FEED_VERSION}.json", _feed_checkpoint(log, scratch))
        _add(FOLDER / f"kafka-position.v{POSITION_VERSION}.json", _kafka_position(Path(scratch, "position")))
        with closing(dag_source(nested_in_mid_run(Path(scratch, "dag")))) as source:
            read_all(source)
            _add(
                FOLDER / f"dag-checkpoint.v{json.loads(checkpoint := source.checkpoint())['version']}.json", checkpoint
            )


def add_missing_billing_sample():
    """A store with two policies, two closed months, an adjustment and pruned runs, and what it printed."""
    folder = FOLDER / f"billing.v{BILLING_VERSION}"
    if folder.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        jobledger = Jobledger(Path(scratch))
        jobledger.config.write_text(_BILLING_SETTINGS)
        jobledger("ingest", BILLING_EXAMPLES / "history")
        jobledger("close", "2026-10")
        jobledger("ingest", BILLING_EXAMPLES / "late-history")
        jobledger.config.write_text(_BILLING_SETTINGS.replace("0.05", "0.06"))
        jobledger("reprocess", "--from", "2026-10-10")
        jobledger("close", "2026-11")
        jobledger("prune")
        folder.mkdir()
        (folder / "backup.jsonl").write_text(jobledger("export", "all").stdout)
        for month, layout in product(("2026-10", "2026-11"), ("json", "csv")):
            (folder / f"{month}.{layout}").write_text(jobledger("statement", month, "--format", layout).stdout)


def notifying(outbox, events):
    """Offers the events, as news, to an endpoint that has been there since before them."""
    outbox.register(["portal"], 0)
    endpoint = WebhookSettings("portal", "http://127.0.0.1:1/")
    intake = Intake(outbox, [endpoint], NotifyMetrics(CollectorRegistry(), []), lambda: None)
    intake.take([msgspec.structs.replace(event, news=True) for event in events])


def _outbox_of(events, path):
    with closing(Outbox(path, create=True)) as outbox:
        notifying(outbox, events)
    return path.read_bytes()


def _feed_checkpoint(log, scratch):
    saved, sink = StateFile(Path(scratch, "state/checkpoint")), SimpleNamespace(sent=0, acknowledged=0)
    feed = CheckpointedSource(source_of(log), saved, heartbeat_seconds=0)
    read_all(feed.source)
    feed.take_checkpoint(sink, now=True)
    feed.save_if_acknowledged(sink)
    return saved.load().replace(scratch.encode(), b"/var/lib/condor/spool")


def _kafka_position(path):
    saved = StateFile(path)
    positions = Positions("events", lambda _: saved)
    positions.note_handled("topic-id", [Expiry(0, first_offset=0, messages=70, after=1772445600)], [])
    positions.save(at_once=True)
    return path.read_bytes()


def _add(path, content):
    if not path.exists():
        path.write_bytes(content)


if __name__ == "__main__":
    add_missing_samples()
    add_missing_billing_sample()
