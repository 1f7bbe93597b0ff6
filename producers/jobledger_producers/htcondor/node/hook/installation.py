"""Does the work of `jobledger hook htcondor`: writes the hook's files, and the configuration that turns them on."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.node.hook.files import hook_text, prepare_folder, write_hook
from jobledger_producers.htcondor.node.hook.keywords import OWN_KEYWORD, SiteHooks
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_runtime.errors import JobledgerError, SettingsError

HOOK_NAME = "jobledger-update"
# The earliest release that is known to have the fix for HTCONDOR-3060.
_FIXED_IN = (24, 12, 4)
CRASH = "with any update hook, its starter crashes as a job ends (HTCONDOR-3060; 24.12.4 and 25 have the fix)"

_HEAD = """\
# jobledger: run its hook for every job. On each worker node, keep this as /etc/condor/config.d/99-jobledger.conf, after
# any file that sets hooks, and run condor_reconfig. Never delete a hook that is named here: no job would start.
STARTD_JOB_ATTRS = $(STARTD_JOB_ATTRS) JobCurrentStartDate QDate
"""


def htcondor_version(settings: NodeSettings) -> str | None:
    """The version that is installed, or else the one that the startd runs. The bindings know only their own."""
    text = b""
    with suppress(OSError, subprocess.SubprocessError):
        if tool := shutil.which("condor_version"):
            text = subprocess.check_output([tool], timeout=30)
        elif file := settings.startd_address_file or bindings.daemon_setting("STARTD", "STARTD_ADDRESS_FILE"):
            text = Path(file).read_bytes()
    found = re.search(rb"CondorVersion: ([0-9]+(?:\.[0-9]+)+)", text)
    return found[1].decode() if found else None


def crashes_with_hook(version: str | None) -> bool:
    return version is not None and tuple(map(int, version.split("."))) < _FIXED_IN


def install(folder: Path, python: Path, settings: NodeSettings, site: SiteHooks) -> str:
    """Writes a hook for each keyword that a job can have. Returns the HTCondor configuration that names them."""
    lines, keywords = _choose_keywords(site)
    prepare_folder(folder, python)
    for keyword in keywords:
        chained = site.chained_under(keyword)
        if not re.fullmatch(r"\w+", keyword, re.ASCII):
            raise SettingsError(f"{keyword} is not a hook keyword", "Correct it in HTCondor's configuration.")
        if chained and Path(chained).name.startswith(HOOK_NAME):
            raise JobledgerError(
                f"HTCondor names {chained}, which is gone, so the hook that it ran for {keyword} is unknown",
                "Remove jobledger's file from HTCondor's configuration, and run this again.",
            )
        path = folder / (f"{HOOK_NAME}-{keyword.lower()}" if chained else HOOK_NAME)
        write_hook(path, hook_text(settings, python, chained))
        lines += [f"# This also runs the hook that it replaces, {chained}."] if chained else []
        name = f"{keyword}_HOOK_UPDATE_JOB_INFO"
        lines.append(f"{'STARTER.' * (name in site.for_starter_only)}{name} = {path}")
    return _HEAD + "".join(f"{line}\n" for line in lines)


def _choose_keywords(site: SiteHooks) -> tuple[list[str], list[str]]:
    """The lines that give every job a keyword, and the keywords that a job can then have."""
    if site.forced and site.forced != OWN_KEYWORD:
        return [], [site.forced]
    if site.default and site.default != OWN_KEYWORD:
        return [], sorted({*site.site_keywords, site.default})
    if site.site_keywords:
        return [f"STARTER_DEFAULT_JOB_HOOK_KEYWORD = {OWN_KEYWORD}"], [OWN_KEYWORD, *site.site_keywords]
    return [f"STARTER_JOB_HOOK_KEYWORD = {OWN_KEYWORD}"], [OWN_KEYWORD]
