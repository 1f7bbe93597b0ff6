"""Checks Kafka for `doctor`. The checks need only the service's own rights, send no message and join no group."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AclOperation, AdminClient, ConfigResource, OffsetSpec  # type: ignore[attr-defined]

from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning
from jobledger_runtime.errors import SettingsError, UnavailableError
from jobledger_runtime.kafka.clients import build_client, describe_topic, error_of, explain, is_summary
from jobledger_runtime.kafka.registry import SchemaRegistry
from jobledger_runtime.kafka.settings import KafkaSettings

_CONNECT_SECONDS = 15
_REQUEST_SECONDS = 10
_DAY_MS = 86_400_000
_MIN_EVENT_DAYS = 7
_MIN_SAMPLE_DAYS = 1
_MAX_MESSAGE_BYTES = 1_000_000
_MAX_SKEW_SECONDS = 5
_UNUSED_SCHEMA_ID = 2**31 - 1
_OFFSETS_TOPIC = "__consumer_offsets"


class Needs(NamedTuple):
    """The topics and groups that one service uses."""

    writes: Sequence[str] = ()
    reads: Sequence[str] = ()
    groups: Sequence[str] = ()
    # Its host is not to be trusted with the events.
    is_worker_node: bool = False


def check_kafka(settings: KafkaSettings, needs: Needs) -> Iterator[Finding]:
    """Check the login, each topic's rights and retention, the groups, and this host's clock."""
    _require_mechanism(settings)
    rights = dict.fromkeys(needs.reads, AclOperation.READ) | dict.fromkeys(needs.writes, AclOperation.WRITE)
    admin, brokers = _connect(settings, next(iter(rights)))
    yield fine(f"Kafka at {settings.bootstrap_servers} answers, and lets this client in")
    usable = []
    for topic, right in rights.items():
        query = describe_topic(admin, topic, _REQUEST_SECONDS)
        if error := error_of(query):
            yield _without_topic(topic, right, error, brokers)
            continue
        allowed = query.result().authorized_operations
        # An old broker lists no rights.
        if allowed is None or right in allowed:
            yield fine(f"Kafka has the topic {topic}, and this account may {right.name.lower()} it")
        else:
            yield _without_right(right, topic)
        yield from _check_retention(admin, settings, topic)
        usable.append(query.result())
    if needs.is_worker_node and _may_write(admin, settings.events_topic):
        yield warning(
            f"This worker node's account may also write {settings.events_topic}, and so change what jobs are charged",
            f"Give worker nodes an account whose only right is Write on {settings.samples_topic}.",
        )
    yield from _check_groups(admin, needs.groups)
    if usable:
        yield from _check_clock(admin, usable[0], brokers)


def check_registry(settings: KafkaSettings, written: Mapping[str, str]) -> Iterator[Finding]:
    """Check that the registry answers, and that it has the schemas that the service writes, given by subject."""
    registry = SchemaRegistry(settings)
    if not written:
        registry.schema(_UNUSED_SCHEMA_ID)
    missing = [subject for subject, schema in written.items() if registry.find(subject, schema) is None]
    yield fine(f"The schema registry at {settings.schema_registry_url} answers, and lets this client in")
    if missing:
        yield warning(
            f"It lacks {len(missing)} of this release's schemas, such as {missing[0]}, and a producer that may not "
            "register them waits",
            "Run `jobledger setup schemas`.",
        )
    elif written:
        yield fine("It has this release's schemas")


def _require_mechanism(settings: KafkaSettings) -> None:
    given = {name.removesuffix("_file"): str(value).upper() for name, value in settings.properties.items()}
    mechanism = given.get("sasl.mechanism") or given.get("sasl.mechanisms")
    if not given.get("security.protocol", "").startswith("SASL") or mechanism not in (None, "GSSAPI"):
        return
    if mechanism is None and "sasl.username" in given:
        raise SettingsError(
            "[kafka] properties has a sasl.username but no sasl.mechanism, which then is Kerberos",
            'Add the broker\'s, such as "sasl.mechanism" = "SCRAM-SHA-512".',
        )
    try:
        Producer({"builtin.features": "sasl_gssapi", "log_level": 0})
    except KafkaException as error:
        raise SettingsError(
            "[kafka] properties asks for Kerberos (GSSAPI), and this build of confluent-kafka has none",
            "Use SCRAM or a client certificate; or install a librdkafka X.Y that has Cyrus SASL, with its headers, "
            "and run: pip install --force-reinstall --no-binary confluent-kafka 'confluent-kafka==X.Y.*'",
        ) from error


def _connect(settings: KafkaSettings, topic: str) -> tuple[AdminClient, list[str]]:
    """Return a client that is logged in, and the addresses by which the brokers name themselves."""
    # Asking for a topic must not make it, whatever the site lets its services do.
    settings = msgspec.structs.replace(settings, properties=settings.properties | {"allow.auto.create.topics": False})
    errors: list[KafkaError] = []
    admin = build_client(AdminClient, settings, {}, errors.append)
    deadline = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            brokers = admin.list_topics(topic, timeout=2).brokers.values()
            return admin, sorted(f"{broker.host}:{broker.port}" for broker in brokers)
        except KafkaException as error:
            admin.poll(0.1)
            causes = [cause for cause in errors if not is_summary(cause)]
            refusals = [cause for cause in causes if cause.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)]
            if refusals or time.monotonic() > deadline:
                raise explain(settings, (refusals or causes or error.args)[-1]) from error


def _unreachable(topic: str, error: KafkaError, brokers: list[str]) -> UnavailableError:
    return UnavailableError(
        f"Kafka does not answer for all of {topic}: {error.str()}",
        f"Check that all brokers run, and that this host reaches them as they name themselves: {', '.join(brokers)}.",
    )


def _may_write(admin: AdminClient, topic: str) -> bool:
    query = describe_topic(admin, topic, _REQUEST_SECONDS)
    return not error_of(query) and AclOperation.WRITE in (query.result().authorized_operations or ())


def _without_right(right: AclOperation, topic: str) -> Finding:
    return problem(
        f"This account may not {right.name.lower()} the topic {topic}",
        f"Ask Kafka's admin for {right.name.title()} on it, or check [kafka] prefix.",
    )


def _without_topic(topic: str, right: AclOperation, error: KafkaError, brokers: list[str]) -> Finding:
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return _without_right(right, topic)
    if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        return problem(f"Kafka has no topic {topic}", "Run `jobledger setup topics`, or ask Kafka's admin for it.")
    raise _unreachable(topic, error, brokers)


def _check_retention(admin: AdminClient, settings: KafkaSettings, topic: str) -> Iterator[Finding]:
    wanted = [ConfigResource(ConfigResource.Type.TOPIC, topic)]
    (query,) = admin.describe_configs(wanted, request_timeout=_REQUEST_SECONDS).values()
    if error := error_of(query):
        reason = "this account may not ask" if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED else error.str()
        yield skipped(f"How long {topic} keeps messages", reason)
        return
    config = {name: entry.value for name, entry in query.result().items()}
    change = f"Have Kafka's admin run kafka-configs.sh --alter --topic {topic} --add-config"
    if "compact" in (config.get("cleanup.policy") or ""):
        yield problem(
            f"{topic} is compacted, which drops all but a job's last message", f"{change} cleanup.policy=delete"
        )
    if (largest := int(config.get("max.message.bytes") or _MAX_MESSAGE_BYTES)) < _MAX_MESSAGE_BYTES:
        cause = f"{topic} takes at most {largest:,} bytes at once, and a larger batch would stop its writer"
        yield problem(cause, f"{change} max.message.bytes=1048588")
    if (max_bytes := int(config.get("retention.bytes") or -1)) >= 0:
        cause = f"{topic} drops messages, read or not, once a partition has {max_bytes:,} bytes"
        yield warning(cause, f"{change} retention.bytes=-1")
    kept_ms = int(config.get("retention.ms") or -1)
    fact = f"{topic} keeps messages for {'ever' if kept_ms < 0 else _duration_text(kept_ms)}"
    min_ms = _DAY_MS * (_MIN_SAMPLE_DAYS if topic == settings.samples_topic else _MIN_EVENT_DAYS)
    if kept_ms >= 0 and topic == settings.dead_topic:
        yield warning(f"{fact}, though they are in no record yet", f"{change} retention.ms=-1")
    elif 0 <= kept_ms < min_ms:
        yield warning(f"{fact}, so a longer outage of the consumer loses some", f"{change} retention.ms={min_ms}")
    else:
        yield fine(fact)


def _duration_text(milliseconds: int) -> str:
    hours = milliseconds / 3_600_000
    return f"{hours / 24:.4g} days" if hours >= 48 else f"{hours:.2g} h"


def _check_groups(admin: AdminClient, groups: Sequence[str]) -> Iterator[Finding]:
    # The first question about any group makes the broker create this topic.
    error = error_of(describe_topic(admin, _OFFSETS_TOPIC, _REQUEST_SECONDS)) if groups else None
    if error and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        yield skipped("Whether this account may join its groups", "this Kafka has never had a group")
        return
    for group in groups:
        (query,) = admin.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=_REQUEST_SECONDS
        ).values()
        if (error := error_of(query)) is None:
            allowed = query.result().authorized_operations
            # Of a group that nobody has joined yet, a broker may list no right at all.
            is_refused = bool(allowed) and AclOperation.READ not in allowed
        elif error.code() in (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.GROUP_ID_NOT_FOUND):
            is_refused = error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
        else:
            yield skipped(f"Whether this account may join the group {group}", error.str())
            continue
        if is_refused:
            yield problem(
                f"This account may not join the group {group}",
                "Ask Kafka's admin for Read on it, or set [kafka] group_prefix to one that you may use.",
            )
        else:
            yield fine(f"This account may use the group {group}")


def _check_clock(admin: AdminClient, topic: Any, brokers: list[str]) -> Iterator[Finding]:
    """Compare the clock with the newest message, the only time that a broker gives. Only a future one proves skew."""
    question = "This host's clock against Kafka's messages"
    newest = OffsetSpec.max_timestamp()  # type: ignore[no-untyped-call]
    wanted = {TopicPartition(topic.name, partition.id): newest for partition in topic.partitions}
    try:
        responses = admin.list_offsets(wanted, request_timeout=_REQUEST_SECONDS)
        stamp = max(response.result().timestamp for response in responses.values()) / 1000
    except KafkaException as error:
        if error.args[0].code() not in (KafkaError._UNSUPPORTED_FEATURE, KafkaError.UNSUPPORTED_VERSION):
            raise _unreachable(topic.name, error.args[0], brokers) from error
        yield skipped(question, "this Kafka is too old to tell their times")
        return
    if stamp <= 0:
        yield skipped(question, f"{topic.name} has none yet")
    elif (ahead := stamp - time.time()) > _MAX_SKEW_SECONDS:
        yield warning(
            f"A message in {topic.name} is {ahead:,.0f} s in the future: this clock is behind, or its writer's ahead",
            "Keep every host's clock with NTP: timedatectl set-ntp true",
        )
    else:
        yield fine(f"This host's clock is not behind the newest message in {topic.name}")
