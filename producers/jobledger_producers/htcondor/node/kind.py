"""The node agent as a kind of source: how it starts, its hook's command, and what `doctor` checks on a node."""

import logging
import resource
import socket
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.location import has_daemon
from jobledger_producers.htcondor.node import protocol, stall_rules
from jobledger_producers.htcondor.node.hook.files import hook_text, read_hook, why_it_cannot_run
from jobledger_producers.htcondor.node.hook.installation import (
    CRASH,
    HOOK_NAME,
    crashes_with_hook,
    htcondor_version,
    install,
)
from jobledger_producers.htcondor.node.hook.keywords import OWN_KEYWORD, SiteHooks, read_site_hooks
from jobledger_producers.htcondor.node.measure import cgroups
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Startd
from jobledger_producers.htcondor.node.starters import STARTD, daemon_at
from jobledger_producers.kind import HookCommand, NamedChecks, RuleCommand, Sampler, SourceContext, SourceKind
from jobledger_producers.source import LiveSource
from jobledger_runtime.checks.files import may_exist
from jobledger_runtime.checks.findings import Finding, fine, problem, warning
from jobledger_runtime.checks.permissions import closed_folder, others_may, why_users_cannot_run
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_runtime.service.health import HEALTH

_OPEN_FILES = 16_384
_INSTALL = "Run `jobledger hook htcondor DIR`, use the configuration that it prints, and run condor_reconfig."


def _install_hook(folder: Path, context: SourceContext, python: Path, *, force: bool) -> str:
    version = htcondor_version(context.section(NodeSettings))
    if crashes_with_hook(version) and not force:
        raise SettingsError(
            f"The hook would harm HTCondor {version}: {CRASH}",
            "Jobs are sampled without it. For scripts, upgrade HTCondor, or accept the crashes with --force.",
        )
    if version is None:
        logging.getLogger(__name__).warning("HTCondor's version is unknown. Do not use an old one: %s.", CRASH)
    site = read_site_hooks()
    configuration = install(folder, python.absolute(), context.section(NodeSettings), site or SiteHooks(None, None, {}))
    if site is None:
        logging.getLogger(__name__).warning(
            "This host has no HTCondor configuration, so this is for a node with no hooks of its own. It would turn "
            "any such hooks off: run this on that node instead."
        )
    return configuration


class NodeKind(SourceKind):
    """The agent that samples the jobs on an HTCondor worker node."""

    name = "node"
    settings = NodeSettings
    metrics_port = 9714
    produce_help = """Sample the jobs that run on this worker node.

    Run it under an account of its own, with no privilege. It finds the jobs through /proc and the local startd, and
    needs no change to HTCondor's configuration.
    """
    doctor_title = "Sampling on this worker node"
    # The checkpoint, the queue and the lock, but not a socket that the settings put there.
    state_files = "node.[cql]*"
    hook = HookCommand(
        "htcondor",
        """Write the starter's update hook into DIR.

        Only scripts, the watched file and the summary in the job's ad need it. It is refused for HTCondor before
        24.12.4, whose starter it would crash.

        Run it on a worker node: it reads HTCondor's configuration, so that the site's own hooks go on working. Run it
        again after changing [node] socket or any setting of scripts.
        """,
        {
            "python": (
                Path("/usr/bin/python3"),
                "The Python that runs the hook: 3.9 or later, and open to every user.",
            ),
            "force": (False, "Write it even for a version of HTCondor whose starter it crashes."),
        },
        _install_hook,
    )
    rule = RuleCommand(
        "stalls",
        """Print the configuration with which HTCondor's startd holds, requeues or removes stalled jobs.

        It needs no starter hook. It spares parallel and interactive jobs, and does nothing while the agent is stopped.
        """,
        stall_rules.ACTIONS,
        lambda action, context: stall_rules.configuration(action, context.section(NodeSettings)),
    )
    sends_samples = True

    def start_sampling(self, context: SourceContext) -> Sampler:
        # Every command imports the catalog, and this would load Kafka's and Prometheus's clients into each.
        from jobledger_producers.htcondor.node.source import NodeSource

        if sys.platform != "linux":
            raise SettingsError("Jobs can be sampled only on Linux", "Leave [node] out of this host's settings.")
        # Each job takes a descriptor, and each call of its hook another.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
        node = context.section(NodeSettings)
        source = NodeSource(node, Startd(node.startd_address_file).ask)
        HEALTH.watch("sampling jobs", source.metrics.loop_health)
        return source

    def open_to_produce(self, paths: Sequence[Path], context: SourceContext) -> Mapping[str, LiveSource]:
        """None, as it is no source of jobs."""
        return {}

    def is_on_this_host(self, context: SourceContext) -> bool:
        path = context.section(NodeSettings).socket_path
        return _has_our_hook() or (self.is_configured(context) and (self.has_daemon_here() or may_exist(path)))

    def has_daemon_here(self) -> bool:
        return has_daemon("STARTD")

    def checks(self, context: SourceContext) -> NamedChecks:
        node = context.section(NodeSettings)
        yield "the hooks", partial(_check_hooks, node)
        yield "the agent", partial(_check_agent, node)
        yield "the startd", partial(_check_startd, node)
        yield "the kernel", _check_kernel


def _has_our_hook() -> bool:
    site = read_site_hooks()
    return site is not None and any(Path(each or "").name.startswith(HOOK_NAME) for each in site.update_hooks.values())


def _check_hooks(settings: NodeSettings) -> Iterator[Finding]:
    if (site := read_site_hooks()) is None or not _has_our_hook():
        if settings.scripts or settings.user_scripts or settings.chirp_summary:
            yield warning("[node] asks for scripts or chirp_summary, which need the hook, and there is none", _INSTALL)
        return
    if crashes_with_hook(version := htcondor_version(settings)):
        yield problem(
            f"The hook is installed on HTCondor {version}: {CRASH}",
            "Take it out of HTCondor's configuration and run condor_reconfig. Jobs are sampled without it.",
        )
    if site.forced == OWN_KEYWORD and site.site_keywords:
        yield problem(f"STARTER_JOB_HOOK_KEYWORD turns off the hooks of {', '.join(site.site_keywords)}", _INSTALL)
    for keyword in [site.forced] if site.forced else sorted({*site.update_hooks, *filter(None, [site.default])}):
        yield from _check_hook(keyword, site.update_hooks.get(keyword), settings)
    for name, path in settings.named_scripts.items():
        if reason := why_users_cannot_run(path):
            yield problem(f"The script {path} {reason}", "Fix that, or take it out of [node] scripts.")
        else:
            yield fine(f"Every user can run the script {name}")


def _check_agent(settings: NodeSettings) -> Iterator[Finding]:
    path = settings.socket_path
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(10)
            agent.connect(str(path))
            answers = agent.recv(100).startswith(protocol.GREETING)
    except OSError:
        answers = False
    if not answers:
        # An agent that cannot write in the usual folder samples all the same.
        report = problem if settings.socket or may_exist(path.parent) or _has_our_hook() else warning
        yield report(f"No agent answers on {path}", "Start `jobledger produce node`, and let it write in that folder.")
    elif closed := closed_folder(path):
        yield problem(f"HTCondor cannot reach the agent, as {closed} is closed to users", "Give it mode 755.")
    elif path.parent.stat().st_mode & stat.S_IWOTH:
        yield problem(f"Anyone can write in {path.parent}, and so pose as the agent", "Give it mode 755.")
    else:
        yield fine(f"The agent answers on {path}")


def _check_startd(settings: NodeSettings) -> Iterator[Finding]:
    try:
        answer = Startd(settings.startd_address_file).ask()
    except JobledgerError as error:
        yield problem(str(error))
        return
    yield fine(f"The startd answers; busy slots: {len(answer.slots)}")
    if daemon_at(answer.pid, STARTD) is None:
        yield warning(
            f"/proc shows no startd of root's or this account's as process {answer.pid}, so jobs may not be found",
            "Run the agent among the startd's processes. With hidepid, put its account in the group of gid=.",
        )


def _check_hook(keyword: str, program: str | None, settings: NodeSettings) -> Iterator[Finding]:
    if program is None:
        yield problem(f"Jobs under {keyword} have no update hook, and so no scripts", _INSTALL)
        return
    path = Path(program)
    if not others_may(path, 0o777) or closed_folder(path):
        yield problem(f"No job under {keyword} can start, as its hook {path} is missing or closed to users", _INSTALL)
    elif others_may(path, stat.S_IWOTH) or others_may(path.parent, stat.S_IWOTH):
        yield problem(f"No job under {keyword} can start, as anyone can write {path} or its folder", "Use mode 755.")
    elif (ours := read_hook(path)) is None:
        yield problem(f"Jobs under {keyword} run only {path}, and so no scripts", _INSTALL)
    elif reason := why_users_cannot_run(path):
        yield problem(f"The hook {path} {reason}", "Give it and its folders mode 755.")
    elif reason := why_it_cannot_run(path) or why_users_cannot_run(ours.python):
        yield problem(f"The hook {path} does not run with {ours.python}: {reason}", "Write it again with --python.")
    elif ours.chained and (reason := why_users_cannot_run(Path(ours.chained))):
        yield problem(f"The site's hook {ours.chained}, which {path} runs, {reason}", "Fix that.")
    elif ours.runs_user_scripts and not settings.user_scripts:
        yield problem(
            f"The hook {path} runs users' scripts outside their jobs' cgroups and containers, though [node] "
            "user_scripts is false",
            f"Run `jobledger hook htcondor {path.parent}` again.",
        )
    elif ours.text != hook_text(settings, ours.python, ours.chained):
        yield warning(
            f"The hook {path} was written by another release, or with other settings",
            f"Run `jobledger hook htcondor {path.parent}` again.",
        )
    else:
        yield fine(f"Jobs under {keyword} run {path}" + (f", which also runs {ours.chained}" if ours.chained else ""))


def _check_kernel() -> Iterator[Finding]:
    if (cgroups.MOUNT_POINT / "cgroup.controllers").exists() and bindings.daemon_setting("STARTER", "BASE_CGROUP"):
        yield fine("HTCondor is set to give each job a cgroup, of version 2")
    else:
        yield warning(
            "Jobs have no cgroup of version 2, so they have no I/O, pressure or OOM figures",
            "Their processes are sampled instead; for the rest, use cgroup v2 and set BASE_CGROUP.",
        )
