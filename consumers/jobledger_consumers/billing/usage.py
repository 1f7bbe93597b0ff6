"""Adds up usage by the fields and unit prices that it is billed by."""

from collections.abc import Collection, Iterable, Mapping

from jobledger_consumers.billing.months import BILLED_FIELDS, BILLED_FIGURES, UsageLine
from jobledger_consumers.stores.queries import Bucket, Figures, Key

LINE_KEY = (*BILLED_FIELDS, "tariff")
# A job counts where its first run does.
_FIGURE_OF_FIELD = {"first" if name == "job_count" else name: name for name in BILLED_FIGURES}
SUMMED_FIELDS = tuple(_FIGURE_OF_FIELD)
_DECIMALS = {"job_count": 0, "run_count": 0, "cost": 6}
_DECIMALS_OF_SECONDS = 2


class Usage:
    """The usage of one month, not rounded."""

    def __init__(self, lines: Iterable[UsageLine] = ()) -> None:
        # By the values of LINE_KEY.
        self.totals: dict[Key, Figures] = {}
        self.add_lines(lines)

    def add_lines(self, lines: Iterable[UsageLine]) -> None:
        for line in lines:
            self._add((*map(line.fields.get, BILLED_FIELDS), line.tariff), line.figures)

    def add_bucket(self, bucket: Bucket) -> None:
        """Adds the sums of SUMMED_FIELDS, grouped by LINE_KEY."""
        self._add(
            bucket.key, {figure: bucket.sums[name] for name, figure in _FIGURE_OF_FIELD.items() if name in bucket.sums}
        )

    def merged(self, by: Collection[str]) -> "Usage":
        """Returns the usage with the lines added up that differ only in other fields than these."""
        merged = Usage()
        for key, figures in self.totals.items():
            merged._add(
                tuple(value if name in by else None for name, value in zip(LINE_KEY, key, strict=True)), figures
            )
        return merged

    def exact_lines(self) -> list[UsageLine]:
        return [line_of(key, self.totals[key]) for key in in_order(self.totals)]

    def billed_lines(self) -> list[UsageLine]:
        """Returns the lines rounded, so that they are the same from either store."""
        totals = {key: rounded(figures) for key, figures in self.totals.items()}
        return [line_of(key, totals[key]) for key in in_order(totals) if any(totals[key].values())]

    def _add(self, key: Key, figures: Figures) -> None:
        sums = self.totals.setdefault(key, {})
        for name, figure in figures.items():
            sums[name] = sums.get(name, 0.0) + figure


def in_order(keys: Iterable[Key]) -> list[Key]:
    return sorted(keys, key=lambda key: [(value is None, value) for value in key])


def line_of(key: Key, figures: Figures) -> UsageLine:
    fields = {name: str(value) for name, value in zip(LINE_KEY, key, strict=True) if value is not None}
    tariff = fields.pop("tariff", None)
    return UsageLine(fields=fields, tariff=tariff, figures=figures)


def rounded(figures: Mapping[str, float]) -> Figures:
    """Returns the known figures in their usual order. A count is never unknown."""
    known = {"job_count": 0.0, "run_count": 0.0, **figures}
    decimals = {name: _DECIMALS.get(name, _DECIMALS_OF_SECONDS) for name in BILLED_FIGURES if name in known}
    # In two steps, so that the order of adding cannot tip a figure such as 0.125. Adding 0.0 makes 0.0 of -0.0.
    return {name: round(round(known[name], places + 2), places) + 0.0 for name, places in decimals.items()}
