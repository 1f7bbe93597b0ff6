"""`jobledger setup schemas`: our schemas into the site's registry."""

from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.registry import SchemaRegistry
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.confluent import subjects


def register_schemas(kafka: KafkaSettings, *, dry_run: bool) -> dict[str, bool]:
    """Says for each subject whether it lacked this release's schema. If none did, reading is the only right needed."""
    if not kafka.schema_registry_url:
        raise SettingsError("There is no schema registry to set up", "Set [kafka] schema_registry_url.")
    registry = SchemaRegistry(kafka)
    schemas = subjects(kafka.events_topic, samples=False) | subjects(kafka.samples_topic, samples=True)
    missing = {subject: registry.find(subject, schema) is None for subject, schema in schemas.items()}
    for subject, schema in schemas.items():
        if missing[subject] and not dry_run:
            registry.register(subject, schema)
    return missing
