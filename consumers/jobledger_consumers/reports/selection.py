"""The records that one report is about, and the two ways to add them up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import fsum
from typing import NamedTuple

from jobledger_consumers.stores.protocols import ReportingStore
from jobledger_consumers.stores.questions import Among, Condition, Key, Question, Split, Step

# Each edge adds clauses to a search, and servers limit those.
_STEPS_AT_ONCE = 62
# Sums differ from store to store in their last digits, by the order of adding.
DECIMALS = 2


class Selection(NamedTuple):
    store: ReportingStore
    by: Sequence[str]
    where: Sequence[Condition]
    edges: Sequence[int]
    now: int

    def totals(
        self,
        kind: str,
        *where: Condition,
        also_by: Sequence[str] = (),
        sums: Sequence[str] = (),
        peaks: Sequence[str] = (),
        time_field: str = "@timestamp",
    ) -> Iterator[Step]:
        """Each record is wholly in one step. Keys go on with `also_by`."""
        for first, question in self._questions(kind, where, also_by, sums):
            for step in self.store.totals(question._replace(peaks=peaks, time_field=time_field)):
                yield step._replace(number=first + step.number)

    def shares(self, sums: Sequence[str], also_by: Sequence[str] = ()) -> Iterator[Step]:
        """Of runs. A figure that has a rate is shared among the steps by time, and any other is in the run's first."""
        for first, question in self._questions("runs", (), also_by, sums):
            for (key, number), terms in _terms(self.store.split_totals(question, self.now), question, self.now).items():
                figures = {name: fsum(parts) for name, parts in terms.items()}
                # A run that ends at the very start of a step has nothing in it.
                if any(round(figure, DECIMALS) for figure in figures.values()):
                    yield Step(key, first + number, 0, figures, {})

    def _questions(
        self, kind: str, where: Sequence[Condition], also_by: Sequence[str], sums: Sequence[str]
    ) -> Iterator[tuple[int, Question]]:
        conditions = (*self.where, *where, Among("chargeable", (True,)))
        for first in range(0, len(self.edges) - 1, _STEPS_AT_ONCE):
            edges = self.edges[first : first + _STEPS_AT_ONCE + 1]
            yield first, Question(kind, (*self.by, *also_by), conditions, edges, sums)


def _terms(split: Split, question: Question, now: int) -> dict[tuple[Key, int], dict[str, list[float]]]:
    """Usage before a moment is what ended before it and what was under way then. A step is the difference of two."""
    terms: dict[tuple[Key, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    steps = range(len(question.edges) - 1)
    # From the first edge after now, what is running stays as it is now.
    next_edge = next((number for number, edge in enumerate(question.edges) if edge > now), None)
    signed = [(step.key, step.number, 1, step.sums) for step in split.steps]
    for key, edge, sums in split.under_way:
        if edge is not None:
            signed += ((key, edge - 1, 1, sums), (key, edge, -1, sums))
        elif next_edge is not None:
            signed.append((key, next_edge - 1, 1, sums))
    for key, number, sign, sums in signed:
        for name, value in sums.items() if number in steps else ():
            terms[key, number][name].append(sign * value)
    return terms
