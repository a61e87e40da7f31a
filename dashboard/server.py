"""Serves the views and the metrics live from a bucket."""

import gzip
import ipaddress
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from urllib.parse import parse_qsl, urlsplit

from prometheus_client.exposition import gzip_accepted

from goodstream.analysis.prices import NO_PRICES, Prices
from goodstream.dashboard import exposition
from goodstream.dashboard.links import Links
from goodstream.dashboard.pages import live_page
from goodstream.dashboard.prometheus import Exporter
from goodstream.dashboard.render import render
from goodstream.storage.bucket import BucketError
from goodstream.storage.results import Results

_USUAL_PORT = 8087
_HTML = "text/html; charset=utf-8"

Page = tuple[HTTPStatus, bytes]


class ListenError(Exception):
    """The address cannot be used. The message says why."""


@contextmanager
def serve_apart(
    results: Results, host: str, port: int | None, prices: Prices
) -> Iterator[tuple[str, Callable[[dict[str, str]], None]]]:
    """Serves from a process of its own, so that readers cannot hold up a pipeline.

    It forks, so call it before there are threads. Beside the address it yields a function that
    takes the variables by which a trainer reaches the pipeline.
    """
    ours, theirs = multiprocessing.Pipe()
    with listen(results, host, port, prices) as server:
        context = multiprocessing.get_context("fork")
        child = context.Process(target=_serve_until_closed, args=(server, theirs, ours))
        child.start()
    try:
        with ours:
            yield server.url, ours.send
    finally:
        child.join()


def _serve_until_closed(server: "Server", own: Connection, parents: Connection) -> None:
    """The pipe also closes when the parent is killed."""
    parents.close()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with suppress(EOFError):
        while True:
            server.environment = own.recv()


def listen(results: Results, host: str, port: int | None, prices: Prices = NO_PRICES) -> "Server":
    """No port means the usual one, or any if that is busy."""
    try:
        return Server(results, host, _USUAL_PORT if port is None else port, prices)
    except OSError as error:
        if port is None:
            return listen(results, host, 0, prices)
        raise ListenError(
            f"the dashboard cannot listen on {host}:{port}: {error.strerror}"
        ) from None


class Server(ThreadingHTTPServer):
    # Beyond the default of five, a reader would wait a second to connect.
    request_queue_size = 128

    def __init__(self, results: Results, host: str, port: int, prices: Prices) -> None:
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}/"
        self.results, self.exporter = results, Exporter(results.location, prices)
        self._prices = prices
        self.is_private = _is_loopback(str(self.server_address[0]))
        self.environment: dict[str, str] = {}
        self._lock = threading.Lock()
        self._under_way: dict[str, Future[Page]] = {}

    def page(self, address: str) -> Page:
        """Readers who ask for a page while it is being made share it."""
        with self._lock:
            is_first = address not in self._under_way
            future = self._under_way.setdefault(address, Future())
        if is_first:
            path, _, query = address.removeprefix("/").partition("?")
            try:
                asked = dict(parse_qsl(query))
                future.set_result(
                    live_page(self.results, path, asked, self.environment, self._prices)
                )
            except Exception as error:
                future.set_exception(error)
            with self._lock:
                del self._under_way[address]
        return future.result()


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        try:
            # Otherwise any web site could read the pages, by pointing its own name at loopback.
            if self.server.is_private and not _is_loopback(self.headers.get("Host", "localhost")):
                page = render(Links(), ["Open this page as localhost."])
                self._send(HTTPStatus.FORBIDDEN, page)
            elif self.path.partition("?")[0] == "/metrics":
                text = self.server.exporter.scrape(time.time())
                self._send(HTTPStatus.OK, text, exposition.CONTENT_TYPE)
            else:
                self._send(*self.server.page(self.path))
        except BucketError as error:
            self._send(HTTPStatus.BAD_GATEWAY, render(Links(""), [str(error)]))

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


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
