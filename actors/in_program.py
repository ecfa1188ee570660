"""Runs a command as a tool."""

import asyncio

from heeler.actors.command import Command
from heeler.actors.in_worker import failure_of_death
from heeler.actors.tries import Try
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import Failure
from heeler.supervisors.address import Address
from heeler.supervisors.processes.commands import describe_program
from heeler.supervisors.processes.keeper import Connect
from heeler.supervisors.processes.process import ProcessEnded


async def run_command(tool: Command, keeper: Address, this: Try) -> Value | Failure:
    this.wait()
    link = await keeper.ask(Connect())
    this.begin()
    launch = describe_program(
        tool.argv(tool.signature.bind(this.invoke.arguments)),
        cwd=tool.cwd,
        env=tool.env,
        timeout=this.due - this.clock(),
        grace=this.invoke.grace,
    )
    # Each stream keeps its own head and tail, and both still fit in what the model is shown.
    process = await link.launch(launch, keep=tool.max_output // 5)
    this.scope.hold(process)
    this.output = process.stdout
    ended = await asyncio.shield(process.ended)
    if ended.cause != "exit" or ended.status is None or ended.status < 0:
        return failure_of_death(ProcessEnded(process), this)
    this.output = None
    stdout, stderr = process.stdout.text(), process.stderr.text()
    return encode_value({"exit_code": ended.status, "stdout": stdout, "stderr": stderr})
