"""Hides an erased name in a policy's entries, and shows it again to a job whose owner has it.

So the stored policy does not name the person, and yet means what it did, also for a later person of that name.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations

from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.fields import word_pattern
from jobledger_consumers.ledger.erasure.records import Erasure, Erasures
from jobledger_consumers.ledger.policy.settings import PolicySettings, Rule


def with_name_hidden(settings: PolicySettings, name: str, pseudonym: str) -> PolicySettings:
    spellings = "|".join(map(re.escape, (name, re.escape(name), name.replace(".", r"\."))))
    # In a regular expression, `alice-b` and `alice\.b` are other people.
    whole_name = re.compile(rf"(?<![\w\\.-])(?:{spellings})(?![\w-]|\\?\.\w)")
    return _rewritten(
        _with_owner_renamed(settings, name, pseudonym),
        lambda text: whole_name.sub(pseudonym, text),
        lambda text: word_pattern(name).sub(pseudonym, text),
    )


def with_name_shown(settings: PolicySettings, name: str, pseudonym: str) -> PolicySettings:
    return _rewritten(
        _with_owner_renamed(settings, pseudonym, name),
        lambda text: text.replace(pseudonym, re.escape(name)),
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


def _with_owner_renamed(settings: PolicySettings, old: str, new: str) -> PolicySettings:
    vos = {new if owner == old else owner: vo for owner, vo in settings.vo_of_owner.items()}
    return replace(settings, vo_of_owner=vos)


def _words_in(settings: PolicySettings) -> set[str]:
    words = set(settings.vo_of_owner)

    def note(text: str) -> str:
        words.update(re.findall(r"[\w.-]+", re.sub(r"\\(?=[.-])", "", text)))
        return text

    _rewritten(settings, note, note)
    return words


def _names_in(word: str) -> Iterator[str]:
    """`a.b_c` may be named after `a`, `a.b`, `b_c` and so on."""
    parts = [each.span() for each in re.finditer(r"[^\W_]+", word)]
    yield word
    yield from (word[start:end] for start, end in parts)
    yield from (word[first[0] : last[1]] for first, last in combinations(parts, 2))


def _rewritten(
    settings: PolicySettings, expression: Callable[[str], str], text: Callable[[str], str]
) -> PolicySettings:
    def rules(given: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(replace(rule, matches=expression(rule.matches), value=text(rule.value)) for rule in given)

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
