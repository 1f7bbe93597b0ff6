"""`Settings`, and the search for the settings file. Each part of the product declares its own section."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct, defstruct

from jobledger.settings.loading import read_settings
from jobledger_consumers.grid.settings import ApelSettings
from jobledger_consumers.kibana.settings import KibanaSettings
from jobledger_consumers.ledger.policy import Policy, PolicySettings
from jobledger_consumers.maintenance.moving_in.settings import AdstashSettings
from jobledger_consumers.maintenance.retention.settings import RetentionSettings
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.web.settings import WebSettings
from jobledger_producers.catalog import SOURCE_KINDS
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.kind import SourceContext
from jobledger_producers.recognition import find_inputs, format_to_follow, inputs_to_follow
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.service.logs import LogSettings
from jobledger_runtime.service.metrics import MetricsSettings
from jobledger_runtime.timezones import zone_named
from jobledger_schemas.events import LABEL_NAME, MAX_LABELS

_SYSTEM_SETTINGS = Path("/etc/jobledger/jobledger.toml")

if TYPE_CHECKING:
    _SourceSections = Struct
else:
    # One optional section for each kind of source, which only that kind reads.
    _sections = [(kind.name, kind.settings | None, None) for kind in SOURCE_KINDS]
    _SourceSections = defstruct("SourceSections", _sections, frozen=True)


class Settings(_SourceSections, frozen=True):
    """All settings, from the file and the environment. The manual introduces a section with its class's docstring."""

    state_dir: Annotated[
        Path | None,
        Meta(
            description="The folder in which `produce` keeps its checkpoint, and `notify` its outbox. The default is "
            "`~/.local/state/jobledger`. Two producers of one kind each need their own, and so do two notifiers."
        ),
    ] = None
    labels: Annotated[
        tuple[str, ...], Meta(description="Up to 32 attributes that producers copy to `labels` on jobs and runs.")
    ] = ()
    heartbeat_seconds: Annotated[
        float, Meta(description="How often a producer reports that it is alive. With 0 it never does.")
    ] = 30
    timezone: Annotated[
        str,
        Meta(
            description="The time zone, such as `Europe/Berlin`, of the policy's dates and of times that are given "
            "without a zone to `report`, `audit` and `reprocess`. `show` and `status` print times in it."
        ),
    ] = "UTC"
    attributes: AttributeSettings = AttributeSettings()
    kafka: KafkaSettings | None = None
    elasticsearch: ElasticsearchSettings | None = None
    adstash: AdstashSettings = AdstashSettings()
    kibana: KibanaSettings | None = None
    web: WebSettings = WebSettings()
    metrics: MetricsSettings = MetricsSettings()
    log: LogSettings = LogSettings()
    policy: PolicySettings = PolicySettings()
    retention: RetentionSettings = RetentionSettings()
    apel: ApelSettings = ApelSettings()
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
            remedy = "Set [kafka] bootstrap_servers, or use `jobledger run` on one machine."
            raise SettingsError("This command needs Kafka, and none is configured", remedy)
        return self.kafka

    def site_policy(self) -> Policy:
        return Policy(self.policy, zone_named(self.timezone))

    def required_webhooks(self) -> tuple[WebhookSettings, ...]:
        if not self.webhooks:
            raise SettingsError("The settings have no [[webhooks]]", "Add one; docs/guides/webhooks.md shows how.")
        return self.webhooks

    def state_folder(self) -> Path:
        return self.state_dir or _user_folder("XDG_STATE_HOME", ".local/state")

    def source_context(self) -> SourceContext:
        sections = [self.attributes, *(getattr(self, kind.name) for kind in SOURCE_KINDS)]
        return SourceContext(
            sections={type(section): section for section in sections if section is not None},
            labels=self.labels,
            dropped_attributes=self.attributes.drop,
            score_attributes=list(dict.fromkeys(score.attribute for score in self.policy.scores if score.attribute)),
            prices_gpu_types=any(price.gpu_types for price in self.policy.prices),
            find_inputs=find_inputs,
            inputs_to_follow=inputs_to_follow,
            format_to_follow=format_to_follow,
        )


def load_settings(named: Path | None) -> Settings:
    """Loads that file or else the default one, and applies the environment's overrides."""
    return read_settings(Settings, named or default_file(), os.environ)


def default_file() -> Path | None:
    """The settings file that is used without --config, if there is one."""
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
