import pytest


@pytest.fixture
def settings(path):
    return {"run_name": "job", "enable_goodput_recording": True, "goodput_destination": path}
