import os
import socket

import pytest

from jobledger_producers.htcondor.node.measure import traffic
from jobledger_producers.htcondor.node.measure.traffic import TcpTraffic


@pytest.fixture
def inode():
    """Of a connection that has received 1,000 bytes."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sender,
        server.accept()[0] as receiver,
    ):
        sender.sendall(bytes(1000))
        receiver.recv(1000, socket.MSG_WAITALL)
        yield os.fstat(receiver.fileno()).st_ino


def test_only_the_jobs_own_connections_count(inode):
    with socket.socket(socket.AF_UNIX) as other:
        assert TcpTraffic().bytes_of([inode, os.fstat(other.fileno()).st_ino], 0) == 1000


def test_a_list_that_was_costly_to_make_is_neither_made_again_nor_believed_for_long(inode, monkeypatch):
    monkeypatch.setattr(traffic, "_CACHE_FACTOR", 1e12)
    counts = TcpTraffic()
    assert [counts.bytes_of([inode], now) for now in (0, 1, 60)] == [1000, 1000, None]


def test_a_kernel_that_will_not_say_leaves_only_a_job_with_no_sockets_silent(inode, monkeypatch):
    monkeypatch.setattr(traffic, "_BY_FAMILY", 99)
    assert (TcpTraffic().bytes_of([inode], 0), TcpTraffic().bytes_of([], 0)) == (None, 0)
