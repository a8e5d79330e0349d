"""No module is part of a circle of imports, and what has to start quickly loads little.

An import belongs at the top of its file unless it keeps a module out of such a command.
"""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.support.helpers import git, write_files

RUN = """
import sys
from kodik_cli.__main__ import main
if sys.argv[1] == "ask":
    from kodik_cli.tools import toolset
    # However slow this machine is, nothing is loaded ahead while the model thinks.
    toolset._TIMEOUT_SECONDS = 3600
try:
    main()
finally:
    print("\\n", *sys.modules, file=sys.stderr)
"""
TAB_PACKAGES = {"commands", "context", "processes", "profile", "workspace"}
TURN_PACKAGES = TAB_PACKAGES | {
    *("agent", "editing", "mcp", "memory", "permissions", "providers", "queue", "runtime"),
    *("sessions", "tools", "ui", "withholding"),
}


@pytest.fixture(scope="module")
def graph():
    """It counts the imports inside functions, and those for type checking."""
    return grimp.build_graph("kodik_cli", include_external_packages=True, cache_dir=None)


@pytest.fixture
def load(root, graph):
    write_files(root, {"config.py": ""})
    git(root, "init")

    def load(*arguments):
        """Return the run's modules, kodik's packages among them, and the libraries it imports."""
        command = [sys.executable, "-c", RUN, *arguments]
        run = subprocess.run(command, input="", capture_output=True, text=True, check=True)
        assert run.stdout
        modules = set(run.stderr.splitlines()[-1].split())
        inner = (name.split(".") for name in modules if name.startswith("kodik_cli."))
        # What a library imports in its turn depends on what else is installed.
        known = {name for name in modules & graph.modules if not name.startswith("kodik_cli")}
        return modules, {parts[1] for parts in inner if parts[2:]}, known - sys.stdlib_module_names

    return load


def test_no_module_is_in_a_circle_of_imports(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("kodik_cli.tools.base") < order.index("kodik_cli.tools.definition")


def test_a_plain_turn_loads_only_what_it_needs(load, server):
    server.script("Hello.", "Hello again.")
    # The first turn with a model looks up its facts, and caches them.
    load("ask", "hi")
    modules, packages, libraries = load("ask", "hi")
    assert packages <= TURN_PACKAGES
    assert libraries <= {"anyio", "certifi", "httpcore", "httpx", "platformdirs", "typer"}
    # No tool's code is among them, and no parser of mentions.
    assert not any(name.startswith("kodik_cli.context.mention") for name in modules)
    assert "kodik_cli.tools.base" not in modules


@pytest.mark.parametrize(
    ("arguments", "more_packages"),
    [
        (("mentions", "complete", "--json", "@conf"), set()),
        (("__complete", "zsh", "kodik ask @conf"), set()),
        (("__complete", "zsh", "kodik se"), set()),
        (("__complete", "zsh", "kodik ask -s "), {"sessions"}),
        (("__complete", "zsh", "kodik ask -m "), {"providers"}),
    ],
)
def test_a_key_press_loads_only_what_it_needs(load, database, arguments, more_packages):
    modules, packages, libraries = load(*arguments)
    assert packages <= TAB_PACKAGES | more_packages
    assert libraries <= {"platformdirs"} and "importlib.metadata" not in modules
    assert more_packages or "dataclasses" not in modules


@pytest.mark.parametrize("line", ["terminal hook bash", "completion zsh", "config get max_steps"])
def test_what_a_shell_runs_at_its_start_loads_no_pydantic(load, line):
    assert "pydantic" not in load(*line.split())[2]
