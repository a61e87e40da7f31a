from importlib.metadata import version

from support.commands import goodstream


def test_the_version():
    done = goodstream("--version")
    assert (done.returncode, done.stdout) == (0, f"goodstream {version('goodstream')}\n")
