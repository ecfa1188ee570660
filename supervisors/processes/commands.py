"""Describes a program to launch."""

import os
from collections.abc import Mapping, Sequence

from heeler.supervisors.options import check_count, check_seconds
from heeler.supervisors.processes.orders import Launch
from heeler.supervisors.timing import GRACE

_LEAST_MEMORY = 2**20
_MAX_STDIN = 64 * 2**20

PathLike = str | os.PathLike[str]

# What programs need to run, and where nobody keeps a secret.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")


def check_argv(argv: Sequence[PathLike]) -> None:
    if isinstance(argv, (str, bytes)):
        raise TypeError(
            f"argv must be a list such as ['ls', '-l'], since no shell splits it; got {argv!r}."
        )
    if not argv or not all(isinstance(part, (str, os.PathLike)) for part in argv):
        raise TypeError(f"argv must be a non-empty list of strings; got {argv!r}.")


def check_strings(option: str, given: Mapping[str, str]) -> None:
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise TypeError(f"{option} must map strings to strings.")


def check_usage(memory: int | None, cpu: float | None) -> None:
    check_count("memory, in bytes,", memory, least=_LEAST_MEMORY, optional=True)
    check_seconds("cpu", cpu, optional=True)


def describe_program(
    argv: Sequence[PathLike],
    *,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str | bytes | None = None,
    timeout: float | None = None,
    grace: float = GRACE,
    memory: int | None = None,
    cpu: float | None = None,
) -> Launch:
    """`env` adds to a clean environment: the host's API keys are not passed on."""
    check_argv(argv)
    if not isinstance(stdin, (str, bytes, type(None))):
        raise TypeError(f"input must be text or bytes; got a {type(stdin).__name__}.")
    data = stdin.encode() if isinstance(stdin, str) else stdin
    check_count("The input's size", len(data or b""), least=0, most=_MAX_STDIN)
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables.update(env or {})
    return Launch(
        argv=tuple(map(os.fsencode, argv)),
        cwd=os.fsencode(os.path.abspath(cwd or ".")),
        env={os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
        stdin=data,
        timeout=timeout,
        grace=grace,
        memory=memory,
        cpu=cpu,
    )
