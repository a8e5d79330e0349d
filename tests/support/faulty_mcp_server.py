"""An MCP server of the revision 2025-11-25 that misbehaves on request, as no SDK would let it.

It notes each start and each message in the file that its first argument names.
"""

import json
import os
import signal
import subprocess
import sys
import time

LOG, *QUIRKS = sys.argv[1:]
TOOLS = ("ok", "die", "hang", "wait", "rubbish", "chatter", "flood", "malformed", "refuse", "grow")
TOOLS += ("desert", "endless", "work", "say")
ODD = [
    {"name": "union", "inputSchema": {"anyOf": [{"type": "object"}]}, "outputSchema": {"type": 1}},
    {"name": "loose", "inputSchema": {"properties": {"a": True}, "required": None}, "icons": 1},
    {"name": "bare", "description": None, "annotations": []},
    {"description": "It has no name."},
]


def note(*words):
    with open(LOG, "a") as log:
        print(*words, file=log)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools():
    with open(LOG) as log:
        has_grown = "call grow" in log.read()
    annotations = {"readOnlyHint": not has_grown}
    names = (*TOOLS, *["grown"] * has_grown)
    return [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": annotations}
        for name in names
    ] + ODD * ("odd" in QUIRKS)


def call(number, name, arguments, meta):
    print(f"working on {name}", os.environ.get("TOKEN", ""), file=sys.stderr, flush=True)
    if name == "die":
        sys.exit(3)
    if name == "desert":
        note("child", subprocess.Popen(["sleep", "600"]).pid)
        os._exit(1)
    while name == "endless":
        print("x" * 1_000_000, end="")
    for step in range(30 if name == "work" else 0):
        time.sleep(0.05)
        progress = {"progressToken": meta["progressToken"], "progress": step}
        send(method="notifications/progress", params=progress)
    if name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note("child", subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)
    if name in ("rubbish", "chatter", "flood"):
        print("Listening on stdio\n" * (5000 if name == "flood" else 1), end="", flush=True)
    if name == "grow":
        send(method="notifications/tools/list_changed")
    if name == "malformed":
        send(id=number, result={"content": 7})
    elif name == "say":
        send(id=number, result=arguments)
    elif name == "refuse":
        send(id=number, error={"code": -32602, "message": "bad arguments"})
    elif name not in ("rubbish", "flood", "wait"):
        send(id=number, result={"content": [{"type": "text", "text": json.dumps(arguments)}]})


note("start", os.getpid())
if "stillborn" in QUIRKS:
    sys.exit("no licence")
for line in sys.stdin:
    message = json.loads(line)
    method, number, params = message["method"], message.get("id"), message.get("params", {})
    note(method, params.get("name", ""))
    if "mute" in QUIRKS or number is None:
        continue
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "faulty", "version": "1"}}
        send(id=number, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":
        page = {"tools": tools()[3:]} if params.get("cursor") else {"tools": tools()[:3]}
        send(id=number, result=page | ({} if params.get("cursor") else {"nextCursor": "more"}))
    elif method == "tools/call":
        call(number, params["name"], params.get("arguments"), params.get("_meta"))
    elif "fragile" in QUIRKS:
        sys.exit(f"unknown method {method}")
    else:
        send(id=number, error={"code": -32601, "message": "Method not found"})
