"""Turns a file into a runtime, and keeps that runtime's limits in step with the file."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, Unpack
from weakref import WeakKeyDictionary

from heeler.briefing import check_secrets
from heeler.config.builder import Builder
from heeler.config.document import Document, PathLike, leaves, read_text
from heeler.config.entries import check_entries, import_paths
from heeler.config.errors import Key, Mistake, at, dotted
from heeler.config.limits import check_names, is_limit, limits_in, put_in_force
from heeler.config.schema import FILE, LIMITS_FILE, ServeSettings
from heeler.config.shapes import Table, check_present
from heeler.runtime import Runtime, RuntimeOptions
from heeler.views import Reloaded


@dataclass
class _InForce:
    overridden: set[str]
    limits: Table


class Config:
    """A file whose keys have been checked and whose code has been imported. Use `Config.load`."""

    def __init__(self, document: Document) -> None:
        document.check_each(check_entries)
        self._document = document
        self._builder = builder = Builder(document)
        self._runtimes: WeakKeyDictionary[Runtime, _InForce] = WeakKeyDictionary()
        file, fill = document.file, document.variables.fill
        with document.reporting():
            fill(file.get("secrets"))  # first, so that they are hidden in any error below
            self.store = document.store()
            self.serve = ServeSettings(**fill(file.get("serve", {})))
            offered = [name for name, it in file["agents"].items() if not it.get("internal")]
            self._agents = [builder.get("agents", name) for name in offered]
            self._options: Any = {
                key: fill(file[key]) for key in ("lease", "retain", "slots") if key in file
            }
            for key in ("deps", "task_deps"):
                if key in file:
                    self._options[key] = builder.find(fill(file[key]), (key,))
            self._limits = self._limits_of(document)
            with at():
                self._trial = self._declare({})
        document.check_each(self._check_names)
        with document.reporting():
            put_in_force(self._trial, self._limits, self._unused(document))
            with at("retain"):
                self._trial.replace(retain=self._options.get("retain"))

    @classmethod
    def load(cls, path: PathLike, env: str | None = None) -> Self:
        """`env` names an overlay; $HEELER_ENV by default. Raises `ConfigError`."""
        return cls(Document.read(path, env, FILE))

    def runtime(
        self, *, usual_max_tasks: int | None = None, **overrides: Unpack[RuntimeOptions]
    ) -> Runtime:
        """One that is not yet entered. `secrets` add to the file's; other options replace them.

        `usual_max_tasks` holds for as long as the file has no `max_tasks`.
        """
        usual = RuntimeOptions(max_tasks=usual_max_tasks) if usual_max_tasks else RuntimeOptions()
        runtime, in_force = self._declare(usual | overrides), _InForce(set(overrides), {})
        with self._document.reporting():
            self._apply(runtime, in_force, self._document, self._limits)
        runtime = runtime.replace(retain=overrides.get("retain", self._options.get("retain")))
        runtime._tuning = replace(runtime._tuning, source=f"{self._document.path}: limits.tools")
        self._runtimes[runtime] = in_force
        return runtime

    def reload(self, runtime: Runtime) -> Reloaded:
        """Read the file again, and apply its limits. A bad one raises, and changes nothing."""
        loaded = self._document
        now = Document(loaded.path, loaded.env, FILE)
        now.check_each(check_entries)
        in_force = self._runtimes.setdefault(runtime, _InForce(set(), self._limits))
        before = in_force.limits
        with now.reporting():
            for name in loaded.file["agents"].keys() - now.file["agents"].keys():
                message = "This agent is gone from the file. If that is meant, restart."
                raise Mistake(("agents", name), message)
            check_names(now.file, runtime)
            limits = self._limits_of(now)
            # A tool whose table is gone runs on until a restart, so it keeps its limits.
            limits["tools"] = before["tools"] | limits["tools"]
            texts = self._builder.texts.items()
            edited = [
                key for key, (path, text) in texts if path.exists() and read_text(path, key) != text
            ]
            self._apply(runtime, in_force, now, limits)
        others = [key for key in _differences(loaded.file, now.file) if not is_limit(key)]
        return Reloaded(
            changed=sorted(map(dotted, _differences(before, in_force.limits))),
            needs_restart=sorted(set(map(dotted, others + edited))),
        )

    def _declare(self, overrides: RuntimeOptions) -> Runtime:
        secrets = [*self._document.variables.secrets, *check_secrets(overrides.get("secrets", ()))]
        options: Any = {"store": self.store, **self._options, **overrides, "secrets": secrets}
        return Runtime(self._agents, **options | {"retain": None})  # that depends on the limits

    def _apply(
        self, runtime: Runtime, in_force: _InForce, document: Document, limits: Table
    ) -> None:
        limits = {key: it for key, it in limits.items() if key not in in_force.overridden}
        put_in_force(runtime, limits, self._unused(document))
        in_force.limits = limits

    def _limits_of(self, document: Document) -> Table:
        limits = limits_in(document.file)
        for section in ("agents", "tools"):
            entries = limits[section].items()
            limits[section] = {name: it for name, it in entries if self._builder.has(section, name)}
        filled: Table = document.variables.fill(limits)
        return filled

    def _unused(self, document: Document) -> list[str]:
        declared = document.file.get("tools", ())
        return [name for name in declared if not self._builder.has("tools", name)]

    def _check_names(self, file: Table) -> None:
        # Code that only another overlay imports may bring agents and tools of its own.
        if file is self._document.file or import_paths(file) <= self._builder.imported:
            check_names(file, self._trial)


def apply_limits(runtime: Runtime, path: PathLike, env: str | None = None) -> None:
    """Give a runtime that is declared in code the limits of a file, in place of earlier changes."""
    document = Document.read(path, env, LIMITS_FILE)
    with document.reporting():
        check_present((), document.file, ["limits"])  # or an empty file would lift them all
    document.check_each(partial(check_names, runtime=runtime))
    with document.reporting():
        put_in_force(runtime, document.variables.fill(limits_in(document.file)))


def _differences(old: Table, new: Table) -> list[Key]:
    one, other = dict(leaves(old)), dict(leaves(new))
    return [key for key in one | other if one.get(key, ...) != other.get(key, ...)]
