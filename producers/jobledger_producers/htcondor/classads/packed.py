"""Keeps attributes in a tenth of the memory, for the many ads of a large queue to which nothing is happening."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from sys import intern
from typing import Any

import msgspec

from jobledger_producers.htcondor.classads.attributes import Attribute

_MAX_NOTED = 2

_encode = msgspec.msgpack.Encoder().encode
# An ad is read several times in a row.
_decode = lru_cache(16)(msgspec.msgpack.Decoder().decode)


class PackedAttributes(Mapping[str, Attribute]):
    """Holds an ad's values in one MessagePack string, and reads as their dictionary did, only more slowly."""

    __slots__ = ("_places", "_unpacked", "_values")

    def __init__(self, attributes: dict[str, Attribute]) -> None:
        names, values, unpacked = [], [], []
        for each in attributes.values():
            # Many ads share one expression, which each would otherwise spell out twice.
            if each.dropped or each.too_large or each.excerpt or (each.expression and isinstance(each.value, str)):
                unpacked.append(each)
            else:
                names.append(each.name)
                values.append(each.value if each.expression is None else (each.value, each.expression))
        self._places = _places(tuple(names))
        # The encoder's own bytes have room to spare.
        self._values = bytes(memoryview(_encode(values)))
        # These win over those that are packed.
        self._unpacked = tuple(unpacked)

    def get(self, key: str, default: Any = None) -> Any:
        for each in self._unpacked:
            if each.key == key:
                return each
        place = self._places.get(key)
        return default if place is None else _attribute(key, place[0], _decode(self._values)[place[1]])

    def copy(self) -> dict[str, Attribute]:
        """Unpacks all the attributes."""
        values = _decode(self._values)
        attributes = {key: _attribute(key, name, values[index]) for key, (name, index) in self._places.items()}
        return attributes | {each.key: each for each in self._unpacked}

    def note(self, writes: dict[str, Attribute]) -> bool:
        """Takes in a small change, such as a renewed lease. False if it is better to unpack."""
        others = [each for each in self._unpacked if each.key not in writes]
        if len(writes) > 1 or sum(each.expression is None for each in others) >= _MAX_NOTED:
            return False
        self._unpacked = (*others, *writes.values())
        return True

    def __getitem__(self, key: str) -> Attribute:
        attribute: Attribute | None = self.get(key)
        if attribute is None:
            raise KeyError(key)
        return attribute

    def __contains__(self, key: object) -> bool:
        return key in self._places or any(each.key == key for each in self._unpacked)

    def __iter__(self) -> Iterator[str]:
        yield from self._places
        yield from (each.key for each in self._unpacked if each.key not in self._places)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@lru_cache(1024)
def _places(names: tuple[str, ...]) -> dict[str, tuple[str, int]]:
    """The name and index of each packed value, by key. Ads with the same names share this."""
    return {intern(name.lower()): (name, index) for index, name in enumerate(names)}


def _attribute(key: str, name: str, packed: Any) -> Attribute:
    return Attribute(key, name, *packed) if type(packed) is list else Attribute(key, name, packed)
