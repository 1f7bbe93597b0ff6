"""The `[kafka]` section."""

import re
from pathlib import Path

from msgspec import Struct, field

from jobledger_runtime.secret_files import read_secret

# With other values for these, messages could be lost.
_FIXED_PROPERTIES = (
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "request.required.acks",
)


class KafkaSettings(Struct, frozen=True):
    bootstrap_servers: str
    prefix: str = "jobledger"
    group_prefix: str | None = None
    properties: dict[str, str | int | float | bool] = field(default_factory=dict)
    partitions: int = 12
    replication_factor: int | None = None

    def __post_init__(self) -> None:
        if not self.bootstrap_servers.strip():
            raise ValueError('bootstrap_servers must name a broker, such as "kafka1:9092"')
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", self.prefix):
            raise ValueError("prefix may hold only letters, digits, dots, dashes and underscores")
        if not all(1 <= count <= 10_000 for count in (self.partitions, self.replication_factor) if count is not None):
            raise ValueError("partitions and replication_factor must be from 1 to 10000")
        if self.properties.keys() & {"group.id", "group.id_file"}:
            raise ValueError("with one group.id each service would get only a part of the events; set group_prefix")
        for name in self.properties:
            if name.removeprefix("topic.").removesuffix("_file") in _FIXED_PROPERTIES:
                raise ValueError(f"the property {name} is fixed, so that no job is lost")

    @property
    def events_topic(self) -> str:
        return f"{self.prefix}.events"

    @property
    def samples_topic(self) -> str:
        return f"{self.prefix}.samples"

    @property
    def dead_topic(self) -> str:
        return f"{self.prefix}.dead"

    def group(self, service: str, topic: str, destination: str) -> str:
        """Readers share out a topic only if they are the same service, and fill the same store or outbox."""
        twin = "" if topic == self.events_topic else "-samples"
        return f"{self.group_prefix or self.prefix}.{service}{twin}.{destination}"

    def client_properties(self) -> dict[str, str | int | float | bool]:
        """What the site gives to librdkafka, with secrets read from their files."""
        properties: dict[str, str | int | float | bool] = {"bootstrap.servers": self.bootstrap_servers}
        for name, value in self.properties.items():
            if name.endswith("_file"):
                properties[name.removesuffix("_file")] = read_secret(name, Path(str(value)))
            else:
                properties[name] = value
        return properties
