"""A module for each column, which runs a `Job` with that side's best options.

`runner(job)` is an async context manager. It gives a function that runs the task and says how it
ended. `GIVES_UP` has the exceptions with which the side ends a task; any other is an error here.
"""

from typing import NamedTuple


class Side(NamedTuple):
    title: str
    module: str
    packages: tuple[str, ...]


SIDES = {
    "heeler": Side("Heeler", f"{__name__}.on_heeler", ("heeler",)),
    "langgraph": Side("LangGraph", f"{__name__}.on_langgraph", ("langgraph", "langchain")),
    "pydantic-ai": Side("Pydantic AI", f"{__name__}.on_pydantic_ai", ("pydantic-ai-slim", "dbos")),
    "openai-agents": Side(
        "OpenAI Agents",
        f"{__name__}.on_openai_agents",
        ("openai-agents", "dbos-openai-agents", "dbos"),
    ),
    "dbos": Side("DBOS", f"{__name__}.on_dbos", ("dbos",)),
}
