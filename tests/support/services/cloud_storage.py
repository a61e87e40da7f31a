"""Enough of Cloud Storage's JSON API for the real client, generation preconditions included."""

import base64
import email
import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

BUCKET = "team-bucket"


@contextmanager
def cloud_storage():
    """The server has `url`, `objects` by name, and `uploads`: each one's name, time and metadata.

    A test may set `before_upload`, a list of calls to use up, and `fault`, which is given an
    upload's name. It returns None, an HTTP status to refuse it with, or "unanswered" to store the
    object and report a failure. `refuses_deletes` is another switch.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.objects, server.uploads, server.before_upload = {}, [], []
        server.fault, server.refuses_deletes = lambda name: None, False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, query = self._parts()
        if f"/b/{BUCKET}/o" not in path:
            return self._reply(404, b"The specified bucket does not exist.")
        name = unquote(path.partition("/o/")[2])
        objects = self.server.objects
        if "delimiter" in query:
            prefix = query.get("prefix", "")
            below = [key.removeprefix(prefix) for key in list(objects) if key.startswith(prefix)]
            folders = {f"{prefix}{key.partition('/')[0]}/" for key in below if "/" in key}
            return self._reply(200, {"prefixes": sorted(folders)})
        if not name:
            items = [objects[key][0] for key in list(objects) if key.startswith(query["prefix"])]
            return self._reply(200, {"items": items})
        if name not in objects:
            return self._reply(404, b"No such object")
        return self._reply(200, objects[name][query.get("alt") == "media"])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(header + body).get_payload()
        resource, data = json.loads(parts[0].get_payload()), parts[1].get_payload(decode=True)
        if self.server.before_upload:
            self.server.before_upload.pop()()
        fault = self.server.fault(resource["name"])
        if isinstance(fault, int):
            return self._reply(fault, b"Refused by the test")
        current = self.server.objects.get(resource["name"], ({"generation": 0},))[0]["generation"]
        if int(self._parts()[1].get("ifGenerationMatch", current)) != current:
            return self._reply(412, b"Precondition failed")
        checksum = base64.b64encode(google_crc32c.Checksum(data).digest()).decode()
        now = datetime.now(UTC)
        updated = now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        resource.update(generation=current + 1, crc32c=checksum, updated=updated)
        self.server.objects[resource["name"]] = resource, data
        self.server.uploads.append((resource["name"], now.timestamp(), resource.get("metadata")))
        return self._reply(503, b"Backend error") if fault else self._reply(200, resource)

    def do_DELETE(self):
        name = unquote(self._parts()[0].partition("/o/")[2])
        if self.server.refuses_deletes:
            return self._reply(403, b"storage.objects.delete denied")
        return self._reply(204 if self.server.objects.pop(name, None) else 404, b"")

    def _parts(self):
        url = urlsplit(self.path)
        return url.path, dict(parse_qsl(url.query, keep_blank_values=True))

    def _reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        # A client that has timed out is gone.
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
