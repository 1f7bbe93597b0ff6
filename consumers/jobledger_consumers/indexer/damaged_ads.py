"""What can be used of a message that is damaged only in its ad."""

from contextlib import suppress

from msgspec.structs import replace

from jobledger_consumers.indexer.framings import Framings
from jobledger_schemas.codec import DecodeError, decode
from jobledger_schemas.events import JobEvent
from jobledger_schemas.terms import Flag


def without_its_ad(value: bytes, framings: Framings) -> JobEvent | None:
    """The event of a job, flagged. None if the message is no such event, or is damaged elsewhere."""
    with suppress(DecodeError):
        if isinstance(event := decode(framings.single_object(value), with_ad=False), JobEvent):
            flags = tuple(sorted({*event.job.flags, Flag.AD_TRUNCATED.value}))
            return replace(event, job=replace(event.job, flags=flags))
    return None
