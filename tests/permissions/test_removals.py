"""A command asks when it visibly destroys what no checkpoint holds, and only then."""

import pytest

from tests.support.helpers import write_files
from tests.support.judging import Judge

HARMLESS = [
    "rm -rf node_modules src/__pycache__",
    "ls data; cat data/big.bin > new; echo x >> data/big.bin; tee -a data/big.bin",
    "cp data/big.bin copy; mv data/big.bin moved; cp -n a data/big.bin; cp a data",
    "rm -f missing; make > /dev/null 2>&1",
    "find . -name '*.bin' -exec cat {} +",
]


@pytest.fixture(autouse=True)
def files(root):
    names = ["a", "data/big.bin", "data/small", "src/big.bin", "src/__pycache__/x"]
    write_files(root, dict.fromkeys([*names, "node_modules/x", "target/x"], "x"))
    write_files(root, {".gitignore": "target\n"})
    (root / "link").symlink_to("data/big.bin")


def test_destroying_an_uncopied_file_asks(root, profile):
    judge = Judge(root, profile, uncopied=["data/big.bin"])
    asking = [
        *("rm data/big.bin", "rm -rf data", "cd data && rm *.bin", "bash -c 'rm -r ./data/'"),
        *("echo > data/big.bin", "echo > link", "truncate -s0 link", "sed -i s/a/b/ data/big.bin"),
        *("cp a data/big.bin", "mv src/big.bin data", "rsync -a --delete src/ data"),
        *("find . -name '*.bin' -delete", "find data -type f -exec rm {} +"),
        *("find . ! -name '*.py' -delete", "python -c \"import shutil; shutil.rmtree('data')\""),
    ]
    running = ["rm data/small a link", "find . -name '*.pyc' -delete", "rm $file", "echo > a"]
    assert judge.misjudged(asking, "ask") == {}
    assert judge.misjudged([*HARMLESS, *running], "allow") == {}
    assert "No checkpoint holds data/big.bin" in judge("rm -rf data").reason


def test_where_nothing_is_covered_every_removal_asks(root, profile):
    judge = Judge(root, profile, uncopied=["."])
    assert (
        judge.misjudged(
            ["rm -rf data", "rm -r target", "echo > a", "rm $file", "ls | xargs rm"], "ask"
        )
        == {}
    )
    assert judge.misjudged(HARMLESS, "allow") == {}


def test_uncopied_output_asks_and_dependencies_only_for_a_repository(root, profile):
    write_files(root, {"src/.venv/src/tool/.git/HEAD": "", "src/.venv/src/tool/a": ""})
    write_files(root, {"src/.venv/lib/a": ""})
    roles = {"target": "output", "node_modules": "dependencies", "src/.venv": "dependencies"}
    judge = Judge(root, profile, uncopied=roles, roles=roles)
    asking = ["rm -r target", "rm target/x", "git clean -fdx", "find . -name x -delete"]
    asking += ["rm -r src", "rm -r src/.venv", "rm src/.venv/src/tool/a"]
    running = ["rm -r node_modules src/.venv/lib", "git clean -fd", "find . -name '*.pyc' -delete"]
    assert judge.misjudged(asking, "ask") == {}
    assert judge.misjudged(running, "allow") == {}


@pytest.mark.parametrize("approval", [{"yes": True}, {"allow": ("rm *",)}])
def test_it_can_be_approved_in_advance(root, profile, approval):
    assert Judge(root, profile, uncopied=["."], **approval)("rm -r data").action == "allow"
