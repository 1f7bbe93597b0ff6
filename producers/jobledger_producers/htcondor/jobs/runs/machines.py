"""The values that the schedd copies from a machine's ad into the job at each start, as MachineAttr<Name>0."""

from collections.abc import Collection, Iterable

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.names import GRID_UNIVERSE, ON_THE_ACCESS_POINT, PARALLEL_UNIVERSE, keys
from jobledger_schemas.events import MAX_GPU_TYPE_LENGTH

# A slot has the first if all of its GPUs are of one model, and the second in its place under older GPU discovery.
GPU_TYPE_ATTRIBUTES = ("GPUs_DeviceName", "CUDADeviceName")
GPU_TYPE_KEYS = tuple(f"machineattr{name.lower()}0" for name in GPU_TYPE_ATTRIBUTES)
_MAX_NUMBERS = 8
_MAX_KEY_LENGTH = 120
_PREFIX = "machineattr"
_LEFT_OUT = keys("MachineAttr0 MachineAttrCpus0 MachineAttrSlotWeight0")


def numbers_of(ad: JobAd, candidates: Iterable[str]) -> dict[str, float]:
    """The machine's numbers by name, such as its score. `candidates` are the keys that may be of this run."""
    found = {key for key in candidates if key.startswith(_PREFIX) and key.endswith("0")} - _LEFT_OUT
    if not found or ad.universe == GRID_UNIVERSE or ad.universe in ON_THE_ACCESS_POINT:
        return {}
    # Those that the job itself asks for must not crowd out the site's.
    asked = keys((ad.text("jobmachineattrs") or "").replace(",", " "))
    numbers: dict[str, float] = {}
    for key in sorted(found, key=lambda key: (_machines_name(key) in asked, key)):
        attribute = _written_by_schedd(ad, key)
        if attribute and len(numbers) < _MAX_NUMBERS and (number := ad.number(key)) is not None:
            numbers[_machines_name(attribute.name)] = number
    return numbers


def gpu_type_of(ad: JobAd, candidates: Collection[str]) -> str | None:
    """The model of the slot's GPUs. `candidates` are the keys that may be of this run."""
    # A parallel job has many slots, and the ad describes at most one.
    if ad.universe in (GRID_UNIVERSE, PARALLEL_UNIVERSE, *ON_THE_ACCESS_POINT):
        return None
    for key in GPU_TYPE_KEYS:
        if key in candidates and _written_by_schedd(ad, key) and (name := ad.text(key)):
            return name[:MAX_GPU_TYPE_LENGTH]
    return None


def _written_by_schedd(ad: JobAd, key: str) -> Attribute | None:
    """The schedd writes a literal, in the job's own ad; what a submit presets is in its cluster's."""
    attribute = ad.own.get(key)
    if attribute is None or attribute.dropped or attribute.expression or len(key) > _MAX_KEY_LENGTH:
        return None
    return attribute


def _machines_name(name: str) -> str:
    return name[len(_PREFIX) : -1]
