import logging
import socket
import traceback

import pytest

from goodstream.alerting.webhook import Webhook, WebhookError
from support.services.webhook import SECRET, chat


def refusal(url, caplog):
    with caplog.at_level(logging.DEBUG), pytest.raises(WebhookError) as raised:
        Webhook(url).post("hello")
    assert SECRET not in "".join(traceback.format_exception(raised.value)) + caplog.text
    return raised.value


def test_it_posts_the_text_to_the_path_and_query():
    with chat() as server:
        Webhook(f"{server.url}?key=a%3D\n").post("naïve")
    assert (server.texts, server.requests) == (["naïve"], [f"/{SECRET}?key=a%3D"])


@pytest.mark.parametrize(
    ("status", "headers", "words", "wait_seconds"),
    [
        (302, {"Location": "/login"}, "302, so check its URL", 0),
        (302, {"Location": f"file:///{SECRET}"}, "302, so check its URL", 0),
        (404, {}, "404, so check its URL", 0),
        (429, {"Retry-After": "7"}, "429", 7),
        (429, {"Retry-After": "86400"}, "429", 600),
        (503, {"Retry-After": "soon"}, "503", 0),
    ],
)
def test_a_refusal_names_only_its_status(caplog, status, headers, words, wait_seconds):
    with chat() as server:
        server.refusals.append((status, headers))
        error = refusal(server.url, caplog)
    assert str(error) == f"cannot post to the webhook: it answered {words}"
    assert (error.retry_after_seconds, len(server.requests)) == (wait_seconds, 1)


def test_a_closed_port(caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        error = refusal(f"http://127.0.0.1:{unheard.getsockname()[1]}/{SECRET}", caplog)
    assert str(error) == "cannot post to the webhook: ConnectionRefusedError"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "a/b",
        "file:///a",
        "http://",
        "http://a:b/",
        "http://[a/",
        "http://a..b/",
        "http://a/b c",
    ],
)
def test_a_malformed_url(url):
    with pytest.raises(ValueError, match=r"^it is not a URL like https://host/path"):
        Webhook(url)
