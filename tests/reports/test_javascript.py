import json

import pytest

from tests.support.runners import assert_same_output, require_runner, run_reported

pytestmark = pytest.mark.slow

COMMANDS = {
    "node": "node --test --test-reporter=spec",
    "jest": "jest",
    "vitest": "vitest run --globals",
    "mocha": "mocha 'a*.test.js'",
}
SUITE = """
describe("cart", () => {
  it("adds", () => {});
  it("adds", () => { throw new Error("no"); });
  it.skip("waits", () => {});
  it("starts a runner", () => {
    const env = { ...process.env, NODE_TEST_CONTEXT: undefined };
    require("child_process").spawnSync("node", ["--test", "inner.js"], { env });
  });
});
"""
OUTCOMES = {
    "a.test.js::cart > adds": "passed",
    "a.test.js::cart > adds #2": "failed",
    "a.test.js::cart > waits": "skipped",
    "a.test.js::cart > starts a runner": "passed",
}


def run(root, runner, source, script="{}"):
    require_runner(runner)
    head = 'const { describe, it } = require("node:test");' if runner == "node" else ""
    files = {
        "a.test.js": head + source,
        "inner.js": 'require("node:test")("inner", () => {});',
        "package.json": json.dumps({"scripts": {"test": script.format(COMMANDS[runner])}}),
    }
    return run_reported(root, "npm test", files)


@pytest.mark.parametrize("runner", COMMANDS)
def test_each_test_is_reported_though_the_script_replaces_the_options(root, runner):
    report, process = run(root, runner, SUITE, "NODE_OPTIONS=--no-warnings {}")
    assert report.outcomes == OUTCOMES
    assert report.files == dict.fromkeys(OUTCOMES, "a.test.js")
    assert (report.runners, report.unfinished, report.unloaded) == ((runner,), (), ())
    assert process.returncode == 1 and not report.stopped_early


@pytest.mark.parametrize("runner", COMMANDS)
def test_a_file_that_does_not_load_is_named(root, runner):
    report, _ = run(root, runner, 'require("./absent");')
    assert (report.outcomes, report.unloaded, report.runners) == ({}, ("a.test.js",), (runner,))


@pytest.mark.parametrize("runner", ["node", "jest", "mocha"])
def test_a_runner_that_leaves_early_is_unfinished(root, runner):
    report, process = run(root, runner, 'it("leaves", () => process.exit(0));')
    assert (report.unfinished, process.returncode) == ((runner,), 0)


@pytest.mark.parametrize("runner", ["jest", "vitest", "mocha"])
def test_bailing_out_is_stopping_early(root, runner):
    report, _ = run(root, runner, SUITE, "{} --bail" + "=1" * (runner == "vitest"))
    assert report.stopped_early and report.runners == (runner,)


@pytest.mark.parametrize(
    ("runner", "flags"),
    [
        ("node", ""),
        ("jest", "--verbose"),
        ("vitest", "--reporter=tap"),
        ("mocha", "-p -j 2 -R tap"),
    ],
)
def test_the_output_stays_as_it_is(root, runner, flags):
    report, process = run(root, runner, 'it("adds", () => {});', f"{{}} {flags}")
    assert report.outcomes == {"a.test.js::adds": "passed"}
    assert_same_output(root, process)


def test_node_reports_from_a_file_that_is_run_directly_or_has_only_assertions(root):
    require_runner("node")
    files = {
        "a.mjs": 'import test from "node:test"; test("a", (t) => t.test("b", { todo: true }));',
        "b.test.js": "process.exit(0);",
        "own.js": "console.log('loaded');",
    }
    command = "node a.mjs && node --test"
    report, process = run_reported(root, command, files, NODE_OPTIONS="-r ./own.js")
    assert report.outcomes == {
        "a.mjs::a": "passed",
        "a.mjs::a > b": "skipped",
        "b.test.js::(file)": "passed",
    }
    assert not report.unfinished and "loaded" in process.stdout
