"""The node agent as a kind of source: its settings, its hook's command and its checks."""

import logging
import resource
import sys
from functools import partial
from pathlib import Path

from jobledger_producers.htcondor.location import has_daemon
from jobledger_producers.htcondor.node.checks import check_agent, check_hooks, has_our_hook
from jobledger_producers.htcondor.node.hook.installation import install
from jobledger_producers.htcondor.node.hook.keywords import SiteHooks, read_site_hooks
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Startd
from jobledger_producers.kind import HookCommand, HookOption, NamedChecks, SampleKind, Sampler, SourceContext
from jobledger_runtime.checks.files import may_exist
from jobledger_runtime.errors import SettingsError
from jobledger_runtime.service.health import HEALTH

_OPEN_FILES = 16_384


def _install_hook(folder: Path, context: SourceContext, python: Path) -> str:
    site = read_site_hooks()
    configuration = install(folder, python.absolute(), context.section(NodeSettings), site or SiteHooks(None, None, {}))
    if site is None:
        logging.getLogger(__name__).warning(
            "This host has no HTCondor configuration, so this is for a node with no hooks of its own. It would turn "
            "any such hooks off: run this on that node instead."
        )
    return configuration


class NodeKind(SampleKind):
    """The agent that samples the jobs on an HTCondor worker node."""

    name = "node"
    settings = NodeSettings
    settings_help = "`produce node` and `hook htcondor` read this. If it is there, `run` samples this host's jobs too."
    metrics_port = 9714
    produce_help = """Sample the jobs that run on this worker node.

    Run it under an account of its own, with no privilege. `jobledger hook htcondor` writes the hook that tells it of
    each job.
    """
    doctor_title = "Sampling on this worker node"
    hook = HookCommand(
        "htcondor",
        """Write the starter's update hook into DIR.

        Run it on a worker node: it reads HTCondor's configuration, so that the site's own hooks go on working. Run it
        again after changing [node] socket or any setting of scripts.
        """,
        (
            HookOption(
                "python",
                Path("/usr/bin/python3"),
                "The Python that runs the hook: 3.9 or later, and open to every user.",
            ),
        ),
        _install_hook,
    )

    def start_sampler(self, context: SourceContext) -> Sampler:
        # Every command imports the catalog, and this would load Kafka's and Prometheus's clients into each.
        from jobledger_producers.htcondor.node.source import NodeSource

        if sys.platform != "linux":
            raise SettingsError("Jobs can be sampled only on Linux", "Leave [node] out of this host's settings.")
        node = context.section(NodeSettings)
        # Each job takes a descriptor, and each call of its hook another.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
        source = NodeSource(node, Startd(node.startd_address_file).busy_slots)
        HEALTH.watch("sampling jobs", source.metrics.loop_health)
        return Sampler(
            source, f"{source}, whose hooks call {node.socket_path},", source.metrics, source.metrics.backlog
        )

    def queue_bytes(self, context: SourceContext) -> int:
        return context.section(NodeSettings).queue_megabytes * 1_000_000

    def is_on_this_host(self, context: SourceContext) -> bool:
        if has_our_hook():
            return True
        socket = context.section(NodeSettings).socket_path
        return self.is_configured(context) and (self.has_daemon_here() or may_exist(socket))

    def has_daemon_here(self) -> bool:
        return has_daemon("STARTD")

    def checks(self, context: SourceContext) -> NamedChecks:
        node = context.section(NodeSettings)
        yield "the hooks", partial(check_hooks, node)
        yield "the agent or the startd", partial(check_agent, node)

    @property
    def state_files(self) -> str:
        # The checkpoint, the queue and the lock, but not a socket that the settings put there.
        return "node.[cql]*"
