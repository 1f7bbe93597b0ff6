"""Tells whether the first or last ad of a file is only the rest of one, as `tail` and `head` leave it.

Half an ad can still name its job, but would charge the wrong group or the wrong time. Nothing marks where an ad
begins, so each rule here looks for one trace of a cut. None of them may hold for a whole ad.
"""

import re
from collections.abc import Sequence

# Every job has these, so an ad that lacks one that its neighbour has did not begin without it.
_IN_EVERY_JOB = frozenset(
    b"cmd in iwd jobuniverse owner qdate globaljobid remotewallclocktime requestcpus requestmemory user".split()
)
_OF_A_JOB = frozenset((b"ClusterId", b"JobStatus", b"ProcId", b"QDate", b"User"))
_ARGUMENTS = frozenset((b"args", b"arguments"))
# A shorter ad was projected or made by a program, and need have no arguments.
_MIN_NAMES_OF_FULL_AD = 40
# These sort before ClusterId, and not every job has them.
_EARLY_NAMES = (b"accountinggroup", b"acctgroup", b"acctgroupuser", b"activationduration")
# Outside its strings, a value has no two words in a row, and none of these characters.
_PROSE = re.compile(
    rb"[$#@`\0-\x08\x0e-\x1f\x80-\xff]|\w:? +(?!is(?:nt)?\b)\w(?<!\bis \w)(?<!\bisnt \w)|[.=>:!]$|^[-*]{2}"
)
_WORD = re.compile(rb"\W?[A-Za-z_]\w*")
_BEGUN_ATTRIBUTE = re.compile(rb'\w+(?: (?:=(?: (?:"[^"]*)?)?)?)?')
_OFFSET = re.compile(rb"\*\*\* Offset = ([0-9]{1,18}) ")
_NUMBER = re.compile(rb"-?[0-9]+")
_END_OF_BANNER = re.compile(rb"(?:[0-9]{9}|Date = -1|Date = 0)$")
# By how much the lengths of two banners may differ. It is less than the lines of a group take.
_SLACK_BYTES = 40


def names_in(text: bytes) -> list[bytes]:
    """The names of the lines that are attributes, in small letters."""
    return _spellings_in(text.lower())


def are_of_two_ads(text: bytes, next_text: bytes) -> bool:
    """For texts with no name in common: whether one is a sorted ad, and the other does not fit into its order."""
    parts = _spellings_in(text), _spellings_in(next_text)
    return not _is_sorted([*parts[0], *parts[1]]) and any(set(each) >= _OF_A_JOB and _is_sorted(each) for each in parts)


def may_end_an_attribute(line: bytes) -> bool:
    """Whether a file's first line, which is no attribute, may be the rest of one. If not, it is a stray line."""
    line = line.rstrip()
    if _WORD.fullmatch(line):
        return any(word.endswith(line.lower()) for word in (b" true", b" false", b" undefined", b" error"))
    return line.endswith((b'"', b'")', b'" }', b'" ]')) or not _PROSE.search(line)


def ends_a_banner(line: bytes, banner: bytes) -> bool:
    """Whether a file's first line is the rest of a banner like that one. The ad after it is then whole."""
    line = line.rstrip()
    shape, whole_shape = (_NUMBER.sub(b"0", each.rpartition(b'"')[2]) for each in (line, banner.rstrip()))
    return bool(_END_OF_BANNER.search(line)) and whole_shape.endswith(shape) and shape != b"CompletionDate = 0"


def is_cut_short(text: bytes, newlines: int, previous: bytes) -> bool:
    """Whether a file without banners ends within its last ad, by the newlines after that and the ad before it."""
    if newlines == 0 and _BEGUN_ATTRIBUTE.fullmatch(text.rpartition(b"\n")[2]):
        return True
    # A query's output has a blank line after each ad.
    return newlines < 2 and lacks_end(list(dict.fromkeys(names_in(text))), names_in(previous))


def lacks_start(names: Sequence[bytes], next_names: Sequence[bytes]) -> bool:
    """Whether a file's first ad is cut, by its names and those of the second."""
    return (
        _begins_in_a_name(names, next_names) or _begins_in_a_family(names) or _lacks_what_comes_first(names, next_names)
    )


def lacks_end(names: Sequence[bytes], previous_names: Sequence[bytes]) -> bool:
    """Whether a file's last ad is cut, by its names and those of the ad before."""
    return _lacks_what_comes_first(names[::-1], previous_names[::-1])


def is_whole_by_offsets(ads: Sequence[tuple[bytes, bytes]]) -> bool | None:
    """Whether the first ad is whole, by the text and banner of the first three; None if they do not tell.

    Each banner of a history file has the offset of the one before it, or 0.
    """
    offsets = [int(found[1]) for _, banner in ads if (found := _OFFSET.match(banner))]
    if len(offsets) < max(len(ads), 2):
        return None
    first, banner = ads[0]
    shortfall = offsets[1] - offsets[0] - len(first) - 1 - (len(banner) + 1 if offsets[0] else 0)
    if shortfall == 0 and not offsets[0]:
        return True
    is_unedited = len(ads) > 2 and offsets[2] - offsets[1] == len(banner) + len(ads[1][0]) + 2
    # The very first ad may have been edited instead. Only where its names are sorted do they not show a cut.
    may_be_cut = offsets[0] > 0 or first.startswith((b"Activation", b"Arg"))
    return False if is_unedited and may_be_cut and shortfall > _SLACK_BYTES else None


def _spellings_in(text: bytes) -> list[bytes]:
    parts = (line.partition(b"=") for line in text.split(b"\n"))
    return [name.rstrip() for name, equals, _ in parts if equals]


def _is_sorted(names: list[bytes]) -> bool:
    return names in (sorted(names), sorted(names, key=bytes.lower))


def _begins_in_a_family(names: Sequence[bytes]) -> bool:
    """HTCondor sets these together with others that sort before them."""
    if len(names) < _MIN_NAMES_OF_FULL_AD:
        return False
    if names[0].startswith(b"activation"):
        return b"activationteardownduration" in names and b"activationduration" not in names
    return names[0] == b"acctgroupuser" and b"accountinggroup" not in names and b"acctgroup" not in names


def _begins_in_a_name(names: Sequence[bytes], next_names: Sequence[bytes]) -> bool:
    if not names or (names[0] in next_names and names[0] not in names[1:]):
        return False
    lacking = {*next_names, *_EARLY_NAMES}.difference(names)
    return any(name.endswith(names[0]) for name in lacking)


def _lacks_what_comes_first(names: Sequence[bytes], other_names: Sequence[bytes]) -> bool:
    places = {name: place for place, name in enumerate(other_names)}
    lacking = set(other_names[: next((places[name] for name in names if name in places), 0)]).difference(names)
    needs_arguments = len(names) >= _MIN_NAMES_OF_FULL_AD and _ARGUMENTS.isdisjoint(names)
    return bool(lacking & _IN_EVERY_JOB or (needs_arguments and lacking & _ARGUMENTS))
