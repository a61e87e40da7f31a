import os
import signal

import pytest

# No test may look for credentials, a metadata server or a download, or use an accelerator.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"
for name in list(os.environ):
    if name.startswith(("M_", "GITHUB_", "GOODSTREAM_", "SLURM_", "OMPI_")) or name.endswith(
        "_EMULATOR_HOST"
    ):
        del os.environ[name]
# Hundreds of tests start a Python, and each would compile goodstream again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Under `nohup` or in the background, the commands under test would inherit these as ignored.
for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


def pytest_collection_modifyitems(items):
    """The demo takes longest, so it starts first."""
    items.sort(key=lambda item: item.path.name != "test_demo.py")
