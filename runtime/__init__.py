"""Heeler runs LLM agent tasks under supervisor trees. When it says that work has stopped, it has.

Names load on first use, since the keeper and every worker process import this package too.
"""

lazy from heeler.actors.agent import Agent
lazy from heeler.actors.breaker import Breaker
lazy from heeler.actors.command import command
lazy from heeler.actors.context import Context
lazy from heeler.actors.errors import (
    JournalError,
    KeyConflict,
    Reject,
    Restart,
    Retry,
    Suspended,
    UnknownTask,
    WorkerError,
)
lazy from heeler.actors.events import Event
lazy from heeler.actors.function_tool import Tool, tool
lazy from heeler.actors.limits import Limits
lazy from heeler.actors.permissions import Caller
lazy from heeler.actors.records import CallError, CallRecord, Residue, Result, Stop, TaskError
lazy from heeler.actors.tool import Pool
lazy from heeler.mcp.server import MCPServer
lazy from heeler.runtime import Runtime
lazy from heeler.supervisors.actor import Actor
lazy from heeler.supervisors.address import Address, Exit
lazy from heeler.supervisors.child import Child, ChildInfo
lazy from heeler.supervisors.dynamic import DynamicSupervisor
lazy from heeler.supervisors.errors import (
    ActorDeadError,
    ActorKilled,
    DeadlineExceeded,
    GaveUp,
    MailboxFull,
    Overloaded,
    StartFailed,
)
lazy from heeler.supervisors.mailbox import DeadLetter
lazy from heeler.supervisors.processes.program import Program
lazy from heeler.supervisors.scope import ScopeClosed, detached
lazy from heeler.supervisors.static import Supervisor
lazy from heeler.sync import SyncRuntime, SyncTask
lazy from heeler.task import Task
lazy from heeler.web_tool import http_tool

__all__ = [
    "Actor",
    "ActorDeadError",
    "ActorKilled",
    "Address",
    "Agent",
    "Breaker",
    "CallError",
    "CallRecord",
    "Caller",
    "Child",
    "ChildInfo",
    "Context",
    "DeadLetter",
    "DeadlineExceeded",
    "DynamicSupervisor",
    "Event",
    "Exit",
    "GaveUp",
    "JournalError",
    "KeyConflict",
    "Limits",
    "MCPServer",
    "MailboxFull",
    "Overloaded",
    "Pool",
    "Program",
    "Reject",
    "Residue",
    "Restart",
    "Result",
    "Retry",
    "Runtime",
    "ScopeClosed",
    "StartFailed",
    "Stop",
    "Supervisor",
    "Suspended",
    "SyncRuntime",
    "SyncTask",
    "Task",
    "TaskError",
    "Tool",
    "UnknownTask",
    "WorkerError",
    "command",
    "detached",
    "http_tool",
    "tool",
]
