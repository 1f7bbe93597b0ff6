"""What all Kafka clients share: how they are built, and how their errors are put into words."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.kafka.settings import KafkaSettings

Client = TypeVar("Client")

# librdkafka would print each failed connection by itself; we report them through `explain`.
_SILENT = logging.getLogger("librdkafka")
_SILENT.disabled = True

_REMEDIES = {
    (KafkaError._UNKNOWN_TOPIC, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION): (
        "Create the topics with `jobledger setup`."
    ),
    (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL): (
        "Check the credentials and certificates in [kafka] properties."
    ),
    (
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    ): "Ask Kafka's admin for rights on the topics and groups that begin with [kafka] prefix.",
    (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE): (
        "Raise the topic's max.message.bytes to at least 1048588."
    ),
    (KafkaError.INVALID_REPLICATION_FACTOR,): "Lower [kafka] replication_factor to the number of brokers.",
}


def build_client(
    client_class: Callable[[dict[str, Any]], Client],
    settings: KafkaSettings,
    defaults: dict[str, Any],
    on_error: Callable[[KafkaError], None],
) -> Client:
    shared = {"client.id": "jobledger", "allow.auto.create.topics": False, "reconnect.backoff.max.ms": 2000}
    try:
        return client_class(
            shared | defaults | settings.client_properties() | {"error_cb": on_error, "logger": _SILENT}
        )
    except (KafkaException, TypeError, ValueError, AttributeError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else error
        raise SettingsError(f"Kafka's client refuses the settings: {cause}", "Correct [kafka] properties.") from error


def explain(settings: KafkaSettings, error: KafkaError, topic: str | None = None) -> UnavailableError:
    remedy = next(
        (remedy for codes, remedy in _REMEDIES.items() if error.code() in codes),
        "Check that it is running, and [kafka] bootstrap_servers.",
    )
    subject = f"Kafka at {settings.bootstrap_servers}" + (f", topic {topic}" if topic else "")
    return UnavailableError(f"Cannot use {subject}: {error.str()}", remedy)


def is_summary(error: KafkaError) -> bool:
    """Whether this error only follows another that names the cause."""
    return bool(error.code() == KafkaError._ALL_BROKERS_DOWN)
