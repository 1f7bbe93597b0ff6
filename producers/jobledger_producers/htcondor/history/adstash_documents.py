"""Undoes what condor_adstash does to an ad, so that the rules of history apply to its documents.

It adds fields, evaluates each expression, and cuts texts at 256 characters. An attribute that it does not know gets a
name in small letters, and its value as Python prints it. Some figures lose their fractions.
"""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from jobledger_producers.htcondor.classads.literals import NOT_A_LITERAL, marked_expression, parse_structure
from jobledger_producers.htcondor.classads.names import SPELLINGS, TERMINAL, keys
from jobledger_producers.htcondor.settings import is_scheduler_name

Document = Mapping[str, Any]

TIME_FIELD = "RecordTime"
HOST_FIELD = "metadata.condor_history_host_name"
_ADDED = frozenset((TIME_FIELD, "ScheddName", "StartdSlot", "StartdName", "Status", "Universe"))
_NEVER_WRITTEN = ("Env", "Environment", "JobNotification")
# The second is that of the releases up to 2022.
_SOURCE_KEYS = ("condor_adstash_source", "condor_history_source")
_CUT_LENGTH, _CUT_MARK = 256, "..."
# In place of a bare `undefined` or `error`, it prints the number that the bindings have for it.
_BARE_VALUES = {"2": None, "1": marked_expression("error")}
_BOOLEANS = {"True": True, "False": False}
_NUMBER = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]+)?(?:e[-+][0-9]+)?")
# These are texts, though they look like numbers.
_JOB_IDS = keys("RoutedFromJobId RoutedToJobId")
# The members of such a list are counted, so a part of it is worse than none.
_HOST_LISTS = keys("AllRemoteHosts RemoteHosts")
_HAS_NESTED_AD = re.compile(r"""\[\s*+(?:\w++|'[^']*+') = |\{["']""")
# The rules on secrets know a password by the @ after it, which the cut may have taken.
_BEGUN_PASSWORD = re.compile(r"(?<=://)[^/@\s:]*+:[^/@\s]*+\Z")
_ENVIRONMENT = re.compile(r"[A-Z_][A-Z0-9_]*=")
_LOST: Any = object()


class Kind(Enum):
    """What a document tells of. The values of those that are passed over say so to a person."""

    JOB = "a finished job"
    RUN = "a run"
    # An ad of epoch history that says which kind of record it is.
    EPOCH_RECORD = "a run, its start or a checkpoint"
    STARTD = "of startd history, which tells of the schedds' jobs again"
    TRANSFER = "of file transfers"
    OTHER = "of no finished job, or not written by condor_adstash"


def document_in(decoded: dict[str, Any]) -> Document | None:
    """The document, if this object from a JSON file is a search hit or adstash's own, and not a printed ad."""
    # An owner can give an ad any attribute, but cannot take HTCondor's own away.
    if "ClusterId" not in decoded and isinstance(source := decoded.get("_source"), dict):
        return source
    is_transfer = "JobStatus" not in decoded and TIME_FIELD in decoded
    is_bare = decoded.keys() >= _ADDED and decoded.keys().isdisjoint(_NEVER_WRITTEN)
    return decoded if is_transfer or is_bare else None


def kind_of(document: Document) -> Kind:
    sources = [str(_metadata(document).get(key, "")) for key in _SOURCE_KEYS]
    if TIME_FIELD not in document:
        return Kind.OTHER
    # First, because some releases merge an owner's attribute of that name into the metadata.
    if "schedd_history" in sources or "schedd" in sources:
        return Kind.JOB
    if "startd_history" in sources or "startd" in sources:
        return Kind.STARTD
    if "schedd_transfer_epoch_history" in sources:
        return Kind.TRANSFER
    if "EpochwriteDate" in document or "EpochWriteDate" in document:
        return Kind.EPOCH_RECORD if "JobStatus" in document else Kind.TRANSFER
    if "schedd_job_epoch_history" in sources:
        return Kind.RUN
    status = document.get("JobStatus")
    return Kind.JOB if isinstance(status, int) and status in TERMINAL else Kind.OTHER


def asked_schedd(document: Document) -> str | None:
    """The name of the schedd that adstash asked, which no owner can edit. Of a file, it records none."""
    metadata = _metadata(document)
    name = metadata.get(HOST_FIELD.partition(".")[2])
    if name == "UNKNOWN" or metadata.get("condor_history_source") == "custom":
        return None
    return name if isinstance(name, str) and is_scheduler_name(name) else None


def schedd_of(document: Document) -> str | None:
    shown = document.get("ScheddName")
    return asked_schedd(document) or (shown if isinstance(shown, str) and is_scheduler_name(shown) else None)


def attributes_of(document: Document) -> dict[str, Any]:
    """The ad, as `condor_history -json` would print it."""
    attributes: dict[str, Any] = {}
    for field, stored in document.items():
        # Reading a file, adstash takes the banner of the ad before for an attribute, such as `*** offset`.
        if field in _ADDED or field == "metadata" or field.startswith(("*", "@")) or stored is None:
            continue
        name, value = _restored(field, stored) if isinstance(stored, str) else (field, stored)
        if value is _LOST or (name != field and name in document):
            continue
        # The newest releases flatten nested ads.
        name, dot, member = name.partition(".")
        name = SPELLINGS.get(name.lower(), name)
        if not dot:
            attributes[name] = value
        elif isinstance(nested := attributes.setdefault(name, {}), dict) and "." not in member:
            attributes[name] = nested | {member: value}
    return attributes


def _metadata(document: Document) -> Document:
    metadata = document.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _restored(field: str, text: str) -> tuple[str, Any]:
    """The attribute's name and value."""
    is_cut = len(text) == _CUT_LENGTH and text.endswith(_CUT_MARK)
    if field.endswith("_EXPR"):
        return field.removesuffix("_EXPR"), _LOST if is_cut else _BARE_VALUES.get(text, marked_expression(text))
    name = field.removesuffix("_STRING")
    is_unknown = name.islower()
    # Where an owner's expression copied the environment, adstash has stored the result.
    if (is_unknown and _ENVIRONMENT.match(text)) or (is_cut and name.lower() in _HOST_LISTS):
        return name, _LOST
    if (is_unknown or name != field) and text.lstrip().startswith(("[", "{")):
        value = _structure(text)
        if value is not NOT_A_LITERAL:
            return name, value
        if _HAS_NESTED_AD.search(text):
            # As text, its members would escape the rules on secrets.
            return name, _LOST
    if is_cut:
        return name, _BEGUN_PASSWORD.sub("", text.removesuffix(_CUT_MARK)) + _CUT_MARK
    return name, _scalar(text) if name == "Requirements" or (is_unknown and name not in _JOB_IDS) else text


def _scalar(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        # Python would not have printed a number as 007 or 1.10.
        return number if repr(number) == text else text
    return _BOOLEANS.get(text, text)


def _structure(text: str) -> Any:
    """A nested ad as HTCondor prints one, or a list as Python or JSON does; else NOT_A_LITERAL."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if text.startswith("\n"):
            return parse_structure(text.strip())
        with suppress(ValueError):
            return json.loads(text)
        # The way through JSON refuses sets, bytes and the like.
        return json.loads(json.dumps(ast.literal_eval(text)))
    return NOT_A_LITERAL
