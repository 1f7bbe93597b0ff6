"""Adds up a run's samples, and decides when a summary is worth a rewrite of the job's record."""

from collections.abc import Mapping

from msgspec import Struct, field

from jobledger_schemas.events import SeriesTotals, Summary
from jobledger_schemas.terms import Series

_MAX_PAUSE_SECONDS = 3600


class SampleTotals(Struct):
    """Holds the count, sum, peak and last value of each series of one run."""

    first_time: float = 0
    last_time: float = 0
    samples: int = 0
    series: dict[str, SeriesTotals] = field(default_factory=dict)
    scripts: dict[str, SeriesTotals] = field(default_factory=dict)
    ever_stalled: bool = False
    # The age of the monitoring at which the next summary is due; None until the first has gone.
    due_age: float | None = None

    def add(self, time: float, values: Mapping[str, float], script_values: Mapping[str, float]) -> float:
        """Adds a sample. Returns its time, which is after that of the one before even if the clock was set back."""
        self.last_time = round(max(time, self.last_time + 0.001), 3)
        self.first_time = self.first_time or self.last_time
        self.samples += 1
        for totals, new in ((self.series, values), (self.scripts, script_values)):
            for name, value in new.items():
                old = totals.get(name) or SeriesTotals(0, 0, value, value)
                totals[name] = SeriesTotals(old.count + 1, old.total + value, max(old.peak, value), value)
        return self.last_time

    def is_due(self) -> bool:
        """Whether the next sample should carry a summary."""
        if self.due_age is None:
            # A job whose CPU cannot be measured never has a rate.
            return Series.CPU_CORES in self.series or self.samples > 2
        return self.last_time - self.first_time >= self.due_age

    def summarise(self, problems: Mapping[str, str], *, final: bool) -> Summary:
        """Makes a summary. The next is due when the run is twice as old, or in an hour if that is sooner."""
        age = self.last_time - self.first_time
        self.due_age = age + min(age, _MAX_PAUSE_SECONDS)
        return Summary(
            first_time=self.first_time,
            samples=self.samples,
            final=final,
            series=dict(self.series),
            scripts=dict(self.scripts),
            script_problems=dict(problems),
            stalled=self.ever_stalled,
        )
