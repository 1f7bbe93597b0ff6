"""Does the work of `jobledger hook htcondor`: writes the hook's files, and the configuration that turns them on."""

import re
from pathlib import Path

from jobledger_producers.htcondor.node.hook.files import hook_text, prepare_folder, write_hook
from jobledger_producers.htcondor.node.hook.keywords import OWN_KEYWORD, SiteHooks
from jobledger_producers.htcondor.node.runs import chirp
from jobledger_producers.htcondor.node.settings import NodeSettings
from jobledger_runtime.errors import JobledgerError, SettingsError

HOOK_NAME = "jobledger-update"
_HOLD_SUBCODE = 9714
_REQUEUE_SUBCODE = 9715

_HEAD = """\
# jobledger: sample every job. On each worker node, keep this as /etc/condor/config.d/99-jobledger.conf, after any
# file that sets hooks, and run condor_reconfig. Never delete a hook that is named here: no job would start.
"""
_TAIL = """
# A stalled job is dealt with up to 16 minutes after [node] stall_seconds has passed. The first line below, here, and
# the second, on each schedd, make that 3.5 minutes. The first also has each job update its shadow five times as often.
#STARTER_UPDATE_INTERVAL = 60
#PERIODIC_EXPR_INTERVAL = 30
"""
# One node of a parallel job may wait for the others, and an interactive job works outside its own processes.
# The rules are also checked as a job ends, and must not cost it its result. ExitCode may be an earlier run's.
_IS_STALLED = (
    f"JobStatus == 2 && {chirp.STALLED} =?= true && {chirp.STALLED_RUN} =?= JobCurrentStartDate"
    " && JobUniverse != 11 && InteractiveJob =!= true && TransferringOutput =!= true"
    " && (ExitCode =?= undefined || (ToE.When < JobCurrentStartDate) =?= true)"
)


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
    return _HEAD + "".join(f"{line}\n" for line in lines) + _stall_rules(settings) + _TAIL


def _choose_keywords(site: SiteHooks) -> tuple[list[str], list[str]]:
    """The lines that give every job a keyword, and the keywords that a job can then have."""
    if site.forced and site.forced != OWN_KEYWORD:
        return [], [site.forced]
    if site.default and site.default != OWN_KEYWORD:
        return [], sorted({*site.site_keywords, site.default})
    if site.site_keywords:
        return [f"STARTER_DEFAULT_JOB_HOOK_KEYWORD = {OWN_KEYWORD}"], [OWN_KEYWORD, *site.site_keywords]
    return [f"STARTER_JOB_HOOK_KEYWORD = {OWN_KEYWORD}"], [OWN_KEYWORD]


def _stall_rules(settings: NodeSettings) -> str:
    seconds = settings.stall_seconds
    period = f"{seconds / 60:g} minutes" if seconds >= 120 and not seconds % 60 else f"{seconds:g} seconds"
    cause = f"The job stalled: no CPU, no I/O and no progress for {period}"
    was_requeued = f"JobStatus == 5 && HoldReasonCode =?= 26 && HoldReasonSubCode =?= {_REQUEUE_SUBCODE}"
    blocks = {
        "Hold it": _rule("HOLD", "JobledgerHold", _IS_STALLED, REASON=f'"{cause}"', SUBCODE=str(_HOLD_SUBCODE)),
        "Requeue it; from its third hold on, it stays held": [
            *_rule("HOLD", "JobledgerRequeue", _IS_STALLED, REASON=f'"{cause}"', SUBCODE=str(_REQUEUE_SUBCODE)),
            *_rule("RELEASE", "JobledgerRequeue", f"{was_requeued} && NumHolds < 3"),
        ],
        "Remove it": _rule("REMOVE", "JobledgerRemove", _IS_STALLED, REASON=f'"{cause}"'),
    }
    text = "\n# A stalled job is only flagged. To do more, copy one of these blocks to each schedd and uncomment it.\n"
    return text + "".join(
        f"\n# {title}:\n" + "".join(f"#{line}\n" for line in lines) for title, lines in blocks.items()
    )


def _rule(action: str, name: str, condition: str, **details: str) -> list[str]:
    knob = f"SYSTEM_PERIODIC_{action}"
    return [
        f"{knob}_NAMES = $({knob}_NAMES) {name}",
        f"{knob}_{name} = {condition}",
        *(f"{knob}_{name}_{detail} = {value}" for detail, value in details.items()),
    ]
