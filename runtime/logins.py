"""Finds the password in a URL, so that it can be hidden."""

import re
from base64 import b64encode
from urllib.parse import unquote

# Not urlsplit, which ends at a "?" or "#" that libpq takes as part of the password.
_LOGIN = re.compile(r"[\w+.-]+://([^:/]*:([^@/]+(?:@[^@/?#]*)*))@")
_IN_QUERY = re.compile(r"[?&](?:ssl)?password=([^&]+)")


def login_in(url: str) -> str | None:
    """Its "user:password", as written."""
    return found[1] if (found := _LOGIN.match(url)) else None


def passwords_in(url: str) -> list[str]:
    """In each form in which a server or a client might quote one."""
    written, basic = _IN_QUERY.findall(url), []
    if login := _LOGIN.match(url):
        written.append(login[2])
        basic.append(b64encode(unquote(login[1]).encode()).decode())
    return [*written, *map(unquote, written), *basic]
