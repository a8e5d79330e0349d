"""Telling the two sides of a change apart: the code, and the tests that judge it.

The tests' side has the test files, their support files and the check's scripts. Some files hold
both, as a Rust source does with its tests and a Makefile with its recipe for them.
"""

import ast
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from kodik_cli.tree.state import Change, State, folders_above
from kodik_cli.tree.store import Store

_TEST_FILE = re.compile(
    r"test_.*\.\w+|(conftest|tests)\.py|.*[_.-](test|spec)\.\w+|.*[a-z]Tests?\.(java|kt|cs|php|swift)"
    r"|.*\.snap|(jest|vitest)\.setup\.\w+|setupTests\.\w+"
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

# Returns the first text with the tests of the second in place of its own.
_Splice = Callable[[bytes, bytes], bytes]


def has_test_name(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(os.path.basename(path)))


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
        self._reported_folders = {folder for path in reported for folder in folders_above(path)}
        own = [change for change in changes if not change.role]
        self._whole = {change.path for change in own if self._is_test_side(change.path)}
        # By path, the new file with its old tests, and the old file with its new ones.
        self._mixed = dict(filter(None, (self._split(c) for c in own if c.path not in self._whole)))
        tests = [change for change in own if change.path in {*self._whole, *self._mixed}]
        self.altered = [change for change in tests if change.before.has_content]
        self.added = [c for c in tests if c.after.has_content and not c.before.has_content]
        names = (change.path for change in own if change.path not in self._whole)
        self.settings = tuple(path for path in names if self._is_setting(path))

    def with_old_tests(self) -> list[Change]:
        """Return the changes to the code alone. A new file that the check names has to stay."""
        named = {change.path for change in self.added if change.path in self._words}
        return [
            change._replace(after=self._mixed[change.path][0])
            if change.path in self._mixed
            else change
            for change in self._changes
            if change.path not in self._whole - named
        ]

    def with_old_code(self) -> list[Change]:
        """Return the changes to the tests alone, with the dependencies that they need."""
        return [
            change._replace(after=self._mixed[change.path][1])
            if change.path in self._mixed
            else change
            for change in self._changes
            if change.path in self._whole
            or change.path in self._mixed
            or change.role == "dependencies"
        ]

    def _is_test_side(self, path: str) -> bool:
        for folder in (path, *folders_above(path)):
            name = os.path.basename(folder)
            is_likely = name in _LIKELY_FOLDERS and folder != path
            if name in _TEST_FOLDERS or (is_likely and self._holds_tests(folder)):
                return True
        stem, suffix = os.path.splitext(os.path.basename(path).lower())
        is_script = path in self._words or suffix in ("", ".sh", ".bash")
        if path in self._scripts or (
            is_script and _SCRIPT_WORDS.intersection(re.split(r"[\W_]", stem))
        ):
            return True
        return has_test_name(path) or (path in self._reported and suffix not in (".py", ".rs"))

    def _holds_tests(self, folder: str) -> bool:
        return not self._reported or folder in self._reported_folders

    def _is_setting(self, path: str) -> bool:
        return bool(_SETTINGS.fullmatch(os.path.basename(path))) or path.endswith(
            ".cargo/config.toml"
        )

    def _split(self, change: Change) -> tuple[str, tuple[State, State]] | None:
        path, before, after, *_ = change
        splice, store = self._splice_for(path), self._store
        if not (splice and before.kind == after.kind == "file") or store.lacking(
            [before.key, after.key]
        ):
            return None
        old, new = store.get(before.key, path), store.get(after.key, path)
        # A file that does not parse fails the check by itself.
        with suppress(ValueError, SyntaxError, TypeError, AttributeError):
            if (with_old_tests := splice(new, old)) != splice(new, new):
                texts = with_old_tests, splice(old, new)
                first, second = (after._replace(key=store.put(text)) for text in texts)
                store.commit()
                return path, (first, second)
        return None

    def _splice_for(self, path: str) -> _Splice | None:
        name = os.path.basename(path)
        if name.endswith(".rs"):
            return partial(_splice_spans, _rust_tests)
        if name.endswith(".py") and path in self._reported:
            return partial(_splice_spans, _python_tests)
        if name == "package.json":
            return _splice_scripts
        if name.lower().endswith("makefile") and "make" in self._words:
            return partial(_splice_spans, partial(_recipes, self._words | _SCRIPT_WORDS))
        return None


def _splice_spans(
    find: Callable[[bytes], Iterable[tuple[int, int]]], code: bytes, tests: bytes
) -> bytes:
    """Put all the second's tests where the first has its last, and take its others out."""
    spans = list(find(code)) or [(len(code), len(code))]
    ends = [0, *(end for _, end in spans)]
    rest = b"".join(code[end:start] for end, (start, _) in zip(ends, spans, strict=False))
    blocks = b"".join(b"\n" + tests[start:end] + b"\n" for start, end in find(tests))
    return rest + blocks + code[ends[-1] :]


def _rust_tests(source: bytes) -> Iterable[tuple[int, int]]:
    import tree_sitter_rust
    from tree_sitter import Language, Parser

    start, is_test = None, False
    for node in Parser(Language(tree_sitter_rust.language())).parse(source).root_node.children:
        if node.type == "attribute_item":
            start = node.start_byte if start is None else start
            is_test |= bool(re.match(rb"#\[(cfg\((all\()?test\b|(\w+::)*test\b)", node.text or b""))
        elif "comment" not in node.type:
            if is_test and start is not None:
                yield start, node.end_byte
            start, is_test = None, False


def _python_tests(source: bytes) -> Iterable[tuple[int, int]]:
    offsets = [0]
    for line in source.splitlines(keepends=True):
        offsets.append(offsets[-1] + len(line))
    for node in ast.parse(source).body:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            bases = map(ast.unparse, node.bases) if isinstance(node, ast.ClassDef) else ()
            if node.name.lower().startswith("test") or any("Test" in base for base in bases):
                first = min(each.lineno for each in (node, *node.decorator_list))
                yield offsets[first - 1], offsets[node.end_lineno or node.lineno]


def _recipes(targets: Collection[str], makefile: bytes) -> Iterable[tuple[int, int]]:
    for rule in re.finditer(rb"(?m)^([\w.-]+) *:(?!=).*(?:\n\t.*)*", makefile):
        if rule[1].decode() in targets:
            yield rule.span()


def _splice_scripts(code: bytes, tests: bytes) -> bytes:
    package, scripts = json.loads(code), json.loads(tests).get("scripts", {})
    checks = {
        name: line for name, line in scripts.items() if re.search("test|check|lint|^ci", name)
    }
    package["scripts"] = package.get("scripts", {}) | checks
    return json.dumps(package, indent=2, sort_keys=True).encode()
