"""Serves the views and the metrics live from a bucket."""

import gzip
import ipaddress
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

from prometheus_client.exposition import gzip_accepted

from goodstream.dashboard import exposition, prometheus
from goodstream.dashboard.job import job_view
from goodstream.dashboard.render import render
from goodstream.dashboard.suites import suite_view
from goodstream.results.bucket import Results
from goodstream.results.fleet import fleet_of
from goodstream.results.health import freshness, is_stale
from goodstream.transport.bucket import BucketError

_USUAL_PORT = 8087
_HTML = "text/html; charset=utf-8"


class ListenError(Exception):
    """The address cannot be used. The message says why."""


@contextmanager
def serve_dashboard(results: Results, host: str, port: int | None) -> Iterator[str]:
    """Serves from a thread, and yields the address. No port means the usual one, or any if busy."""
    with _listen(results, host, port) as server:
        threading.Thread(target=server.serve_forever, name="dashboard", daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}/"
        finally:
            server.shutdown()


def _listen(results: Results, host: str, port: int | None) -> "_Server":
    try:
        return _Server(results, host, _USUAL_PORT if port is None else port)
    except OSError as error:
        if port is None:
            return _listen(results, host, 0)
        raise ListenError(
            f"the dashboard cannot listen on {host}:{port}: {error.strerror}"
        ) from None


class _Server(ThreadingHTTPServer):
    def __init__(self, results: Results, host: str, port: int) -> None:
        super().__init__((host, port), _Handler)
        self.results = results
        self.is_private = _is_loopback(str(self.server_address[0]))


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            # Otherwise any web site could read the pages, by pointing its own name at loopback.
            if self.server.is_private and not _is_loopback(self.headers.get("Host", "localhost")):
                page = render(live=False, messages=["Open this page as localhost."])
                self._send(HTTPStatus.FORBIDDEN, page)
            elif path == "/metrics":
                text = prometheus.scrape(self.server.results, time.time())
                self._send(HTTPStatus.OK, text, exposition.CONTENT_TYPE)
            else:
                self._send(*self._page(path, query))
        except BucketError as error:
            self._send(HTTPStatus.BAD_GATEWAY, render(live=True, messages=[str(error)]))

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        """A page that reloads itself would fill the terminal."""

    def _send(self, status: HTTPStatus, body: bytes, content_type: str = _HTML) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            if gzip_accepted(self.headers.get("Accept-Encoding", "")):
                body = gzip.compress(body, compresslevel=1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    def _page(self, path: str, query: str) -> tuple[HTTPStatus, bytes]:
        problems: list[str] = []
        results = self.server.results.tolerant(problems.append)
        if (health := results.health()) and is_stale(health, time.time()):
            problems.append(freshness(health, time.time()))
        page = partial(render, live=True, messages=problems)
        if path == "/":
            return HTTPStatus.OK, page(job_link=_job_link, fleet=fleet_of(results.jobs()))
        if path == "/ci":
            return HTTPStatus.OK, page(suites=[suite_view(*e) for e in results.baselines().items()])
        if path == "/job" and (snapshot := results.job(parse_qs(query).get("name", [""])[0])):
            return HTTPStatus.OK, page(jobs=[job_view(snapshot, results.ledger(snapshot.job))])
        return HTTPStatus.NOT_FOUND, page(messages=problems or ["There is no such page or job."])


def _job_link(job: str) -> str:
    return "job?" + urlencode({"name": job})


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
