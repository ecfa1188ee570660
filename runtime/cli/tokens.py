"""The daemon's bearer token: the one in the environment, or one that is kept in a private file."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from heeler.cli.output import UsageError
from heeler.desk.tokens import VARIABLE, check_token

TOKEN_FILE = Path(".heeler/token")


def given_token() -> str | None:
    return check_token(os.environ[VARIABLE]) if VARIABLE in os.environ else None


def kept_token() -> str | None:
    try:
        return check_token(TOKEN_FILE.read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise UsageError(f"{TOKEN_FILE} is of no use. {error}") from None


def keep_new_token() -> str:
    """It lasts over restarts, as clients expect. Daemons that start together get the same."""
    try:
        TOKEN_FILE.parent.mkdir(mode=0o700, exist_ok=True)
        (TOKEN_FILE.parent / ".gitignore").write_text("*\n")
        with tempfile.NamedTemporaryFile("w", dir=TOKEN_FILE.parent) as draft:
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            with suppress(FileExistsError):
                os.link(draft.name, TOKEN_FILE)
    except OSError as error:
        raise UsageError(f"Set {VARIABLE}: {TOKEN_FILE} cannot be written. {error}") from None
    return check_token(kept_token())
