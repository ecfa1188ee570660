"""The folders behind `ctx.tmp`: one for each attempt, named so that a later owner finds them."""

import os
from pathlib import Path
lazy import shutil
lazy import tempfile

from heeler.actors.task_state import TaskState


def new_scratch() -> str:
    """Nobody can guess the name, so whichever process needs the folder first can make it."""
    return os.urandom(12).hex()


def folder_of(state: TaskState, attempt: int) -> str:
    # Through hex, so that nothing read from a journal can name another path.
    name = bytes.fromhex(state.submitted.scratch).hex()
    return f"{tempfile.gettempdir()}/heeler-{name}-{attempt}"


def existing_folders(state: TaskState, *, last_attempt: int) -> list[str]:
    folders = (folder_of(state, attempt) for attempt in range(1, last_attempt + 1))
    return [folder for folder in folders if os.access(folder, os.F_OK, follow_symlinks=False)]


def remove_folders(folders: list[str]) -> None:
    for folder in folders:
        try:
            # Build tools leave folders that nobody may write to.
            for parent, inner, _ in os.walk(folder) if not os.path.islink(folder) else ():
                for path in (Path(parent, name) for name in inner):
                    if not path.is_symlink():
                        path.chmod(0o700)
        except OSError:
            pass
        shutil.rmtree(folder, ignore_errors=True)
