"""The files that `heeler init` writes."""

from pathlib import Path

from heeler.config.errors import ConfigError

_CONFIG = '''\
# One task:   heeler run heeler.toml "hello"
# A daemon:   heeler serve heeler.toml
# Paths and imports go by this file's folder. A duration is seconds, or text such as "1m30s".

# Every task is recorded here, and goes on from here after a crash.
store = ".heeler/journal.db"

[agents.assistant]
model = "script"  # change this to "real", and fill in [models.real] below
instructions = """
You keep a notebook for the user. Use your tools, and answer briefly.
"""
tools = ["now", "add_note"]

[agents.assistant.limits]
deadline = "2m"  # by then the task has ended, and all that it started has stopped
max_steps = 10

# This model needs no key, and plays the same turns whatever you ask. Its calls are real.
[models.script]
provider = "scripted"
turns = [
    { tool = "now" },
    { tool = "add_note", args = { text = "Tried Heeler." } },
    "Hello! I am a script: I asked for the time, and for a note in the notes folder.",
]

# [models.real]
# provider = "openai-chat"  # or "openai-responses" or "anthropic"
# name = "the-model-name"
# api_key = { env = "OPENAI_API_KEY" }  # kept out of the journal, the logs and the model's sight
# # base_url = "http://127.0.0.1:8080/v1"  # for another server

# A tool's effect decides whether a call may be repeated: "read", "keyed", "write" or "workspace".
[tools.now]
python = "starter_tools:now"
effect = "read"
timeout = "10s"  # then its process is killed

[tools.add_note]
python = "starter_tools:add_note"
effect = "keyed"  # a retry has the same ctx.key
undo = "starter_tools:remove_note"  # runs if the task fails or is cancelled

# A program or an HTTP endpoint needs no Python. Add its name to the agent's tools.
# [tools.search]
# command = ["grep", "-r", "--", "{pattern}", "notes"]
# effect = "read"
# description = "Search the notes."
#
# [tools.order]
# url = "https://shop.example/orders/{id}"
# effect = "read"
# description = "Look up an order."
# headers.Authorization = { env = "SHOP_TOKEN", prefix = "Bearer " }

# With HEELER_ENV=production, these are laid over the rest.
[env.production]
retain = "30d"
serve = { port = { env = "PORT", default = 8000 }, log_format = "json" }
'''

_TOOLS = '''\
"""The tools of heeler.toml. The model sees each one's docstring and parameters."""

from datetime import datetime
from pathlib import Path

from heeler import CallRecord, Context, Reject

NOTES = Path(__file__).with_name("notes")


def now() -> str:
    """The local date and time."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


def add_note(ctx: Context, text: str) -> str:
    """Add a note to the notebook.

    Args:
        text: What to remember.
    """
    if not text.strip():
        raise Reject("A note needs some text.")  # an answer for the model, so it is not retried
    NOTES.mkdir(exist_ok=True)
    # Named by the call's key, so that a second try writes the same note and not another.
    (NOTES / f"{ctx.key}.txt").write_text(text, encoding="utf-8")
    return "Noted."


def remove_note(ctx: Context, call: CallRecord) -> None:
    (NOTES / f"{call.key}.txt").unlink(missing_ok=True)
'''


def write_starter(folder: Path) -> list[Path]:
    """Write an app that runs with no key or network. If one of its files exists, write nothing."""
    files = {folder / "heeler.toml": _CONFIG, folder / "starter_tools.py": _TOOLS}
    for path in files:
        if path.exists() or path.is_symlink():
            raise ConfigError(f"{path} exists already, so nothing was written.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise ConfigError(
            f"{error.filename or folder} cannot be written: {error.strerror}."
        ) from None
    return list(files)
