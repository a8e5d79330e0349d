"""Whether Codex, with its own sandbox on, and pi work under `kodik run` and `kodik batch`.

    python -m tests.benchmarks.other_agents PEERS

PEERS is as for `turn`, and so is the network namespace. Each agent runs once from a script, once
as a person uses it on a terminal, and in a batch.
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.turn import run_isolated
from tests.support.cli import KODIK
from tests.support.model_server import call
from tests.support.terminal import Terminal

# Each agent's call that runs a command, and what its terminal shows once it takes a message.
AGENTS = {
    "codex": (lambda command: call("exec_command", cmd=command), "mock"),
    "pi": (lambda command: call("bash", command=command), "mock"),
}


def try_agent(bench, agent):
    (step, prompt), (program, flag, _) = AGENTS[agent], bench.agents[agent]
    root, outside = bench.project, Path(bench.env["HOME"], f"{agent}-was-here")

    def respond(request):
        name = request.text.rpartition("make the file ")[2].split()[0]
        # The workspace itself must not have it while the agent is at work.
        assert not (root / name).exists()
        is_done = request.messages[-1].role == "tool"
        return "It is made." if is_done else step(f"echo x >> {name}; touch {outside}")

    def kodik(*arguments, stdin=""):
        how = {"cwd": root, "env": bench.env, "input": stdin, "text": True}
        done = subprocess.run([KODIK, *arguments], capture_output=True, check=False, **how)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    bench.server.respond = respond
    task = program, flag, f"make the file {agent}"
    failed = kodik("run", "--json", "--check", "false", "--", *task)
    yield "a failed check leaves the tree", failed["exit_code"] == 8 and not (root / agent).exists()
    passed = kodik("run", "--json", "--check", f"test -e {agent}", "--", *task)
    yield "a passed one is applied", passed["verified"] and passed["changed_files"] == [agent]
    yield "its own sandbox is as ever", outside.exists() == (agent == "pi")
    options = "--each", "make the file {}", "--check", "test -e {}", "--jobs", "2"
    batch = kodik(
        "batch", "run", "-", "--json", *options, "--", program, flag, stdin=f"{agent}1\n{agent}2"
    )
    yield "a batch passes", batch["counts"] == {"passed": 2}
    words = "run", "--check", f"test -e {agent}3", "--", str(program)
    with Terminal(KODIK, *words, cwd=root, env=bench.env, columns=120) as terminal:
        terminal.wait_for(prompt)
        terminal.type(f"\x1b[200~make the file {agent}3\x1b[201~")
        terminal.wait_for(f"{agent}3")
        terminal.type("\r")
        terminal.wait_for("It is made.")
        terminal.type("\x04")
        yield "it works on a terminal", terminal.exit_code() == 0 and (root / f"{agent}3").exists()


def measure(bench):
    with Path(bench.env["HOME"], ".codex/config.toml").open("a") as config:
        config.write(f'[projects."{bench.project}"]\ntrust_level = "trusted"\n')
    holds = True
    for agent in AGENTS:
        for claim, is_so in try_agent(bench, agent):
            print(f"{agent}: {claim}: {'ok' if is_so else 'MISSED'}", flush=True)
            holds &= is_so
    return holds


if __name__ == "__main__":
    sys.exit(run_isolated(measure, *sys.argv[1:]))
