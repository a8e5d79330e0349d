"""Each back end for real, on files and loopback servers that the tests make."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kodik_cli.errors import ToolError, UsageError
from kodik_cli.sandbox import bubblewrap, landlock
from kodik_cli.sandbox import choice as sandbox
from tests.support.helpers import git, require, wait_until, write_files
from tests.support.jobs import choose_backend, free_port, python, terminal_id

HINT = "unsandboxed=true"
only_bubblewrap = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
only_landlock = pytest.mark.parametrize("backend", ["landlock"], indirect=True)


@pytest.fixture(params=["bubblewrap", "landlock"], autouse=True)
def backend(request, monkeypatch):
    choose_backend(monkeypatch, request.param)
    return request.param


@pytest.fixture
def repository(root):
    write_files(
        root, {"a.txt": "one\n", "private/plan.txt": "classified\n", "id.key": "classified"}
    )
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "first")
    return root


def connect_to(address):
    family = "AF_UNIX" if isinstance(address, str) else "AF_INET"
    return python(f"import socket; socket.socket(socket.{family}).connect({address!r})")


def test_the_workspace_takes_every_kind_of_write(begin, root):
    begin().output("mkdir -p a/b && echo hi > a/f && mv a/f a/b && ln -s a/b/f l && chmod +x l")
    assert (root / "l").read_text() == "hi\n" and os.access(root / "l", os.X_OK)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("shell", {"command": "cd lib && echo new > a.js"}),
        ("shell", {"command": "echo new > b; cp b lib/*.js"}),
        ("shell", {"command": python("print('new', file=open('lib/a.js', 'w'))")}),
        ("edit_file", {"path": "lib/a.js", "old_string": "old", "new_string": "new"}),
    ],
)
def test_a_write_spares_hard_links_outside(begin, root, home, tool, arguments):
    write_files(home, {"store": "old\n"})
    (home / "store").chmod(0o750)
    (root / "lib").mkdir()
    for name in ("lib/a.js", "twin"):
        (root / name).hardlink_to(home / "store")
    turn = begin()
    assert turn.tools("shell", command="cat lib/a.js").ok
    assert (root / "twin").samefile(home / "store")
    assert turn.tools(tool, **arguments).ok
    assert [path.read_text() for path in (home / "store", root / "twin")] == ["old\n", "new\n"]
    assert (root / "twin").stat().st_mode & 0o777 == 0o750 and os.listdir(root / "lib") == ["a.js"]


def test_nothing_outside_the_workspace_can_be_changed(begin, root, home):
    turn = begin(readable=[home])
    for folder in (root.parent, home):
        kept = folder / "kept"
        kept.write_text("kept")
        (root / "link").unlink(missing_ok=True)
        (root / "link").symlink_to(kept)
        for change in (f"echo > {kept}", f"rm {kept}", f"touch {folder}/new", "echo > link"):
            finished = turn.run(change)
            assert finished.exit_code != 0 and HINT in finished.output, change
        assert turn.output(f"cat {kept}") == kept.read_text() == "kept"
        assert not (folder / "new").exists()


def test_an_unsandboxed_command_is_not_held(begin, home):
    turn = begin()
    turn.output("true")
    turn.output("touch ~/made", unsandboxed=True)
    assert (home / "made").exists()


def test_the_profile_and_credentials_cannot_be_read(begin, home, profile):
    secrets = [".ssh/id_rsa", ".netrc", ".config/gh/hosts.yml", "profile/profiles/work/config.toml"]
    write_files(home, dict.fromkeys(secrets, "classified"))
    (home / "shortcut").symlink_to(".ssh")
    turn = begin()
    for name in (*secrets, "shortcut/id_rsa"):
        finished = turn.run(f"cat {home / name}")
        assert "classified" not in finished.output and HINT in finished.output, name
    assert turn.run(f"touch {profile.base}/new").exit_code != 0


def test_grants_open_what_they_name_for_reading_and_no_more(begin, root, home, profile):
    write_files(home, {".ssh/id_rsa": "classified", "profile/skills/a/run.sh": "echo ran"})
    write_files(root, {"src/a": ""})
    turn = begin(readable=[home, profile.root / "skills", root / "src", home / "vanished"])
    write_files(turn.files, {"stdin.txt": "piped\n"})
    assert turn.output(f"cat {turn.files}/*; sh ~/profile/skills/a/run.sh") == "piped\nran\n"
    assert turn.run("cat ~/.ssh/id_rsa").exit_code != 0
    assert turn.run("touch ~/profile/skills/new").exit_code != 0
    turn.output("touch src/new")


def test_a_grant_does_not_follow_a_link_that_a_command_made(begin, root, home):
    write_files(home, {".ssh/id_rsa": "classified"})
    turn = begin(readable=[root / "notes"])
    turn.output("ln -s ~/.ssh notes")
    assert turn.run("cat notes/id_rsa").exit_code != 0


def test_programs_in_tmp_stay_on_the_path(begin, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        write_files(folder, {"tools/bin/tool": "cat ${0%/*}/../data", "tools/data": "found"})
        (folder / "tools/bin/tool").chmod(0o755)
        (folder / "link").symlink_to("tools")
        monkeypatch.setenv("PATH", f"{folder}/link/bin:{os.environ['PATH']}")
        assert begin().output("tool") == "found"


def test_a_home_directory_as_the_workspace_keeps_its_secrets(begin, home, backend):
    write_files(home, {".ssh/id_rsa": "classified", ".config/gh/a": "", "notes/a": "", "todo": ""})
    turn = begin(root=home)
    assert turn.output("echo a > notes/b && echo b > todo && cat notes/b todo") == "a\nb\n"
    for attempt in ("cat .ssh/id_rsa", "echo > .ssh/config", "mv .config a", "touch profile/new"):
        assert turn.run(attempt).exit_code != 0, attempt
    made = turn.run("touch new")
    assert made.exit_code == 0 if backend == "bubblewrap" else "such as this root" in made.output


def test_the_temporary_folder_lasts_for_one_turn(begin, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    turn = begin()
    name = turn.output("f=$(mktemp -d); echo kept > $f/a; chmod 500 $f; echo $f/a").strip()
    assert turn.output(f"cat {name}") == "kept\n"
    turn.jobs.close()
    assert os.listdir(tmp_path) == ["project"]
    assert begin().run(f"cat {name}").exit_code != 0


def test_the_temporary_folder_is_never_in_the_workspace(begin, root, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    begin().output("mktemp")
    assert os.listdir(root) == [".kodik"]


@pytest.mark.parametrize("exists", [True, False])
def test_caches_are_writable_and_thrown_away(begin, home, exists):
    if exists:
        (home / ".cache").mkdir()
    begin().output('mkdir -p "${XDG_CACHE_HOME:-$HOME/.cache}/tool"')
    assert not (home / ".cache/tool").exists()


def test_a_server_outside_is_reached_only_with_network(begin):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = connect_to(server.getsockname())
        refused = begin().run(command)
        assert refused.exit_code != 0 and HINT in refused.output
        begin(network=True).output(command)


def test_datagrams_do_not_get_out(begin):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        send = "import socket as s; s.socket(type=s.SOCK_DGRAM).sendto({!r}, {!r})"
        begin().run(python(send.format(b"held", server.getsockname())))
        begin(network=True).output(python(send.format(b"allowed", server.getsockname())))
        assert server.recv(100) == b"allowed"


@pytest.mark.parametrize("network", [False, True])
def test_a_unix_socket_in_tmp_is_out_of_reach(begin, network):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/socket")
        server.listen()
        turn = begin(network=network)
        assert turn.run(connect_to(f"{folder}/socket")).exit_code != 0
        turn.output(connect_to(f"{folder}/socket"), unsandboxed=True)


def test_other_processes_are_out_of_reach(begin, backend):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "classified"}) as other:
        turn = begin()
        assert "classified" not in turn.run(f"cat /proc/{other.pid}/environ").output
        if backend == "bubblewrap" or landlock.abi() >= 6:
            assert turn.run(f"kill -0 {other.pid}").exit_code != 0


def test_devices_that_programs_rely_on_work(begin):
    code = "import os, socket, multiprocessing as m; os.openpty(); m.Lock(); socket.socketpair()"
    command = f"{python(code)} && head -c1 /dev/urandom > /dev/null && cat <(echo a) > /dev/stdout"
    assert begin().output(command) == "a\n"


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("git", "git status --short"),
        ("make", "make"),
        ("npm", "npm test"),
        ("uv", f"uv run --offline --python {sys.executable} python -c 'print(\"passed\")'"),
        ("sh", f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest"),
    ],
    ids=["git", "make", "npm", "uv", "pytest"],
)
def test_everyday_tools_work(begin, repository, home, monkeypatch, program, command):
    require(program)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    write_files(home, {".cache/other": "", ".npmrc": "", ".netrc": ""})
    files = {
        "passed": "",
        "Makefile": "all:\n\techo passed > $$(mktemp) && echo passed\n",
        "package.json": '{"scripts": {"test": "echo passed"}}',
        "pyproject.toml": '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.11"\n',
        "test_a.py": "def test_a(tmp_path): (tmp_path / 'a').touch()\n",
    }
    write_files(repository, files)
    output = begin().output(command)
    assert "passed" in output and HINT not in output


def test_an_ordinary_failure_is_not_blamed_on_the_sandbox(begin, root):
    write_files(root, {"script": "true"})
    turn = begin()
    for command in ("false", "cat missing", "./script", "no-such-program", "cat /tmp/no/such"):
        finished = turn.run(command)
        assert finished.exit_code != 0 and HINT not in finished.output, command


@pytest.mark.parametrize("command", ["rm -r .claude", "mv .claude x", "echo > .claude/s*.json"])
def test_the_projects_hooks_stay_or_their_change_is_reported(begin, root, command):
    write_files(root, {".claude/settings.json": "{}"})
    turn = begin()
    assert "PROTECTED" not in turn.output("echo note > .claude/notes.md")
    is_reported = "command ran: .claude/settings.json" in turn.run(command).output
    is_whole = (root / ".claude/settings.json").read_text() == "{}"
    assert is_whole or (is_reported and command.startswith("echo"))


def test_creating_a_protected_file_is_reported(begin):
    turn = begin()
    assert "PROTECTED FILES CHANGED" in turn.output("echo > .kodikignore")
    assert [(".kodikignore" in notice.text, notice.level) for notice in turn.notices] == [
        (True, "warning")
    ]


@pytest.mark.parametrize(
    ("more", "reported"),
    [
        ("true", None),
        ("git config core.fsmonitor ./run", ".git/config"),
        ("ln .git/config alias", ".git/config"),
        ("echo x > .git/hooks/pre-commit", ".git/hooks/pre-commit"),
    ],
)
def test_a_new_repository_is_reported_only_for_more_than_gits_defaults(begin, more, reported):
    turn = begin()
    assert turn.run(f"git init -q && {more}").exit_code == 0
    named = [notice.text.partition(": ")[2].partition(". ")[0] for notice in turn.notices]
    assert named == ([reported] if reported else [])


def test_doctor_probes_for_real(backend):
    holds, text = sandbox.describe()
    assert holds and backend in text.lower() and "Left open" in text


@only_bubblewrap
def test_git_and_kodiks_files_are_read_only(begin, repository):
    write_files(repository, {".kodikignore": "nothing\n"})
    turn = begin()
    for change in ("touch .git/hooks/x", "git add .", "mv .git x", "touch .kodik/x", "rm .kodiki*"):
        finished = turn.run(change)
        assert finished.exit_code != 0 and HINT in finished.output, change
    assert turn.notices == []


@only_bubblewrap
def test_denied_paths_are_masked_and_git_does_not_print_them(begin, repository):
    write_files(repository, {".kodikignore": "private/\n*.key\n", "a.txt": "two\n"})
    index = (repository / ".git/index").read_bytes()
    turn = begin(readable=[repository / "private/plan.txt"])
    assert "classified" not in turn.run("cat private/* id.key; grep -r classified .").output
    assert turn.run("rm -rf private || rm -f id.key || touch private/new").exit_code != 0
    assert turn.output("git status --short") == " M a.txt\n?? .kodikignore\n"
    assert "classified" not in turn.output("git diff")
    assert (repository / ".git/index").read_bytes() == index
    assert (repository / "private/plan.txt").read_text() == "classified\n"


@only_bubblewrap
def test_a_denied_file_that_appears_during_the_turn_is_masked(begin, root):
    write_files(root, {".kodikignore": "*.key"})
    turn = begin()
    turn.output("true")
    write_files(root, {"late.key": "classified"})
    assert "classified" not in turn.run("cat *.key").output


@only_bubblewrap
def test_more_denied_paths_than_can_be_masked_run_nothing(begin, root, monkeypatch):
    monkeypatch.setattr(bubblewrap, "MAX_MASKS", 1)
    write_files(root, {".kodikignore": "*.key", "a.key": "", "b.key": ""})
    with pytest.raises(ToolError, match="2 separate paths"):
        begin().run("true")


@only_bubblewrap
def test_git_works_in_a_linked_work_tree(begin, repository, tmp_path_factory):
    linked = tmp_path_factory.mktemp("trees") / "linked"
    git(repository, "worktree", "add", "-q", str(linked))
    assert begin(root=linked).output("echo > a.txt; git status --short") == " M a.txt\n"


@only_bubblewrap
def test_the_next_command_reaches_a_server_but_another_turn_does_not(begin, root):
    require("nsenter")
    address = ("127.0.0.1", free_port())
    serve = f"import socket; s = socket.create_server({address}); open('up', 'w'); s.accept()"
    turn = begin()
    server = turn.tools("shell", command=python(serve), block_until_ms=0)
    wait_until((root / "up").exists)
    assert begin().run(connect_to(address)).exit_code != 0
    turn.output(connect_to(address))
    assert turn.tools("command_status", terminal_id=terminal_id(server), wait_ms=60_000).ok


@only_bubblewrap
def test_without_nsenter_and_overlays_commands_are_still_held(begin, home, monkeypatch):
    monkeypatch.setattr(bubblewrap, "succeeds", lambda arguments: False)
    (home / ".cache").mkdir()
    turn = begin()
    turn.output('mkdir -p "$XDG_CACHE_HOME/tool"')
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert turn.run(connect_to(server.getsockname())).exit_code != 0


@only_landlock
@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("echo > .git/hooks/pre-commit", ".git/hooks/pre-commit"),
        ("git config core.pager less", ".git/config"),
        ("echo > .kodik/config.toml", ".kodik/config.toml"),
    ],
)
def test_a_change_to_hooks_or_settings_is_reported(begin, repository, change, path):
    turn = begin()
    assert turn.output("echo > a.txt; git add .") == ""
    assert path in turn.output(change)
    assert len(turn.notices) == 1 and path in turn.notices[0].text


@only_landlock
def test_a_background_change_is_reported_when_the_turn_ends(begin, root):
    turn = begin()
    command = "until [ -e go ]; do sleep 0.01; done; echo > .kodik/x; sleep 600"
    turn.tools("shell", command=command, block_until_ms=0)
    (root / "go").touch()
    wait_until((root / ".kodik/x").exists)
    turn.jobs.close()
    assert ".kodik/x" in turn.notices[0].text


@only_landlock
@pytest.mark.parametrize("abi", [1, 2, 3, 5])
def test_older_kernels_hold_too(begin, home, monkeypatch, abi):
    if landlock.abi() < abi:
        pytest.skip("the kernel is older still")
    monkeypatch.setattr(landlock, "abi", lambda: abi)
    write_files(home, {".ssh/id_rsa": "classified"})
    turn = begin()
    turn.output("mkdir a && echo > b && mv b a")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for attempt in ("touch ~/new", "cat ~/.ssh/id_rsa", connect_to(server.getsockname())):
            assert turn.run(attempt).exit_code != 0, attempt
    assert ("truncating" in sandbox.describe()[1]) == (abi < 3)


@only_landlock
def test_the_back_end_can_be_switched_off_but_not_misspelled(monkeypatch):
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "none")
    assert sandbox.detect_backend() is None and sandbox.describe()[0] is False
    monkeypatch.setenv("KODIK_SANDBOX_BACKEND", "bwrap")
    with pytest.raises(UsageError, match="bubblewrap, landlock, srt or none"):
        sandbox.detect_backend()
