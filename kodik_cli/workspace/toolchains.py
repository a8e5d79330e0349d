"""What a project is built and tested with, judged by the files at its root. Nothing is run."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from kodik_cli.workspace.root import Workspace

_READ_BYTES = 100_000


class Toolchain(NamedTuple):
    language: str
    program: str
    test: str = ""


_BY_FILE = {
    "Cargo.toml": Toolchain("Rust", "cargo", "cargo test"),
    "go.mod": Toolchain("Go", "go", "go test ./..."),
    "mvnw": Toolchain("JVM", "./mvnw", "./mvnw test"),
    "pom.xml": Toolchain("JVM", "mvn", "mvn test"),
    "gradlew": Toolchain("JVM", "./gradlew", "./gradlew test"),
    "build.gradle": Toolchain("JVM", "gradle", "gradle test"),
    "build.gradle.kts": Toolchain("JVM", "gradle", "gradle test"),
    "build.sbt": Toolchain("JVM", "sbt", "sbt test"),
    "CMakeLists.txt": Toolchain("C/C++", "cmake"),
    "meson.build": Toolchain("C/C++", "meson"),
    ".rspec": Toolchain("Ruby", "bundle", "bundle exec rspec"),
    "Gemfile": Toolchain("Ruby", "bundle"),
    "composer.json": Toolchain("PHP", "composer"),
    "mix.exs": Toolchain("Elixir", "mix", "mix test"),
    "Package.swift": Toolchain("Swift", "swift", "swift test"),
    "build.zig": Toolchain("Zig", "zig", "zig build test"),
    "deno.json": Toolchain("Deno", "deno", "deno test"),
}
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_PYTHON_LOCKS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm"}
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini")
_PYTEST_FILES = ("pytest.ini", "conftest.py", "tests/conftest.py")


def describe_toolchains(workspace: Workspace) -> list[str]:
    """Describe them in two lines at most, in fixed words that hold no text of the project's."""
    found: dict[str, Toolchain] = {}
    for toolchain in _Project(workspace).toolchains():
        found.setdefault(toolchain.language, toolchain)
    names = [f"{language} ({_state(program)})" for language, program, _ in found.values()]
    tests = [f"`{toolchain.test}`" for toolchain in found.values() if toolchain.test]
    lines = {"Toolchains": names[:5], "Likely test command": tests[:3]}
    return [f"{label}: {', '.join(items)}" for label, items in lines.items() if items]


def _state(program: str) -> str:
    return program if "/" in program or shutil.which(program) else f"{program} is not installed"


class _Project:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._top: set[str] = set()
        with suppress(OSError):
            self._top = set(os.listdir(workspace.root))

    def toolchains(self) -> Iterator[Toolchain]:
        if any(map(self._has, (*_PYTHON_FILES, *_PYTEST_FILES))):
            yield self._python()
        if self._has("package.json"):
            yield self._node()
        yield from (toolchain for name, toolchain in _BY_FILE.items() if self._has(name))
        if any(name.endswith((".sln", ".slnx", ".csproj", ".fsproj")) for name in self._top):
            yield Toolchain(".NET", "dotnet", "dotnet test")
        for name, program in (("Makefile", "make"), ("justfile", "just")):
            if self._has(name):
                targets = re.findall(r"(?m)^(test|check) *:(?!=)", self._text(name))
                yield Toolchain(name, program, f"{program} {max(targets)}" if targets else "")

    def _python(self) -> Toolchain:
        program = python = "python3"
        if manager := next((m for lock, m in _PYTHON_LOCKS.items() if self._has(lock)), None):
            program, python = manager, f"{manager} run python"
        if venv := next((v for v in (".venv", "venv") if self._has(f"{v}/pyvenv.cfg")), None):
            program = python = f"{venv}/bin/python"
        if any(map(self._has, _PYTEST_FILES)) or any(
            "pytest" in self._text(name) for name in (*_PYTHON_FILES, "requirements-dev.txt")
        ):
            return Toolchain("Python", program, f"{python} -m pytest")
        if self._has("manage.py"):
            return Toolchain("Python", program, f"{python} manage.py test")
        is_found = self._has("tests/__init__.py")
        return Toolchain("Python", program, f"{python} -m unittest" if is_found else "")

    def _node(self) -> Toolchain:
        text = self._text("package.json")
        locked = (manager for lock, manager in _NODE_LOCKS.items() if self._has(lock))
        declared = re.findall(r'"packageManager"\s*:\s*"(pnpm|yarn|bun)@', text)
        manager = next(locked, declared[0] if declared else "npm")
        # `npm init` writes a test script that only fails.
        has_test = re.search(r'"test"\s*:\s*"(?!echo \\"Error)', text)
        command = "bun run test" if manager == "bun" else f"{manager} test"
        return Toolchain("Node", manager, command if has_test else "")

    def _has(self, name: str) -> bool:
        path = self._workspace.root / name
        is_there = name.partition("/")[0] in self._top and os.path.isfile(path)
        return is_there and not self._workspace.is_denied(path)

    def _text(self, name: str) -> str:
        if self._has(name):
            with suppress(OSError), open(self._workspace.root / name, "rb") as file:
                return file.read(_READ_BYTES).decode("utf-8-sig", "replace")
        return ""
