"""What the embedded services share: a gRPC server on loopback and a database on disk."""

import sqlite3
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import grpc

PROJECT = "goodstream-local"

# Room for Pub/Sub's largest request, so that the service itself can say what is wrong with it.
_MAX_REQUEST_BYTES = 32_000_000

# A request's protobuf class and the function that answers it.
Method = tuple[Any, Callable[[Any, grpc.ServicerContext], Any]]


class ServiceError(Exception):
    """A service could not start. The message says why."""


class Service:
    """Serves from construction until `close`. `host` is its address with the port."""

    def __init__(self, name: str, port: int, methods: Mapping[str, Mapping[str, Method]]) -> None:
        self._server = grpc.server(
            ThreadPoolExecutor(8, thread_name_prefix=name),
            handlers=[_handler(service, table) for service, table in methods.items()],
            options=[
                # gRPC would otherwise share the port silently with another server.
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", _MAX_REQUEST_BYTES),
            ],
        )
        try:
            self.host = f"127.0.0.1:{self._server.add_insecure_port(f'127.0.0.1:{port}')}"
        except RuntimeError:
            self._release()
            raise ServiceError(
                f"port {port}, for {name}, is in use or not allowed: pick another, or 0 for any"
            ) from None
        self._server.start()

    def close(self) -> None:
        self._server.stop(grace=1).wait()
        self._release()

    def _release(self) -> None:
        """Closes what the service holds besides its port."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """A database that no one else has open, and whose commits survive SIGKILL."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(path, timeout=0, check_same_thread=False)
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
            f"PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; {schema}; COMMIT;"
        )
    except OSError as error:
        raise ServiceError(f"cannot use the folder {path.parent}: {error.strerror}") from error
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ServiceError(
                f"the folder {path.parent} is in use by another goodstream"
            ) from None
        raise ServiceError(f"cannot open {path}: {error}") from error
    return database


def _handler(service: str, methods: Mapping[str, Method]) -> grpc.GenericRpcHandler:
    def guarded(answer: Callable[[Any, grpc.ServicerContext], Any]) -> Any:
        def answer_or_refuse(request: Any, context: grpc.ServicerContext) -> Any:
            try:
                return answer(request, context)
            # A full disk, for one. gRPC would log a traceback for each call.
            except sqlite3.OperationalError as error:
                context.abort(grpc.StatusCode.UNAVAILABLE, f"Cannot use the database: {error}")

        return answer_or_refuse

    return grpc.method_handlers_generic_handler(
        service,
        {
            name: grpc.unary_unary_rpc_method_handler(
                guarded(answer),
                request_type.FromString,
                lambda response: response.SerializeToString(),
            )
            for name, (request_type, answer) in methods.items()
        },
    )
