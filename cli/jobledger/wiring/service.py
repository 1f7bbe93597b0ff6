"""How every command begins: it starts the log, and loads the settings."""

import os
from contextlib import suppress
from pathlib import Path

from jobledger.settings.loading import parse_file
from jobledger.settings.sections import Settings, default_file, load_settings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.service.logs import start_logging
from jobledger_runtime.service.shutdown import StopRequest, stop_on_signals

# The default metrics ports of `consume`, `notify` and `serve`. Each producer has its own in its `SourceKind`.
CONSUME_PORT = 9712
NOTIFY_PORT = 9715
SERVE_PORT = 9717


def default_listen(port: int) -> str:
    """The address at which a service serves its metrics, unless `[metrics] listen` gives another."""
    return f"127.0.0.1:{port}"


def start_command(config: Path | None) -> Settings:
    """Begins a command that ends by itself, and logs only warnings and errors."""
    start_logging(service=False)
    return load_settings(config)


def start_service(config: Path | None) -> tuple[Settings, StopRequest]:
    """Begins a command that runs until a signal stops it, and logs its progress."""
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
