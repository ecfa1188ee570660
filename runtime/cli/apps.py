"""Finds the app that a command line names."""

import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from heeler.actors.agent import Agent
from heeler.actors.observers import Observer
from heeler.cli.output import UsageError, fail, failing_in_one_line
from heeler.cli.places import is_config, journal_named
from heeler.runtime import Runtime
from heeler.supervisors.options import nearest
lazy from heeler.config import Config


@dataclass(frozen=True)
class App:
    declared: Runtime
    store: str | None
    config: Config | None = None
    is_a_runtime: bool = False

    def runtime(
        self,
        usual_max_tasks: int | None = None,
        secrets: Sequence[str] = (),
        observers: Sequence[Observer] = (),
        **given: int | None,
    ) -> Runtime:
        """An observer is left out if the app has its own of that kind."""
        own = self.declared.observers
        options: Any = {name: it for name, it in given.items() if it is not None} | {
            "store": self.store or self.declared.store,
            "secrets": [*self.declared.secrets, *secrets],
            "observers": [*own, *(it for it in observers if type(it) not in map(type, own))],
        }
        if self.config is not None:
            return self.config.runtime(usual_max_tasks=usual_max_tasks, **options)
        if usual_max_tasks and not self.is_a_runtime:
            options.setdefault("max_tasks", usual_max_tasks)
        return self.declared.replace(**options)


def load_app(app: str, env: str | None, store: str | None) -> App:
    with failing_in_one_line():
        store = store or os.environ.get("HEELER_STORE")
        store = store and journal_named(store)
        if is_config(app):
            config = Config.load(app, env)
            return App(config.runtime(), store, config)
    try:
        if env is not None:
            raise UsageError("--env names an overlay of a TOML file, and APP is not one.")
        found = _import(app)
    except UsageError as error:
        fail(str(error))
    if isinstance(found, Runtime):
        return App(found, store, is_a_runtime=True)
    return App(Runtime(found), store)


def _import(app: str) -> Runtime | Sequence[Agent]:
    """`app` is "module:attribute": an agent, a list of agents, or a runtime not yet entered."""
    module_name, _, attribute = app.rpartition(":")
    if not module_name or not attribute:
        raise UsageError(f"APP must be a .toml file or module:attribute; got {app!r}.")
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
    return agents
