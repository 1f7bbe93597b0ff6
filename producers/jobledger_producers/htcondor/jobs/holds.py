"""Reads a job's holds from its ad, and keeps the list of the latest ones, which `Finished` carries."""

import re
from collections import Counter
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import HELD, keys
from jobledger_producers.htcondor.jobs import failures
from jobledger_schemas.events import Hold
from jobledger_schemas.terms import FailureClass

MAX_HOLDS = 20
_SPOOLING = 16
_CLAIM_DEACTIVATED = 1009

# Keys of NumHoldsByReason: the holds that a shadow makes of its own running job.
_BY_A_SHADOW = keys("""
    JobPolicy JobPolicyUndefined SystemPolicy SystemPolicyUndefined JobDurationExceeded JobExecuteExceeded
""")
_MAX_TIMES_COUNTED = 3
_VERSION = re.compile(r"\$CondorVersion: (\d{1,4})\.")
_LAST_SERIES_THAT_COUNTS_ONCE = 23

# Oldest first.
Holds = tuple[Hold, ...]


class HoldCounts(NamedTuple):
    """The holds that an ad's counters stand for."""

    total: int
    by_reason: Counter[str]
    is_estimate: bool


_NEVER_HELD = HoldCounts(0, Counter(), is_estimate=False)


def counted_in(ad: JobAd) -> HoldCounts:
    """NumHolds, less the repeats: HTCondor 25 counts a shadow's hold of its own job up to three times."""
    shown = max(ad.integer("numholds") or 0, 0)
    if not shown:
        return _NEVER_HELD
    by_reason, vacates = _counts(ad, "numholdsbyreason"), _counts(ad, "numvacatesbyreason")
    repeatable = sorted(name for name in by_reason if name in _BY_A_SHADOW and by_reason[name] > 1)
    repeats = 0
    for name in repeatable:
        # Each repeat comes with a vacate for ClaimDeactivated.
        own = min(vacates["claimdeactivated"] - repeats, by_reason[name] - ceil(by_reason[name] / _MAX_TIMES_COUNTED))
        by_reason[name] -= own
        repeats += own
    # Without both sets of counts, nothing says whether there were repeats.
    cannot_tell = (bool(repeatable) and not vacates) if by_reason else shown > 1
    is_estimate = repeats > 0 or (cannot_tell and _may_count_twice(ad))
    return HoldCounts(max(shown - repeats, 1), by_reason, is_estimate=is_estimate)


def was_stopped_by_a_hold(ad: JobAd) -> bool:
    """Whether the last vacate was a shadow's hold of its own job, after which the job never left that hold."""
    is_last = HELD in (ad.status, ad.integer("lastjobstatus"))
    return is_last and ad.integer("vacatereasoncode") == _CLAIM_DEACTIVATED and counted_in(ad).is_estimate


def _counts(ad: JobAd, key: str) -> Counter[str]:
    attribute = ad.get(key)
    named = attribute.value if attribute and isinstance(attribute.value, dict) else {}
    return Counter({name.lower(): times for name, times in named.items() if isinstance(times, int) and times > 0})


def _may_count_twice(ad: JobAd) -> bool:
    version = _VERSION.match(ad.text("condorversion") or "")
    has_run = any(map(ad.number, ("jobruncount", "numjobstarts", "remotewallclocktime")))
    return has_run and version is not None and int(version[1]) > _LAST_SERIES_THAT_COUNTS_ONCE


def with_hold(holds: Holds, hold: Hold) -> Holds:
    return (*(each for each in holds if each.number != hold.number), hold)[-MAX_HOLDS:]


def with_release(holds: Holds, number: int, time: int | None) -> Holds:
    hold = holds[-1] if holds and holds[-1].number == number else Hold(number)
    return with_hold(holds, replace(hold, release_time=time))


def class_of(holds: Holds, number: int) -> FailureClass | None:
    return holds[-1].failure_class if holds and holds[-1].number == number else None


def was_spooled(ad: JobAd) -> bool:
    """Whether the job was submitted with `-spool`. NumHolds leaves out the hold that such a job is born in."""
    return ad.get("stageinstart") is not None or _SPOOLING in map(ad.integer, ("holdreasoncode", "lastholdreasoncode"))


def current(ad: JobAd, number: int) -> Hold:
    return _described(ad, "hold", number, ad.time("enteredcurrentstatus"))


def with_unseen(holds: Holds, ad: JobAd, seen: int, over: int) -> Holds:
    """Adds the holds after number `seen`, up to `over`, which began and ended unseen. The ad has no time for any."""
    if over <= seen:
        return holds
    has_last = ad.get("lastholdreason") or ad.get("lastholdreasoncode")
    last = [_described(ad, "lasthold", over, None)] if has_last else []
    numbers = range(seen + 1, over + 1 - len(last))
    first = []
    if numbers and seen == 0 and was_spooled(ad):
        first, numbers = [Hold(1, code=_SPOOLING, failure_class=FailureClass.USER_HOLD)], numbers[1:]
    known = [*holds, *last, *([current(ad, over + 1)] if ad.status == HELD else [])]
    classes = _other_classes(ad, known, len(numbers))
    between = [Hold(number, failure_class=kind) for number, kind in zip(reversed(numbers), classes, strict=False)]
    return (*holds, *first, *reversed(between), *last)[-MAX_HOLDS:]


def _described(ad: JobAd, prefix: str, number: int, time: int | None) -> Hold:
    code, subcode = ad.integer(f"{prefix}reasoncode"), ad.integer(f"{prefix}reasonsubcode")
    kind = failures.of_hold(code, subcode, ad.text(f"{prefix}reason"), ad.text("cmd"))
    return Hold(number, time, code, subcode, ad.sendable_text(f"{prefix}reason"), kind)


def _other_classes(ad: JobAd, known: list[Hold], count: int) -> list[FailureClass]:
    """The classes of the `count` other holds in NumHoldsByReason. It keeps no order, so each class comes early."""
    if not count:
        return []
    left: Counter[FailureClass] = Counter()
    for name, times in counted_in(ad).by_reason.items():
        left[failures.of_hold_named(name)] += times
    left -= Counter(failures.of_hold(hold.code, None, None) for hold in known if hold.code != _SPOOLING)
    if left.total() != count:
        return []
    return [kind for turn in range(MAX_HOLDS) for kind in sorted(left) if left[kind] > turn][:MAX_HOLDS]
