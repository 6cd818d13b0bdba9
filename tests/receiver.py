"""A real HTTP server on loopback that records what is posted to it.

with Receiver() as receiver:
    receiver.queue(Answer(503), Answer(429, headers={"Retry-After": "2"}))  # then 200 again
    ...  # post to receiver.url
    receiver.wait(1)[0].json
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers import wait_for


@dataclass
class Answer:
    status: int | None = 200  # None hangs up without a word
    body: object = "ok"  # text, or an iterable of bytes to stream
    headers: dict = field(default_factory=dict)
    delay: float = 0  # seconds before answering, cut short when the receiver closes


@dataclass
class Request:
    path: str
    headers: dict  # names in lower case
    body: bytes
    status: int | None = None  # what it was answered

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Gives the queued answers in turn, and then `answer`: an Answer, or a function of the Request."""

    def __init__(self, answer=None, *, port=0, tls=None):
        self.answer = answer or Answer()
        self.requests = []
        self._queued = deque()
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def queue(self, *answers):
        self._queued.extend(answers)

    @property
    def accepted(self):
        """The requests that were answered with success."""
        return [request for request in self.requests if request.status in range(200, 300)]

    def wait(self, count, timeout=60):
        """The accepted requests, once there are at least `count`."""
        wait_for(lambda: len(self.accepted) >= count, timeout)
        return self.accepted

    def _take(self, request):
        answer = self._queued.popleft() if self._queued else self.answer
        answer = answer(request) if callable(answer) else answer
        request.status = answer.status
        self.requests.append(request)
        self._closing.wait(answer.delay)
        return answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:  # the sender was killed
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.receiver._take(Request(self.path, headers, body))
        if answer.status is None:
            return
        with suppress(OSError):  # the sender may have given up
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [answer.body.encode()] if isinstance(answer.body, str) else answer.body:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass
