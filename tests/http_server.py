"""A fixture for an HTTP server on loopback that has no range requests and no validators such as ETag."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.contents.get(self.path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"") + self.server.missing_byte_count))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        with suppress(ConnectionError):
            self.wfile.write(self.server.contents.get(self.path, b""))

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.contents = {}
        self.missing_byte_count = 0  # to simulate a dropped connection

    def publish(self, path, content):
        """Serves `content` at `path`, and returns its URL."""
        self.contents[path] = content
        return f"http://127.0.0.1:{self.server_port}{path}"


@pytest.fixture
def http_server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
