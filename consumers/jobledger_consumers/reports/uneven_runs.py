"""Adding up the few runs that a store cannot.

Those are the runs on several hosts, those that gave hardware back early, and open ones that nothing vouches for now.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import fsum
from typing import Any, NamedTuple

from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Figures, Key, rate_of
from jobledger_schemas.records import RunRecord, ShareRecord

# A share has these of its own. It has any other figure in proportion to its cores.
_OWN_FIGURES = ("core_seconds", "gpu_seconds", "hs23_seconds", "cost")


class Part(NamedTuple):
    """Figures of a run that are on one host, and even from `start` to `end`."""

    run: RunRecord
    host: str | None
    start: int
    end: int
    figures: Figures


def parts_of(run: RunRecord, names: Sequence[str], until: int | None = None) -> Iterator[Part]:
    """`until` is for a run that has not ended. A figure without a rate is at the start, on the first host."""
    start = int(moment.timestamp()) if (moment := run.start_time or run.timestamp) else 0
    end = max(int(run.end_time.timestamp()) if run.start_time and run.end_time else until or start, start)
    yield Part(run, run.host, start, start, _known({name: getattr(run, name) for name in names if not rate_of(name)}))
    whole = _known({name: _figure(run, name, end - start) for name in names if rate_of(name)})
    if not run.shares:
        yield Part(run, run.host, start, end, whole)
    ends = [min(int(share.release_time.timestamp()), end) if share.release_time else end for share in run.shares]
    weights = [(share.cores or 1) * max(each - start, 1) for share, each in zip(run.shares, ends, strict=True)]
    total = fsum(weights)
    for share, share_end, weight in zip(run.shares, ends, weights, strict=True):
        own = {name: _own_figure(run, share, name, share_end - start) for name in whole if name in _OWN_FIGURES}
        others = {name: amount * weight / total for name, amount in whole.items() if name not in own}
        yield Part(run, share.host, start, share_end, _known(own))
        yield Part(run, share.host, start, end, others)


def keys_of(part: Part, by: Sequence[str]) -> list[Key]:
    """One for each member of a list."""
    keys: list[Key] = [()]
    for name in by:
        value = part.host if name == "host" else _value(part.run, name)
        keys = [(*key, member) for key in keys for member in (value if isinstance(value, tuple) else (value,))]
    return keys


def split_by_time(parts: Iterable[Part], by: Sequence[str], edges: Sequence[int]) -> Iterator[Bucket]:
    """Each part's figures, shared among the steps that it lies in."""
    spreads: dict[Key, dict[str, _Spread]] = defaultdict(lambda: defaultdict(lambda: _Spread(edges)))
    for part in parts:
        for key in keys_of(part, by):
            for name, amount in part.figures.items():
                spreads[key][name].add(amount, part.start, part.end)
    for key, of_key in spreads.items():
        steps: dict[int, Figures] = defaultdict(dict)
        for name, spread in of_key.items():
            for number, amount in spread.by_step().items():
                steps[number][name] = amount
        yield from (Bucket(key, number, 0, figures, {}) for number, figures in steps.items())


def whole_in_a_step(run: RunRecord, question: AggregateQuery) -> Iterator[tuple[Part, Bucket]]:
    """The run in the step of its time, with no key. Each host has its share of usage, and the first all else."""
    moment = getattr(run, question.time_field.removeprefix("@"))
    number = bisect_right(question.edges, moment.timestamp()) - 1 if moment else -1
    if not 0 <= number < len(question.edges) - 1:
        return
    first, *shares = parts_of(run, question.sums)
    yield first, Bucket((), number, 1, first.figures, _known({name: getattr(run, name) for name in question.peaks}))
    yield from ((part, Bucket((), number, 0, part.figures, {})) for part in shares if part.figures)


class _Spread:
    """Amounts that are each even over a span. Adding one costs the same however many steps it covers."""

    def __init__(self, edges: Sequence[int]) -> None:
        self._edges = edges
        self._in_part_steps: dict[int, list[float]] = defaultdict(list)
        # By the step from which it holds: the change in the amount a second, and in the number of spans.
        self._rate_changes: dict[int, list[float]] = defaultdict(list)
        self._span_changes: Counter[int] = Counter()

    def add(self, amount: float, start: int, end: int) -> None:
        edges = self._edges
        if end <= start:
            if edges[0] <= start < edges[-1]:
                self._in_part_steps[bisect_right(edges, start) - 1].append(amount)
            return
        rate, start, end = amount / (end - start), max(start, edges[0]), min(end, edges[-1])
        if start >= end:
            return
        first, last = bisect_right(edges, start) - 1, bisect_right(edges, end - 1) - 1
        self._in_part_steps[first].append(rate * (min(end, edges[first + 1]) - start))
        if last > first:
            self._in_part_steps[last].append(rate * (end - edges[last]))
            for number, sign in ((first + 1, 1), (last, -1)):
                self._rate_changes[number].append(sign * rate)
                self._span_changes[number] += sign

    def by_step(self) -> dict[int, float]:
        amounts = {number: fsum(terms) for number, terms in self._in_part_steps.items()}
        rate, spans = 0.0, 0
        for change, next_change in pairwise(sorted(self._rate_changes)):
            spans += self._span_changes[change]
            rate = fsum([rate, *self._rate_changes[change]]) if spans else 0.0
            for number in range(change, next_change) if spans else ():
                amounts[number] = amounts.get(number, 0.0) + rate * (self._edges[number + 1] - self._edges[number])
        return amounts


def _figure(run: RunRecord, name: str, seconds: int) -> float | None:
    figure: float | None = getattr(run if run.ended else run.rates, name)
    return figure if run.ended or figure is None else figure * seconds


def _own_figure(run: RunRecord, share: ShareRecord, name: str, seconds: int) -> float | None:
    return getattr(share, name) if run.ended else share.rates.get(name, 0.0) * seconds


def _value(run: RunRecord, name: str) -> Any:
    return run.labels.get(name.removeprefix("labels.")) if name.startswith("labels.") else getattr(run, name)


def _known(figures: dict[str, float | None]) -> Figures:
    return {name: figure for name, figure in figures.items() if figure is not None}
