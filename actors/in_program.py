"""Runs a command as a tool."""

import msgspec

from heeler.actors.command import Command
from heeler.actors.text import clean
from heeler.actors.tries import Try
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import Failure
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.processes.commands import describe_program
from heeler.supervisors.processes.keeper import connect
from heeler.supervisors.processes.orders import Launch
from heeler.supervisors.processes.process import ProcessEnded

_NO_INPUT = "Commands run with no standard input and no terminal, so they cannot ask anything."


async def run_command(tool: Command, this: Try) -> Value | Failure:
    changes = tool.effect in ("keyed", "write")
    this.wait()
    try:
        keeper = await connect(this.keeper)
        await keeper.booted()  # which is not charged to the tool
        if not this.begin():
            return this.timeout()
        launch = describe_program(
            tool.argv(tool.signature.bind(this.invoke.arguments)),
            cwd=tool.cwd,
            env={**tool.env, "HEELER_KEY": this.invoke.key} if changes else tool.env,
            timeout=this.due - this.clock(),
            grace=this.invoke.grace,
            memory=tool.memory,
            cpu=tool.cpu,
        )
        # Each stream keeps its own head and tail, and both still fit in what the model is shown.
        process = await keeper.launch(without_secrets(this, launch), keep=this.tool.max_output // 5)
    except (OSError, Overloaded) as error:
        return Failure("start_failed", "process", str(error), fault=True, harmless=True)
    this.scope.hold(process)
    this.outputs = process.stdout, process.stderr
    ended = await process.wait()
    if ended.cause != "exit" or ended.status is None or ended.status < 0:
        return failure_of_death(ProcessEnded(process), this)
    if changes and ended.status:  # which says neither that it took effect, nor that it did not
        return Failure("tool_error", "process", f"{tool.name} exited with {ended.status}.")
    this.outputs = ()
    stderr = process.stderr.text()
    answer = {"exit_code": ended.status, "stdout": process.stdout.text(), "stderr": stderr}
    if "Bad file descriptor" in stderr or "/dev/tty" in stderr:
        answer["note"] = _NO_INPUT
    return encode_value(answer)


def without_secrets(this: Try, launch: Launch) -> Launch:
    """As when the host's whole environment is passed on."""
    if (secrets := this.invoke.facilities.secrets) is None:
        return launch
    env = {name: value for name, value in launch.env.items() if not secrets.found_in_line(value)}
    return msgspec.structs.replace(launch, env=env)


def failure_of_death(death: ProcessEnded, this: Try) -> Failure:
    cause, message = death.ended.cause, clean(death.what)
    if cause == "deadline":
        return this.timeout()
    if cause == "not_started":
        return Failure("start_failed", "process", message, harmless=True)
    if cause in ("memory", "cpu"):
        return Failure(f"{cause}_limit", "process", message)
    return Failure(
        "crashed", "keeper" if cause in ("keeper", "permit") else "process", message, fault=True
    )
