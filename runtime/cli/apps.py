"""Finds the app and the agent that a command line names."""

import importlib
import os
import sys

from heeler.actors.agent import Agent
from heeler.runtime import Runtime
from heeler.supervisors.options import nearest


class UsageError(Exception):
    """The command cannot be carried out as given."""


def load_app(app: str) -> Runtime:
    """`app` is "module:attribute": an agent, a list of agents, or a runtime not yet entered."""
    module_name, _, attribute = app.rpartition(":")
    if not module_name or not attribute:
        raise UsageError(f"APP must be module:attribute, as in shop:agent; got {app!r}.")
    folder = os.getcwd()
    if module_name.endswith(".py") or os.sep in module_name:
        folder, module_name = os.path.split(os.path.abspath(module_name.removesuffix(".py")))
    sys.path.insert(0, folder)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the app's own import failed, and its traceback shows where
        raise UsageError(f"There is no module {module_name!r} in {folder} or installed.") from None

    if not hasattr(module, attribute):
        hint = nearest(attribute, [n for n, it in vars(module).items() if isinstance(it, Agent)])
        raise UsageError(f"Module {module_name!r} has no attribute {attribute!r}.{hint}")
    found = getattr(module, attribute)
    if isinstance(found, Runtime):
        return found
    agents = found if isinstance(found, (list, tuple)) else [found]
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise UsageError(
            f"{app} must be an Agent, a list or a Runtime; got a {type(found).__name__}."
        )
    return Runtime(agents)


def choose_agent(app: Runtime, name: str | None) -> Agent:
    matching = [agent for agent in app.agents.values() if name in (None, agent.name)]
    if len(matching) != 1:
        raise UsageError(f"Choose one of the app's agents with --agent: {', '.join(app.agents)}.")
    return matching[0]
