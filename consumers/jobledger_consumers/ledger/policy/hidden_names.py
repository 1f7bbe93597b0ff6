"""Hides an erased name in a policy's entries, and shows it again to a job that has it.

So the stored policy does not name the person, and yet means what it did, also for a later person of that name,
and for others who come to use a group that is named after them. Only what stands in a pseudonym's place is hashed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, combinations
from operator import add

from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.fields import word_pattern
from jobledger_consumers.ledger.erasure.records import Erasure, Erasures
from jobledger_consumers.ledger.policy.settings import PolicySettings, Rule

_MAX_GROUP_DEPTH = 8
_WILDCARD = re.compile(r"[*+?{]")
_PERSON_FIELDS = ("owner", "user", "accounting_user")


def with_name_hidden(settings: PolicySettings, name: str, pseudonym: str) -> PolicySettings:
    spellings = "|".join(map(re.escape, (name, re.escape(name), name.replace(".", r"\."))))
    # In a regular expression, `alice-b` and `alice\.b` are other people.
    whole_name = re.compile(rf"(?<![\w\\.-])(?:{spellings})(?![\w-]|\\?\.\w)")
    # But `alice_lab` and `physics\.alice` are named after this one.
    part = re.compile(rf"(?<![^\W_])(?<![\\-])(?:{spellings})(?![^\W_]|-)")

    def expression(rule: Rule) -> str:
        # Beside a wildcard, `rule_for` could not tell which part of a group is the name.
        is_list_of_groups = rule.field not in _PERSON_FIELDS and not _WILDCARD.search(rule.matches)
        return (part if is_list_of_groups else whole_name).sub(pseudonym, rule.matches)

    return _rewritten(
        _with_owner_renamed(settings, name, pseudonym),
        expression,
        lambda text: word_pattern(name).sub(pseudonym, text),
    )


def with_name_shown(settings: PolicySettings, name: str, pseudonym: str) -> PolicySettings:
    return _rewritten(
        _with_owner_renamed(settings, pseudonym, name),
        lambda rule: rule.matches.replace(pseudonym, re.escape(name)),
        lambda text: text.replace(pseudonym, name),
    )


def with_names_hidden(
    settings: PolicySettings, erasures: Erasures, cleared: Iterable[PolicySettings] = ()
) -> tuple[PolicySettings, tuple[Erasure, ...]]:
    """The settings without the erased names, and the erasures of those. Words in `cleared` are not tried."""
    hidden = []
    words = _words_in(settings).difference(*map(_words_in, cleared))
    for name in [erasures.name] if erasures.name else sorted({each for word in words for each in _names_in(word)}):
        erasure = erasures.of(name)
        if erasure and not erasure.is_name_shared:
            before, settings = settings, with_name_hidden(settings, name, erasure.pseudonym)
            hidden += [erasure] * (settings != before)
    return settings, tuple(hidden)


def as_hidden_in(group: str, patterns: Iterable[str], erasure: Erasure) -> str:
    """The group with the pseudonym, if one of the policy's patterns has that where the group has the name."""
    for pattern in patterns:
        before, _, after = pattern.removesuffix(".*").partition(erasure.pseudonym)
        for above in accumulate(group.split(".")[:_MAX_GROUP_DEPTH], "{}.{}".format):
            name = above.removeprefix(before).removesuffix(after)
            if above == before + name + after and erasure.is_of(name):
                return word_pattern(name).sub(erasure.pseudonym, group)
    return group


def rule_for(rule: Rule, text: str, erasure: Erasure) -> Rule:
    """The rule as it matched before the erasure, if the text that it reads has the name in the pseudonym's place."""
    before, *after = pieces = rule.matches.split(erasure.pseudonym)
    for place in range(len(after)):
        # Beside a wildcard any part of the text might be the name, and hashing each would hold up every writer.
        if _WILDCARD.search(pieces[place].rpartition("|")[2].replace("(?:", "")) or after[place].startswith("."):
            continue
        holes = (r"(?P<erased>[\w.-]+)" if each == place else erasure.pseudonym for each in range(len(after)))
        # A name in square brackets, or a group that the rule calls so itself, makes no expression.
        with suppress(re.error):
            found = re.fullmatch(before + "".join(map(add, holes, after)), text)
            if (name := found and found.groupdict().get("erased")) and erasure.is_of(name):
                return replace(rule, matches=rule.matches.replace(erasure.pseudonym, re.escape(name)))
    return rule


def _with_owner_renamed(settings: PolicySettings, old: str, new: str) -> PolicySettings:
    vos = {new if owner == old else owner: vo for owner, vo in settings.vo_of_owner.items()}
    return replace(settings, vo_of_owner=vos)


def _words_in(settings: PolicySettings) -> set[str]:
    words = set(settings.vo_of_owner)

    def note(text: str) -> str:
        words.update(re.findall(r"[\w.-]+", re.sub(r"\\(?=[.-])", "", text)))
        return text

    _rewritten(settings, lambda rule: note(rule.matches), note)
    return words


def _names_in(word: str) -> Iterator[str]:
    """`a.b_c` may be named after `a`, `a.b`, `b_c` and so on."""
    parts = [each.span() for each in re.finditer(r"[^\W_]+", word)]
    yield word
    yield from (word[start:end] for start, end in parts)
    yield from (word[first[0] : last[1]] for first, last in combinations(parts, 2))


def _rewritten(
    settings: PolicySettings, expression: Callable[[Rule], str], text: Callable[[str], str]
) -> PolicySettings:
    def rules(given: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(replace(rule, matches=expression(rule), value=text(rule.value)) for rule in given)

    return replace(
        settings,
        groups=rules(settings.groups),
        projects=rules(settings.projects),
        prices=tuple(replace(price, groups=tuple(map(text, price.groups))) for price in settings.prices),
        budgets=tuple(
            replace(each, group=each.group and text(each.group), project=each.project and text(each.project))
            for each in settings.budgets
        ),
    )
