"""Compares a month's usage with what has been billed for it, and says why they differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import fsum, isclose, sqrt

from jobledger_consumers.billing.months import Adjustment, Cause, UsageLine
from jobledger_consumers.billing.usage import Usage, in_order, line_of, rounded
from jobledger_consumers.stores.queries import Figures

# A difference up to these may come from rounding, or from the order of adding. One that is real is not lost: it stays
# in the comparison, and is billed with the line's next change.
_NOISE = {"cost": 1e-4}
_NOISE_OF_OTHERS = 0.1
_RELATIVE_NOISE = 1e-11
# What an owner used. The policy can move these among an owner's lines, but cannot change their sums.
_MEASURED = ("job_count", "run_count", "core_seconds", "cpu_seconds", "wall_seconds", "gpu_seconds")


def differences(usage: Usage, billed: Usage, merged_lines: int = 1) -> Iterator[UsageLine]:
    """Yields what must be added to each billed line to make it the usage. Each is the sum of up to `merged_lines`."""
    new, old = usage.totals, billed.totals
    # Errors of rounding add up like a random walk.
    noise_factor = sqrt(max(merged_lines, 1))
    changed = (key for key in new.keys() | old.keys() if _differ(new.get(key, {}), old.get(key, {}), noise_factor))
    for key in in_order(changed):
        now, before = rounded(new.get(key, {})), old.get(key, {})
        yield line_of(key, rounded({name: now.get(name, 0.0) - before.get(name, 0.0) for name in (*now, *before)}))


def adjustments_of(month: str, usage: Usage, billed: Usage, *, has_new_policy: bool) -> list[Adjustment]:
    lines = list(differences(usage, billed))
    by_owner = defaultdict(list)
    for line in lines:
        by_owner[line.fields.get("owner")].append(line.figures)
    causes = {owner: _cause(changes, has_new_policy=has_new_policy) for owner, changes in by_owner.items()}
    return [
        Adjustment(
            fields=line.fields,
            tariff=line.tariff,
            figures=line.figures,
            month=month,
            cause=causes[line.fields.get("owner")],
        )
        for line in lines
    ]


def _differ(now: Figures, before: Figures, noise_factor: float) -> bool:
    return not all(
        isclose(
            now.get(name, 0.0),
            before.get(name, 0.0),
            rel_tol=_RELATIVE_NOISE,
            abs_tol=_NOISE.get(name, _NOISE_OF_OTHERS) * noise_factor,
        )
        for name in now.keys() | before.keys()
    )


def _cause(changes: Sequence[Figures], *, has_new_policy: bool) -> Cause:
    """Finds the cause of the changes in one owner's lines of one month."""
    measured = [[change.get(name, 0.0) for change in changes] for name in _MEASURED]
    has_other_usage = any(abs(fsum(terms)) > _NOISE_OF_OTHERS * len(terms) / 2 for terms in measured)
    takes_back = any(term < -_NOISE_OF_OTHERS for terms in measured for term in terms)
    if not has_other_usage:
        return Cause.POLICY_CHANGE if has_new_policy else Cause.CORRECTED_USAGE
    # A new price or payer takes usage from the line that it was on. Only a new score leaves it there.
    if has_new_policy and (takes_back or any(change.get("hs23_seconds") for change in changes)):
        return Cause.USAGE_AND_POLICY_CHANGE
    return Cause.CORRECTED_USAGE if takes_back else Cause.LATE_USAGE
