"""Whom a client trusts."""

import ssl
from pathlib import Path

from jobledger_runtime.errors import SettingsError


def tls_context(ca_file: Path | None, key: str = "ca_file") -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SettingsError(
            f"Cannot load {key} {ca_file}: {error.strerror}", "Name a readable file of PEM certificates."
        ) from error
