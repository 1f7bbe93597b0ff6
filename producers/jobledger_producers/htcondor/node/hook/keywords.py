"""Reads the site's starter hooks. A job has one keyword, and a keyword one update hook, so ours goes under each."""

import re
from pathlib import Path
from typing import NamedTuple

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.node.hook.files import read_hook

OWN_KEYWORD = "JOBLEDGER"
_STARTER_HOOK = re.compile(
    r"(?:STARTER\.)?(\w+?)_HOOK_(?:UPDATE_JOB_INFO|PREPARE_JOB|PREPARE_JOB_BEFORE_TRANSFER|JOB_EXIT)"
)


class SiteHooks(NamedTuple):
    """Holds what HTCondor's configuration says about starter hooks."""

    # The keyword of every job, whatever it asks for; and that of a job which asks for none.
    forced: str | None
    default: str | None
    # Each keyword that has any starter hook, with its update hook.
    update_hooks: dict[str, str | None]
    # Settings written as STARTER.NAME, which only the same form overrides.
    for_starter_only: frozenset[str] = frozenset()

    @property
    def site_keywords(self) -> list[str]:
        return sorted(self.update_hooks.keys() - {OWN_KEYWORD})

    def chained_under(self, keyword: str) -> str | None:
        """The site's update hook, even if ours has taken its place already."""
        program = self.update_hooks.get(keyword)
        if program is None or keyword == OWN_KEYWORD:
            return None
        ours = read_hook(Path(program))
        return ours.chained if ours else program


def read_site_hooks() -> SiteHooks | None:
    """The site's hooks, or None if this host has no HTCondor configuration."""
    if (names := bindings.setting_names()) is None:
        return None
    found = (_STARTER_HOOK.fullmatch(name.upper()) for name in names)
    keywords = {each[1] for each in found if each and _setting(each[0].removeprefix("STARTER."))}
    forced, default = (_setting(f"STARTER_{kind}JOB_HOOK_KEYWORD") for kind in ("", "DEFAULT_"))
    return SiteHooks(
        forced and forced.upper(),
        default and default.upper(),
        {keyword: _setting(f"{keyword}_HOOK_UPDATE_JOB_INFO") for keyword in keywords},
        frozenset(name.removeprefix("STARTER.") for name in map(str.upper, names) if name.startswith("STARTER.")),
    )


def _setting(name: str) -> str | None:
    return bindings.daemon_setting("STARTER", name)
