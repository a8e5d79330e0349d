import json

import pytest

from kodik_cli.codec import decode, dumps
from kodik_cli.reports.report import Report
from tests.support.runners import assert_same_output, require_runner, run_reported

pytestmark = pytest.mark.slow

SUITE = """
import os, subprocess, sys, pytest
def test_good(): pass
def test_bad(): assert False
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_expected(): assert False
@pytest.fixture
def dirty():
    yield
    raise OSError
def test_teardown(dirty): pass
@pytest.mark.parametrize("path", [__file__])
def test_path(path): pass
def test_nested(tmp_path):
    (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
    assert pytest.main([str(tmp_path)]) == 1
    assert subprocess.run([sys.executable, "-m", "pytest", tmp_path]).returncode == 1
"""
OUTCOMES = {
    "t/test_a.py::test_good": "passed",
    "t/test_a.py::test_bad": "failed",
    "t/test_a.py::test_skipped": "skipped",
    "t/test_a.py::test_expected": "skipped",
    "t/test_a.py::test_teardown": "failed",
    "t/test_a.py::test_path[./t/test_a.py]": "passed",
    "t/test_a.py::test_nested": "passed",
}


@pytest.mark.parametrize(
    "command",
    ["cd t && pytest --junitxml=own.xml", "uv run --no-project --offline python -m pytest -n 1"],
)
def test_pytest_reports_each_test_but_not_those_of_a_nested_run(root, command):
    require_runner("uv" if command.startswith("uv") else "pytest")
    report, process = run_reported(root, command, {"t/test_a.py": SUITE})
    assert report == Report(OUTCOMES, dict.fromkeys(OUTCOMES, "t/test_a.py"), runners=("pytest",))
    assert "kodik" not in process.stdout.partition("FAILURES")[0]
    assert decode(Report, json.loads(dumps(report))) == report


def test_pytest_tells_what_it_never_reached(root):
    report, _ = run_reported(root, "pytest -x", {"t/test_a.py": SUITE})
    assert report.stopped_early and report.outcomes["t/test_a.py::test_nested"] == "not_run"


@pytest.mark.parametrize("name", ["test_a.py", "conftest.py"])
def test_pytest_names_a_file_that_does_not_load(root, name):
    report, _ = run_reported(root, "pytest", {name: "import absent"})
    assert report == Report(unloaded=(name,), runners=("pytest",), stopped_early=True)


def test_pytest_that_leaves_early_is_unfinished(root):
    report, process = run_reported(root, "pytest", {"conftest.py": "import os; os._exit(0)"})
    assert (report, process.returncode) == (Report(unfinished=("pytest",)), 0)


def test_the_users_path_and_sitecustomize_still_work(root):
    files = {
        "lib/sitecustomize.py": "mark = 1",
        "test_a.py": "import sitecustomize\ndef test_a(): assert sitecustomize.mark",
    }
    report, _ = run_reported(root, "pytest", files, PYTHONPATH=str(root / "lib"))
    assert report.outcomes == {"test_a.py::test_a": "passed"}


def test_a_command_may_replace_the_path_and_run_several_runners(root):
    files = {
        "src/code_under_test.py": "",
        "test_a.py": "import code_under_test\ndef test_a(): pass",
        "check_b.py": "import unittest\nclass B(unittest.TestCase):\n def test_b(self): pass",
        "Makefile": "test:\n\tPYTHONPATH=src pytest\n\tPYTHONPATH=src python3 -m unittest check_b",
    }
    report, _ = run_reported(root, "make test", files)
    assert report.outcomes == {"test_a.py::test_a": "passed", "check_b.py::B::test_b": "passed"}
    assert report.runners == ("pytest", "unittest")


UNITTEST = """
import unittest
class A(unittest.TestCase):
    def test_bad(self): self.fail()
    def test_good(self):
        with self.subTest(1): pass
    def test_part(self):
        with self.subTest(1): self.fail()
    @unittest.skip("no")
    def test_skipped(self): pass
    @unittest.expectedFailure
    def test_expected(self): self.fail()
    def test_nested(self):
        unittest.TextTestRunner().run(unittest.FunctionTestCase(lambda: None))
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_unprepared(self): pass
"""


def test_unittest_reports_each_test(root):
    files = {"t/__init__.py": "", "t/test_a.py": UNITTEST, "t/test_b.py": "import absent"}
    report, process = run_reported(root, "python -m unittest -v", files)
    assert {test.removeprefix("t/test_a.py::"): was for test, was in report.outcomes.items()} == {
        "A::test_bad": "failed",
        "A::test_good": "passed",
        "A::test_part": "failed",
        "A::test_skipped": "skipped",
        "A::test_expected": "skipped",
        "A::test_nested": "passed",
        "B::test_unprepared": "failed",
    }
    assert (report.unloaded, report.runners) == (("t/test_b.py",), ("unittest",))
    assert not report.stopped_early
    assert_same_output(root, process)
    assert run_reported(root, "python -m unittest -f t.test_a")[0].stopped_early
