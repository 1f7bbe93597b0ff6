"""From the lines of one ad to a job's ad."""

import re

from jobledger_producers.htcondor.ads import Attributes, JobAd
from jobledger_producers.htcondor.attributes import AdLineReader

_IDENTITY = re.compile(rb"^(clusterid|procid|globaljobid)\s*=\s*(.*)", re.IGNORECASE | re.MULTILINE)


def parse_ad(lines: list[bytes], reader: AdLineReader) -> tuple[JobAd | None, int]:
    """The ad, or None if it does not say which job it is of; and the number of lines left out."""
    attributes, damaged, secret = parse_attributes(lines, reader)
    if len(lines) - damaged - secret > len(attributes) and (second := _start_of_second_ad(lines)):
        # The first has lost its banner, and perhaps more.
        ad, damaged = parse_ad(lines[second:], reader)
        return ad, damaged + second
    unplaced = JobAd(0, 0, attributes, {}, {})
    cluster, proc = unplaced.integer("clusterid"), unplaced.integer("procid")
    has_epoch = "globaljobid" in attributes or "qdate" in attributes
    if cluster is None or proc is None or cluster < 1 or proc < 0 or not has_epoch or "jobstatus" not in attributes:
        return None, damaged
    return JobAd(cluster, proc, attributes, {}, {}), damaged


def parse_attributes(lines: list[bytes], reader: AdLineReader) -> tuple[Attributes, int, int]:
    """With the numbers of lines that are damaged, and that are not kept."""
    attributes: Attributes = {}
    damaged = secret = 0
    remembered = reader.remembered
    for line in lines:
        try:
            attribute = remembered.get(line) or reader.read(line)
        except ValueError:
            damaged += 1
            continue
        if attribute is None:
            secret += 1
        else:
            # Old releases repeat names, and the last value holds.
            attributes[attribute.key] = attribute
    return attributes, damaged, secret


def _start_of_second_ad(lines: list[bytes]) -> int | None:
    """If these lines name more than one job: where the last ad begins, as far as repeated names tell."""
    identity = {(name.lower(), value.rstrip()) for name, value in _IDENTITY.findall(b"\n".join(lines))}
    if len(identity) == len({name for name, _ in identity}):
        return None
    seen = set()
    for index in reversed(range(len(lines))):
        name = lines[index].partition(b"=")[0].rstrip().lower()
        if name in seen:
            return index + 1
        seen.add(name)
    return None
