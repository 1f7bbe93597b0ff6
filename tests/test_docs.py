"""The reference pages name everything that exists."""

import re
from pathlib import Path

from jobledger.settings.loading import _keys
from jobledger.settings.sections import Settings
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.store_probe import StoreProbe
from jobledger_consumers.ledger.policy import Price, Rule, Score
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_producers.htcondor.node.metrics import NodeMetrics
from jobledger_producers.pipeline.metrics import ProducerMetrics
from jobledger_runtime.kafka.reader import TopicMetrics
from jobledger_runtime.service.metrics import OFF, MetricsSettings, serve_metrics
from jobledger_schemas._avro import EVENT_CLASSES
from jobledger_schemas.terms import Flag, NoticeType
from scripts.generate import RECORDS_PAGE, with_field_tables

DOCS = Path(__file__).parent.parent / "docs"
PAGE_OF_SECTION = {
    "node": "samples.md",
    "policy": "policy.md",
    "kibana": "kibana.md",
    "openpbs": "openpbs.md",
    "log": "monitoring.md",
    "retention": "upkeep.md",
}
PAGE_OF_KEY = {("metrics", "stuck_seconds"): "monitoring.md"}


def quoted_in(page):
    return set(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))


def test_the_field_reference_is_up_to_date():
    assert with_field_tables(RECORDS_PAGE.read_text()) == RECORDS_PAGE.read_text(), "run `make generated`"
    assert {"core_seconds", "reconstructed", *Flag} <= quoted_in("records.md")


def test_every_setting_and_event_is_described():
    for path, _ in _keys(Settings):
        page = PAGE_OF_KEY.get(path) or PAGE_OF_SECTION.get(path[0], "settings.md")
        assert path == ("webhooks",) or path[-1] in quoted_in(page)
    assert {*WebhookSettings.__struct_fields__, *NoticeType} <= quoted_in("webhooks.md")
    assert {*Score.__struct_fields__, *Price.__struct_fields__, *Rule.__struct_fields__} <= quoted_in("policy.md")
    assert {event_class.__name__ for event_class in EVENT_CLASSES} <= quoted_in("events.md")


def test_the_metrics_described_are_those_served():
    registry = serve_metrics(MetricsSettings(), OFF)
    NotifyMetrics(registry, []), StoreMetrics(registry), TopicMetrics(registry)
    for collector in (ProducerMetrics({}), NodeMetrics(), StoreProbe(None)):
        registry.register(collector)
    served = {family.name + "_total" * (family.type == "counter") for family in registry.collect()}
    reference = (DOCS / "monitoring.md").read_text().partition("\n## Metrics\n")[2]
    assert {name for name in served if name.startswith("jobledger_")} == set(re.findall(r"jobledger_\w+", reference))
    assert set(re.findall(r"\bjobledger_\w+\b(?!\.)", (DOCS / "monitoring.md").read_text())) <= served


def test_every_link_between_pages_leads_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"
