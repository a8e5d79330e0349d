"""How many bugs one real model fixes in kodik and in other agents, with the same budget.

    python -m tests.benchmarks.solve_rate TASKS --url URL [--peers PEERS] [--held-out]

`solve_tasks` makes TASKS. URL serves Chat Completions, with $KODIK_API_KEY if it needs a key.
PEERS is as for `turn`, with mini-swe-agent installed in its `python` environment. Each contender
has a network with only loopback, and reaches the model through a relay that counts its requests.
The original tests judge.
Results are added to TASKS/results.jsonl, and a run skips those that are there.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx

from kodik_cli.proof.sides import has_test_name
from tests.support.cli import KODIK
from tests.support.helpers import git, write_files

URL = "http://127.0.0.1:8765/v1"
CONTENDERS = ("kodik", "loop", "pi", "mini", "mini-text")


class Relay(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(200, json.dumps({"data": [{"id": self.server.options.model}]}).encode())

    def do_POST(self):
        options, spent = self.server.options, self.server.spent
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if spent["requests"] >= options.requests or "messages" not in body:
            return self.answer(400, b'{"error": {"message": "The budget is spent."}}')
        spent["requests"] += 1
        body.pop("max_completion_tokens", None)
        body = {"temperature": 0.3} | body | {"max_tokens": options.reply_tokens}
        key = {"Authorization": f"Bearer {os.environ.get('KODIK_API_KEY', 'none')}"}
        self.server.unanswered += 1
        reply = httpx.post(f"{options.url}/chat/completions", json=body, headers=key, timeout=None)
        self.server.unanswered -= reply.status_code in (200, 400)
        spent["tokens"] += sum(map(int, re.findall(r'"total_tokens": ?(\d+)', reply.text)[-1:]))
        return self.answer(reply.status_code, reply.content, reply.headers["Content-Type"])

    def answer(self, status, content, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(content)


def plain_loop(check, model):
    """Show the one source file and the failure, take the corrected code, and try again."""
    [source] = [path for path in Path().glob("*.py") if not has_test_name(path.name)]
    original, temperature = source.read_text(), 0.3
    failure = subprocess.run(check, shell=True, capture_output=True, text=True).stdout[-1000:]
    text = (
        f"{source} has a bug:\n```python\n{original}```\nIts tests print:\n{failure}\n"
        "Give the whole corrected code in one block."
    )
    while subprocess.run(check, shell=True).returncode:
        body = {"model": model, "messages": [{"role": "user", "content": text}]}
        reply = httpx.post(
            f"{URL}/chat/completions", json=body | {"temperature": temperature}, timeout=None
        )
        if reply.is_error:
            return
        answer, temperature = reply.json()["choices"][0]["message"]["content"], 0.8
        source.write_text(next(iter(re.findall(r"(?s)```\w*\n(.*?)```", answer)), original))


def command_of(contender, task, options):
    message, peers = f"{task['message']} `{task['check']}` must pass.", options.peers
    mini = [peers / "python/bin/mini", "-y", "--exit-immediately", "-l", "0", "-t", message]
    mini += ["-m", f"openai/{options.model}"]
    loop = (
        f"from {__spec__.name} import plain_loop as run; run({task['check']!r}, {options.model!r})"
    )
    return {
        "kodik": [
            *(KODIK, "ask", "--check", task["check"], "--allow-read", sys.prefix),
            *("--max-steps", options.requests, task["message"]),
        ],
        "loop": [sys.executable, "-c", f"import sys; sys.path[0] = {os.getcwd()!r}; {loop}"],
        "pi": [peers / "node_modules/.bin/pi", "-p", message],
        "mini": mini,
        "mini-text": [*mini, "-c", "mini_textbased.yaml", "--model-class", "litellm_textbased"],
    }[contender]


def environment(home, model):
    provider = {"baseUrl": URL, "api": "openai-completions", "apiKey": "none"}
    files = {
        "models.json": {"providers": {"relay": provider | {"models": [{"id": model}]}}},
        "settings.json": {"defaultProvider": "relay", "defaultModel": model},
    }
    write_files(home / ".pi/agent", {name: json.dumps(each) for name, each in files.items()})
    return {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "KODIK_BASE_URL": URL,
        "KODIK_MODEL": model,
        "KODIK_STALL_TIMEOUT": "3600",
        "PI_OFFLINE": "1",
        "PI_SKIP_VERSION_CHECK": "1",
        "PI_TELEMETRY": "0",
        "OPENAI_API_BASE": URL,
        "OPENAI_API_KEY": "none",
        "MSWEA_CONFIGURED": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }


def attempt(folder, task, contender, options, scratch):
    project = shutil.copytree(folder / "project", scratch / "project", symlinks=True)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(project, *arguments)
    variables, socket = environment(scratch / "home", options.model), scratch / "relay"
    bridge = f"socat TCP-LISTEN:8765,bind=127.0.0.1,fork UNIX:{socket}"
    script = f'ip link set lo up; {bridge} & sleep 0.2; "$@"'
    isolated = ["unshare", "-Urn" if os.geteuid() else "-n", "-pf", "--mount-proc", "sh", "-c"]
    with socketserver.ThreadingUnixStreamServer(str(socket), Relay) as relay:
        relay.options, relay.spent, relay.unanswered = options, Counter(requests=0, tokens=0), 0
        threading.Thread(target=relay.serve_forever).start()
        with (folder / f"{contender}.log").open("w") as log:
            command = [*isolated, script, "sh", *map(str, command_of(contender, task, options))]
            how = {"cwd": project, "env": variables, "stdin": subprocess.DEVNULL, "stderr": log}
            subprocess.run(command, stdout=log, **how)
            relay.shutdown()
            if relay.unanswered:
                sys.exit(f"The endpoint failed {contender}, or kept it waiting too long.")
            for path in (folder / "project").rglob("*"):
                if path.is_file() and has_test_name(path.name):
                    shutil.copy(path, project / path.relative_to(folder / "project"))
            judge = [*isolated, f"timeout 600 sh -c {shlex.quote(task['check'])}"]
            return {
                "solved": subprocess.run(judge, stdout=log, **how).returncode == 0
            } | relay.spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", default="model")
    parser.add_argument("--peers", type=lambda path: Path(path).resolve(), default=Path())
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--held-out", action="store_true", help="and not the tasks for tuning")
    parser.add_argument("--requests", type=int, default=6)
    parser.add_argument("--reply-tokens", type=int, default=350)
    parser.add_argument("--jobs", type=int, default=1, help="how many tasks run at once")
    options = parser.parse_args()
    (file := options.tasks / "results.jsonl").touch()
    rows = map(json.loads, file.read_text().splitlines())
    known = {tuple(row["key"]): row["result"] for row in rows}

    def result_of(run):
        contender, folder, task = run
        if (key := (options.model, options.requests, contender, folder.name)) not in known:
            with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
                known[key] = attempt(folder, task, contender, options, Path(scratch))
            with file.open("a") as results:
                print(json.dumps({"key": key, "result": known[key]}), file=results)
            print(contender, folder.name, known[key], file=sys.stderr, flush=True)
        return known[key]

    runs = [
        (contender, path.parent, task)
        for contender in options.contenders
        for path in sorted(options.tasks.glob("*/task.json"))
        if (task := json.loads(path.read_text()))["held_out"] == options.held_out
        # The loop has no way to find the file.
        if contender != "loop" or path.parent.name.startswith("quixbugs")
    ]
    totals = defaultdict(Counter)
    with ThreadPoolExecutor(options.jobs) as pool:
        for (contender, folder, _), result in zip(runs, pool.map(result_of, runs), strict=True):
            totals[contender, folder.name.split("-")[0]].update(result, tasks=1)
    for (contender, kind), total in totals.items():
        spent = f"{total['requests']} requests, {total['tokens']:,} tokens"
        print(f"{contender}, {kind}: {total['solved']:d} of {total['tasks']} solved, {spent}")


if __name__ == "__main__":
    main()
