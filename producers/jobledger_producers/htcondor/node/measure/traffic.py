"""Counts the bytes that TCP connections have carried, which neither /proc nor cgroups do. See sock_diag(7)."""

import socket
import struct
import time
from collections.abc import Collection, Iterator

_NETLINK_SOCK_DIAG = 4
_BY_FAMILY, _DUMP, _DONE, _TCP_INFO = 20, 0x301, 3, 2
# All but TIME_WAIT and LISTEN.
_STATES = 0xFFF & ~(1 << 6 | 1 << 10)
_REQUEST = struct.Struct("=IHH8xBBBxI48x")
_HEADER = struct.Struct("=IH10x")
_SOCKET = struct.Struct("=68xI")
_ATTRIBUTE = struct.Struct("=HH")
_ACKNOWLEDGED_AND_RECEIVED = struct.Struct("=120xQQ")
# A job may open any number of connections, so a list is kept for this many times as long as it took to make.
_CACHE_FACTOR = 200
_FRESH_SECONDS = 5


class TcpTraffic:
    """Caches the kernel's list of TCP connections, with the bytes of each."""

    def __init__(self) -> None:
        self._by_inode: dict[int, int] | None = None
        self._made_at = self._kept_until = 0.0

    def bytes_of(self, inodes: Collection[int], now: float) -> int | None:
        """The bytes that those sockets have sent and received.

        None if the kernel will not say, or cannot be asked again yet: old counts would look like no activity.
        """
        if not inodes:
            return 0
        if now >= self._kept_until:
            began = time.thread_time()
            try:
                self._by_inode = dict(_connections(socket.AF_INET)) | dict(_connections(socket.AF_INET6))
            except (OSError, struct.error):
                self._by_inode = None
            self._made_at, self._kept_until = now, now + (time.thread_time() - began) * _CACHE_FACTOR
        if self._by_inode is None or now - self._made_at > _FRESH_SECONDS:
            return None
        return sum(self._by_inode.get(inode, 0) for inode in inodes)


def _connections(family: int) -> Iterator[tuple[int, int]]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        wanted = 1 << (_TCP_INFO - 1)
        kernel.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP, family, socket.IPPROTO_TCP, wanted, _STATES))
        while True:
            for kind, body in _netlink_parts(memoryview(kernel.recv(65536)), _HEADER):
                if kind == _DONE and not any(body[:4]):
                    return
                if kind != _BY_FAMILY:
                    raise OSError("the kernel does not list connections")
                for attribute, value in _netlink_parts(body[_SOCKET.size :], _ATTRIBUTE):
                    if attribute == _TCP_INFO:
                        yield _SOCKET.unpack_from(body)[0], sum(_ACKNOWLEDGED_AND_RECEIVED.unpack_from(value))


def _netlink_parts(rest: memoryview, header: struct.Struct) -> Iterator[tuple[int, memoryview]]:
    """Messages and their attributes alike begin with a length and a kind, and are padded to 4 bytes."""
    while rest:
        length, kind = header.unpack_from(rest)
        yield kind, rest[header.size : length]
        rest = rest[(max(length, header.size) + 3) & ~3 :]
