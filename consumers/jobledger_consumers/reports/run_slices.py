"""This module adds up, one by one, the few runs that a store cannot.

Those are the runs on several hosts, those that released hardware early, and open runs that no heartbeat confirms now.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from math import fsum
from typing import Any, NamedTuple

from jobledger_consumers.ledger.figures import HOST_FIGURES
from jobledger_consumers.ledger.tariff import MIXED
from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Figures, Key, rate_of
from jobledger_schemas.records import RunRecord, ShareRecord


class RunSlice(NamedTuple):
    """Some figures of a run, which belong to one host and accrue evenly from `start` to `end`."""

    run: RunRecord
    host: str | None
    tariff: str | None
    start: int
    end: int
    figures: Figures


def slices_of(run: RunRecord, names: Sequence[str], until: int | None = None) -> Iterator[RunSlice]:
    """Divides the named figures of a run into slices. An open run counts up to `until`.

    The first slice has the figures without a rate, such as counts. They belong to the start and to the first host.
    """
    began = run.start_time or run.timestamp
    start = int(began.timestamp()) if began else 0
    ended = int(run.end_time.timestamp()) if run.start_time and run.end_time else until
    end = max(ended or start, start)
    counts = _known({name: getattr(run, name) for name in names if not rate_of(name)})
    tariff = _tariff(run, run.shares[0]) if run.shares else run.tariff
    yield RunSlice(run, run.host, tariff, start, start, counts)
    usage = _known({name: _figure(run, name, end - start) for name in names if rate_of(name)})
    whole = RunSlice(run, run.host, tariff, start, end, usage)
    yield from _by_host(whole) if run.shares else [whole]


def _by_host(whole: RunSlice) -> Iterator[RunSlice]:
    """A host has its own figures until it is released, and a part of the others by its cores and time."""
    run, _, _, start, end, usage = whole
    ends = [min(int(share.release_time.timestamp()), end) if share.release_time else end for share in run.shares]
    weights = [(share.cores or 1) * max(each - start, 1) for share, each in zip(run.shares, ends, strict=True)]
    total = fsum(weights)
    for share, share_end, weight in zip(run.shares, ends, weights, strict=True):
        own = {name: _own_figure(run, share, name, share_end - start) for name in usage if name in HOST_FIGURES}
        others = {name: amount * weight / total for name, amount in usage.items() if name not in own}
        yield RunSlice(run, share.host, _tariff(run, share), start, share_end, _known(own))
        yield RunSlice(run, share.host, _tariff(run, share), start, end, others)


def keys_of(piece: RunSlice, by: Sequence[str]) -> Iterator[Key]:
    """Returns the groups that a slice is in: one for each member of a field that is a list."""
    values = (getattr(piece, name) if name in ("host", "tariff") else _value(piece.run, name) for name in by)
    return product(*(value if isinstance(value, tuple) else (value,) for value in values))


def split_by_time(slices: Iterable[RunSlice], by: Sequence[str], edges: Sequence[int]) -> Iterator[Bucket]:
    """Shares each slice's figures among the steps that it lies in."""
    sums: dict[Key, dict[str, _StepSums]] = defaultdict(lambda: defaultdict(lambda: _StepSums(edges)))
    for piece in slices:
        for key in keys_of(piece, by):
            for name, amount in piece.figures.items():
                sums[key][name].add(amount, piece.start, piece.end)
    for key, of_key in sums.items():
        steps: dict[int, Figures] = defaultdict(dict)
        for name, step_sums in of_key.items():
            for number, amount in step_sums.by_step().items():
                steps[number][name] = amount
        yield from (Bucket(key, number, 0, figures, {}) for number, figures in steps.items())


def in_one_step(run: RunRecord, query: AggregateQuery) -> Iterator[tuple[RunSlice, Bucket]]:
    """Puts the whole run in the step of its time, with no key. Each host has its usage, and the first all else."""
    moment = getattr(run, query.time_field.removeprefix("@"))
    number = bisect_right(query.edges, moment.timestamp()) - 1 if moment else -1
    if not 0 <= number < len(query.edges) - 1:
        return
    first, *others = slices_of(run, query.sums)
    yield first, Bucket((), number, 1, first.figures, _known({name: getattr(run, name) for name in query.peaks}))
    yield from ((piece, Bucket((), number, 0, piece.figures, {})) for piece in others if piece.figures)


class _StepSums:
    """Sums, for each step, amounts that accrue evenly over spans of time.

    An open run can cover years of days, so the steps that a span covers wholly are noted as two changes of a rate.
    """

    def __init__(self, edges: Sequence[int]) -> None:
        self._edges = edges
        self._partial_steps: dict[int, list[float]] = defaultdict(list)
        # By the step from which it holds: the change in the amount a second, and in the number of spans.
        self._rate_changes: dict[int, list[float]] = defaultdict(list)
        self._span_changes: Counter[int] = Counter()

    def add(self, amount: float, start: int, end: int) -> None:
        edges = self._edges
        if end <= start:
            if edges[0] <= start < edges[-1]:
                self._partial_steps[bisect_right(edges, start) - 1].append(amount)
            return
        rate = amount / (end - start)
        start, end = max(start, edges[0]), min(end, edges[-1])
        if start >= end:
            return
        first, last = bisect_right(edges, start) - 1, bisect_right(edges, end - 1) - 1
        self._partial_steps[first].append(rate * (min(end, edges[first + 1]) - start))
        if last > first:
            self._partial_steps[last].append(rate * (end - edges[last]))
            for number, sign in ((first + 1, 1), (last, -1)):
                self._rate_changes[number].append(sign * rate)
                self._span_changes[number] += sign

    def by_step(self) -> dict[int, float]:
        amounts = {number: fsum(terms) for number, terms in self._partial_steps.items()}
        rate = 0.0
        spans = 0
        for change, next_change in pairwise(sorted(self._rate_changes)):
            spans += self._span_changes[change]
            if not spans:
                # Exactly 0, with no rounding error left over.
                rate = 0.0
                continue
            rate = fsum([rate, *self._rate_changes[change]])
            for number in range(change, next_change):
                amounts[number] = amounts.get(number, 0.0) + rate * (self._edges[number + 1] - self._edges[number])
        return amounts


def _figure(run: RunRecord, name: str, seconds: int) -> float | None:
    figure: float | None = getattr(run if run.ended else run.rates, name)
    return figure if run.ended or figure is None else figure * seconds


def _own_figure(run: RunRecord, share: ShareRecord, name: str, seconds: int) -> float | None:
    return getattr(share, name) if run.ended else share.rates.get(name, 0.0) * seconds


def _tariff(run: RunRecord, share: ShareRecord) -> str | None:
    return share.tariff if run.tariff == MIXED else run.tariff


def _value(run: RunRecord, name: str) -> Any:
    return run.labels.get(name.removeprefix("labels.")) if name.startswith("labels.") else getattr(run, name)


def _known(figures: dict[str, float | None]) -> Figures:
    return {name: figure for name, figure in figures.items() if figure is not None}
