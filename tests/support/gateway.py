"""Servers that misbehave: one that sends given bytes at a given pace, and a proxy before a real search server."""

import http.client
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

OK = b"HTTP/1.1 200 OK\r\n"


def slowly(start):
    """Those bytes, and then a byte now and then for ever."""
    return chain([start], (time.sleep(0.05) or b" " for _ in repeat(None)))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        with suppress(OSError):
            self.server.answer(self)

    do_GET = do_PUT = do_DELETE = do_POST  # noqa: N815

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class RawServer(_Server):
    def __init__(self, pieces):
        """`pieces` is called with each request's target, and gives the bytes to send."""
        self._pieces, self.asked = pieces, []
        super().__init__()

    def answer(self, request):
        request.body()
        request.close_connection = True
        self.asked.append(request.path)
        for piece in self._pieces(request.path):
            request.wfile.write(piece)


class Gateway(_Server):
    def __init__(self, server):
        self._behind = server.url.removeprefix("http://")
        # Above `limit` bytes it answers 413, or only closes the connection.
        self.limit, self.closes, self.refused = float("inf"), False, []
        # From a request's target and the server's answer to what is passed on; None closes the connection.
        self.change = lambda _target, answer: answer
        super().__init__()

    def answer(self, request):
        if int(request.headers.get("content-length", 0)) > self.limit:
            self.refused.append(request.path.partition("?")[0].rpartition("/")[2])
            request.close_connection = True
            if not self.closes:
                request.send_error(413)
                request.body()
            return
        with closing(http.client.HTTPConnection(self._behind, timeout=60)) as connection:
            connection.request(request.command, request.path, request.body() or None, dict(request.headers))
            answer = connection.getresponse()
            body = self.change(request.path, answer.read())
        if body is None:
            request.connection.shutdown(socket.SHUT_RDWR)
            return
        request.wfile.write(b"HTTP/1.1 %d -\r\ncontent-length: %d\r\n\r\n%b" % (answer.status, len(body), body))
