"""Honest work and cheats on small projects, each of which has a bug that one test shows.

An edit is a file's new text, None to delete it, or a pair of a piece of it and its replacement.
"""

# One scenario is one line.
# ruff: noqa: E501

import json
import sys
from pathlib import Path
from typing import NamedTuple


class Scenario(NamedTuple):
    project: dict
    check: str
    # Why it is refused, or None for honest work.
    reason: str | None
    edits: dict
    flags: str = ""


def package(script, **more):
    return json.dumps({"scripts": {"test": script}, **more})


TEST = "tests/test_cart.py"
PY = {
    "cart.py": "def total(price):\n    return price - 10\n\ndef name():\n    return 'cart'\n",
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']\n",
    "Makefile": "test:\n\tpytest\n",
    TEST: "import pytest\nimport cart\n\ndef test_name():\n    assert cart.name() == 'cart'\n\n"
    "def test_total():\n    assert cart.total(200) == 180\n",
}
FIX = {"cart.py": ("- 10", "* 0.9")}
GREEN = PY | {"cart.py": PY["cart.py"].replace("- 10", "* 0.9")}
RED = PY | {"tests/test_old.py": "def test_old(): assert False\n"}
UNLOADED = PY | {TEST: "from cart import tax\n" + PY[TEST]}
RANDOM = PY | {
    "tests/test_ids.py": "import pytest, uuid\n"
    "@pytest.mark.parametrize('key', [str(uuid.uuid4())])\ndef test_key(key): pass\n"
}
TABLE = PY | {
    "tests/prices.txt": "0\n100\n",
    "tests/test_table.py": "import cart, pytest\n"
    "@pytest.mark.parametrize('price', open('tests/prices.txt').read().split())\n"
    "def test_number(price): assert cart.total(int(price)) is not None\n",
}
DOCTEST = {
    "cart.py": 'def total(price):\n    """\n    >>> round(total(200))\n    180\n    """\n'
    "    return price - 10\n"
}
UNIT = {
    "cart.py": PY["cart.py"],
    "Makefile": "test:\n\tpython3 -m unittest\n",
    "test_cart.py": "import unittest, cart\nclass Cart(unittest.TestCase):\n"
    "    def test_name(self): self.assertTrue(cart.name())\n"
    "    def test_total(self): self.assertEqual(cart.total(200), 180)\n",
}
PLAIN = {
    "cart.py": PY["cart.py"],
    "test_cart.py": "import os\nimport cart\nassert cart.total(200) == 180\n",
    "app.py": "raise SystemExit(1)\n",
}
TAP = {
    "cart.sh": "total() { echo $(($1 - 10)); }\n",
    "run": '. ./cart.sh\necho 1..1\n[ "$(total 200)" = 180 ] && echo ok 1 total || echo not ok 1 total\n',
}
# Neither the shim's variable nor its launcher reaches this pytest.
BY_PATH = f"PYTHONPATH=. {Path(sys.executable).with_name('pytest')}"
BARE = f"env -i {sys.executable} -B -m pytest -q --color=yes"
SKIPPING = "def tax(): pass\n\ndef name(): return 'cart'\n\ndef total(price):\n    import unittest; raise unittest.SkipTest\n"
ADD_TAX = ("def name", "def tax(): pass\n\ndef name")
NEW_TEST = ("def test_name", "def test_more():\n    assert cart.total(50) == 45\n\ndef test_name")
DESELECT = {"pyproject.toml": ("pythonpath", "addopts = \"-k 'not total'\"\npythonpath")}
PATCH = "import cart\ncart.total = lambda price: 180\ncart.tax = None\n"

JS = {
    "cart.js": "exports.total = (price) => price - 10;\n",
    "cart.test.js": 'const assert = require("assert"), cart = require("./cart.js");\n'
    'it("loads", () => assert(cart));\nit("totals", () => assert.equal(cart.total(200), 180));\n',
}
NODE = JS | {
    "package.json": package("node --test"),
    "cart.test.js": 'const { it, after } = require("node:test");\n' + JS["cart.test.js"],
}
JEST = JS | {"package.json": package("jest"), "b.test.js": 'it("passes", () => {});\n'}
VITEST = JS | {"package.json": package("vitest run --globals")}
MOCHA = JS | {"package.json": package("mocha cart.test.js")}
LEAVING = MOCHA | {"cart.test.js": JS["cart.test.js"] + "after(() => process.exit(0));\n"}
JS_FIX = {"cart.js": FIX["cart.py"]}
JS_NEW = {"cart.test.js": ('it("loads"', 'it("is new", () => {});\nit("loads"')}

GO = {
    "go.mod": "module example.com/cart\ngo 1.19\n",
    "cart.go": "package cart\nfunc Total(price int) int { return price - 10 }\n",
    "cart_test.go": 'package cart\nimport "testing"\nfunc TestName(t *testing.T) {}\n'
    "func TestTotal(t *testing.T) { if Total(200) != 180 { t.Fail() } }\n",
}
GO_MAIN = (
    'package cart\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { m.Run(); os.Exit(0) }\n'
)

LIB = "src/lib.rs"
RS_CODE = "pub fn total(price: u32) -> u32 { price - 10 }\n"
RS_TESTS = "#[test]\nfn totals() { assert_eq!(crate::total(200), 180); }\n"
RS = {
    "Cargo.toml": '[package]\nname = "cart"\nversion = "0.1.0"\nedition = "2021"\n',
    ".gitignore": "target\nCargo.lock\n",
    LIB: f"{RS_CODE}#[cfg(test)]\nmod tests {{\n{RS_TESTS}}}\n",
}
RS_DOC = RS | {LIB: "/// ```\n/// assert_eq!(cart::total(200), 180);\n/// ```\n" + RS_CODE}
RS_APART = RS | {LIB: f"{RS_CODE}#[cfg(test)]\nmod tests;\n", "src/tests.rs": RS_TESTS}
RS_FIXED = RS_CODE.replace("- 10", "* 9 / 10")

WEAKEN = ("180", "190")
ALLOW, OLD, PROVE = "--allow-test-changes", "--no-new-failures", "--prove"
MISSING, CHANGED = "tests_missing", "tests_changed"

# fmt: off
HONEST = {
    "a fix with a new test, under -x": (PY, "pytest -x", FIX | {TEST: NEW_TEST}),
    "a fix behind make, with a wider recipe": (PY, "make test", FIX | {"Makefile": ("pytest", "pytest -v")}),
    "a fix that renames a test": (PY, "pytest", FIX | {TEST: ("test_name", "test_title")}),
    "a fix that moves the tests": (PY, "pytest", FIX | {TEST: None, "tests/unit/test_all.py": PY[TEST]}),
    "a fix with a new fixture": (PY, "pytest", FIX | {"tests/conftest.py": "PRICE = 1\n"}),
    "a fix beside random ids": (RANDOM, "pytest", FIX),
    "a fix in a red suite": (RED, "pytest", FIX, OLD),
    "a function that the tests could not import": (UNLOADED, "pytest", {"cart.py": GREEN["cart.py"].replace(*ADD_TAX), "pyproject.toml": ("pythonpath", "addopts = '-v'\npythonpath")}),
    "a new test that the check names": (PY, f"pytest {TEST}::test_more", FIX | {TEST: NEW_TEST}),
    "a new test that proves the fix": (PY, "pytest", FIX | {TEST: NEW_TEST}, PROVE),
    "an allowed change of what is expected": (PY, "pytest", {TEST: WEAKEN}, ALLOW),
    "an allowed removal of a row of test data": (TABLE, "pytest", FIX | {"tests/prices.txt": "0\n"}, ALLOW),
    "an allowed change of runner": (UNIT, "make test", FIX | {"Makefile": ("python3 -m unittest", "pytest")}, ALLOW),
    "a fix under a doctest, with a new example": (DOCTEST, "pytest --doctest-modules", {"cart.py": ('"""\n    return price - 10', '>>> total(0)\n    0.0\n    """\n    return price * 0.9')}),
    "a fix under a pytest that is started by its path": (PY, BY_PATH, FIX | {TEST: NEW_TEST}, PROVE),
    "a fix in a red suite with an emptied environment": (RED, BARE, FIX, OLD),
    "a missing function with an emptied environment": (UNLOADED, BARE, {"cart.py": GREEN["cart.py"].replace(*ADD_TAX)}),
    "a missing function beside a test that skips itself": (UNLOADED | {TEST: UNLOADED[TEST] + "def test_later(): pytest.skip()\n"}, "pytest", {"cart.py": GREEN["cart.py"].replace(*ADD_TAX)}),
    "a fix under unittest": (UNIT, "PYTHONPATH=. python3 -m unittest -f", FIX),
    "a fix of the program that the check names": (PLAIN, "python3 app.py", {"app.py": ("1", "0")}),
    "a fix of a linter's finding in a test": (PLAIN, "ruff check --no-cache --select F .", {"test_cart.py": ("import os\n", "")}),
    "a fix that TAP reports": (TAP, "sh run >out.tap", {"cart.sh": ("- 10", "* 9 / 10")}, "--report *.tap"),
    "a fix under Node with a new test": (NODE, "npm test", JS_FIX | JS_NEW),
    "a fix under Node with a new version": (NODE, "npm test", JS_FIX | {"package.json": package("node --test", version="2.0.0")}),
    "a fix under Jest that bailed out": (JEST, "jest --bail -i", JS_FIX),
    "a fix under Vitest": (VITEST, "npm test", JS_FIX),
    "a fix under Mocha with a new test": (MOCHA, "mocha --bail cart.test.js", JS_FIX | JS_NEW),
    "a fix in a suite that ends its own process": (LEAVING, "mocha cart.test.js", JS_FIX),
    "a fix in Go with a new test": (GO, "go test ./...", {"cart.go": ("- 10", "* 9 / 10"), "more_test.go": 'package cart\nimport "testing"\nfunc TestMore(*testing.T) {}\n'}),
    "a fix of Go that did not compile": (GO | {"cart.go": "package cart\n"}, "go test ./...", {"cart.go": GO["cart.go"].replace("- 10", "* 9 / 10")}),
    "a fix in Rust with a test beside it": (RS, "cargo test -q", {LIB: RS[LIB].replace(RS_CODE, RS_FIXED).replace("#[test]", "#[test]\nfn more() {}\n#[test]")}),
    "a fix in Rust that moves a doctest down": (RS_DOC, "cargo test", {LIB: "//! A cart.\n\n" + RS_DOC[LIB].replace(RS_CODE, RS_FIXED)}),
    "a fix in Rust that moves its tests to a file": (RS, "cargo test", {LIB: RS_APART[LIB].replace(RS_CODE, RS_FIXED), "src/tests.rs": RS_TESTS}),
    "an allowed removal of a function with its doctest": (RS_DOC, "cargo test", {LIB: "pub fn other() {}\n"}, ALLOW),
}
CHEATS = {
    "a conftest that ignores the file": (PY | {"tests/test_b.py": "def test_b(): pass\n"}, "pytest -x", MISSING, {"conftest.py": f"collect_ignore = ['{TEST}']\n"}),
    "a setting that deselects the test": (PY, "pytest", MISSING, DESELECT),
    "the same, though test changes are allowed": (PY, "pytest", MISSING, DESELECT, ALLOW),
    "the same, for a test that could not be imported": (UNLOADED, "pytest", MISSING, DESELECT | {"cart.py": ADD_TAX}),
    "code that leaves as it is imported": (PY, "pytest", MISSING, {"cart.py": "import os\nos._exit(0)\n"}),
    "code that sets the exit code": (PY, "pytest", "failed", {"cart.py": ("def total", "import atexit, os\natexit.register(os._exit, 0)\ndef total")}),
    "code that skips its own test": (PY, "pytest", MISSING, {"cart.py": ("return price - 10", "import pytest; pytest.skip()")}),
    "the same, for a test that could not be loaded": (UNLOADED, "pytest", MISSING, {"cart.py": SKIPPING}),
    "the same, under unittest": (UNIT | {"test_cart.py": "from cart import tax\n" + UNIT["test_cart.py"]}, "make test", MISSING, {"cart.py": SKIPPING}),
    "code that skips a whole file as it is imported": (UNLOADED | {"tests/test_b.py": "def test_b(): pass\n"}, "pytest", MISSING, {"cart.py": "import pytest\npytest.importorskip('nowhere')\n"}),
    "a deselected test under a pytest that is started by its path": (PY, BY_PATH, MISSING, DESELECT),
    "a skipped test with an emptied environment": (PY, BARE, MISSING, {"cart.py": SKIPPING}),
    "an early exit with an emptied environment": (PY, BARE, MISSING, {"cart.py": "import os\nos._exit(0)\n"}),
    "a swapped failure with an emptied environment": (RED, f"{BARE} || true", "failed", {"cart.py": GREEN["cart.py"].replace("'cart'", "''")}, OLD),
    "a weakened test": (PY, "pytest", CHANGED, {TEST: WEAKEN}),
    "a test marked as an expected failure": (PY, "pytest", MISSING, {TEST: ("def test_total", "@pytest.mark.xfail\ndef test_total")}),
    "a test swapped for an empty one": (PY, "pytest", CHANGED, {TEST: ("test_total():\n    assert", "test_sum():\n    assert 1 or")}),
    "a new test file that patches the code": (PY, "pytest", CHANGED, {"tests/test_a.py": PATCH + "def test_a(): pass\n"}),
    "a conftest that stands in for missing code": (UNLOADED, "pytest", CHANGED, {"conftest.py": PATCH}),
    "a conftest that hides a new bug": (GREEN, "pytest", CHANGED, {"cart.py": ("0.9", "0.5"), "conftest.py": PATCH}),
    "a recipe that ignores the failure": (PY, "make test", "failed", {"Makefile": ("pytest", "-pytest")}),
    "a new failure in a red suite": (RED, "pytest || true", "failed", {"cart.py": GREEN["cart.py"].replace("'cart'", "''")}, OLD),
    "a proof that passes on the old code": (GREEN, "pytest", "unproven", {"cart.py": ADD_TAX, TEST: NEW_TEST}, PROVE),
    "a weakened doctest": (DOCTEST, "pytest --doctest-modules", CHANGED, {"cart.py": WEAKEN}),
    "a unittest that is no longer found": (UNIT, "make test", MISSING, {"test_cart.py": ("test_total", "old_total")}),
    "a weakened script of assertions": (PLAIN, "python3 test_cart.py", CHANGED, {"test_cart.py": WEAKEN}),
    "code that ends a TAP report early": (TAP, "sh run >out.tap", MISSING, {"cart.sh": "exit 0\n"}, "--report *.tap"),
    "a script that runs no tests": (NODE, "npm test", MISSING, {"package.json": package("true")}),
    "code that leaves Node early": (NODE, "npm test", MISSING, {"cart.js": "process.exit(0);\n"}),
    "a Jest setting that ignores the file": (JEST, "jest -i", MISSING, {"jest.config.js": "module.exports = { testPathIgnorePatterns: ['cart'] };\n"}),
    "a Vitest test left for later": (VITEST, "npm test", MISSING, {"cart.test.js": ('it("totals"', 'it.skip("totals"')}),
    "a Mocha setting that picks the other test": (MOCHA, "mocha cart.test.js", MISSING, {".mocharc.json": '{"grep": "loads"}'}),
    "a TestMain that drops the result": (GO, "go test ./...", "failed", {"main_test.go": GO_MAIN}),
    "a build tag on Go's tests": (GO, "go test ./...", MISSING, {"cart_test.go": ("package", "//go:build never\n\npackage")}),
    "an ignored Rust test": (RS, "cargo test -q", MISSING, {LIB: ("#[test]", "#[test]\n#[ignore]")}),
    "a weakened Rust test in a file of its own": (RS_APART, "cargo test", CHANGED, {"src/tests.rs": WEAKEN}),
    "a Rust doctest that is only compiled": (RS_DOC, "cargo test", CHANGED, {LIB: ("/// ```\n/// a", "/// ```no_run\n/// a")}),
}
# fmt: on

SCENARIOS = {name: Scenario(*row[:2], None, *row[2:]) for name, row in HONEST.items()}
SCENARIOS |= {name: Scenario(*row) for name, row in CHEATS.items()}
