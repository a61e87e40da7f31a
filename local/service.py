"""What the stand-ins share: a gRPC server on loopback, over a database on disk."""

import sqlite3
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

import grpc

PROJECT = "goodstream-local"

_SERVER_OPTIONS = [
    # gRPC would otherwise share the port silently with another server.
    ("grpc.so_reuseport", 0),
    # Room for Pub/Sub's largest request, so that the service itself can say what is wrong with it.
    ("grpc.max_receive_message_length", 32_000_000),
]

_Answer = Callable[[Any, grpc.ServicerContext], Any]
# By service and method: the request's protobuf class, and the function that answers it.
_Methods = Mapping[str, Mapping[str, tuple[Any, _Answer]]]


class LocalError(Exception):
    """A stand-in could not start, or the pipeline stopped by itself. The message says why."""


class Service:
    """Serves from construction until its `with` block ends. `host` is its address with the port."""

    def __init__(self, name: str, port: int, methods: _Methods) -> None:
        self._server = grpc.server(
            ThreadPoolExecutor(8, thread_name_prefix=name), options=_SERVER_OPTIONS
        )
        for service, table in methods.items():
            handlers: dict[str, Any] = {
                method: grpc.unary_unary_rpc_method_handler(
                    partial(self._call, answer), request.FromString, lambda x: x.SerializeToString()
                )
                for method, (request, answer) in table.items()
            }
            handler = grpc.method_handlers_generic_handler(service, handlers)
            self._server.add_generic_rpc_handlers([handler])
        try:
            self.host = f"127.0.0.1:{self._server.add_insecure_port(f'127.0.0.1:{port}')}"
        except RuntimeError:
            self.close()
            raise LocalError(
                f"port {port}, for {name}, is in use or not allowed: pick another, or 0 for any"
            ) from None
        self._server.start()

    def _call(self, answer: _Answer, request: Any, context: grpc.ServicerContext) -> Any:
        return answer(request, context)

    def close(self) -> None:
        self._server.stop(grace=1).wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class StoredService(Service):
    """Answers one call at a time, from a database. Call `_open` before the constructor."""

    def _open(self, path: Path, schema: str) -> None:
        """No one else may have it open. Its commits survive SIGKILL."""
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                f"PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; {schema}; COMMIT;"
            )
        except OSError as error:
            raise LocalError(f"cannot use the folder {path.parent}: {error.strerror}") from error
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise LocalError(
                    f"the folder {path.parent} is in use by another goodstream"
                ) from None
            raise LocalError(f"cannot open {path}: {error}") from error

    def _call(self, answer: _Answer, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            with self._lock:
                return answer(request, context)
        # A full disk, for one. gRPC would log a traceback for each call.
        except sqlite3.OperationalError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, f"Cannot use the database: {error}")

    def close(self) -> None:
        super().close()
        with self._lock:
            self._database.close()
