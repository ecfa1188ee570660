"""Declares a program as a tool."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from heeler.actors.signature import Parameter, Signature
from heeler.actors.tool import BaseTool, CallOptions, Effect
from heeler.supervisors.processes.commands import PathLike, check_argv, check_strings, check_usage

# "{name}" is an argument. "{{name}}" is a literal "{name}", and a shell's "${name}" is left alone.
_SLOT = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}", re.ASCII)
_SCRIPT_FLAGS = {
    re.compile(r"(ba|da|z|k|a|fi)?sh|python[\d.]*"): re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command"),
    re.compile(r"perl|ruby|node"): re.compile(r"-[a-zA-Z]*[eE]|--eval|-p"),
}
"""By interpreter: the flags that make it run an argument as code."""


class Command(BaseTool):
    usual_concurrency = 64

    def __init__(
        self,
        name: str,
        argv: Sequence[PathLike],
        effect: Effect,
        cwd: PathLike | None,
        env: Mapping[str, str] | None,
        memory: int | None,
        cpu: float | None,
        options: CallOptions,
    ) -> None:
        super().__init__(name, effect, "local", options)
        check_argv(argv)
        check_usage(memory, cpu)
        self.memory = memory
        self.cpu = cpu
        self.template = [os.fspath(part) for part in argv]
        self.cwd = cwd
        self.env = dict(env or {})
        check_strings(f"Command {name!r}: env", self.env)
        self.description = self.description or f"Runs {os.path.basename(self.template[0])}."
        self._refuse_slots_in_scripts()
        slots = dict.fromkeys(slot for part in self.template for slot in _slots(part))
        self.signature = Signature([Parameter(slot, str) for slot in slots])
        self._finish_declaring()

    def check_arguments(self, json: str) -> dict[str, Any]:
        arguments = super().check_arguments(json)
        self.argv(arguments)
        return arguments

    def argv(self, arguments: Mapping[str, str]) -> list[str]:
        """Fill in the template. Raises ValueError for a value that would not stay a value."""
        for name, value in arguments.items():
            if "\0" in value:
                raise ValueError(f"`{name}` contains a NUL character")
        argv: list[str] = []
        for part in self.template:
            filled = _SLOT.sub(lambda slot: slot[1] or arguments[slot[2]], part)
            if filled.startswith("-") and not part.startswith("-") and "--" not in argv:
                raise ValueError(
                    f"`{_slots(part)[0]}` starts with '-', so it would be taken as a flag. "
                    "For a file, write './' before its name"
                )
            argv.append(filled)
        return argv

    def _refuse_slots_in_scripts(self) -> None:
        for script in _scripts(self.template):
            # A script that is one slot and nothing else is a shell tool, and plainly meant as one.
            if _slots(script) and not _SLOT.fullmatch(script):
                slot = _slots(script)[0]
                raise ValueError(
                    f"Command {self.name!r}: {{{slot}}} is inside a script, where the model's "
                    "text would run as code. Pass it after the script: "
                    f"""["sh", "-c", 'echo "$1"', "sh", "{{{slot}}}"]. For literal braces, """
                    f"write {{{{{slot}}}}}."
                )


def command(
    name: str,
    argv: Sequence[PathLike],
    *,
    effect: Effect,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    memory: int | None = None,
    cpu: float | None = None,
    **options: Unpack[CallOptions],
) -> Command:
    """Declare a program as a tool. Each "{name}" in `argv` is a string from the model.

    No shell is involved, and a value is never taken as a flag. `env` adds to a clean environment.
    The result is `exit_code`, `stdout` and `stderr`, but a `keyed` or `write` command that does not
    exit with 0 has failed. Those get their key as HEELER_KEY. `memory` (bytes) and `cpu`
    (seconds) limit its whole tree.
    """
    return Command(name, argv, effect, cwd, env, memory, cpu, options)


def _scripts(argv: Sequence[str]) -> Iterator[str]:
    """The arguments that a known interpreter, anywhere in `argv`, would run as code."""
    flags, expecting = None, False
    for before, part in zip(["", *argv], argv, strict=False):
        if (
            expecting
            and not part.startswith(("-", "+"))
            and not re.fullmatch(r"[-+]\w*[oO]", before)
        ):
            yield part
            flags, expecting = None, False
        expecting = expecting or bool(flags and flags.fullmatch(part))
        for interpreter, its_flags in _SCRIPT_FLAGS.items():
            if interpreter.fullmatch(os.path.basename(part)):
                flags = its_flags


def _slots(part: str) -> list[str]:
    return [slot[2] for slot in _SLOT.finditer(part) if slot[2]]
