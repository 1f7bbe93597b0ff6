"""Learning that a missing ACL has been granted. A client is told of a refusal, but never of its end."""

from concurrent.futures import Future
from typing import Any

from confluent_kafka import TopicCollection
from confluent_kafka.admin import AdminClient

_QUERY_SECONDS = 10


class TopicRight:
    def __init__(self, admin: AdminClient, topic: str, operation: str) -> None:
        self._admin, self._topic, self._operation = admin, topic, operation.upper()
        self._answer: Future[Any] | None = None

    def is_granted(self) -> bool:
        """Never waits: one call asks, and a later one has the answer."""
        self._admin.poll(0)
        if self._answer is None:
            self._answer = self._admin.describe_topics(
                TopicCollection([self._topic]), include_authorized_operations=True, request_timeout=_QUERY_SECONDS
            )[self._topic]
        if not self._answer.done():
            return False
        answer, self._answer = self._answer, None
        if answer.exception():
            return False
        allowed = answer.result().authorized_operations
        # A broker that does not say must not leave us complaining for ever.
        return allowed is None or any(each.name in (self._operation, "ALL") for each in allowed)
