"""jobledger's contract: its events, their Avro encoding, job ids and the records.

This is the only public Python API. Names that begin with an underscore are not part of it.
"""

from jobledger_schemas.codec import DecodeError, decode, encode
from jobledger_schemas.events import Event
from jobledger_schemas.records import JobRecord, RunRecord

__all__ = ["DecodeError", "Event", "JobRecord", "RunRecord", "decode", "encode"]
