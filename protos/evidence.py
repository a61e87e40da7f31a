"""Makes a line of an error's text fit to leave its process: short, plain and without secrets."""

import os
import re

from goodstream.protos.formatting import printable
from goodstream.protos.limits import MAX_EVIDENCE_CHARS

_BLANK = "[hidden]"
# Enough that a secret which begins in what is kept is seen whole.
_READ_CHARS = 10 * MAX_EVIDENCE_CHARS
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SECRET_WORD = (
    # Not a tokenizer's special tokens, or a parser's.
    r"(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!mask_)(?<!expected )token"
    r"|secret|passw(?:or)?d|passphrase|pwd|_pass|_auth|credentials?|signature|[a-z][-_]?key"
)
# A name that ends so, as `max_tokens` and `tokenizer` do not.
_SECRET_NAME = rf"(?:{_SECRET_WORD}|\bauth|authorization|cookie)"
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|PASSPHRASE|_PASS$|_PWD$|_KEY$|APIKEY|WEBHOOK", re.IGNORECASE
)
_LEAST_SECRET_CHARS = 6
_VALUE = r"""(?:b?"[^"]*"?|b?'[^']*'?|(?:(?:Bearer|Basic|Token) )?[^\s'"]+)"""

# The first group, if there is one, is kept.
_SECRETS = (
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----).*"),
    # A URL's user and password, its query, and the path of a webhook.
    re.compile(r"(://)(?:[^\s/:]*:\S*|[^\s/]*)(?=@)"),
    re.compile(r"""(/[^\s?'"/]*\?)[^\s'"]+"""),
    re.compile(r"""(/(?:services|hooks|webhooks)/)(?=[\w/-]{20})[^\s'"]+"""),
    re.compile(rf"""({_SECRET_NAME}['"]?\s*[=:]\s*){_VALUE}""", re.IGNORECASE),
    # A flag and its value, also as a list of a command's words has them.
    re.compile(rf"""(--[\w-]{{0,40}}?{_SECRET_NAME}(?:', | +)){_VALUE}""", re.IGNORECASE),
    re.compile(rf"""(\bpassword (?:is |was )?(?=['"])){_VALUE}""", re.IGNORECASE),
    re.compile(r"(\b(?:[Bb]earer|Basic) )[\w.~+/=-]{8,}"),
    # Tokens that say whose they are.
    re.compile(
        r"()\b(?:hf_[A-Za-z0-9]{16}|gh[pousr]_\w{16}|github_pat_|glpat-|sk-[\w-]{16}|xox[a-z]-"
        r"|A[KS]IA[A-Z0-9]{12}|AIza|ya29\.|eyJ[\w-]{8})[\w./+=-]*"
    ),
    # The shape of an AWS secret key: 40 characters of base64, with more capitals than a path has.
    re.compile(r"()(?<![\w/.+-])(?=(?:[a-z0-9/+]*[A-Z]){10})[A-Za-z0-9/+]{40}(?![\w/.+-])"),
    # Any other long run of letters and digits.
    re.compile(r"()\b(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{32,}"),
)


def as_evidence(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _LEAST_SECRET_CHARS and _SECRET_VARIABLE.search(name):
            text = text.replace(value, _BLANK)
    text = " ".join(_COLOUR.sub("", text[:_READ_CHARS]).split())
    for secret in _SECRETS:
        text = secret.sub(rf"\1{_BLANK}", text)
    text = printable(text)
    return text if len(text) <= MAX_EVIDENCE_CHARS else f"{text[: MAX_EVIDENCE_CHARS - 3]}..."
