import pytest

from support.services.webhook import chat

pytest.register_assert_rewrite("support.services.deployment", "support.outcomes")


@pytest.fixture
def webhook():
    with chat() as server:
        yield server
