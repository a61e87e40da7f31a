import re
from importlib.metadata import version

import pytest

from goodstream.cli.main import COMMANDS
from support import in_process
from support.commands import goodstream


def test_the_version():
    done = goodstream("--version")
    assert (done.returncode, done.stdout) == (0, f"goodstream {version('goodstream')}\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_words_for_users_and_no_python_types(command):
    done = in_process.goodstream(command, "--help", env={"COLUMNS": "80"})
    assert (done.returncode, done.stdout.split()[:3]) == (0, ["Usage:", "goodstream", command])
    assert not re.search(
        r"<(bool|str|int|float|path|list)|<=|[{}]|\[\[|\.\.\.\W?\.\.\.", done.stdout
    )
    assert not re.search(r"Default: (None|False|True|\(|\[|\.$)", done.stdout)
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_help_names_values_defaults_and_variables():
    shown = " ".join(in_process.goodstream("dashboard", "--help").stdout.split())
    assert "Required, unless $GOODSTREAM_BUCKET is set." in shown
    assert "--port PORT 0 is any free port. Default: 8087 if it is free." in shown
    assert "Default: 127.0.0.1." in shown
    assert (
        "compare [OPTIONS] JOB JOB [PATH...]" in in_process.goodstream("compare", "--help").stdout
    )
