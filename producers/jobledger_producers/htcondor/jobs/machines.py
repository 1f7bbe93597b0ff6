"""The numbers that the schedd copies from a machine's ad into the job at each start, as MachineAttr<Name>0."""

from collections.abc import Iterable

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import GRID_UNIVERSE, ON_THE_ACCESS_POINT, keys

_MAX_NUMBERS = 8
_LONGEST_KEY = 120
_PREFIX = "machineattr"
_LEFT_OUT = keys("MachineAttr0 MachineAttrCpus0 MachineAttrSlotWeight0")


def numbers_of(ad: JobAd, candidates: Iterable[str]) -> dict[str, float]:
    """`candidates` are the keys that the schedd may have written for this run."""
    likely = [key for key in candidates if _PREFIX in key and key not in _LEFT_OUT]
    found = [key for key in likely if key.startswith(_PREFIX) and key.endswith("0")]
    if not found or ad.universe == GRID_UNIVERSE or ad.universe in ON_THE_ACCESS_POINT:
        return {}
    # Those that the job itself asks for must not crowd out the site's.
    asked = keys((ad.text("jobmachineattrs") or "").replace(",", " "))
    numbers: dict[str, float] = {}
    for key in sorted(found, key=lambda key: (key[len(_PREFIX) : -1] in asked, key)):
        # The schedd writes a literal, in the job's own ad; what a submit presets is in its cluster's.
        attribute = ad.own.get(key)
        if attribute is None or attribute.dropped or attribute.expression or len(key) > _LONGEST_KEY:
            continue
        if (number := ad.number(key)) is not None and len(numbers) < _MAX_NUMBERS:
            numbers[attribute.name[len(_PREFIX) : -1]] = number
    return numbers
