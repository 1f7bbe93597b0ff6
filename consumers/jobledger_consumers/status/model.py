"""This module defines what `status` knows. The fields are the keys of its JSON, in which unknown is null."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from jobledger_schemas.records import GapRecord

# Messages and notifications that have waited this long are overdue. The Prometheus rules use the same times.
MAX_LAG_SECONDS = 300
MAX_WEBHOOK_DELAY_SECONDS = 900
# Nothing ever removes a gap or a dead letter, so one needs a person only while it is new.
RECENT_SECONDS = 86_400
# Counted back from any scheduler's newest heartbeat, so that a pipeline which has stopped altogether does not retire.
RETIRED_SECONDS = 7 * 86_400
# A schedd with running jobs writes to its queue log at least once an hour.
STILL_LOG_SECONDS = 2 * 3600


class Contact(StrEnum):
    """Whether a scheduler's producer is heard."""

    LIVE = "live"
    SILENT = "silent"
    RETIRED = "retired"
    # Its files were only ingested, or its producer sends no heartbeats.
    NOT_FOLLOWED = "not followed"


class SchedulerStatus(Struct):
    """A scheduler's last heartbeat, and its unfinished jobs as the store has them."""

    name: str
    contact: Contact
    heartbeat_time: datetime | None
    idle: int
    running: int
    held: int
    # Set if its producer is heard, but has found nothing since then in a queue log that has running jobs.
    log_still_since: datetime | None = None


class Lag(Struct):
    """How far one service is behind in one topic."""

    service: str
    topic: str
    unread: int
    overdue: int
    readers: int


class DeadLetters(Struct):
    """The messages in the dead-letter topic. They stay there after a replay."""

    total: int
    recent: int


class WebhookStatus(Struct):
    """What the outbox holds for one endpoint."""

    name: str
    waiting: int
    given_up: int
    # Since when the most delayed of the waiting notifications has been due or failing.
    delayed_since: datetime | None


class Status(Struct, kw_only=True):
    """The state of the whole pipeline. A part is None if it cannot be seen from here, and `unknown` then says why."""

    time: datetime
    # Sentences on what needs a person. With none, all is well as far as can be seen.
    problems: list[str] = []
    schedulers: list[SchedulerStatus] | None = None
    # The newest first.
    gaps: list[GapRecord] | None = None
    # It is empty, and there are no dead letters, where no Kafka feeds the store.
    lag: list[Lag] | None = None
    dead_letters: DeadLetters | None = None
    webhooks: list[WebhookStatus] | None = None
    # By the name of the part.
    unknown: dict[str, str] = {}
