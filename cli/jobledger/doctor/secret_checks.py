"""Checks that not every account can read a secret. That matters on each host which has one, whatever its roles."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from jobledger.settings.sections import Settings
from jobledger_producers.htcondor.node.permissions import closed_folder, others_may
from jobledger_runtime.checks.findings import Finding, fine, problem

_SECRET_KEY = re.compile(
    r"""^[^#\n]*?(password|secret|passphrase|token|api.?key|key\.pem|authorization|user\.info)["']?\s*=""",
    re.IGNORECASE | re.MULTILINE,
)
_SECRET_FILE = re.compile(r"(?<!ca\.pem)(?<!certificate\.pem)(?<!username)_file$|key(store)?\.location$|keytab$")


def check_secrets(settings: Settings, settings_file: Path | None) -> Iterator[Finding]:
    files = _secret_files(settings)
    if settings_file and _has_secret(settings_file):
        files.insert(0, settings_file)
    for path in dict.fromkeys(files):
        if others_may(path, stat.S_IROTH) and not closed_folder(path):
            yield problem(
                f"Any account can read the credentials in {path}",
                f"Give it to the service's account or group, replace them, and run: chmod o= {shlex.quote(str(path))}",
            )
        elif os.access(path, os.F_OK):
            yield fine(f"The credentials in {path} are closed to other accounts")


def _has_secret(settings_file: Path) -> bool:
    """Searches the file's text, because a secret that the environment overrides is still there."""
    # A pipe can be read only once.
    return settings_file.is_file() and bool(_SECRET_KEY.search(settings_file.read_text("utf-8-sig")))


def _secret_files(settings: Settings) -> list[Path]:
    tables: list[Mapping[str, object]] = [each.headers for each in settings.webhooks]
    tables += [settings.kafka.properties] if settings.kafka else []
    in_tables = [Path(str(value)) for table in tables for name, value in table.items() if _SECRET_FILE.search(name)]
    sections = filter(None, (settings.kafka, settings.elasticsearch, settings.kibana, *settings.webhooks))
    keys = (getattr(each, key) for each in sections for key in each.__struct_fields__ if _is_secret_file(key))
    return [*in_tables, *filter(None, keys)]


def _is_secret_file(key: str) -> bool:
    return key.endswith(("password_file", "key_file", "secret_file"))
