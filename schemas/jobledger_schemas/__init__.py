"""jobledger's contract: its events, their Avro encoding, job ids and the records.

This is the only public Python API. Names that begin with an underscore are not part of it.

- `terms` has the enums that events and records share, and `ids` has job ids.
- `events` has what producers send, and `records` has what stores keep.
- `codec` turns events into Avro messages and back. `confluent` converts those to a schema registry's framing.
- `_avro` reads the Avro schemas, and `_limits` refuses events that no store could keep.
"""

from jobledger_schemas.codec import DecodeError, decode, encode
from jobledger_schemas.events import Event
from jobledger_schemas.records import JobRecord, RunRecord

__all__ = ["DecodeError", "Event", "JobRecord", "RunRecord", "decode", "encode"]
