"""Types a page's commands into a shell, and compares what they print with what the page shows.

Ids, times, the folder and the daemon's port differ from run to run. `...` stands for the rest of a
line. All else has to be the same.
"""

import re
import subprocess
import time
from contextlib import ExitStack

from tests.support.waiting import PATIENCE, until_blocking

SHOWN_ADDRESS = "127.0.0.1:8000"
SHOWN_FOLDER = "/home/you/payments"

_ID = re.compile(r"\b[0-9a-f]{24}\b")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+Z?")
_DURATION = re.compile(r"(?<!limit of )(?<!deadline )(?<![\w.])[\d.]+ ?m?s\b( \([\d:]+\))?")
# What a starved machine adds, and rightly so.
_STARVED = re.compile("blocked the event loop|is not confirmed dead")
# A reader takes longer to type this than a task takes to ask. A test does not.
_ASKED_UNTIL_TRUE = "heeler approvals"


class Terminal(ExitStack):
    def __init__(self, folder, env):
        super().__init__()
        self._folder = folder
        self._options = {"cwd": folder, "env": env, "stderr": subprocess.STDOUT, "text": True}
        self._shown_ids, self._real_ids = [], []
        self._address = None

    def follow(self, block):
        if block.file:
            (self._folder / block.file).write_text(block.text)
            return
        assert block.text.startswith("$ "), f"{block} is neither a named file nor a transcript"
        for command, shown in re.findall(
            r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text
        ):
            expected = _steady(shown, self._shown_ids)
            give_up = time.monotonic() + (PATIENCE if command == _ASKED_UNTIL_TRUE else 0)
            while (printed := self._answer(command, expected)) != expected:
                if time.monotonic() > give_up:
                    break
            assert printed == expected, f"{block}: {command}"

    def type(self, command):
        """Returns what it printed. `heeler serve` goes on, as in another terminal."""
        if command.startswith("heeler serve"):
            return self._serve(command)
        if SHOWN_ADDRESS in command:
            assert self._address, "the page has started no daemon"
            command = command.replace(SHOWN_ADDRESS, self._address)
        command = _ID.sub(lambda it: self._real_ids[self._shown_ids.index(it[0])], command)
        ran = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, **self._options)
        assert ran.returncode == 0, f"{command}\n{ran.stdout}"
        return ran.stdout

    def _answer(self, command, expected):
        printed = self.type(command).replace(str(self._folder), SHOWN_FOLDER)
        printed = printed.replace(self._address or SHOWN_ADDRESS, SHOWN_ADDRESS)
        lines = _steady(printed, self._real_ids)
        for number, (line, shown) in enumerate(zip(lines, expected, strict=False)):
            if shown.endswith("...") and line.startswith(shown.removesuffix("...")):
                lines[number] = shown
        return lines

    def _serve(self, command):
        log = self._folder / "daemon.log"
        with log.open("w") as file:
            argv = [*command.partition("#")[0].split(), "--port", "0"]
            daemon = self.enter_context(subprocess.Popen(argv, stdout=file, **self._options))
        self.callback(daemon.terminate)
        until_blocking(
            lambda: re.search("The token is in .*\n", log.read_text()) or daemon.poll() is not None,
            3 * PATIENCE,
        )
        printed = log.read_text()
        assert daemon.poll() is None, printed
        self._address = re.search(r"Listening on http://(\S+)", printed)[1]
        return printed


def _steady(text, ids):
    """Ids are numbered as they first appear, so the same id has to be in the same places."""
    ids += [it for it in dict.fromkeys(_ID.findall(text)) if it not in ids]
    text = _ID.sub(lambda it: f"<id {ids.index(it[0])}>", text)
    text = _DURATION.sub("<time>", _DATE.sub("<date>", text))
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in lines if line and not _STARVED.search(line)]
