"""Telling systemd that a service is ready, or stopping."""

import logging
import os
import socket


class Systemd:
    """It says nothing unless systemd has asked to be told."""

    def __init__(self) -> None:
        # A child that inherited it could speak for the service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")

    def tell(self, state: str) -> None:
        if not self._address:
            return
        is_abstract = self._address.startswith("@")
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(5)
                channel.sendto(state.encode(), "\0" + self._address[1:] if is_abstract else self._address)
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot send %s to systemd at %s: %s", state, self._address, error)
