"""Pieces of files."""

MODEL = """
[models.main]
provider = "scripted"
turns = ["Done."]
"""


def agent(*tools, calls=""):
    """An agent "shop" whose model makes `calls`, and then answers."""
    return f"""
[models.main]
provider = "scripted"
turns = [{calls}{"," if calls else ""} "Done."]

[agents.shop]
model = "main"
tools = {list(tools)}
"""


def command(name, extra=""):
    return f'[tools.{name}]\ncommand = ["true"]\neffect = "read"\n{extra}\n'
