"""All settings. Each part of the product declares its own section; this puts them together."""

import os
from pathlib import Path

from msgspec import Struct, field

from jobledger.settings.loading import read_settings
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.ledger.policy import Policy, PolicySettings
from jobledger_consumers.maintenance.retention.settings import RetentionSettings
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.settings import AttributeSettings, EventLogSettings, ScheddSettings
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.service.logs import LogSettings
from jobledger_runtime.service.metrics import MetricsSettings
from jobledger_runtime.timezones import zone_named
from jobledger_schemas.events import LABEL_NAME, MAX_LABELS

_SYSTEM_SETTINGS = Path("/etc/jobledger/jobledger.toml")


class Settings(Struct, frozen=True):
    state_dir: Path | None = None
    labels: tuple[str, ...] = ()
    heartbeat_seconds: float = 30
    timezone: str = "UTC"
    schedd: ScheddSettings = field(default_factory=ScheddSettings)
    eventlog: EventLogSettings = field(default_factory=EventLogSettings)
    node: NodeSettings | None = None
    openpbs: OpenPbsSettings | None = None
    attributes: AttributeSettings = field(default_factory=AttributeSettings)
    kafka: KafkaSettings | None = None
    elasticsearch: ElasticsearchSettings | None = None
    kibana: KibanaSettings | None = None
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    log: LogSettings = field(default_factory=LogSettings)
    policy: PolicySettings = field(default_factory=PolicySettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    webhooks: tuple[WebhookSettings, ...] = ()

    def __post_init__(self) -> None:
        if not self.heartbeat_seconds >= 0:
            raise ValueError("heartbeat_seconds must be 0 or more")
        zone_named(self.timezone)
        if len(self.labels) > MAX_LABELS:
            raise ValueError(f"labels may list at most {MAX_LABELS} attributes")
        for name in self.labels:
            if not LABEL_NAME.fullmatch(name):
                raise ValueError(f"{name!r} in labels is not an attribute's name, such as PortalId")
        names = [endpoint.name for endpoint in self.webhooks]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two webhooks are named {twice}, and each needs a queue of its own")

    def required_kafka(self) -> KafkaSettings:
        if self.kafka is None:
            raise SettingsError(
                "This command needs Kafka, and none is configured",
                "Set [kafka] bootstrap_servers, or use `jobledger run` on one machine.",
            )
        return self.kafka

    def site_policy(self) -> Policy:
        return Policy(self.policy, zone_named(self.timezone))

    def required_webhooks(self) -> tuple[WebhookSettings, ...]:
        if not self.webhooks:
            raise SettingsError("The settings have no [[webhooks]]", "Add one; docs/guides/webhooks.md shows how.")
        return self.webhooks

    def state_folder(self) -> Path:
        return self.state_dir or _user_folder("XDG_STATE_HOME", ".local/state")


def load_settings(named: Path | None) -> Settings:
    return read_settings(Settings, named or default_file(), os.environ)


def default_file() -> Path | None:
    if named := os.environ.get("JOBLEDGER_CONFIG"):
        return Path(named)
    candidates = (_user_folder("XDG_CONFIG_HOME", ".config") / "jobledger.toml", _SYSTEM_SETTINGS)
    return next(filter(_may_exist, candidates), None)


def _may_exist(file: Path) -> bool:
    # Settings in a folder that is closed to us must not pass for none. But under sudo, HOME itself may be closed.
    return os.access(file, os.F_OK) or (os.access(file.parent, os.F_OK) and not os.access(file.parent, os.X_OK))


def _user_folder(variable: str, under_home: str) -> Path:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path's own raises for an account with no home)
    return Path(os.environ.get(variable) or home / under_home) / "jobledger"
