"""The `[retention]` section of the settings."""

from math import inf
from typing import Annotated

from msgspec import Meta, Struct, structs

_DAY = 86_400
_MAX_DAYS = 36_500


class RetentionSettings(Struct, frozen=True):
    """How many days `prune` keeps each kind of record. A kind without a setting is kept for ever."""

    jobs_days: Annotated[int | None, Meta(description="Days to keep a job after its end.")] = None
    runs_days: Annotated[int | None, Meta(description="Days to keep runs after their job's end.")] = None
    samples_days: Annotated[
        int | None,
        Meta(description="Days to keep samples after their job's end. Their summary stays in the job and its runs."),
    ] = None
    gaps_days: Annotated[
        int | None,
        Meta(description="Days to keep a gap after its end. It must be at least `jobs_days` and `runs_days`."),
    ] = None
    schedulers_days: Annotated[
        int | None,
        Meta(description="Days to keep a scheduler's last heartbeat. Reports warn of a retired one until then."),
    ] = None
    readings_days: Annotated[
        int | None,
        Meta(description="Days to keep the readings of a pool. `report pool` shows earlier days as unwatched."),
    ] = None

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
