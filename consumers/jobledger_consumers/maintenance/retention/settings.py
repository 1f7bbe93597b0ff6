"""The `[retention]` section."""

from math import inf

from msgspec import Struct, structs

_DAY = 86_400
_MAX_DAYS = 36_500


class RetentionSettings(Struct, frozen=True):
    jobs_days: int | None = None
    runs_days: int | None = None
    samples_days: int | None = None
    gaps_days: int | None = None
    schedulers_days: int | None = None

    def __post_init__(self) -> None:
        for name, days in structs.asdict(self).items():
            if days is not None and not 1 <= days <= _MAX_DAYS:
                raise ValueError(f"{name} must be from 1 to {_MAX_DAYS}; leave it out to keep them for ever")
        if (self.gaps_days or inf) < max(self.jobs_days or inf, self.runs_days or inf):
            raise ValueError("gaps_days needs a jobs_days and a runs_days no greater, or reports would hide the gaps")

    def cutoffs(self, now: float) -> dict[str, int]:
        """For each kind that is not kept for ever, the time before which it is dropped."""
        return {
            name.removesuffix("_days"): max(int(now) - days * _DAY, 1)
            for name, days in structs.asdict(self).items()
            if days is not None
        }
