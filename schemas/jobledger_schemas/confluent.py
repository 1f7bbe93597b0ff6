"""Confluent's framing: 00, the id that a registry gave the schema, the body. Only the header differs from ours."""

import json

from jobledger_schemas import _avro
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Sample

_HEADER_BYTES = 5
_SINGLE_OBJECT_MAGIC = b"\xc3\x01"
_SINGLE_OBJECT_HEADER_BYTES = 10


def subjects(topic: str, *, samples: bool) -> dict[str, str]:
    """The newest schema of each event that belongs in the topic, by its subject: `<topic>-jobledger.<Event>`."""
    classes = [each for each in _avro.EVENT_CLASSES if (each is Sample) == samples]
    schemas = (_avro.shipped_schemas(each)[-1] for each in classes)
    return {
        f"{topic}-{schema['namespace']}.{schema['name']}": json.dumps(schema, separators=(",", ":"))
        for schema in schemas
    }


def schema_id_of(message: bytes) -> int | None:
    """None unless the message is in Confluent's framing, whose ids are positive and fit Java's int."""
    if len(message) < _HEADER_BYTES or message[0]:
        return None
    schema_id = int.from_bytes(message[1:_HEADER_BYTES], signed=True)
    return schema_id if schema_id > 0 else None


class Framing:
    """Converts messages between the two framings, for the schemas that it has been told of."""

    def __init__(self) -> None:
        self._confluent_headers: dict[bytes, bytes] = {}
        # None for a schema that is not Avro, or not complete by itself.
        self._single_object_headers: dict[bytes, bytes | None] = {}

    def __contains__(self, schema_id: int) -> bool:
        return schema_id.to_bytes(_HEADER_BYTES) in self._single_object_headers

    def add(self, schema_id: int, schema: str) -> None:
        """`schema` is the text that the registry has under that id."""
        confluent, single_object = schema_id.to_bytes(_HEADER_BYTES), _single_object_header(schema)
        self._single_object_headers[confluent] = single_object
        if single_object:
            self._confluent_headers[single_object] = confluent

    def to_confluent(self, message: bytes) -> bytes:
        """From what `encode` gives. Raises KeyError if its schema has not been added."""
        return self._confluent_headers[message[:_SINGLE_OBJECT_HEADER_BYTES]] + message[_SINGLE_OBJECT_HEADER_BYTES:]

    def to_single_object(self, message: bytes) -> bytes:
        """What `decode` takes, from either framing. Raises DecodeError if the id has not been added."""
        if header := self._single_object_headers.get(message[:_HEADER_BYTES]):
            return header + message[_HEADER_BYTES:]
        if (schema_id := schema_id_of(message)) is None:
            return message
        raise DecodeError(f"the schema with the id {schema_id} is {'not ours' if schema_id in self else 'unknown'}")


def _single_object_header(schema: str) -> bytes | None:
    from fastavro.schema import fingerprint, to_parsing_canonical_form

    try:
        canonical = to_parsing_canonical_form(json.loads(schema))
    except Exception:  # fastavro reports a wrong schema as whatever it happens to provoke
        return None
    return _SINGLE_OBJECT_MAGIC + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))
