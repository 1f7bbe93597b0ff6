"""Builds Kafka clients from the settings, and puts their errors into words."""

import logging
import re
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.kafka.settings import KafkaSettings

Client = TypeVar("Client")

# librdkafka would print each failed connection by itself; we report them through `explain`.
_SILENT = logging.getLogger("librdkafka")
_SILENT.disabled = True

_QUERY_SECONDS = 10
_SECRET_PROPERTY = re.compile(r"password|passphrase|secret|key\.pem|\.config$")
_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    # A producer gets this if it may write to no topic at all.
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
_REMEDIES = {
    (KafkaError._UNKNOWN_TOPIC, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION): (
        "Create the topics with `jobledger setup`, or ask Kafka's admin for them."
    ),
    (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED): (
        "Check the credentials in [kafka] properties: sasl.username, sasl.password and sasl.mechanism."
    ),
    (KafkaError._SSL,): "Check the certificates in [kafka] properties.",
    (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE): (
        "Raise the topic's max.message.bytes to at least 1048588."
    ),
    (KafkaError.INVALID_REPLICATION_FACTOR,): "Lower [kafka] replication_factor to the number of brokers.",
    (KafkaError.POLICY_VIOLATION,): (
        "Ask Kafka's admin to create the topics as docs/operations/security.md describes them."
    ),
    (KafkaError.INVALID_RECORD,): "Check that the topic's cleanup.policy is delete.",
}
# librdkafka has one code for many of these, so a pattern in its text decides.
_REMEDIES_BY_TEXT = {
    # It does not say which of the two is wrong.
    "certificate verify failed": (
        "Set ssl.ca.location in [kafka] properties to the authority that signed the broker's certificate, and name the "
        "broker in bootstrap_servers as that certificate does."
    ),
    "alert (bad certificate|certificate|unknown ca)": (
        "The broker wants a client certificate that it trusts and that has not expired: check "
        "ssl.certificate.location and ssl.key.location in [kafka] properties."
    ),
    "PLAINTEXT broker listener|not valid in current SASL state": (
        "Set security.protocol in [kafka] properties to what this port speaks."
    ),
    "Unsupported SASL mechanism": "Set sasl.mechanism in [kafka] properties to one of those.",
    "No provider for SASL mechanism GSSAPI": (
        "Set sasl.mechanism in [kafka] properties, such as SCRAM-SHA-512; for Kerberos, build confluent-kafka against "
        "a librdkafka that has it."
    ),
    r"ssl\.key\.\w+ failed": "Give the key of that very certificate, as PEM, and ssl.key.password if it is encrypted.",
}
_CHECK_THE_ADDRESS = "Check that it is running, [kafka] bootstrap_servers, and security.protocol in its properties."


@dataclass
class TopicRight:
    """Finds out when a missing ACL has been granted. A client is notified of a refusal, but never of its end."""

    admin: AdminClient
    topic: str
    operation: str
    _query: Future[Any] | None = None

    def is_granted(self) -> bool:
        """Tell without waiting: one call sends the query, and a later one has the result."""
        self.admin.poll(0)
        query = self._query = self._query or describe_topic(self.admin, self.topic, _QUERY_SECONDS)
        if not query.done():
            return False
        self._query = None
        if query.exception():
            return False
        allowed = query.result().authorized_operations
        # An old broker lists no rights, which must not leave the problem reported for ever.
        return allowed is None or any(each.name in (self.operation.upper(), "ALL") for each in allowed)


def describe_topic(admin: AdminClient, topic: str, seconds: float) -> Future[Any]:
    """Request a topic's description, with what this account may do to it."""
    wanted = TopicCollection([topic])
    return admin.describe_topics(wanted, include_authorized_operations=True, request_timeout=seconds)[topic]


def error_of(query: Future[Any]) -> KafkaError | None:
    """Wait for an admin client's query, and return its error if it has failed."""
    try:
        query.result()
    except KafkaException as error:
        return cast(KafkaError, error.args[0])
    return None


def build_client(
    client_class: Callable[[dict[str, Any]], Client],
    settings: KafkaSettings,
    defaults: dict[str, Any],
    on_error: Callable[[KafkaError], None] = lambda _error: None,
) -> Client:
    """Create a client. The site's properties override `defaults`. Raises SettingsError."""
    shared = {"client.id": "jobledger", "allow.auto.create.topics": False, "reconnect.backoff.max.ms": 2000}
    properties = settings.client_properties()
    try:
        return client_class(shared | defaults | properties | {"error_cb": on_error, "logger": _SILENT})
    except (KafkaException, TypeError, ValueError, AttributeError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        remedy = _remedy_in(cause) or "Correct [kafka] properties."
        # librdkafka quotes a value that it refuses.
        for name in filter(_SECRET_PROPERTY.search, properties):
            cause = cause.replace(f'"{properties[name]}"', '"..."')
        raise SettingsError(f"Kafka's client refuses the settings: {cause}", remedy) from None


def explain(
    settings: KafkaSettings, error: KafkaError, topic: str = "", *, right: str | None = None, group: str = ""
) -> UnavailableError:
    """Give a Kafka error its remedy. `right` is the operation that the caller needs, as an ACL names it."""
    subject = f"Kafka at {settings.bootstrap_servers}" + (f", topic {topic}" if topic else "")
    if is_refusal(error):
        remedy = _acl_remedy(settings, error, topic, right, group)
    else:
        by_code = (remedy for codes, remedy in _REMEDIES.items() if error.code() in codes)
        remedy = _remedy_in(error.str()) or next(by_code, _CHECK_THE_ADDRESS)
    return UnavailableError(f"Cannot use {subject}: {error.str()}", remedy)


def is_refusal(error: KafkaError) -> bool:
    """Tell whether an ACL is missing."""
    return error.code() in _REFUSALS


def is_summary(error: KafkaError) -> bool:
    """Tell whether this error only follows another that names the cause."""
    return bool(error.code() == KafkaError._ALL_BROKERS_DOWN)


def _acl_remedy(settings: KafkaSettings, error: KafkaError, topic: str, right: str | None, group: str) -> str:
    account = settings.properties.get("sasl.username")
    ask = f"Ask Kafka's admin to give {f'User:{account}' if account else 'this account'}"
    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
        groups = f"the group {group}" if group else "its groups"
        return f"{ask} Read on {groups}, or set [kafka] group_prefix to one that it may use."
    if right == "Create":
        return f"{ask} Create on the topic {topic}, or to create it as docs/operations/security.md describes."
    if right:
        return f"{ask} {right} on the topic {topic}."
    return f"{ask} the rights{f' on the topic {topic}' if topic else ''} that docs/operations/security.md lists."


def _remedy_in(cause: str) -> str | None:
    return next((remedy for pattern, remedy in _REMEDIES_BY_TEXT.items() if re.search(pattern, cause)), None)
