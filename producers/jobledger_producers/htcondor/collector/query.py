"""Asks the collector, as a process of its own: a query that hangs or crashes then costs the producer nothing.

Usage: python -m <this module> SETTINGS TIME. Prints the reading. That and the settings are JSON.
"""

import signal
import sys

import msgspec

from jobledger_producers.htcondor import bindings
from jobledger_producers.htcondor.collector.counting import ATTRIBUTES, CONSTRAINT, IncompleteError, reading_of
from jobledger_producers.htcondor.collector.settings import CollectorSettings


def main(encoded_settings: str, time: str) -> None:
    settings = msgspec.json.decode(encoded_settings, type=CollectorSettings)
    # The producer gives up first. This matters only if that is killed while the query hangs.
    signal.alarm(settings.timeout_seconds + 1)
    ads = bindings.query_collector(str(settings.address), CONSTRAINT, ATTRIBUTES)
    try:
        sys.stdout.buffer.write(msgspec.json.encode(reading_of(ads, settings, int(time))))
    except IncompleteError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
