"""Reads secrets that the settings give as `<key>_file`. Each is read on use, so a host needs only those it uses."""

from pathlib import Path

from jobledger_runtime.errors import SettingsError


def read_secret(key: str, path: Path) -> str:
    """Return the text of the file that the setting `key` names. Raises SettingsError."""
    try:
        return path.read_text(encoding="utf-8-sig").strip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingsError(
            f"Cannot read {key} {path}: {cause}", "Correct the path, or let this account read the file."
        ) from error
