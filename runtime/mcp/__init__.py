"""The tools of MCP servers, on the official SDK.

`server` and `settings` declare a server, and load without the SDK. The rest loads when a runtime
connects: an actor (`connection`) keeps a session open over a wire (`stdio` or `http`), and `tools`
reach it through a `link` that outlives its restarts.
"""
