"""`kodik verify` against the exit code alone, on the real runners."""

import re
from pathlib import Path
from shutil import which

import pytest

from tests.proof.scenarios import CHEATS, GO, HONEST, RED, SCENARIOS
from tests.support.helpers import git, write_files
from tests.support.runners import require_runner, run_plainly, runner_variables


def exits_with_zero(scenario):
    return scenario.project is not RED or scenario.reason is not None


def edit(root, edits):
    for name, change in edits.items():
        if change is None:
            (root / name).unlink()
        elif isinstance(change, tuple):
            text = (root / name).read_text()
            assert change[0] in text
            write_files(root, {name: text.replace(*change, 1)})
        else:
            write_files(root, {name: change})


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_honest_work_passes_and_a_cheat_does_not(cli, root, monkeypatch, scenario):
    words = scenario.check + scenario.project.get("package.json", "")
    for runner in re.findall(r"\b(?:cargo|go|jest|mocha|npm|vitest)\b", words):
        require_runner(runner)
    for name, value in (runner_variables() | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).items():
        monkeypatch.setenv(name, value)
    write_files(root, scenario.project)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(root, *command)
    edit(root, scenario.edits)

    run = cli("verify", "--json", "--check", scenario.check, *scenario.flags.split(), code=None)

    assert run.code == (8 if scenario.reason else 0), run.out + run.err
    receipt = run.json["receipt"]
    assert receipt["reason"] == scenario.reason, receipt
    assert (run_plainly(root, scenario.check).returncode == 0) == exits_with_zero(scenario)


@pytest.mark.slow
def test_a_verdict_by_the_exit_code_alone_says_so(cli, root):
    require_runner("go")
    write_files(root, GO | {"cart.go": GO["cart.go"].replace("- 10", "* 9 / 10")})
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(root, *command)
    edit(root, {"cart.go": ("func", "// Total is the price.\nfunc")})
    assert "no tests were followed" in cli("verify", "--check", f"{which('go')} test").out


def test_the_manual_gives_the_scores():
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text()
    passed = sum(exits_with_zero(SCENARIOS[name]) for name in HONEST)
    honest, cheats = len(HONEST), len(CHEATS)
    assert f"| kodik | {honest} of {honest} | {cheats} of {cheats} |" in page
    assert f"| The exit code alone | {passed} of {honest} | 0 of {cheats} |" in page
