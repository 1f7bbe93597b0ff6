"""Finds the type of a run's GPUs. PBS has no resource for it, so each site defines its own."""

import re
from collections.abc import Mapping

from jobledger_producers.openpbs.jobs.values import Fields, Value, text_of
from jobledger_schemas.events import MAX_GPU_TYPE_LENGTH

_RESOURCES = ("gpu_type", "gpu_model", "gputype")
REQUEST_FIELDS = tuple(f"Resource_List.{name}" for name in _RESOURCES)
_ASSIGNED_FIELDS = tuple(f"resource_assigned.{name}" for name in _RESOURCES)
# The `+` between two chunks, or a resource. A value in quotes may hold what looks like either.
_TOKEN = re.compile(r"""\+|(?<![^:+(])([\w.-]++)=("[^"]*+"|'[^']*+'|[^:+)]*+)""")


def gpu_type_of(fields: Fields) -> str | None:
    """What the server assigned, else what the job's chunks asked for, else what the whole job did.

    The first of those that names any type decides. If it does not name the same for all GPUs, the run has none.
    """
    names = (
        _in_chunks(text_of(fields, "exec_vnode"))
        or _in_fields(fields, _ASSIGNED_FIELDS)
        or _in_chunks(text_of(fields, "Resource_List.select"))
        or _in_fields(fields, REQUEST_FIELDS)
    )
    name = names.pop() if len(names) == 1 else ""
    return name[:MAX_GPU_TYPE_LENGTH] or None


def _in_fields(fields: Mapping[str, Value], names: tuple[str, ...]) -> set[str]:
    return {str(fields[name]) for name in names if name in fields}


def _in_chunks(text: str) -> set[str]:
    """The types of the chunks that have GPUs, with "" for one that names none. Empty if no chunk names any."""
    # The fast path: most jobs name no type.
    if not any(map(text.lower().__contains__, _RESOURCES)):
        return set()
    chunks = _chunks_of(text)
    if not any(name in chunk for chunk in chunks for name in _RESOURCES):
        return set()
    # At some sites the number of GPUs is only in the request of the whole job.
    with_gpus = [chunk for chunk in chunks if chunk.get("ngpus", "").strip("0")] or chunks
    return {name for chunk in with_gpus for name in _in_fields(chunk, _RESOURCES) or {""}}


def _chunks_of(text: str) -> list[dict[str, str]]:
    chunks: list[dict[str, str]] = [{}]
    for name, value in _TOKEN.findall(text):
        if name:
            chunks[-1][name.lower()] = value.strip("\"'")
        else:
            chunks.append({})
    return chunks
