"""Suggests what someone meant who has mistyped a name."""

from collections.abc import Iterable
from difflib import get_close_matches


def did_you_mean(value: str, known: Iterable[str]) -> str:
    """Returns ` Did you mean physics?`, to follow a sentence, or "" if nothing is near. Case is ignored."""
    spellings = {each.casefold(): each for each in sorted(known) if each != value}
    near = get_close_matches(value.casefold(), spellings, 1)
    return f" Did you mean {spellings[near[0]]}?" if near else ""
