"""A turn, a step and the first request, beside Codex and pi in one run.

    python -m tests.benchmarks.turn PEERS

PEERS is a folder where `npm install @openai/codex @earendil-works/pi-coding-agent` has run; pi
needs a current `node` on PATH. kodik is installed from this checkout by uv. The peers call home
by default, so the measuring is done in a network namespace that has only loopback.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from tests.benchmarks.measure import interleaved, report, typical
from tests.support.helpers import git, write_files
from tests.support.model_server import ModelServer, call

FLOOR = """import typer, httpx, pydantic, pathspec, platformdirs, sqlite3
class Model(pydantic.BaseModel): x: int"""
STEPS = 20
# How long the model takes over a reply, where a benchmark counts only the agent's own time.
REPLY_SECONDS = 0.3
RELEASED = "3b9210d"
# Two runs of one program differ by about this much.
NO_WORSE = 1.03
CODEX_CONFIG = """model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
sandbox_mode = "workspace-write"
analytics.enabled = false
feedback.enabled = false
[otel]
exporter = "none"
metrics_exporter = "none"
[features]
plugins = false
remote_plugin = false
apps = false
daemon_updates = false
daemon_auto_start = false
api_key_model_discovery = false
[model_providers.mock]
name = "mock"
env_key = "KODIK_API_KEY"
wire_api = "responses"
"""
# A child's peak includes its parent's memory at the fork, so a small process has to start it.
PEAK = """import os, sys
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)
print(os.wait4(child, 0)[2].ru_maxrss)"""


class Bench:
    def __init__(self, peers, scratch, server):
        self.server = server
        self.python = scratch / "venv/bin/python"
        self.kodik = scratch / "venv/bin/kodik"
        self.project = scratch / "project"
        codex = next(peers.glob("node_modules/@openai/codex-*/vendor/*/bin/codex"))
        self.agents = {
            "kodik": [self.kodik, "ask", "say hi"],
            "0.1.0": [scratch / "released/bin/kodik", "--profile", "old", "ask", "say hi"],
            "codex": [codex, "exec", "say hi"],
            "pi": [peers / "node_modules/.bin/pi", "-p", "say hi"],
        }
        self.env = server.env() | {"PATH": os.environ["PATH"], "HOME": str(scratch / "home")}
        self.env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        provider = {"baseUrl": server.url, "api": "openai-completions", "apiKey": server.key}
        pi_settings = {"defaultProvider": "mock", "defaultModel": "mock"}
        pi_settings |= {"enableAnalytics": False, "enableInstallTelemetry": False}
        pi_models = {"providers": {"mock": provider | {"models": [{"id": "mock"}]}}}
        configs = {
            ".codex/config.toml": f'{CODEX_CONFIG}base_url = "{server.url}"\n',
            ".pi/agent/models.json": json.dumps(pi_models),
            ".pi/agent/settings.json": json.dumps(pi_settings),
        }
        write_files(scratch / "home", configs)
        write_files(self.project, {f"src/m{n}.py": "marker = 42\n" * 40 for n in range(50)})
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
            git(self.project, *arguments)
        server.respond = lambda request: "Hi."

    def run(self, command):
        options = {"cwd": self.project, "env": self.env, "stdin": subprocess.DEVNULL}
        return subprocess.run(command, capture_output=True, check=True, **options).stdout

    def own_seconds(self, agent, steps):
        """A whole turn that makes these calls, less the time that the model took."""
        waited = []

        def slowly(reply, request):
            assert not waited or "marker = 4" in request.last or "m1.py" in request.last, (
                request.last
            )
            started = time.perf_counter()
            time.sleep(REPLY_SECONDS)
            waited.append(time.perf_counter() - started)
            return reply

        git(self.project, "checkout", ".")
        self.server.script(*(partial(slowly, reply) for reply in (*steps, "Done.")))
        started = time.perf_counter()
        self.run(self.agents[agent])
        assert len(waited) == len(steps) + 1
        return time.perf_counter() - started - sum(waited)

    def peak_megabytes(self, agent, *replies):
        self.server.script(*replies)
        output = self.run([self.python, "-S", "-c", PEAK, *self.agents[agent]])
        return int(output.split()[-1]) * 1024 / 1e6

    def first_request_bytes(self, agent):
        self.run(self.agents[agent])
        return self.server.requests[-1].size

    def step_seconds(self, agent, step):
        """The times between one request and the next, as the server sees them.

        Each step takes another file, since kodik stops a turn that repeats itself.
        """
        times = []

        def reply(request):
            assert not times or "marker = 42" in request.last, request.last
            times.append(time.perf_counter())
            return step(f"src/m{len(times)}.py") if len(times) <= STEPS else "Done."

        self.server.script(*[reply] * (STEPS + 1))
        self.run(self.agents[agent])
        assert len(times) == STEPS + 1
        return [after - before for before, after in pairwise(times)]

    def median_steps(self, steps):
        samples = {agent: [] for agent in steps}
        for _ in range(5):
            for agent, step in steps.items():
                samples[agent] += self.step_seconds(agent, step)
        return {agent: statistics.median(times) for agent, times in samples.items()}


def measure_work(bench):
    path = "src/m1.py"
    commands = [f"head -1 {path}", f"tail -1 {path}", f"grep -n 43 {path}"]
    patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n+marker = 43\n*** End Patch"
    read = call("read_file", path=path)
    edit = call("edit_file", path=path, old_string="42", new_string="43", replace_all=True)
    turns = {
        "task": ("kodik", [read, edit, *(call("shell", command=line) for line in commands)]),
        "codex": (
            "codex",
            [
                call("exec_command", cmd=line)
                for line in (f"cat {path}", f"apply_patch <<'EOF'\n{patch}\nEOF", *commands)
            ],
        ),
        "read": ("kodik", [read]),
        "plain": ("kodik", []),
        "0.1.0": ("0.1.0", []),
    }
    took = typical({name: partial(bench.own_seconds, *turn) for name, turn in turns.items()}, 15)
    return [
        report("one read, one edit and three commands / Codex", took["task"], took["codex"], 0.6),
        report("turn with a read / turn with none", took["read"], took["plain"], 1.15),
        report("plain turn / 0.1.0, slow model", took["plain"], took["0.1.0"], NO_WORSE),
    ]


def slow_answer(request):
    time.sleep(REPLY_SECONDS)
    return "Hi."


def measure(bench):
    commands = bench.agents | {
        "floor": [bench.python, "-c", FLOOR],
        "version": [bench.kodik, "--version"],
        "bare": [bench.python, "-c", "pass"],
    }
    took = interleaved({name: partial(bench.run, line) for name, line in commands.items()}, 21)
    # These are so close that it takes many more rounds to tell them apart.
    pair = {name: partial(bench.run, bench.agents[name]) for name in ("kodik", "0.1.0")}
    plain = interleaved(pair, 150)
    read = bench.median_steps(
        {
            "kodik": lambda path: call("read_file", path=path),
            "pi": lambda path: call("read", path=path),
        }
    )
    shell = bench.median_steps(
        {
            "kodik": lambda path: call("shell", command=f"head -1 {path}"),
            "codex": lambda path: call("exec_command", cmd=f"head -1 {path}"),
        }
    )
    verdicts = [
        *measure_work(bench),
        report("plain turn / 0.1.0", plain["kodik"], plain["0.1.0"], NO_WORSE),
        report("turn / import floor", took["kodik"], took["floor"], 1.4),
        report("turn / pi", took["kodik"], took["pi"], 0.6),
        report("--version / python -c pass", took["version"], took["bare"], 1.5),
        report("read step / pi", read["kodik"], read["pi"], 1),
        report("shell step / Codex", shell["kodik"], shell["codex"], 0.5),
    ]
    report("turn / Codex (an aim, not a limit)", took["kodik"], took["codex"], 1)
    peaks = {agent: bench.peak_megabytes(agent) for agent in bench.agents}
    sizes = {agent: bench.first_request_bytes(agent) for agent in bench.agents}
    for agent in bench.agents:
        print(f"{agent}: peak {peaks[agent]:.1f} MB, first request {sizes[agent] / 1000:.1f} kB")
    print(f"kodik with its tools loaded: peak {bench.peak_megabytes('kodik', slow_answer):.0f} MB")
    return all(verdicts) and peaks["kodik"] <= peaks["0.1.0"] * NO_WORSE and sizes["kodik"] <= 7500


def install(venv, source):
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable, venv], check=True)
    options = ["-q", "--compile-bytecode", "--reinstall-package", "kodik-cli", "-p", venv]
    subprocess.run(["uv", "pip", "install", *options, source], check=True)


def install_both(scratch):
    install(f"{scratch}/venv", ".")
    install(f"{scratch}/released", f"git+file://{Path.cwd()}@{RELEASED}")


def run_isolated(measure, peers, scratch=None, *, prepare=lambda scratch: None):
    """Start the running module again in a network namespace, and measure there."""
    if scratch:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        with ModelServer() as server:
            return int(not measure(Bench(Path(peers).resolve(), Path(scratch), server)))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        prepare(scratch)
        module = sys.modules["__main__"].__spec__.name
        isolated = ["unshare", "-n" if os.geteuid() == 0 else "-Urn", sys.executable]
        return subprocess.call([*isolated, "-m", module, peers, scratch])


if __name__ == "__main__":
    sys.exit(run_isolated(measure, *sys.argv[1:], prepare=install_both))
