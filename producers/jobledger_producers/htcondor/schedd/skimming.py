"""Puts off parsing a snapshot at a restart, which then takes 4 seconds and not 30 on a queue of 100,000 clusters."""

import re
from collections.abc import Callable, Iterable, Iterator

from jobledger_producers.files.line_reader import LineReader
from jobledger_producers.htcondor.schedd.parser import SnapshotPart, Transaction

_BLOCK_BYTES = 1024 * 1024
# Followed by another, so it is whole, and has no live records behind it.
_WHOLE_AD = re.compile(rb"101 (0*+([0-9]*+)\.\S++) .*+\n(?>103 \1 .*+\n)*+(?=101 )")

Parts = Iterable[SnapshotPart | Transaction]


class SkimmedAds:
    """Knows where the ads are that have not been parsed yet. A cluster's go together: its jobs refer to each other."""

    def __init__(self, parse_between: Callable[[int, int], Parts]) -> None:
        self._parse_between = parse_between
        # By cluster number: where each stretch of its ads starts and ends, in turn.
        self._bounds: dict[bytes, list[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._bounds)

    def skim(self, lines: LineReader, up_to: int) -> bool:
        """Moves on over a block of the whole ads that come next. False if there is none."""
        base, end = lines.offset, 0
        block = lines.file.read_at(base, min(_BLOCK_BYTES, up_to - base))
        while ad := _WHOLE_AD.match(block, end):
            start, end = ad.span()
            bounds = self._bounds.setdefault(ad[2], [])
            if start and bounds and bounds[-1] == base + start:
                bounds[-1] = base + end
            else:
                bounds += base + start, base + end
        lines.offset += end
        return end > 0

    def ahead_of(self, parts: Parts) -> Parts:
        """Those parts, each after the skimmed ads of the clusters that it names."""
        for part in parts:
            for record in part.records if self._bounds else ():
                yield from self._parse(self._bounds.pop(record.key.partition(b".")[0].lstrip(b"0"), []))
            yield part

    def some(self) -> Parts:
        """About a block of the ads, for when there is nothing else to do."""
        room = _BLOCK_BYTES
        while self._bounds and room > 0:
            bounds = self._bounds.popitem()[1]
            room -= sum(bounds[1::2]) - sum(bounds[::2])
            yield from self._parse(bounds)

    def _parse(self, bounds: list[int]) -> Iterator[SnapshotPart | Transaction]:
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            yield from self._parse_between(start, end)
