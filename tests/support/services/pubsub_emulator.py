"""Google's own Pub/Sub emulator, which comes with gcloud."""

import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def pubsub_emulator():
    """Yields its host, or skips the test. gcloud itself is not run, as it may look for updates."""
    gcloud, java = shutil.which("gcloud"), shutil.which("java")
    sdk = Path(gcloud).resolve().parents[1] if gcloud else None
    jars = sorted(sdk.glob("platform/pubsub-emulator/lib/*.jar")) if sdk else []
    if not (java and jars):
        pytest.skip("needs Java, and gcloud on PATH with its pubsub-emulator component")
    # Given port 0, it does not say which one it got.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [java, "-Xmx256m", "-jar", jars[-1], "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            assert any("Server started" in line for line in process.stdout), "the emulator ended"
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
