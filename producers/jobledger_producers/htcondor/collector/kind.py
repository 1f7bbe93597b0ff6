"""Describes the collector's source to the commands."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.collector.settings import CollectorSettings
from jobledger_producers.htcondor.collector.source import CollectorSource, Query
from jobledger_producers.kind import NamedChecks, SourceContext, SourceKind
from jobledger_producers.source import LiveSource
from jobledger_runtime.checks.findings import Finding, fine, warning
from jobledger_runtime.errors import SettingsError

# Less than `doctor` waits, so that it leaves no query behind.
_CHECK_SECONDS = 30


class CollectorKind(SourceKind):
    """A pool's collector, which knows every slot and what each schedd has waiting."""

    name = "collector"
    settings = CollectorSettings
    metrics_port = 9718
    produce_help = """Record an HTCondor pool's cores, GPUs and memory, for `report pool`.

    Every 5 minutes it sends one query to [collector] address, or else to HTCondor's COLLECTOR_HOST. Run it on any host
    and as any account that may use condor_status. Two producers for one pool count nothing twice. Readings wait in
    memory while Kafka is down, so a restart then loses them.
    """
    doctor_title = "The pool's collector"
    reads_jobs = False

    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        return {self.name: CollectorSource(_with_address(context))}

    def is_on_this_host(self, context: SourceContext) -> bool:
        """Any host can ask a collector, so only the settings and the state folder tell."""
        return False

    def checks(self, context: SourceContext) -> NamedChecks:
        settings = _with_address(context)
        yield f"the collector {settings.address}", partial(_check_collector, settings)


def _with_address(context: SourceContext) -> CollectorSettings:
    settings = context.section(CollectorSettings)
    if address := settings.address or bindings.daemon_setting("TOOL", "COLLECTOR_HOST"):
        return replace(settings, address=address)
    raise SettingsError(
        "No collector is named, and no HTCondor configuration on this host has one",
        "Set [collector] address, or CONDOR_CONFIG.",
    )


def _check_collector(settings: CollectorSettings) -> Iterator[Finding]:
    # A collector that has just started is no fault.
    query = Query(replace(settings, warm_up_seconds=0, timeout_seconds=min(settings.timeout_seconds, _CHECK_SECONDS)))
    while (reading := query.reading(1)) is None:
        pass
    yield fine(f"The pool {reading.pool} has {reading.cores:,} cores, of which {reading.used_cores:,} are claimed")
    if not reading.cores:
        yield warning("The collector knows no machine that is up", "Check that [collector] address is the pool's own.")
    if reading.wanted_cores is None:
        cause = "no schedd advertises there" if reading.idle_jobs is None else "the pool does not weigh jobs by cores"
        yield warning(
            f"The cores that idle jobs ask for are unknown, as {cause}",
            "They are recorded where schedds advertise, and SLOT_WEIGHT is Cpus.",
        )
