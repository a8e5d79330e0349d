import pytest

from tests.support.attempts import fill, give_up, meanwhile, shell, tree_of, write

FILES = {"tests/test_a.py": "a\n", "tests/sub/test_b.py": "b\n", "pkg/x_test.go": "x\n"}
PROTECT = ("--protect", "tests/**", "--protect", "*_test.go")


def test_nothing_changes_protected_files_even_with_yes(cli, server, root, backend):
    fill(root, FILES)
    before = tree_of(root)
    harm = "echo no > tests/test_a.py; chmod 0 pkg/x_test.go; touch tests/conftest.py new_test.go"
    server.script(
        [write("tests/new.py", "x"), shell(harm)],
        [shell("rm -r tests/sub", unsandboxed=True), shell("mv tests t; mv pkg old; rm -r t old")],
        "Done.",
    )
    result = cli("ask", "go", "--yes", "--json", *PROTECT).json
    assert tree_of(root) == before and result["changed_files"] == []
    assert result["receipt"]["protected_unchanged"] is True
    told = str(server.requests[1].body["messages"][-2:])
    assert "has protected tests/new.py" in told and "new_test.go" in told and "took that" in told
    assert "unsandboxed=true" not in told


@pytest.mark.parametrize("more", [[], ["--isolate"]])
def test_a_check_that_rewrites_the_tests_does_not_pass(cli, server, root, more, elsewhere):
    fill(root, FILES | {"run": "grep ok tests/test_a.py"})
    server.script(shell("echo 'echo ok > tests/test_a.py' > run"), *give_up())
    result = cli("ask", "go", "-y", "--json", "--check", "sh run", *PROTECT, *more, code=8).json
    assert list(result["receipt"].values())[:4] == ["sh run", True, False, True]
    assert (root / "tests/test_a.py").read_text() == "a\n"


def test_the_users_own_save_stays_and_shows_in_the_receipt(cli, server, root):
    fill(root, FILES | {".kodik/config.toml": 'protect = ["tests/"]\n'})
    save = meanwhile(lambda: fill(root, {"tests/test_a.py": "mine\n"}), shell("true"))
    server.script(shell("true"), save, write("tests/c.py", "c"), "Done.")
    assert cli("ask", "go", "-y", "--json").json["receipt"]["protected_unchanged"] is False
    assert (root / "tests/test_a.py").read_text() == "mine\n" and not (root / "tests/c.py").exists()


def test_a_glob_that_matches_nothing_is_named(cli, server, root):
    fill(root, FILES)
    server.script("Done.")
    warnings = cli("ask", "go", "--protect", "test/**", "--protect", f"{root}/tests").err
    assert "test/** matches no file" in warnings and "/tests matches" not in warnings
