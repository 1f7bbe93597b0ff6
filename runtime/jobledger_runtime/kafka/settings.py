"""The `[kafka]` section of the settings."""

import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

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
    """Whether this property's value is a path that librdkafka opens."""
    return bool(_FILE_PROPERTY.fullmatch(name)) and value not in ("", "probe")


class KafkaSettings(Struct, frozen=True):
    """The Kafka that carries events from producers to consumers and notifiers, and its optional schema registry."""

    bootstrap_servers: Annotated[str, Meta(description="The brokers, separated by commas.")]
    prefix: Annotated[str, Meta(description="The start of the names of the topics.")] = "jobledger"
    group_prefix: Annotated[
        str | None,
        Meta(
            description="The start of the consumer groups' names, by default `prefix`. The groups are "
            "`.consume.<store>` and `.notify.<outbox>`, and likewise `.consume-samples` and `.notify-samples`. "
            "`<store>` is the index prefix, so two search clusters with one prefix need different group prefixes."
        ),
    ] = None
    properties: Annotated[
        dict[str, str | int | float | bool],
        Meta(description="Passed to librdkafka. Those for groups, acknowledgement and committing are fixed."),
    ] = {}
    partitions: Annotated[
        int,
        Meta(
            description="The partitions of topics that `setup` creates. No more consumers than this can share the work."
        ),
    ] = 12
    replication_factor: Annotated[
        int | None, Meta(description="The replicas of topics that `setup` creates: by default the broker's.")
    ] = None
    schema_registry_url: Annotated[
        str | None, Meta(description="A schema registry. With one, producers write Confluent's framing.")
    ] = None
    schema_registry_username: Annotated[str | None, Meta(description="The user in the registry.")] = None
    schema_registry_password: Annotated[str | None, Meta(description="That user's password.")] = None
    schema_registry_password_file: Annotated[Path | None, Meta(description="A file with the password.")] = None
    schema_registry_ca_file: Annotated[Path | None, Meta(description="A PEM file of the CAs to trust.")] = None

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
        """Names a consumer group. Readers share one only if they are one service and fill one store or outbox."""
        suffix = "" if topic == self.events_topic else "-samples"
        return f"{self.group_prefix or self.prefix}.{service}{suffix}.{destination}"

    def client_properties(self) -> dict[str, str | int | float | bool]:
        """Returns the properties for librdkafka, with secrets read from their files."""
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
