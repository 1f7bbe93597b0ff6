"""A job's latest holds, which `finished` carries."""

from collections import Counter

from msgspec.structs import replace

from jobledger_producers.htcondor import failures
from jobledger_producers.htcondor.ads import JobAd
from jobledger_producers.htcondor.vocabulary import HELD
from jobledger_schemas.events import Hold
from jobledger_schemas.terms import FailureClass

MOST_HOLDS = 20
_SPOOLING = 16

# Oldest first.
Holds = tuple[Hold, ...]


def with_hold(holds: Holds, hold: Hold) -> Holds:
    return (*(each for each in holds if each.number != hold.number), hold)[-MOST_HOLDS:]


def with_release(holds: Holds, number: int, time: int | None) -> Holds:
    hold = holds[-1] if holds and holds[-1].number == number else Hold(number)
    return with_hold(holds, replace(hold, release_time=time))


def class_of(holds: Holds, number: int) -> FailureClass | None:
    return holds[-1].failure_class if holds and holds[-1].number == number else None


def was_spooled(ad: JobAd) -> bool:
    """NumHolds leaves out the hold that such a job is born in."""
    return ad.get("stageinstart") is not None or _SPOOLING in map(ad.integer, ("holdreasoncode", "lastholdreasoncode"))


def current(ad: JobAd, number: int) -> Hold:
    return _described(ad, "hold", number, ad.time("enteredcurrentstatus"))


def with_unseen(holds: Holds, ad: JobAd, seen: int, over: int) -> Holds:
    """Add those after number `seen`, up to `over`, which began and ended unseen. The ad has no time for any."""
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
    return (*holds, *first, *reversed(between), *last)[-MOST_HOLDS:]


def _described(ad: JobAd, prefix: str, number: int, time: int | None) -> Hold:
    code, subcode = ad.integer(f"{prefix}reasoncode"), ad.integer(f"{prefix}reasonsubcode")
    kind = failures.of_hold(code, subcode, ad.text(f"{prefix}reason"), ad.text("cmd"))
    return Hold(number, time, code, subcode, ad.sendable_text(f"{prefix}reason"), kind)


def _other_classes(ad: JobAd, known: list[Hold], count: int) -> list[FailureClass]:
    """Of the `count` holds that NumHoldsByReason has beside those; it keeps no order. Each class comes early."""
    by_reason = ad.get("numholdsbyreason")
    if not count or by_reason is None or not isinstance(by_reason.value, dict):
        return []
    left: Counter[FailureClass] = Counter()
    for name, times in by_reason.value.items():
        left[failures.of_hold_named(name)] += times if isinstance(times, int) else 0
    left -= Counter(failures.of_hold(hold.code, None, None) for hold in known if hold.code != _SPOOLING)
    if left.total() != count:
        return []
    return [kind for turn in range(MOST_HOLDS) for kind in sorted(left) if left[kind] > turn][:MOST_HOLDS]
