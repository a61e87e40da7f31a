"""A chat's incoming webhook, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0/B0/s3cr3t-t0ken"


@contextmanager
def chat():
    """The server has `url`, the `texts` that it took, and the paths of all `requests`.

    A test may add to `refusals`, which are used up in turn: a status and its headers.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        server.texts, server.jobs, server.requests, server.refusals = [], [], [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        status, headers = self.server.refusals.pop(0) if self.server.refusals else (200, {})
        if status == 200 and self.headers.get_content_type() == "application/json":
            self.server.texts.append(json.loads(body)["text"])
            self.server.jobs += json.loads(body).get("jobs", [])
        # Some servers quote the path in their errors.
        self.send_response(status, self.path)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
