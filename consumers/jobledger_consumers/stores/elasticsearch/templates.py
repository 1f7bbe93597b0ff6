"""Installs the index templates, and updates the mappings of existing indices to match them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from jobledger_consumers.stores.elasticsearch import indices
from jobledger_consumers.stores.elasticsearch.client import describe, error_in
from jobledger_consumers.stores.elasticsearch.indices import Indices, formats_among, readable_format
from jobledger_consumers.stores.protocols import CLASSES
from jobledger_runtime.errors import SettingsError

_KINDS = list(reversed(CLASSES))


class TemplateChange(Struct, frozen=True, kw_only=True):
    """An index template that `setup` would install or replace."""

    name: str
    body: dict[str, Any]
    # None if this user may not see templates.
    exists: bool | None


class IndexChange(Struct, frozen=True, kw_only=True):
    """How an existing index differs from its template."""

    name: str
    kind: str
    # None for a closed index, which does not show its fields.
    new_fields: list[str] | None
    is_older: bool
    # The fields that it has with another type, and that type.
    conflicts: dict[str, str]

    @property
    def is_needed(self) -> bool:
        return self.new_fields != [] or self.is_older


class Templates:
    """Compares the server's templates and mappings with ours, and brings them up to date."""

    def __init__(self, indices: Indices) -> None:
        self._client = indices.client
        self._indices = indices

    def bodies(self) -> dict[str, dict[str, Any]]:
        """Returns each template by its name, without any request."""
        bodies = {}
        for kind in _KINDS:
            pattern = self._indices.pattern(kind)
            name = pattern.removesuffix("-*")
            # Where one prefix's pattern covers another's indices, the longer prefix wins.
            priority = 200 + len(name)
            definition = self._indices.definition(kind)
            bodies[name] = {"index_patterns": [pattern], "priority": priority, "template": definition}
        return bodies

    def plan(self) -> tuple[list[TemplateChange], list[IndexChange]]:
        """Returns what would change, and changes nothing. Raises if a newer release made a template or an index."""
        self._indices.require_known_format()
        templates = [
            TemplateChange(name=name, body=body, exists=self._exists(name)) for name, body in self.bodies().items()
        ]
        changes = [
            self._change_of_open(index, kind) if is_open else self._change_of_closed(index, kind)
            for kind in _KINDS
            for index, is_open in self._indices.own(kind).items()
        ]
        return templates, changes

    def install(self, template: TemplateChange) -> bool:
        """Returns False if this user may not."""
        if template.exists is None:
            return False
        response = self._client.request("PUT", f"/_index_template/{template.name}", template.body)
        if response.status == 403 and error_in(response).get("type") == "security_exception":
            return False
        self._client.read(response)
        return True

    def update(self, change: IndexChange) -> IndexChange:
        """Adds the new fields and the new format together. Returns the change with any conflict that it met."""
        mappings = self._indices.definition(change.kind, without=change.conflicts)["mappings"]
        response = self._client.request("PUT", f"/{change.name}/_mapping", mappings)
        if response.status == 400:
            return replace(change, new_fields=[], is_older=False, conflicts={"a field": describe(error_in(response))})
        self._client.read(response)
        return change

    def missing_permanent_indices(self) -> list[str]:
        """Each kind has one index that `prune` never deletes. Without any, Kibana's panels show errors, not zeros."""
        names = {kind: self._indices.permanent(kind) for kind in _KINDS}
        return [name for kind, name in names.items() if name not in self._indices.own(kind)]

    def create(self, index: str) -> bool:
        """Returns False if this user may not."""
        response = self._client.request("PUT", f"/{index}", self._indices.definition(index.rsplit("-", 2)[1]))
        refusal = error_in(response).get("type")
        if refusal not in ("security_exception", "resource_already_exists_exception"):
            self._client.read(response)
        return refusal != "security_exception"

    def _exists(self, name: str) -> bool | None:
        response = self._client.request("GET", f"/_index_template/{name}")
        if response.status in (403, 404):
            return None if response.status == 403 else False
        for found in self._client.read(response).get("index_templates", ()):
            readable_format(
                f"The index template {name}", {"mappings": {}} | found["index_template"].get("template", {})
            )
        return True

    def _change_of_open(self, index: str, kind: str) -> IndexChange:
        # Not from the mapping itself: this way `read` is enough where there is nothing to change.
        found = self._indices.field_capabilities(index, "*")
        wanted = dict(_types_in(self._indices.definition(kind)["mappings"]))
        return IndexChange(
            name=index,
            kind=kind,
            new_fields=[name for name in wanted if name not in found],
            is_older=any(version < indices.FORMAT_VERSION for version in formats_among(found)),
            conflicts={
                name: "/".join(found[name]) for name in wanted if name in found and wanted[name] not in found[name]
            },
        )

    def _change_of_closed(self, index: str, kind: str) -> IndexChange:
        for each in self._client.request_json("GET", f"/{index}/_mapping").values():
            readable_format(f"The index {index}", each)
        return IndexChange(name=index, kind=kind, new_fields=None, is_older=False, conflicts={})


def refuse_conflicts(changes: list[IndexChange]) -> None:
    """Raises SettingsError if an index has a field with another type than the settings give it."""
    if conflicts := [change for change in changes if change.conflicts]:
        name, found = next(iter(conflicts[0].conflicts.items()))
        raise SettingsError(
            f"New indices will use the new types, but {len(conflicts)} cannot change theirs "
            f"({conflicts[0].name}: {name} is {found})",
            "Restore the earlier type in [attributes] types, or accept that it differs from month to month.",
        )


def _types_in(mapping: dict[str, Any], inside: str = "") -> Iterator[tuple[str, str]]:
    for name, field in mapping.get("properties", {}).items():
        if field.get("type", "object") == "object":
            yield from _types_in(field, f"{inside}{name}.")
        else:
            yield inside + name, field["type"]
