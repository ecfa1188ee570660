"""Makes text from users, models and tools safe to store and to send on."""

import re

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_ADDRESS = re.compile(
    r"\b[a-z][a-z0-9+]{1,20}://[^\s'\"<>]+"  # a URL, with any password in it
    r"|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d{1,5})?\b"
    r"|\[[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:.]{1,35}\](?::\d{1,5})?"
    r"|\b(?:localhost|[a-zA-Z][\w-]{0,62}(?:\.[\w-]{1,63}){1,9}(?<!\.py)):\d{2,5}\b"
    r"|\b(?:[\w-]{1,63}\.){1,9}(?:internal|local|corp|lan|svc)\b"
    r"|\b0x[0-9a-f]{8,16}\b"
)


def clean(text: str) -> str:
    """Replace NUL and lone surrogates, which JSON encoders and databases refuse."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def clip(text: str, limit: int) -> str:
    """Cut to `limit` characters, keeping head and tail and saying what was dropped."""
    if len(text) <= limit:
        return text
    gap = "\n[... {:,} of {:,} characters dropped ...]\n"
    kept = max(limit - len(gap.format(len(text), len(text))), 2)
    tail = kept // 2
    return text[: kept - tail] + gap.format(len(text) - kept, len(text)) + text[-tail:]


def without_addresses(text: str) -> str:
    """Hide the hosts and memory addresses that errors mention: a model may repeat them."""
    return _ADDRESS.sub("[address]", text)


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
