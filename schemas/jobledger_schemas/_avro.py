"""Reads the Avro schemas of the events, of which `avro/` keeps every version.

After changing an event, run `make generated`. It adds a file and never rewrites one, because a message
can only be read with the exact schema that wrote it.
"""

import json
from pathlib import Path
from typing import Any

from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct

from jobledger_schemas.events import Event, Gap, Heartbeat, JobEvent, Reading, Sample

EVENT_CLASSES: tuple[type[Event], ...] = (*JobEvent.__subclasses__(), Sample, Heartbeat, Gap, Reading)

# A single-object message begins with these two bytes, and then the fingerprint of its schema.
MAGIC = b"\xc3\x01"
HEADER_BYTES = 10

FOLDER = Path(__file__).with_name("avro")

Schema = dict[str, Any]


def shipped_schemas(event_class: type[Struct]) -> list[Schema]:
    """Read every version of an event's schema, oldest first."""
    paths = sorted(FOLDER.glob(f"{event_class.__name__}.v*.avsc"), key=lambda path: int(path.suffixes[0][2:]))
    return [json.loads(path.read_bytes()) for path in paths]


def header_of(schema: Schema) -> bytes:
    """Return the bytes with which a single-object message of this schema begins."""
    return MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def without_docs(schema: Schema) -> Any:
    return json.loads(json.dumps(schema), object_hook=lambda part: {key: part[key] for key in part.keys() - {"doc"}})
