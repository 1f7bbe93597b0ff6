"""Reports the files that a search of folders left out, in a few lines however many they are."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

_log = logging.getLogger(__name__)

_MAX_NAMED = 20


class PassedOver:
    """Collects those files by the reason for leaving them out."""

    def __init__(self) -> None:
        self._by_reason: dict[str, list[Path]] = defaultdict(list)

    def add(self, path: Path, reason: str) -> None:
        """The reason goes on from "it", as in "is empty"."""
        self._by_reason[reason].append(path)

    def log(self, *, unless: Callable[[Path], bool]) -> None:
        """One line for each reason. `unless` tells the files that are read after all."""
        for reason, paths in self._by_reason.items():
            if left := [path for path in dict.fromkeys(paths) if not unless(path)]:
                _log.warning("Passed over %s: %s %s", _listed(left), "each" if left[1:] else "it", reason)


def _listed(paths: list[Path]) -> str:
    if len(paths) <= _MAX_NAMED:
        return ", ".join(map(str, paths))
    # Names that differ only in their numbers are one entry, so that thousands of outputs do not hide the odd file.
    series: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        series[re.sub(r"[0-9]+", "0", str(path))].append(path)
    named = sorted(series.values(), key=len)[:_MAX_NAMED]
    entries = [f"{first} and {len(rest):,} like it" if rest else str(first) for first, *rest in named]
    others = len(paths) - sum(map(len, named))
    return ", ".join(entries) + (f", and {others:,} more" if others else "")
