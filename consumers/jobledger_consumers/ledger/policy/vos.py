"""Finds the VO of a job whose proxy names none."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from jobledger_consumers.ledger.policy.patterns import narrowness
from jobledger_consumers.ledger.policy.settings import PolicySettings
from jobledger_schemas.events import Job


class VoMap:
    """Gives a job the VO of its token's group, else of its token's issuer, else of its owner."""

    def __init__(self, settings: PolicySettings) -> None:
        self._of_issuer = {issuer.rstrip("/"): vo for issuer, vo in settings.vo_of_issuer.items()}
        groups = ((f"{group.rstrip('/')}/", vo) for group, vo in settings.vo_of_token_group.items())
        self._of_group = sorted(groups, reverse=True)
        self._of_owner = sorted(
            settings.vo_of_owner.items(), key=lambda each: (narrowness(each[0]), each[0]), reverse=True
        )

    def vo_of(self, job: Job, ad: Mapping[str, Any]) -> str | None:
        issuer = (job.token_issuer or "").rstrip("/")
        return job.vo or self._by_group(job, ad) or self._of_issuer.get(issuer) or self._by_owner(job.owner)

    def _by_group(self, job: Job, ad: Mapping[str, Any]) -> str | None:
        groups = _token_groups(job, ad) if self._of_group and job.token_issuer else []
        return next((vo for each in groups for start, vo in self._of_group if f"{each}/".startswith(start)), None)

    def _by_owner(self, owner: str | None) -> str | None:
        return next((vo for pattern, vo in self._of_owner if owner and fnmatchcase(owner, pattern)), None)


def _token_groups(job: Job, ad: Mapping[str, Any]) -> list[str]:
    """Only the schedd can write a job's own. Those of a routed copy are the router's, and a CE passes on the source's.

    What is passed on counts only with the issuer that the producer has found for the job.
    """
    prefix = "orig_authtoken" if job.routed_from else "authtoken"
    token = {name.lower().removeprefix(prefix): value for name, value in ad.items() if name.lower().startswith(prefix)}
    groups = token.get("groups")
    if token.get("issuer") != job.token_issuer or not isinstance(groups, str):
        return []
    return [each.strip() for each in groups.split(",")]
