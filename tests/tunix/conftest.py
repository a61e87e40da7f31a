import json

import pytest

from support.commands import goodstream


@pytest.fixture
def settings(path):
    return {"run_name": "job", "goodput_destination": path}


@pytest.fixture
def replay(path):
    def replay():
        result = goodstream("replay", path, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return replay
