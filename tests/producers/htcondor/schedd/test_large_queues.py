"""A large queue's ads and checkpoint are packed. Here the limits are lowered, so that the captures' are."""

import msgspec
import pytest
from msgspec.structs import replace

from jobledger_producers.htcondor.schedd import checkpoint, mirror
from jobledger_producers.source import DamagedCheckpointError
from tests.support import captures, released
from tests.support.folding import events_of, read_all, source_of


def timeless(events):
    return [replace(event, read_time=0) for event in events]


@pytest.mark.parametrize("name", captures.NAMES)
def test_packed_ads_give_the_same_events(name, monkeypatch):
    plain = events_of(captures.queue_log(name), drop=("Cmd",), environment=("HOME",))
    monkeypatch.setattr(mirror, "MAX_UNPACKED", 2)
    assert timeless(events_of(captures.queue_log(name), drop=("Cmd",), environment=("HOME",))) == timeless(plain)


def test_a_packed_checkpoint_goes_on_as_a_plain_one_does(tmp_path, monkeypatch):
    whole, log = captures.queue_log(released.CAPTURE), tmp_path / "job_queue.log"
    log.write_bytes(whole.read_bytes()[: released.CUT])
    saved = []
    for limit in (5000, 0):
        monkeypatch.setattr(checkpoint, "MAX_PLAIN_JOBS", limit)
        read_all(source := source_of(log))
        saved.append(source.checkpoint())
        source.close()
    plain, packed = map(msgspec.json.decode, saved)
    assert ("packed_jobs" in plain, packed["jobs"]) == (False, {})
    assert timeless(events_of(whole, checkpoint=saved[1])) == timeless(events_of(whole, checkpoint=saved[0])) != []
    with pytest.raises(DamagedCheckpointError):
        source_of(whole, msgspec.json.encode(packed | {"packed_jobs": ["AAAA"]}))
