import os

# No test may look for Google credentials or a metadata server, or use an accelerator.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["JAX_PLATFORMS"] = "cpu"
for name in list(os.environ):
    if name.startswith(("M_", "GITHUB_", "GOODSTREAM_", "SLURM_", "OMPI_")) or name.endswith(
        "_EMULATOR_HOST"
    ):
        del os.environ[name]
# Hundreds of tests start a Python, and each would compile goodstream again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_modifyitems(items):
    """The demo takes longest, so it starts first."""
    items.sort(key=lambda item: item.path.name != "test_demo.py")
