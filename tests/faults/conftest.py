import pytest

from support.webhook import chat

pytest.register_assert_rewrite("support.deployment", "support.outcomes")


@pytest.fixture
def webhook():
    with chat() as server:
        yield server
