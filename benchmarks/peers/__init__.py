"""The usual task on each peer, in the fastest form that was found for it.

Each module has `runner(path, script)`, which gives a function that runs one task and returns its
answer and results, and `STORED`, a query that counts the finished tasks in the file at `path`.
Without a path nothing is stored. With one, SQLite is in WAL mode with synchronous=FULL.
"""

import importlib

_MODULES = {
    "LangGraph": "langgraph",
    "LangChain": "langchain",
    "Pydantic AI": "pydantic_ai",
    "OpenAI Agents": "openai_agents",
    "DBOS": "dbos",
}
DURABLE = tuple(_MODULES)
IN_MEMORY = tuple(name for name in _MODULES if name != "DBOS")


def load(name):
    return importlib.import_module(f"{__name__}.{_MODULES[name]}")
