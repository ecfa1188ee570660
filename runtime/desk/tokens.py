"""What a bearer token and a key may look like, for the server and the client."""

import re

from heeler.desk.errors import Invalid

VARIABLE = "HEELER_TOKEN"
KEY = re.compile("^[!-~]([ -~]*[!-~])?$")


def check_token(token: object) -> str:
    """Without the line end that a file gives it."""
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
        raise ValueError("The token must be printable ASCII with no spaces, and not be empty.")
    return token.strip()


def check_key(key: str) -> str:
    if not KEY.fullmatch(key):
        raise Invalid("Over HTTP, an idempotency key is printable ASCII, and is not empty.")
    return key
