"""What `doctor` checks on a worker node."""

import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.node import protocol
from jobledger_producers.htcondor.node.hook.files import hook_text, read_hook, why_it_cannot_run
from jobledger_producers.htcondor.node.hook.installation import HOOK_NAME
from jobledger_producers.htcondor.node.hook.keywords import OWN_KEYWORD, SiteHooks, read_site_hooks
from jobledger_producers.htcondor.node.measure import cgroups
from jobledger_producers.htcondor.node.measure.procfs import read_kernel_file
from jobledger_producers.htcondor.node.permissions import closed_folder, others_may, why_users_cannot_run
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_producers.htcondor.node.startd import Startd
from jobledger_runtime.checks.findings import Finding, fine, problem, warning
from jobledger_runtime.errors import JobledgerError

_INSTALL = "Run `jobledger hook htcondor DIR`, use the configuration that it prints, and run condor_reconfig."


def has_our_hook() -> bool:
    site = read_site_hooks()
    return site is not None and any(Path(each or "").name.startswith(HOOK_NAME) for each in site.update_hooks.values())


def check_hooks(settings: NodeSettings) -> Iterator[Finding]:
    if (site := read_site_hooks()) is None:
        yield problem("This host has no HTCondor configuration", "Run this on a worker node, or set CONDOR_CONFIG.")
        return
    yield from _check_keywords(site)
    for keyword in [site.forced] if site.forced else sorted({*site.update_hooks, *filter(None, [site.default])}):
        yield from _check_hook(keyword, site.update_hooks.get(keyword), settings)
    for name, path in settings.named_scripts.items():
        if reason := why_users_cannot_run(path):
            yield problem(f"The script {path} {reason}", "Mend that, or take it out of [node] scripts.")
        else:
            yield fine(f"Every user can run the script {name}")


def check_agent(settings: NodeSettings) -> Iterator[Finding]:
    path = settings.socket_path
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(10)
            agent.connect(str(path))
            answers = agent.recv(100).startswith(protocol.GREETING)
    except OSError:
        answers = False
    if not answers:
        yield problem(f"No agent answers on {path}; jobs run, but unsampled", "Start `jobledger produce node`.")
    elif closed := closed_folder(path):
        yield problem(f"Hooks cannot reach the agent, as {closed} is closed to users", "Give it mode 755.")
    elif path.parent.stat().st_mode & stat.S_IWOTH:
        yield problem(f"Anyone can write in {path.parent}, and so pose as the agent", "Give it mode 755.")
    else:
        yield fine(f"The agent answers on {path}")
    try:
        yield fine(f"The startd answers; busy slots: {len(Startd(settings.startd_address_file).busy_slots())}")
    except JobledgerError as error:
        yield problem(str(error))
    yield from _check_kernel()


def _check_keywords(site: SiteHooks) -> Iterator[Finding]:
    if site.forced == OWN_KEYWORD and site.site_keywords:
        yield problem(f"STARTER_JOB_HOOK_KEYWORD turns off the hooks of {', '.join(site.site_keywords)}", _INSTALL)
    elif site.forced:
        yield fine(f"Every job runs under the hook keyword {site.forced}")
    elif site.default:
        yield warning(
            "A job whose hook_keyword has no hooks on this node is not sampled",
            "If that matters, refuse other keywords with a submit requirement.",
        )
    else:
        yield problem("Jobs have no hook keyword, so none is sampled unless it asks for one", _INSTALL)


def _check_hook(keyword: str, program: str | None, settings: NodeSettings) -> Iterator[Finding]:
    if program is None:
        yield problem(f"Jobs under {keyword} have no update hook, and are not sampled", _INSTALL)
        return
    path = Path(program)
    if not others_may(path, 0o777) or closed_folder(path):
        yield problem(f"No job under {keyword} can start, as its hook {path} is missing or closed to users", _INSTALL)
    elif others_may(path, stat.S_IWOTH) or others_may(path.parent, stat.S_IWOTH):
        yield problem(f"No job under {keyword} can start, as anyone can write {path} or its folder", "Use mode 755.")
    elif (ours := read_hook(path)) is None:
        yield problem(f"Jobs under {keyword} run only {path}, and are not sampled", _INSTALL)
    elif reason := why_users_cannot_run(path):
        yield problem(f"The hook {path} {reason}", "Give it and its folders mode 755.")
    elif reason := why_it_cannot_run(path) or why_users_cannot_run(ours.python):
        yield problem(f"The hook {path} does not run with {ours.python}: {reason}", "Write it again with --python.")
    elif ours.chained and (reason := why_users_cannot_run(Path(ours.chained))):
        yield problem(f"The site's hook {ours.chained}, which {path} runs, {reason}", "Mend that.")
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
    mounts = [line.split() for line in read_kernel_file("/proc/mounts").splitlines()]
    if any(mount[1] == b"/proc" and b"hidepid=" in mount[3] for mount in mounts):
        yield warning("/proc hides other users' processes", "Put the agent's account in the group of its gid= option.")
    if (cgroups.MOUNT_POINT / "cgroup.controllers").exists() and bindings.daemon_setting("STARTER", "BASE_CGROUP"):
        yield fine("HTCondor is set to give each job a cgroup, of version 2")
    else:
        yield warning(
            "Jobs have no cgroup of version 2, so they have no pressure or OOM figures",
            "Their processes are sampled instead; for the rest, use cgroup v2 and set BASE_CGROUP.",
        )
