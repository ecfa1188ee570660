"""What a bearer token may look like, for the server and the client."""

import re

VARIABLE = "HEELER_TOKEN"


def check_token(token: object) -> str:
    """Without the line end that a file gives it."""
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
        raise ValueError("The token must be printable ASCII with no spaces, and not be empty.")
    return token.strip()
