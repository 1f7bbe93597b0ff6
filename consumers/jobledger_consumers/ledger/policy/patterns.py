"""How the policy names groups, hosts and GPU types."""

from fnmatch import fnmatchcase

_WITH_SUBGROUPS = ".*"


def is_in_group(name: str | None, pattern: str) -> bool:
    """`physics` is that group alone. `physics.*` is physics itself and all groups beneath it."""
    if name is None or not pattern.endswith(_WITH_SUBGROUPS):
        return name == pattern
    return f"{name}.".startswith(pattern.removesuffix("*"))


def check_group_pattern(pattern: str) -> None:
    """Refuses what looks like a pattern for hosts, because it would match no group."""
    name = pattern.removesuffix(_WITH_SUBGROUPS)
    if not name or "*" in name or "?" in name:
        raise ValueError(f"{pattern!r} is no group: write a name such as physics, or physics.* with its subgroups")


def is_like(name: str | None, pattern: str) -> bool:
    """Whether a host or a GPU type fits a pattern with `*` and `?`, in any case. An unknown one fits none."""
    return fnmatchcase(name.lower(), pattern.lower()) if name else False


def narrowness(pattern: str) -> tuple[bool, int]:
    """Ranks the patterns that fit one name: the name itself is highest, then the one that spells out most of it."""
    spelt_out = len(pattern) - pattern.count("*") - pattern.count("?")
    return spelt_out == len(pattern), spelt_out
