"""Where a model is served, and how to get in."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from heeler.actors.secrets import SHORTEST, Secrets, names_a_secret, sent_with
from heeler.logins import passwords_in
from heeler.supervisors.options import check_seconds

_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{20}")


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
        self.secrets = _secrets_in(base_url, headers)
        self.redact = Secrets(self.secrets).hide
        """Servers echo a key that they refuse, and errors go into the journal."""


def _secrets_in(url: str, headers: Mapping[str, str]) -> tuple[str, ...]:
    words = [
        word
        for name, value in sent_with(url, headers)
        for word in value.split()
        if names_a_secret(name) or _RANDOM_RUN.search(word)
    ]
    return tuple(it for it in dict.fromkeys(words + passwords_in(url)) if len(it) >= SHORTEST)
