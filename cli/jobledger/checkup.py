"""`jobledger doctor`: the checks of each part that this host has."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jobledger.settings import Settings, default_file, load_settings
from jobledger_producers.htcondor.node import checks as node_checks
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.openpbs import checks as pbs_checks
from jobledger_producers.openpbs.settings import OpenPbsSettings
from jobledger_runtime.findings import Check, Finding, Level, findings_of, fine
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.logs import printable

_SECRET_PROPERTY = re.compile(r"password|secret|key\.pem|passphrase")
_SECRET_FILE_PROPERTY = re.compile(r"_file$|key\.location$|keystore\.location$|keytab$")


def check_up(config: Path | None) -> bool:
    """Prints each finding as it is made, and says whether all is well."""
    settings = load_settings(config)
    parts = {
        "Sampling on this worker node": _node_checks(settings, config or default_file()),
        "OpenPBS on this server": _pbs_checks(settings),
    }
    if not any(parts.values()):
        print("The settings are valid. Nothing else was checked: this is no worker node, and no OpenPBS server.")
        return True
    levels: Counter[Level] = Counter()
    for title, checks in parts.items():
        if checks:
            print(title)
        for level, text in findings_of(checks):
            levels[level] += 1
            print(f"  {level:<8} {printable(text)}", flush=True)
    print(f"Problems: {levels[Level.PROBLEM]}. Warnings: {levels[Level.WARNING]}.")
    return not levels[Level.PROBLEM]


def _node_checks(settings: Settings, settings_file: Path | None) -> list[Check]:
    if settings.node is None and not node_checks.has_our_hook():
        return []
    node = settings.node or NodeSettings()
    checks: list[Check] = [partial(node_checks.check_hooks, node), partial(node_checks.check_agent, node)]
    if settings.kafka:
        checks.append(partial(node_checks.check_secrets, _files_with_credentials(settings.kafka, settings_file)))
        checks.append(partial(_check_samples_topic, settings.kafka))
    return checks


def _pbs_checks(settings: Settings) -> list[Check]:
    pbs = settings.openpbs or OpenPbsSettings()
    accounting, spool = pbs.places()
    if not (settings.openpbs or accounting or spool):
        return []
    return [
        partial(pbs_checks.check_accounting, accounting),
        partial(pbs_checks.check_spool, spool, pbs.spool_megabytes),
    ]


def _files_with_credentials(kafka: KafkaSettings, settings_file: Path | None) -> list[Path]:
    files = {name: Path(str(value)) for name, value in kafka.properties.items() if _SECRET_FILE_PROPERTY.search(name)}
    has_its_own = any(map(_SECRET_PROPERTY.search, kafka.properties.keys() - files.keys()))
    if settings_file and has_its_own and "JOBLEDGER_KAFKA_PROPERTIES" not in os.environ:
        return [settings_file, *files.values()]
    return list(files.values())


def _check_samples_topic(kafka: KafkaSettings) -> Iterator[Finding]:
    from jobledger_runtime.kafka.topics import Topics

    Topics(kafka).require(kafka.samples_topic)
    yield fine(f"Kafka has the topic {kafka.samples_topic}")
