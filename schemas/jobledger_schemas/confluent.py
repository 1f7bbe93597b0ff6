"""Converts messages to and from Confluent's framing.

Such a message is the byte 00, the 4-byte id that a schema registry gave its schema, then the same body as ours.
"""

import json

from jobledger_schemas import _avro
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Sample

_HEADER_BYTES = 5


def subjects(topic: str, *, samples: bool) -> dict[str, str]:
    """Return the newest schema of each event that belongs in the topic, by subject: `<topic>-jobledger.<Event>`."""
    classes = [each for each in _avro.EVENT_CLASSES if (each is Sample) == samples]
    schemas = (_avro.shipped_schemas(each)[-1] for each in classes)
    return {
        f"{topic}-{schema['namespace']}.{schema['name']}": json.dumps(schema, separators=(",", ":"))
        for schema in schemas
    }


def schema_id_of(message: bytes) -> int | None:
    """Return the schema id of a message in Confluent's framing, or else None. Ids are positive and fit Java's int."""
    if len(message) < _HEADER_BYTES or message[0]:
        return None
    schema_id = int.from_bytes(message[1:_HEADER_BYTES], signed=True)
    return schema_id if schema_id > 0 else None


class Framing:
    """Converts messages between the two framings, for the schemas that have been added to it."""

    def __init__(self) -> None:
        self._confluent_headers: dict[bytes, bytes] = {}
        # None for a schema that is not Avro, or not complete by itself.
        self._single_object_headers: dict[bytes, bytes | None] = {}

    def __contains__(self, schema_id: int) -> bool:
        return schema_id.to_bytes(_HEADER_BYTES) in self._single_object_headers

    def add(self, schema_id: int, schema: str) -> None:
        """Add the text of the schema that the registry has under that id."""
        confluent = schema_id.to_bytes(_HEADER_BYTES)
        try:
            single_object = _avro.header_of(json.loads(schema))
        except Exception:  # fastavro reports a wrong schema as whatever it happens to provoke
            self._single_object_headers[confluent] = None
        else:
            self._single_object_headers[confluent] = single_object
            self._confluent_headers[single_object] = confluent

    def to_confluent(self, message: bytes) -> bytes:
        """Convert what `encode` returns. Raises KeyError if its schema has not been added."""
        return self._confluent_headers[message[: _avro.HEADER_BYTES]] + message[_avro.HEADER_BYTES :]

    def to_single_object(self, message: bytes) -> bytes:
        """Convert a message in either framing to what `decode` takes. Raises DecodeError if its id is not added."""
        if header := self._single_object_headers.get(message[:_HEADER_BYTES]):
            return header + message[_HEADER_BYTES:]
        if (schema_id := schema_id_of(message)) is None:
            return message
        raise DecodeError(f"the schema with the id {schema_id} is {'not ours' if schema_id in self else 'unknown'}")
