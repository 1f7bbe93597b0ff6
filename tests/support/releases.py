"""Another release of jobledger, played by this one: its jobs have a field more, and its indices the next format."""

from contextlib import contextmanager
from unittest.mock import patch

from jobledger_consumers.stores.elasticsearch import formats, indices
from jobledger_consumers.stores.fields import Field, Kind, fields_of
from jobledger_schemas.records import JobRecord

NEXT_FORMAT = formats.FORMAT_VERSION + 1


@contextmanager
def next_release():
    def with_energy(record_class):
        return (*fields_of(record_class), *[Field(("energy_joules",), Kind.REAL, "")] * (record_class is JobRecord))

    with patch.object(formats, "FORMAT_VERSION", NEXT_FORMAT), patch.object(indices, "fields_of", with_energy):
        yield
