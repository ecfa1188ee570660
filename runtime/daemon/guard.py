"""Decides who may ask: one who has the token, and is no web page of another origin."""

import hmac
import os
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.types import Scope

from heeler.desk.tokens import VARIABLE, check_token

CHALLENGE = {"www-authenticate": "Bearer"}


class Guard:
    def __init__(self, token: str | None, host_authenticates: bool) -> None:
        if host_authenticates and token is not None:
            raise TypeError("Give token= or host_authenticates=True, not both.")
        if not host_authenticates and (token := token or os.environ.get(VARIABLE)) is None:
            raise TypeError(
                "The API needs a bearer token: give token=, or set HEELER_TOKEN. If your own app "
                "checks every request first, say host_authenticates=True."
            )
        self._token = None if token is None else check_token(token).encode()

    def knows(self, scope: Scope) -> bool:
        if self._token is None:
            return True
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token)

    def check(self, scope: Scope) -> None:
        if _is_from_another_origin(dict(scope["headers"])):
            raise HTTPException(403, "Web pages of other origins may not use this API.")
        if not self.knows(scope):
            raise HTTPException(401, "Send the token, as `Authorization: Bearer ...`.", CHALLENGE)


def _is_from_another_origin(headers: Mapping[bytes, bytes]) -> bool:
    """A page cannot forge these headers. The first also holds behind a proxy that alters Host."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
