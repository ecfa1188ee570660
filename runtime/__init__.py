"""Heeler runs LLM agent tasks under supervisor trees. When it says that work has stopped, it has.

Names load on first use, since the keeper and every worker process import this package too.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heeler.actors.agent import Agent as Agent
    from heeler.actors.breaker import Breaker as Breaker
    from heeler.actors.command import command as command
    from heeler.actors.context import Context as Context
    from heeler.actors.errors import JournalError as JournalError
    from heeler.actors.errors import KeyConflict as KeyConflict
    from heeler.actors.errors import Reject as Reject
    from heeler.actors.errors import Restart as Restart
    from heeler.actors.errors import Retry as Retry
    from heeler.actors.errors import Suspended as Suspended
    from heeler.actors.errors import UnknownTask as UnknownTask
    from heeler.actors.errors import WorkerError as WorkerError
    from heeler.actors.events import Event as Event
    from heeler.actors.function_tool import Tool as Tool
    from heeler.actors.function_tool import tool as tool
    from heeler.actors.limits import Limits as Limits
    from heeler.actors.permissions import Caller as Caller
    from heeler.actors.records import CallError as CallError
    from heeler.actors.records import CallRecord as CallRecord
    from heeler.actors.records import Residue as Residue
    from heeler.actors.records import Result as Result
    from heeler.actors.records import Stop as Stop
    from heeler.actors.records import TaskError as TaskError
    from heeler.actors.tool import Pool as Pool
    from heeler.mcp.server import MCPServer as MCPServer
    from heeler.runtime import Runtime as Runtime
    from heeler.supervisors.actor import Actor as Actor
    from heeler.supervisors.address import Address as Address
    from heeler.supervisors.address import Exit as Exit
    from heeler.supervisors.child import Child as Child
    from heeler.supervisors.child import ChildInfo as ChildInfo
    from heeler.supervisors.dynamic import DynamicSupervisor as DynamicSupervisor
    from heeler.supervisors.errors import ActorDeadError as ActorDeadError
    from heeler.supervisors.errors import ActorKilled as ActorKilled
    from heeler.supervisors.errors import DeadlineExceeded as DeadlineExceeded
    from heeler.supervisors.errors import GaveUp as GaveUp
    from heeler.supervisors.errors import MailboxFull as MailboxFull
    from heeler.supervisors.errors import Overloaded as Overloaded
    from heeler.supervisors.errors import StartFailed as StartFailed
    from heeler.supervisors.mailbox import DeadLetter as DeadLetter
    from heeler.supervisors.processes.program import Program as Program
    from heeler.supervisors.scope import ScopeClosed as ScopeClosed
    from heeler.supervisors.scope import detached as detached
    from heeler.supervisors.static import Supervisor as Supervisor
    from heeler.sync import SyncRuntime as SyncRuntime
    from heeler.sync import SyncTask as SyncTask
    from heeler.task import Task as Task
    from heeler.web_tool import http_tool as http_tool
else:
    from heeler.lazy import offer as _offer

    _NAMES = {
        "actors.agent": "Agent",
        "actors.breaker": "Breaker",
        "actors.command": "command",
        "actors.context": "Context",
        "actors.errors": "JournalError KeyConflict Reject Restart Retry Suspended "
        "UnknownTask WorkerError",
        "actors.events": "Event",
        "actors.function_tool": "Tool tool",
        "actors.limits": "Limits",
        "actors.permissions": "Caller",
        "actors.records": "CallError CallRecord Residue Result Stop TaskError",
        "actors.tool": "Pool",
        "mcp.server": "MCPServer",
        "runtime": "Runtime",
        "supervisors.actor": "Actor",
        "supervisors.address": "Address Exit",
        "supervisors.child": "Child ChildInfo",
        "supervisors.dynamic": "DynamicSupervisor",
        "supervisors.errors": "ActorDeadError ActorKilled DeadlineExceeded GaveUp MailboxFull "
        "Overloaded StartFailed",
        "supervisors.mailbox": "DeadLetter",
        "supervisors.processes.program": "Program",
        "supervisors.scope": "ScopeClosed detached",
        "supervisors.static": "Supervisor",
        "sync": "SyncRuntime SyncTask",
        "task": "Task",
        "web_tool": "http_tool",
    }
    _offer(globals(), _NAMES)
