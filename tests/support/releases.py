"""Sets up indices as this release would, or as the next: its jobs have a field more, and its format is higher."""

from contextlib import contextmanager
from unittest.mock import patch

from jobledger_consumers.stores.elasticsearch import indices
from jobledger_consumers.stores.elasticsearch.templates import refuse_conflicts
from jobledger_consumers.stores.fields import Field, Kind, fields_of
from jobledger_schemas.records import JobRecord

NEXT_FORMAT = indices.FORMAT_VERSION + 1


@contextmanager
def next_release():
    def with_energy(record_class):
        return (*fields_of(record_class), *[Field(("energy_joules",), Kind.REAL, "")] * (record_class is JobRecord))

    with patch.object(indices, "FORMAT_VERSION", NEXT_FORMAT), patch.object(indices, "fields_of", with_energy):
        yield


def set_up_templates(store):
    """Does what `setup templates` does, and returns the names of the templates that it installed."""
    templates = store.templates()
    planned, changes = templates.plan()
    installed = [template.name for template in planned if templates.install(template)]
    refuse_conflicts([templates.update(change) if change.is_needed else change for change in changes])
    return installed
