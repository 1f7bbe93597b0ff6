"""The `[kafka]` section."""

import os
import re
from pathlib import Path

from msgspec import Struct, field

from jobledger_runtime.errors import SettingsError
from jobledger_runtime.secret_files import read_secret
from jobledger_runtime.urls import check_url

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
_FILE_PROPERTY = re.compile(r"ssl\.(ca|certificate|key|keystore|crl)\.location")


def names_a_file(name: str, value: object) -> bool:
    """Whether librdkafka opens what this property names."""
    return bool(_FILE_PROPERTY.fullmatch(name)) and value not in ("", "probe")


class KafkaSettings(Struct, frozen=True):
    bootstrap_servers: str
    prefix: str = "jobledger"
    group_prefix: str | None = None
    properties: dict[str, str | int | float | bool] = field(default_factory=dict)
    partitions: int = 12
    replication_factor: int | None = None
    schema_registry_url: str | None = None
    schema_registry_username: str | None = None
    schema_registry_password: str | None = None
    schema_registry_password_file: Path | None = None
    schema_registry_ca_file: Path | None = None

    def __post_init__(self) -> None:
        if not self.bootstrap_servers.strip():
            raise ValueError('bootstrap_servers must name a broker, such as "kafka1:9092"')
        if re.search("[@?]", self.bootstrap_servers):
            raise ValueError("bootstrap_servers must hold only hosts and ports; credentials go in properties")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", self.prefix):
            raise ValueError("prefix may hold only letters, digits, dots, dashes and underscores")
        if not all(1 <= count <= 10_000 for count in (self.partitions, self.replication_factor) if count is not None):
            raise ValueError("partitions and replication_factor must be from 1 to 10000")
        if self.properties.keys() & {"group.id", "group.id_file"}:
            raise ValueError("with one group.id each service would get only a part of the events; set group_prefix")
        for name in self.properties:
            if name.removeprefix("topic.").removesuffix("_file") in _FIXED_PROPERTIES:
                raise ValueError(f"the property {name} is fixed, so that no job is lost")
        self._check_registry()

    def _check_registry(self) -> None:
        passwords = {self.schema_registry_password, self.schema_registry_password_file} - {None}
        if self.schema_registry_url is None:
            if passwords or self.schema_registry_username or self.schema_registry_ca_file:
                raise ValueError("the other schema_registry_ keys need schema_registry_url")
            return
        try:
            instead = "use schema_registry_username and schema_registry_password"
            check_url(self.schema_registry_url, example="https://registry.example.org:8081", instead=instead)
        except ValueError as error:
            raise ValueError(f"schema_registry_{error}") from None
        if re.search("[?#]", self.schema_registry_url):
            raise ValueError("schema_registry_url must hold no ? or #")
        if len(passwords) > 1:
            raise ValueError("give only one of schema_registry_password and schema_registry_password_file")
        if bool(passwords) != (self.schema_registry_username is not None):
            raise ValueError("schema_registry_username and schema_registry_password go together")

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
            elif names_a_file(name, value) and not _is_readable(str(value)):
                # OpenSSL's own word for this is "BIO lib". The value is not shown: it may be a key, pasted in.
                raise SettingsError(
                    f"Cannot read the file that {name} names in [kafka] properties",
                    "Correct the path, or let this account read the file.",
                )
            else:
                properties[name] = value
        return properties


def _is_readable(path: str) -> bool:
    # Not `access`, which takes no account of capabilities.
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except (OSError, ValueError):
        return False
    return True
