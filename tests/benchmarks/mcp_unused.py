"""What four real MCP servers cost a turn that uses none of them.

PATH="$(.ci/peers):$PATH" python -m tests.benchmarks.mcp_unused
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.measure import interleaved, report
from tests.support.cli import KODIK
from tests.support.helpers import git
from tests.support.mcp_servers import configure, real_servers
from tests.support.model_server import ModelServer

MAX_BYTES = 1500


def noting_starts(entry, log):
    words = ["-c", 'echo >>"$0"; exec "$@"', str(log), entry["command"], *entry.get("args", ())]
    return {"command": "sh", "args": words}


def measure(scratch, server):
    env = server.env() | {"PATH": os.environ["PATH"], "HOME": str(scratch)}

    def kodik(project, *arguments, **variables):
        options = {"cwd": scratch / project, "env": env | variables, "stdin": subprocess.DEVNULL}
        return subprocess.run([KODIK, *arguments], capture_output=True, check=True, **options)

    for project in ("with", "none"):
        git(scratch, "init", project)
    starts = scratch / "starts"
    entries = {name: noting_starts(entry, starts) for name, entry in real_servers(scratch).items()}
    configure(scratch / "with/.mcp.json", **entries)
    kodik("with", "config", "trust")
    tools = kodik("with", "mcp", "tools").stdout.splitlines()
    starts.unlink()
    server.respond = lambda request: "Hi."
    imports = kodik("with", "ask", "hi", PYTHONPROFILEIMPORTTIME="1").stderr.decode()
    has_sdk = "mcp" in (line.rpartition("|")[2].strip() for line in imports.splitlines())
    kodik("none", "ask", "hi")
    growth = server.requests[0].size - server.requests[1].size
    times = interleaved({name: partial(kodik, name, "ask", "hi") for name in ("with", "none")}, 41)
    print(f"{len(tools)} tools. A server started: {starts.exists()}. SDK imported: {has_sdk}.")
    print(f"The request grows by {growth} bytes (under {MAX_BYTES}).")
    is_quick = report("A turn with four servers / with none", *times.values(), 1.1)
    return is_quick and growth < MAX_BYTES and not has_sdk and not starts.exists()


def main():
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        return 0 if measure(Path(folder).resolve(), server) else 1


if __name__ == "__main__":
    sys.exit(main())
