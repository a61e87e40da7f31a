"""A chat's incoming webhook. Its URL is a secret, so no error or log holds any part of it.

That is why this uses urllib: requests quotes the URL in its errors, and urllib3 in its logs.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

_TIMEOUT_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 600


class WebhookError(Exception):
    """The message was not taken. The service may have said how long to wait."""

    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(f"cannot post to the webhook: {cause}")
        self.retry_after_seconds = retry_after_seconds


class Webhook:
    def __init__(self, url: str) -> None:
        """Raises ValueError if the URL is malformed."""
        self._url = url.strip()
        if not _is_well_formed(self._url):
            raise ValueError("it is not a URL like https://host/path, without spaces or a login")
        # Tells one webhook from another, and cannot be turned back into the URL.
        self.fingerprint = hashlib.sha256(self._url.encode()).hexdigest()[:16]

    def post(self, text: str, jobs: Sequence[Mapping[str, object]] = ()) -> None:
        """Tries once, and raises WebhookError. `jobs` is for a program that routes messages."""
        body: dict[str, object] = {"text": text}
        # Google Chat refuses a field that it does not know.
        if jobs and urlsplit(self._url).hostname != "chat.googleapis.com":
            body["jobs"] = jobs
        headers = {"Content-Type": "application/json; charset=UTF-8", "User-Agent": "goodstream"}
        request = Request(self._url, json.dumps(body).encode(), headers)
        try:
            build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
        except HTTPError as answer:
            answer.close()
            raise _refusal(answer) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise WebhookError(type(cause).__name__) from None


class _NoRedirects(HTTPRedirectHandler):
    """Following one would turn the post into a GET, and a login page would pass for success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    is_plain = re.fullmatch(r"[!-~]+", url) is not None and parts.username is None
    return has_address and is_plain and parts.scheme in ("http", "https")


def _refusal(answer: HTTPError) -> WebhookError:
    """The answer's own words are left out, since they may quote the path."""
    may_pass = answer.code >= 500 or answer.code in (408, 429)
    cause = f"it answered {answer.code}" + ("" if may_pass else ", so check its URL")
    wait = answer.headers.get("Retry-After", "")
    return WebhookError(
        cause, min(float(wait), _MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0
    )
