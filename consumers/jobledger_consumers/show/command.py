"""This module reads from a job's ad what it runs, and where its errors go.

Arguments are secret, so no ad has them. OpenPBS records have neither a command nor a path.
"""

from posixpath import join

from jobledger_schemas.records import JobRecord

NULL_FILE = "/dev/null"


def attribute_of(job: JobRecord, name: str) -> object:
    """Returns an attribute's value, whatever the case of its name. An expression has none."""
    value = next((value for key, value in job.ad.items() if key.lower() == name.lower()), None)
    return None if isinstance(value, str) and value.startswith("/Expr(") else value


def command_of(job: JobRecord) -> str | None:
    return _text(job, "Cmd")


def stderr_path_of(job: JobRecord) -> str | None:
    if not (path := _text(job, "Err")):
        return None
    # The schedd changes Iwd of a spooled job to its own folder, and keeps the user's under another name.
    return join(_text(job, "SUBMIT_Iwd") or _text(job, "Iwd") or "", path)


def _text(job: JobRecord, name: str) -> str | None:
    value = attribute_of(job, name)
    return value if isinstance(value, str) and value else None
