"""The home is closed on every back end, all but the toolchains that the environment leads to."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from kodik_cli.sandbox.backend import Layout, access_to
from kodik_cli.sandbox.home import Home
from tests.support.helpers import git, write_files
from tests.support.jobs import BACKENDS, choose_backend
from tests.support.model_server import call


@pytest.fixture
def root(home, monkeypatch):
    """As most are, the workspace is in the home."""
    root = home / "code/project"
    (root / ".kodik").mkdir(parents=True)
    monkeypatch.chdir(root)
    return root


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    choose_backend(monkeypatch, request.param)
    return request.param


def programs(home, scripts):
    write_files(home, {name: f"#!/bin/sh\n{text}\n" for name, text in scripts.items()})
    for name in scripts:
        (home / name).chmod(0o755)


def visible(root, home, names, **environment):
    """Those of the files in the home, made here, that a command could read."""
    write_files(home, {name: "" for name in names if not (home / name).exists()})
    rules = Home(environment).close(Layout(root, (), (), ())).rules()
    return [name for name in names if access_to((home / name).resolve(), rules) != "hidden"]


def test_a_command_gets_its_toolchains_and_no_other_file(backend, begin, home, monkeypatch):
    private = [
        *("Documents/taxes.txt", "code/other/.env", ".new-agent/login", ".ssh/id", ".docker/login"),
        *(".local/share/agent/login", ".cache/browser/page", ".manager/credentials.json"),
    ]
    write_files(home, dict.fromkeys(private, "classified"))
    write_files(home, {".manager/libexec/data": "1", "opt/tool-2/lib/data": "2"})
    scripts = {
        ".manager/shims/one": "cat ~/.manager/libexec/data",
        "opt/tool-2/bin/two": "cat ~/opt/tool-2/lib/data",
        ".docker/bin/three": "printf 3",
        ".local/bin/four": "printf 4",
    }
    programs(home, scripts)
    (home / ".local/bin/two").symlink_to("../../opt/tool-2/bin/two")
    folders = [str(home / name) for name in (".manager/shims", ".docker/bin", ".local/bin", "")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))
    output = (
        begin().run(f"one; two; three; four; cd; cat {' '.join(private)}; grep -r class .").output
    )
    assert output.startswith("1234") and "classified" not in output
    assert "taxes" not in begin().run("find ~ ~/Documents ../..").output


def test_what_is_not_the_systems_is_closed(backend, begin):
    with TemporaryDirectory(dir="/var/tmp") as disk:
        write_files(Path(disk), {"data/a": "classified", "tool/lib/a": ""})
        output = begin().run(f"cat {disk}/data/a; ls -R /var/tmp").output
        assert "classified" not in output and "tool" not in output and "--allow-read" in output
        for granted in (disk, "/"):
            assert begin(readable=[Path(granted)]).output(f"cat {disk}/data/a") == "classified"


def test_git_has_the_users_settings(backend, begin, home, root):
    settings = "[include]\r\n\tpath = ~/dotfiles/more ; work\r\n[core]\r\n\thooksPath = ~/hooks\r\n"
    files = {
        "dotfiles/gitconfig": settings,
        "dotfiles/more": '[core]\nexcludesFile = "~/my ignores"\n[include]\npath = name\n',
        "dotfiles/name": "[user]\nname = Mine\nemail = me@example.test\n",
        "dotfiles/netrc": "classified",
        "my ignores": "*.log\n",
    }
    write_files(home, files)
    programs(home, {"hooks/pre-commit": "echo hooked"})
    if backend == "srt":
        # On Linux it keeps a link only by its name, which is all that git asks for.
        write_files(home, {".gitconfig": settings})
    else:
        (home / ".gitconfig").symlink_to("dotfiles/gitconfig")
    git(root, "init", "-q")
    write_files(root, {"a.log": "", "a.txt": ""})
    command = (
        "git add . && git commit -qm a && git show --name-only --format=%an; cat ~/dotfiles/n*c"
    )
    output = begin().tools("shell", command=command).content
    assert output.startswith("hooked\nMine\n\na.txt\n") and "classified" not in output


def test_a_virtualenv_has_its_editable_installs(backend, begin, home, root):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    [packages] = root.glob(".venv/lib/*/site-packages")
    library = {"pyproject.toml": "", "mine.py": "print('imported')", ".env": "classified"}
    write_files(home / "code/library", library)
    write_files(packages, {"mine.pth": f"{home}/code/library\n"})
    output = begin().run(".venv/bin/python -c 'import mine'; cat ../library/.env").output
    assert output.startswith("imported\n") and "classified" not in output


def test_what_a_command_could_write_opens_nothing(root, home):
    names = [".ssh/id", "Documents/taxes.txt", "private/lib/a", "private/bin/python"]
    packages = ".venv/lib/python3.12/site-packages"
    write_files(root, {".venv/pyvenv.cfg": "", f"{packages}/a.pth": f"{home}\n{home}/Documents\n"})
    programs(home, {"private/bin/python": ""})
    (root / ".venv/bin").mkdir()
    (root / ".venv/bin/python").symlink_to(home / "private/bin/python")
    (root / "bin").symlink_to(home / ".ssh")
    assert visible(root, home, names, PATH=f"{root}/bin:{root}/.venv/bin") == []


def test_variables_lead_to_installations_and_not_to_other_projects(root, home):
    opened = [
        "jdk/bin/a",
        "jdk/lib/a",
        "package.json",
        "modules/a.py",
        "certs/ca.pem",
        ".rustup/settings.toml",
        ".nvmrc",
    ]
    closed = ["code/old/lib/a", "modules/.env", "certs/key.pem", "notes/a", ".cargo/credentials"]
    variables = {"JAVA_HOME": "jdk", "PYTHONPATH": "modules", "SSL_CERT_FILE": "certs/ca.pem"}
    variables |= {"OLDPWD": "code/old", "NOTES_HOME": "notes", "OLD_ROOT": "code/old"}
    environment = {name: str(home / place) for name, place in variables.items()}
    assert visible(root, home, opened + closed, **environment) == opened


def test_only_an_include_of_gits_is_a_file_of_settings(root, home):
    settings = '[mergetool "a"]\n\tpath = ~/a\n[includeIf "gitdir:~/"]\n\tpath = b\n[x]\npath=c'
    write_files(home, {".gitconfig": settings})
    assert visible(root, home, ["a", "b", "c"]) == ["b"]


def test_a_file_that_a_tool_was_allowed_to_read_is_open_to_commands(backend, begin, home):
    write_files(home, {"notes/a": "allowed", "notes/b": "classified"})
    output = begin(known_files={f"{home}/notes/a"}).run("cat ~/notes/a ~/notes/b").output
    assert output.startswith("allowed") and "classified" not in output


def test_a_part_of_a_repository_sees_the_rest_unless_that_is_the_home(root, home):
    names = ["code/shared/a", "Documents/a"]
    git(home, "init", "-q")
    assert visible(root, home, names) == []
    git(home / "code", "init", "-q")
    assert visible(root, home, names) == names[:1]


def test_a_home_that_is_the_workspace_hides_the_settings_that_git_does_not_track(home):
    names = [".config/editor/init", "notes/a", ".config/tool/login", ".netrc"]
    assert visible(home, home, names) == ["notes/a"]
    git(home, "init", "-q")
    git(home, "add", names[0])
    assert visible(home, home, names) == names[:2]


@pytest.mark.parametrize(
    "command", ["cat ~/notes/a", "cat ../../notes/a 2> /dev/null", "cd ~/notes && cat a"]
)
def test_a_refused_read_names_its_option(backend, begin, home, command):
    write_files(home, {"notes/a": "noted"})
    if backend != "landlock" or not command.startswith("cd"):
        assert f"hides {home}/notes" in (output := begin().run(command).output), output
        assert "--allow-read" in output
    assert begin(readable=[home / "notes"]).output(command) == "noted"


def test_a_version_manager_that_is_a_function_works(backend, begin, home):
    write_files(home, {".nvm/nvm.sh": 'nvm() { echo "switched to $2"; }'})
    assert begin().output("nvm use 20 && nvm use 22") == "switched to 20\nswitched to 22\n"


@pytest.mark.slow
def test_an_attempt_and_its_check_have_the_same_view(backend, cli, server, home, root, monkeypatch):
    write_files(home, {"notes/a": "classified", "tool/lib/data": "found"})
    programs(home, {"tool/bin/tool": "cat ~/tool/lib/data"})
    monkeypatch.setenv("PATH", str(home / "tool/bin"), prepend=os.pathsep)
    write_files(root, {"a.txt": ""})
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "first")
    command = "(tool; git show -s --format=%s; cat ~/notes/a) > a.txt"
    server.script(call("shell", command=command), "Done.")
    cli("ask", "--isolate", "--check", "tool && test -s a.txt && ! cat ~/notes/a 2>&-", "go")
    assert (root / "a.txt").read_text() == "foundfirst\n"
