"""An MCP server that misbehaves on request. It uses no SDK, so it starts at once.

Arguments: a folder for its notes, then any of `banner`, `confirms`, `fragile`, `old`, `id_last`,
`endless` and `mute`. It refuses to start while the folder has a file named `broken`.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

FOLDER, HABITS = Path(sys.argv[1]), sys.argv[2:]
LIFE = 30  # should a test leave it behind
OBJECT = {"type": "object"}
NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}}
TOOLS = [
    {"name": "add", "inputSchema": {**OBJECT, "properties": NUMBERS, "required": ["a"]}},
    {"name": "count", "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}},
    {"name": "request", "inputSchema": OBJECT, "annotations": {"idempotentHint": True}},
    {"name": "odd", "inputSchema": {**OBJECT, "properties": {"x": {"$ref": "#/nowhere"}}}},
    *(
        {"name": name, "inputSchema": OBJECT}
        for name in [
            *("reply", "flood", "hang", "hang_once", "block", "exit", "garble", "surroundings"),
            *("files.read", "files_read", "x" * 80),
        ]
    ),
]
printing = threading.Lock()
counted = []


def note(name, text):
    with (FOLDER / name).open("a") as file:
        print(text, file=file)


def send(request_id, **body):
    head = {"jsonrpc": "2.0", "id": request_id}
    with printing:
        print(json.dumps(body | head if "id_last" in HABITS else head | body), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(request_id, params):
    name, arguments = params["name"], params.get("arguments", {})
    note("calls", os.getpid())
    if name in ("hang", "block") or (name == "hang_once" and is_first_life()):
        return time.sleep(LIFE)
    if name == "exit":
        os._exit(3)
    if name == "garble":
        return send(request_id, result="no object")
    if name == "flood":
        print("e" * 2**20, file=sys.stderr, flush=True)
        result = text("x" * arguments["size"])
    elif name == "add":
        result = text(str(arguments["a"] + arguments.get("b", 1)))
    elif name == "count":
        counted.append(1)
        result = text(str(len(counted)))
    elif name == "reply":
        return send(request_id, **arguments)
    elif name == "surroundings":
        child = subprocess.Popen(["sleep", "10"], start_new_session=True)
        note("pids", child.pid)
        result = {"content": [], "structuredContent": {"env": {**os.environ}, "cwd": os.getcwd()}}
    else:
        result = {"content": [], "structuredContent": params}
    send(request_id, result=result)


def is_first_life():
    return len((FOLDER / "starts").read_text().split()) == 1


def handle(message):
    method, request_id = message["method"], message.get("id")
    params = message.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "puppet", "version": "1"}}
        send(request_id, result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        more = start + 4 < len(TOOLS) or "endless" in HABITS
        page = {"tools": TOOLS[start : start + 4]}
        send(request_id, result=page | ({"nextCursor": str(start + 4)} if more else {}))
    elif method == "tools/call" and params["name"] == "block":
        call(request_id, params)
    elif method == "tools/call":
        threading.Thread(target=call, args=(request_id, params), daemon=True).start()
    elif method == "notifications/cancelled":
        note("cancels", params["requestId"])
        if "confirms" in HABITS:
            send(params["requestId"], error={"code": 0, "message": "Request cancelled"})
        if "fragile" in HABITS:
            sys.stdin.readline()  # it swallows one more message
            os._exit(1)
    elif method == "ping":
        send(request_id, result={})
    elif "old" in HABITS and request_id is not None:
        os._exit(1)
    elif request_id is not None:
        send(request_id, error={"code": -32601, "message": "Method not found"})


signal.alarm(LIFE)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
note("starts", os.getpid())
note("pids", os.getpid())
if (FOLDER / "broken").exists():
    sys.exit(f"No database. The token was {os.environ.get('API_TOKEN')}.")
if "banner" in HABITS:
    print('Puppet 1.0 {ready}\n{"id": 1, "level": "info"}\n\nListening ...', end="", flush=True)
for line in sys.stdin:
    if "mute" not in HABITS:
        handle(json.loads(line))
