"""A network between a client and a server on loopback, which a test can spoil."""

import contextlib
import socket
import socketserver
import threading
import time

SLOW_SECONDS = 1


class Relay(socketserver.ThreadingTCPServer):
    """Clients connect to `host`. It keeps its port when down, so that nothing else can take it.

    `mode` is "up", "down" (connections are cut), "hung" (nothing gets through, and no one is
    told) or "slow" (each answer is late). `spoiled` counts what a mode did.
    """

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.target_port = int(target.rpartition(":")[2])
        self.mode, self.spoiled = "up", 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.mode = "down"
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        if relay.mode == "down":
            relay.spoiled += 1
            return
        with socket.create_connection(("127.0.0.1", relay.target_port)) as server:
            answers = threading.Thread(
                target=self._copy, args=(server, self.request, SLOW_SECONDS), daemon=True
            )
            answers.start()
            self._copy(self.request, server, 0)
            answers.join()

    def _copy(self, source, sink, slow_seconds):
        relay = self.server
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**20):
                relay.spoiled += relay.mode != "up"
                while relay.mode == "hung":
                    time.sleep(0.05)
                if relay.mode == "down":
                    break
                if relay.mode == "slow":
                    time.sleep(slow_seconds)
                sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
