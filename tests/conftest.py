import os
import signal
import tempfile
from pathlib import Path

import pytest

# No test may look for credentials, a metadata server or a download, or use an accelerator.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"
_AMBIENT = ("M_", "GITHUB_", "GOODSTREAM_", "SLURM", "OMPI_", "KUBE", "JOB_COMPLETION_", "TPU_")
for name in list(os.environ):
    if name.startswith(_AMBIENT) or name.endswith("_EMULATOR_HOST"):
        del os.environ[name]
# Without a file of settings, Slurm's commands would look for a controller in the DNS.
os.environ["SLURM_CONF"] = os.devnull
# Nor may it touch the user's spool. This folder serves the fixtures that outlive a test.
_state_home = tempfile.TemporaryDirectory(prefix="goodstream-tests-")
os.environ["XDG_STATE_HOME"] = _state_home.name
# Hundreds of tests start a Python, and each would compile goodstream again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Under `nohup` or in the background, the commands under test would inherit these as ignored.
for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def spool_folder(monkeypatch):
    """Each test has its own, or one test's trainer would send what another's left."""
    with tempfile.TemporaryDirectory(dir=_state_home.name, ignore_cleanup_errors=True) as home:
        monkeypatch.setenv("XDG_STATE_HOME", home)
        yield Path(home, "goodstream", "spool")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"
