"""Where a model is served, and how to get in."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from heeler.supervisors.options import check_seconds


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
        # A placeholder such as "x" is no secret, and hiding it would garble every message.
        words = [word for value in headers.values() for word in value.split()]
        self._secrets = [word for word in (*words, parts.password or "") if len(word) >= 8]

    def redact(self, text: str) -> str:
        """Servers echo a key that they refuse, and errors go into the journal."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text
