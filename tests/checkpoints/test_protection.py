"""What a command does to protected files is taken back, whatever the turn keeps."""

import pytest

from kodik_cli.checkpoints.protected import Protected, Protection
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Origin
from kodik_cli.tree import policy
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files
from tests.support.history import History, tree
from tests.support.model_server import call

FILES = {
    ".gitignore": "target\n",
    "tests/sub/test_a.py": "a" * 200,
    "pkg/x_test.go": "x",
    "target/golden/out": "g",
    "free": "f",
}
GLOBS = ["tests/**", "*_test.go", "target/golden/"]
HARMS = [
    "echo no | tee tests/sub/test_a.py target/golden/out; touch new_test.go; chmod 0 pkg/*",
    "rm -r tests pkg target",
    "mv tests/sub elsewhere; ln -s ../elsewhere tests/sub; rm -r elsewhere",
    "rm pkg/x_test.go; mkdir pkg/x_test.go; touch pkg/x_test.go/inner",
    "echo no > pkg/x_test.go; touch tests/sub/new; chmod 0 tests/sub pkg",
    "touch tests/sub/CACHEDIR.TAG; rm tests/sub/test_a.py",
]


@pytest.fixture(params=["kept", "in memory", "copy"])
def guarded(request, history, profile, root, tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "PROJECT_BOUNDS", policy.Bounds(99, 99, 0, 0, 0, 0, 0, 0))
    write_files(root, FILES)
    (root / "pkg").chmod(0o750)
    if request.param == "copy":
        profile.origin = Origin(root, root, tmp_path / "last")
    if request.param != "kept":
        history = History(Database.in_memory(), profile, root)
    # The snapshot to start from has no copy of what is past the bounds.
    history.run("true")
    history.protection = Protection(Protected([GLOBS]), Workspace(root), history.events.append)
    return history


@pytest.mark.parametrize("harm", HARMS)
def test_harm_is_taken_back_and_is_no_change(guarded, root, harm):
    before = tree(root)
    recorder = guarded.run(harm)
    assert tree(root) == before
    assert recorder.changed_files() == [] and guarded.protection.is_unchanged
    assert "took that change back" in guarded.protection.remark()


def test_what_tools_generate_is_left_alone(guarded, root):
    made = ["tests/__pycache__/a.pyc", "target/y_test.go", "node_modules/z_test.go", "free"]
    guarded.run(f"mkdir tests/__pycache__ node_modules; echo 2 | tee {' '.join(made)}")
    assert {(root / name).read_text() for name in made} == {"2\n"}


def test_the_fewest_paths_are_read_only(guarded, root):
    with guarded.turn() as turn:
        paths = sorted(turn.recorder.read_only())
    assert paths == [root / "pkg/x_test.go", root / "target/golden", root / "tests"]


def test_a_save_after_the_last_command_stays_and_is_noticed(history, root):
    write_files(root, FILES)
    history.protection = Protection(Protected([GLOBS]), Workspace(root), history.events.append)
    with history.turn() as turn:
        turn.run("true")
        write_files(root, {"tests/sub/test_a.py": "mine"})
    assert (root / "tests/sub/test_a.py").read_text() == "mine"
    assert not history.protection.is_unchanged


@pytest.mark.parametrize("ephemeral", [True, False])
def test_it_needs_no_checkpoints_and_leaves_no_copies(cli, server, root, profile, ephemeral):
    write_files(root, FILES | {".kodik/config.toml": ""})
    if not ephemeral:
        cli("config", "set", "checkpoints", "false")
    server.script(call("shell", command="echo no > pkg/x_test.go; touch made"), "Done.")
    options = ["--no-sandbox", "--protect", "*_test.go", *(["--ephemeral"] if ephemeral else [])]
    result = cli("ask", "go", "--yes", "--json", *options).json
    assert (root / "pkg/x_test.go").read_text() == "x"
    assert result["changed_files"] == (["made"] if ephemeral else [])
    assert not list(profile.root.rglob("contents.db"))
