"""A restart only notes where the snapshot's ads are. A cluster is read when the log next names it, or there is time."""

import re
from collections.abc import Callable, Iterator

from jobledger_producers.files.lines import LineFile
from jobledger_producers.htcondor.schedd.queue_log import Record

_BLOCK_BYTES = 1024 * 1024
# Followed by another, so it is whole, and has no live records behind it.
_WHOLE_AD = re.compile(rb"101 (0*+([0-9]*+)\.\S++) .*+\n(?:103 \1 .*+\n)*+(?=101 )")


class SkimmedAds:
    """Those that are not in the mirror yet. A cluster's are read together, since its jobs refer to each other."""

    def __init__(self, load: Callable[[int, int], None]) -> None:
        """`load` puts the ads between two offsets into the mirror."""
        self._load = load
        # By cluster number: where each stretch of its ads starts and ends, in turn.
        self._bounds: dict[bytes, list[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._bounds)

    def skim(self, file: LineFile, up_to: int) -> Iterator[None]:
        """Move the file on over the whole ads that come next, a block at a time."""
        while True:
            base, end = file.offset, 0
            block = file.peek(min(_BLOCK_BYTES, up_to - base), base)
            while ad := _WHOLE_AD.match(block, end):
                start, end = ad.span()
                bounds = self._bounds.setdefault(ad[2], [])
                if start and bounds and bounds[-1] == base + start:
                    bounds[-1] = base + end
                else:
                    bounds += base + start, base + end
            if not end:
                return
            file.offset += end
            yield

    def load_named_in(self, records: list[Record]) -> None:
        for _, key, _ in records:
            if bounds := self._bounds.pop(key.partition(b".")[0].lstrip(b"0"), None):
                self._load_cluster(bounds)

    def load_some(self) -> None:
        room = _BLOCK_BYTES
        while self._bounds and room > 0:
            room -= self._load_cluster(self._bounds.popitem()[1])

    def _load_cluster(self, bounds: list[int]) -> int:
        starts, ends = bounds[::2], bounds[1::2]
        for start, end in zip(starts, ends, strict=True):
            self._load(start, end)
        return sum(ends) - sum(starts)
