"""Telling the two sides of a change apart: the code, and the tests that judge it.

The tests' side has the test files, their support files and the check's scripts. Some files hold
both, as a Rust source does with its tests and a Makefile with its recipe for them.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from kodik_cli.proof.splicing import splice_python, splice_recipes, splice_rust, splice_scripts
from kodik_cli.tree.state import Change, ancestors
from kodik_cli.tree.store import Store

_TEST_FILE = re.compile(
    r"test_.*\.\w+|conftest\.py|tests?\.(py|rs|[cm]?[jt]s)|.*[_.-](test|spec)\.\w+"
    r"|.*[a-z]Tests?\.(java|kt|cs|php|swift)|.*\.snap|(jest|vitest)\.setup\.\w+|setupTests\.\w+"
)
_TEST_FOLDERS = ("tests", "__tests__", "__snapshots__", "__mocks__", "testdata")
# Products have folders with these names too.
_LIKELY_FOLDERS = ("test", "spec", "specs", "e2e")
_SCRIPT_WORDS = {"test", "tests", "runtests", "check", "checks", "verify", "spec", "lint", "ci"}
_SETTINGS = re.compile(
    r"pyproject\.toml|setup\.(cfg|py)|\.?(pytest|tox)\.(ini|toml)|noxfile\.py|sitecustomize\.py"
    r"|package\.json|.*\.config\.[cm]?[jt]s(on)?|\.mocharc.*|\.babelrc|tsconfig.*\.json|\.npmrc"
    r"|Cargo\.toml|build\.rs|go\.(mod|work)|pom\.xml|build\.gradle.*|CMakeLists\.txt"
    r"|(GNUm|[Mm])akefile|[Jj]ustfile|\.?(ruff\.toml|mypy\.ini|flake8|eslintrc.*)"
)
# Nothing but its name tells a linter, which only reads the tests, from a runner with no adapter.
_LINTER = re.compile(
    r"\s*(\S+\s+){0,3}?(\S*/)?([\w-]*(lint|fmt)|ruff|flake8|black|isort|mypy|pyright|tsc|prettier"
    r"|biome|clippy|vet|shellcheck|format|type-?check)(\s|$)"
)

_Splice = Callable[[bytes, bytes], bytes]


def has_test_name(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(os.path.basename(path)))


def _is_setting(path: str) -> bool:
    return bool(_SETTINGS.fullmatch(os.path.basename(path))) or path.endswith(".cargo/config.toml")


class Sides:
    """`reported` are the files that the runners found tests in. The store has both versions."""

    def __init__(
        self,
        changes: Sequence[Change],
        store: Store,
        command: str,
        reported: Collection[str],
        scripts: Collection[str] = (),
    ) -> None:
        self._changes, self._store, self._reported = changes, store, reported
        self._words = {
            os.path.normpath(word) for word in re.findall(r"[^\s'\"();&|<>=:]+", command)
        }
        self._scripts = scripts
        parts = filter(str.strip, re.split(r"&&|\|\||[;\n]", command))
        self._is_linted = not reported and all(map(_LINTER.match, parts))
        self._reported_folders = {folder for path in reported for folder in ancestors(path)}
        own = [change for change in changes if not change.role]
        self._whole = {change.path for change in own if self._is_test_side(change.path)}
        # For a file with both sides: the change to its code alone, and that to its tests alone.
        self._code_only: dict[str, Change] = {}
        self._tests_only: dict[str, Change] = {}
        for change in (change for change in own if change.path not in self._whole):
            self._split(change)
        self._tested = {*self._whole, *self._tests_only}
        tests = [change for change in own if change.path in self._tested]
        self.altered = [change for change in tests if change.before.has_content]
        self.added = [c for c in tests if c.after.has_content and not c.before.has_content]
        names = (change.path for change in own if change.path not in self._whole)
        self.settings = tuple(path for path in names if _is_setting(path))

    def with_old_tests(self) -> list[Change]:
        """Return the changes to the code alone. A new file that the check names has to stay."""
        named = {change.path for change in self.added if change.path in self._words}
        kept = (change for change in self._changes if change.path not in self._whole - named)
        return [self._code_only.get(change.path, change) for change in kept]

    def with_old_code(self) -> list[Change]:
        """Return the changes to the tests alone, with the dependencies that they need."""
        kept = (c for c in self._changes if c.path in self._tested or c.role == "dependencies")
        return [self._tests_only.get(change.path, change) for change in kept]

    def with_old_settings(self) -> list[Change]:
        return [change for change in self._changes if change.path not in self.settings]

    def may_lose_tests(self, running: Iterable[str]) -> set[str | None]:
        """Return the files whose tests this work may have removed on purpose.

        None stands for a file that is not known, as those of Rust's unit tests are not.
        """
        files: set[str | None] = {change.path for change in self._changes}
        if self.altered or any(change.path.endswith(".rs") for change in self._changes):
            files.add(None)
        # A file of data may hold the cases of any test file that is still running.
        data = {change.path for change in self.altered} - {*self._reported, *self.settings}
        return files if all(map(has_test_name, data)) else files.union(running)

    def _is_test_side(self, path: str) -> bool:
        stem, suffix = os.path.splitext(os.path.basename(path).lower())
        is_script = (path in self._words and not self._is_linted) or suffix in ("", ".sh", ".bash")
        if path in self._scripts or (is_script and _SCRIPT_WORDS & {*re.split(r"[\W_]", stem)}):
            return True
        if self._is_linted:
            return False
        for folder in (path, *ancestors(path)):
            name = os.path.basename(folder)
            is_likely = name in _LIKELY_FOLDERS and folder != path
            holds_tests = not self._reported or folder in self._reported_folders
            if name in _TEST_FOLDERS or (is_likely and holds_tests):
                return True
        return has_test_name(path) or (path in self._reported and suffix not in (".py", ".rs"))

    def _split(self, change: Change) -> None:
        path, before, after, *_ = change
        splice, store, keys = self._splice_for(path), self._store, [before.key, after.key]
        if not (splice and before.kind == after.kind == "file") or store.lacking(keys):
            return
        old, new = store.get(before.key, path), store.get(after.key, path)
        # A file that does not parse fails the check by itself.
        with suppress(ValueError, SyntaxError, TypeError, AttributeError):
            if (with_old_tests := splice(new, old)) != splice(new, new):
                texts = with_old_tests, splice(old, new)
                self._code_only[path], self._tests_only[path] = (
                    change._replace(after=after._replace(key=store.put(text))) for text in texts
                )
                store.commit()

    def _splice_for(self, path: str) -> _Splice | None:
        name = os.path.basename(path)
        if name.endswith(".rs") and not self._is_linted:
            return splice_rust
        if name.endswith(".py") and path in self._reported:
            return splice_python
        if name == "package.json":
            return splice_scripts
        if name.lower().endswith("makefile") and "make" in self._words:
            return partial(splice_recipes, self._words | _SCRIPT_WORDS)
        return None
