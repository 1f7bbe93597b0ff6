"""Takes ended jobs out of a checkpoint.

The checkpoint of an event log or a DAG keeps the latest jobs that have ended, under the key `ended`, and does without
those that it lacks. No other checkpoint keeps a job once it has left the queue.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from jobledger_schemas.events import Job


def without_ended_jobs(checkpoint: bytes, is_to_go: Callable[[Job], object]) -> bytes:
    def kept(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(kept, value))
        if not isinstance(value, dict):
            return value
        if isinstance(ended := value.get("ended"), dict) and "queued" in value:
            jobs = {key: each for key, each in ended.items() if not is_to_go(msgspec.convert(each["job"], Job))}
            return value | {"ended": jobs}
        return {key: kept(each) for key, each in value.items()}

    return msgspec.json.encode(kept(msgspec.json.decode(checkpoint))) if b'"ended":{"' in checkpoint else checkpoint
