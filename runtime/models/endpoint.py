"""Where a model is served, and how to get in."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from heeler.supervisors.options import check_seconds

_SECRET_NAME = re.compile("auth|key|token|secret|passw|cookie|credential|sig", re.IGNORECASE)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{20}")
_SHORTEST_SECRET = 8
"""A placeholder such as "x" is no secret, and hiding it would garble every message."""


class Endpoint:
    def __init__(
        self,
        base_url: str,
        path: str,
        *,
        headers: Mapping[str, str],
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"base_url must look like http://127.0.0.1:8080/v1; got {base_url!r}.")
        for name, value in headers.items():
            if not (name + value).isprintable():
                raise ValueError(f"The {name!r} header contains a line break or control character.")
        check_seconds("connect_timeout", connect_timeout)
        check_seconds("read_timeout", read_timeout)
        self.url = parts._replace(path=parts.path.rstrip("/") + path).geturl()
        self.scheme = parts.scheme
        self.host = parts.netloc.rpartition("@")[2]
        self.headers = headers
        self.connect_timeout = connect_timeout
        self.read_timeout = read_timeout
        self.secrets = _secrets_in(parts, headers)

    def redact(self, text: str) -> str:
        """Servers echo a key that they refuse, and errors go into the journal."""
        for secret in self.secrets:
            text = text.replace(secret, "[key]")
        return text


def _secrets_in(url: SplitResult, headers: Mapping[str, str]) -> tuple[str, ...]:
    """Longest first, since one may hold another."""
    words = [
        word
        for name, value in (*headers.items(), *parse_qsl(url.query))
        for word in value.split()
        if _SECRET_NAME.search(name) or _RANDOM_RUN.search(word)
    ]
    if url.password:
        words += [url.password, unquote(url.password)]
    secrets = [word for word in dict.fromkeys(words) if len(word) >= _SHORTEST_SECRET]
    return tuple(sorted(secrets, key=len, reverse=True))
