"""Finds the parts of the pipeline in the settings, for `status` and the site's front page."""

import os
import time
from functools import partial
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger.wiring.stores import open_read_only, outbox_path
from jobledger_consumers.status.model import Status
from jobledger_consumers.status.parts import Site
from jobledger_consumers.status.reading import status_of
from jobledger_runtime.timezones import zone_named

STATUS_SECONDS = 5.0


def read_status(settings: Settings, file: Path | None, seconds: float = STATUS_SECONDS) -> Status:
    """Returns within that time, whichever server is away. `file` is what `choose_store` gave."""
    outbox = outbox_path(settings, file)
    if settings.kafka and not os.access(outbox, os.F_OK):
        # A file may also be filled by `consume`, whose notifier keeps its outbox elsewhere.
        outbox = outbox_path(settings, None)
    site = Site(
        open_store=partial(open_read_only, settings, file) if file or settings.elasticsearch else None,
        is_file=file is not None,
        kafka=settings.kafka,
        outbox=outbox,
        webhooks=[each.name for each in settings.webhooks],
    )
    return status_of(site, zone_named(settings.timezone), int(time.time()), seconds)
