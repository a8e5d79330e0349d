import os

import pytest

from kodik_cli.reports.report import Report
from kodik_cli.reports.reporting import Reporting
from tests.support.helpers import write_files

JUNIT = """<?xml version="1.0"?>
<testsuites><testsuite name="all"><testsuite name="cart">
  <testcase classname="Cart" name="adds" file="cart.rb"/>
  <testcase classname="Cart" name="adds"><failure/></testcase>
  <testcase classname="Cart" name="breaks"><error/></testcase>
  <testcase classname="Cart" name="waits"><skipped/></testcase>
</testsuite></testsuite></testsuites>
"""
TAP = (
    "TAP version 13\n1..4\nok 1 - adds\nnot ok 2\n  ok 1 inner\nok 3 a # SKIP\nnot ok 4 b # TODO\n"
)


@pytest.fixture
def read(root, tmp_path):
    def read(text):
        write_files(root, {"cart.rb": "", "out/stale.xml": JUNIT.replace("Cart", "Old")})
        reporting = Reporting(tmp_path / "logs", "/logs", root, {}, ["out/**"])
        write_files(root, {"out/deep/new": text})
        return reporting.read()

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_junit_is_read_from_the_files_that_the_run_wrote(read, encoding):
    outcomes = {"adds": "passed", "adds #2": "failed", "breaks": "failed", "waits": "skipped"}
    assert read(JUNIT.encode(encoding)) == Report(
        {f"Cart::{name}": outcome for name, outcome in outcomes.items()},
        {"Cart::adds": "cart.rb"},
        runners=("out/**",),
    )


@pytest.mark.parametrize("text", [TAP, "\ufeff" + TAP.replace("\n", "\r\n")])
def test_tap_is_read(read, text):
    outcomes = {"adds": "passed", "test 2": "failed", "a": "skipped", "b": "skipped"}
    assert read(text) == Report(outcomes, runners=("out/**",))


def test_tap_that_bails_out_has_stopped_early(read):
    assert read("1..3\nnot ok 1 a\nBail out!\n").stopped_early


@pytest.mark.parametrize("text", ["", JUNIT[:90], "<html/>", "1..2\nok 1\n", b"\0\xff\0"])
def test_a_damaged_report_is_unfinished(read, text):
    assert read(text).unfinished == ("out/**",)


def test_logs_and_output_that_make_no_sense_are_passed_over(root, tmp_path):
    folder = tmp_path / "logs"
    reporting = Reporting(folder, "/logs", root, {})
    os.mkfifo(folder / "pipe.jsonl")
    write_files(folder, {"odd.jsonl": '["start","x"]\n["failed",1]\n{\n' + "[" * 300_000})
    for _ in range(100):
        reporting.feed("test " * 20_000)
    reporting.feed("\n")
    assert reporting.read() == Report(unfinished=("x",))
