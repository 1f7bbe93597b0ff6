"""How every service begins."""

import os
from contextlib import suppress
from pathlib import Path

from jobledger.settings.loading import parse_file
from jobledger.settings.sections import Settings, default_file, load_settings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.service.logs import start_logging
from jobledger_runtime.service.shutdown import StopRequest, stop_on_signals


def start_service(config: Path | None) -> tuple[Settings, StopRequest]:
    as_json = _asks_for_json(config)
    start_logging(service=True, as_json=as_json)
    stop = stop_on_signals()
    settings = load_settings(config)
    if settings.log.format == "json" and not as_json:
        start_logging(service=True, as_json=True)
    return settings, stop


def _asks_for_json(config: Path | None) -> bool:
    """Before the settings are checked, so that what is wrong with them is said in that form too."""
    if chosen := os.environ.get("JOBLEDGER_LOG_FORMAT"):
        return chosen == "json"
    path = config or default_file()
    # A pipe can be read only once.
    if path and os.path.isfile(path):  # noqa: PTH113 (Path's own raises if a folder above is closed to us)
        with suppress(SettingsError):
            section = parse_file(path).get("log")
            return isinstance(section, dict) and section.get("format") == "json"
    return False
