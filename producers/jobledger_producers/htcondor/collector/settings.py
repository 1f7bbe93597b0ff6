"""The `[collector]` section of the settings."""

from typing import Annotated

from msgspec import Meta, Struct

from jobledger_producers.htcondor.settings import is_scheduler_name
from jobledger_schemas.events import MAX_READING_SECONDS


class CollectorSettings(Struct, frozen=True):
    """The pool whose capacity and use `produce collector` records. `run` does so too if this section is there."""

    address: Annotated[
        str | None,
        Meta(
            description="The collector, as `HOST` or `HOST:PORT`: by default HTCondor's `COLLECTOR_HOST`. Of several, "
            "with commas between them, one that answers is used."
        ),
    ] = None
    pool: Annotated[
        str | None,
        Meta(
            description="The pool's name in reports: by default the collector's own host name, with its port unless "
            "that is 9618. Set it if the pool has several collectors, and alike for all of its producers."
        ),
    ] = None
    interval_seconds: Annotated[int, Meta(description="How often to ask the collector; at most an hour.")] = 300
    timeout_seconds: Annotated[int, Meta(description="How long to wait for its answer.")] = 60
    warm_up_seconds: Annotated[
        int,
        Meta(
            description="How long after a collector's start to take no reading, because it has not heard from every "
            "machine yet. It should be above the startds' `UPDATE_INTERVAL`."
        ),
    ] = 360

    def __post_init__(self) -> None:
        if self.address is not None and not (self.address.strip() and self.address.isprintable()):
            raise ValueError("address must be HOST or HOST:PORT")
        if self.pool is not None and not is_scheduler_name(self.pool):
            raise ValueError("pool must have 1 to 255 bytes, and no #")
        for name in ("interval_seconds", "timeout_seconds"):
            if not 1 <= getattr(self, name) <= MAX_READING_SECONDS:
                raise ValueError(f"{name} must be from 1 to {MAX_READING_SECONDS}")
        if self.warm_up_seconds < 0:
            raise ValueError("warm_up_seconds must be 0 or more")
