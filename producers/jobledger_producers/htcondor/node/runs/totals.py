"""The running totals of a watch, and when they are worth a rewrite of the job's record."""

from collections.abc import Mapping

from msgspec import Struct, field

from jobledger_schemas.events import SeriesTotals, Summary
from jobledger_schemas.terms import Series

_LONGEST_PAUSE_SECONDS = 3600


class Totals(Struct):
    first_time: float = 0
    last_time: float = 0
    samples: int = 0
    series: dict[str, SeriesTotals] = field(default_factory=dict)
    scripts: dict[str, SeriesTotals] = field(default_factory=dict)
    ever_stalled: bool = False
    # The age of the watch at which the next summary is due; None until the first has gone.
    due_age: float | None = None

    def add(self, time: float, values: Mapping[str, float], script_values: Mapping[str, float]) -> float:
        """Returns the sample's time, which is after that of the one before even if the clock was set back."""
        self.last_time = round(max(time, self.last_time + 0.001), 3)
        self.first_time = self.first_time or self.last_time
        self.samples += 1
        for totals, new in ((self.series, values), (self.scripts, script_values)):
            for name, value in new.items():
                old = totals.get(name) or SeriesTotals(0, 0, value, value)
                totals[name] = SeriesTotals(old.count + 1, old.total + value, max(old.peak, value), value)
        return self.last_time

    def is_due(self) -> bool:
        if self.due_age is None:
            # A job whose CPU cannot be measured never has a rate.
            return Series.CPU_CORES in self.series or self.samples > 2
        return self.last_time - self.first_time >= self.due_age

    def summarise(self, problems: Mapping[str, str], *, final: bool) -> Summary:
        age = self.last_time - self.first_time
        self.due_age = age + min(age, _LONGEST_PAUSE_SECONDS)
        return Summary(
            self.first_time,
            self.samples,
            final,
            dict(self.series),
            dict(self.scripts),
            dict(problems),
            self.ever_stalled,
        )
