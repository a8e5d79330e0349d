"""One /tmp for a session's tools and commands."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from kodik_cli.profile.paths import Profile
from tests.support.helpers import write_files
from tests.support.jobs import BACKENDS, choose_backend
from tests.support.model_server import call


@pytest.fixture
def name():
    return f"kodik-test-{os.urandom(4).hex()}"


def results(server):
    return [request.last for request in server.requests[1:]]


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_tools_and_commands_share_it_for_the_session(
    cli, server, monkeypatch, profile, name, backend
):
    choose_backend(monkeypatch, backend)
    server.script(
        call("edit_file", path=f"/tmp/{name}.sh", content="echo from a tool\n"),
        call(
            "shell", command=f"sh /tmp/{name}.sh; mkdir /tmp/{name}; echo mine > /tmp/{name}/.env"
        ),
        "Done.",
        call("read_file", path=f"/tmp/{name}/.env"),
        call("glob", pattern=f"/tmp/{name}*.sh"),
        call("rg", pattern="from a", path="/tmp"),
        call("shell", command=f"cd /tmp && cat {name}/.env"),
        "Done.",
    )
    first = cli("ask", "--json", "go").json
    cli("ask", "-c", "again")
    created, ran, _, read, listed, found, printed = results(server)
    assert f"Created /tmp/{name}.sh" in created and ran.startswith("from a tool\nExit code 0")
    assert "mine" in read and printed.startswith("mine")
    assert f"/tmp/{name}.sh" in listed and f"/tmp/{name}.sh" in found
    assert first["changed_files"] == [] and not list(Path("/tmp").glob(f"{name}*"))


def test_it_is_one_sessions_own_and_goes_with_it(cli, server, monkeypatch, profile, name):
    choose_backend(monkeypatch, "auto")
    making = f'cd "$TMPDIR"; mkdir -p {name}/a; echo x > {name}/a/b; chmod -R a-w {name}'
    server.script(call("shell", command=making), "Done.")
    server.script(call("read_file", path=f"/tmp/{name}/a/b"), "Done.")
    session = cli("ask", "--json", "go").json["session_id"]
    cli("ask", "another")
    assert "not exist" in server.requests[-1].last and profile.scratch(session).is_dir()
    cli("session", "delete", session, "--yes")
    assert not profile.scratch(session).exists()


@pytest.fixture
def spaced(home, monkeypatch):
    monkeypatch.setenv("KODIK_HOME", str(home / "Application Support"))
    return Profile.locate()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_space_in_the_profiles_path_does_not_reach_commands(
    cli, server, monkeypatch, spaced, name, backend
):
    choose_backend(monkeypatch, backend)
    server.script(
        call("edit_file", path=f"/tmp/{name}.sh", content="echo from a tool\n"),
        call("shell", command=f"sh /tmp/{name}.sh > $TMPDIR/{name}"),
        call("read_file", path=f"/tmp/{name}"),
        "Done.",
    )
    session = cli("ask", "--json", "go").json["session_id"]
    assert results(server)[1] == "Exit code 0." and "from a tool" in results(server)[2]
    write_files(spaced.scratches, {"of-no-session/file": ""})
    cli("checkpoint", "gc")
    assert os.listdir(spaced.scratches) == [session]
    cli("session", "delete", session, "--yes")
    assert os.listdir(spaced.scratches) == []


def test_an_upgrade_moves_scratch_files_out_of_such_a_path(cli, spaced):
    old = spaced.task_directory("earlier") / "tmp"
    write_files(old, {"notes": "kept"})
    assert spaced.scratch("earlier") == old
    cli("session", "list")
    new = spaced.scratch("earlier")
    assert " " not in str(new)
    assert (new / "notes").read_text() == (old / "notes").read_text() == "kept"


def test_the_machines_own_files_there_still_ask(cli, server, monkeypatch, home, name):
    choose_backend(monkeypatch, "auto")
    (home / "outside").write_text("private words")
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as theirs:
        theirs.write("private words")
        theirs.flush()
        server.script(
            call("shell", command=f'ln -s {home}/outside "$TMPDIR/{name}"'),
            call("read_file", path=f"/tmp/{name}"),
            call("read_file", path=theirs.name),
            "No.",
        )
        assert len(cli("ask", "--json", "go", code=4).json["denied"]) == 2
    assert "private words" not in server.requests[-1].text


def test_a_command_outside_the_sandbox_finds_a_scratch_file(cli, server, monkeypatch, name):
    choose_backend(monkeypatch, "auto")
    server.script(
        call("shell", command="true"),
        call("edit_file", path=f"/tmp/{name}", content="the body\n"),
        call("shell", command=f"cat /tmp/{name}; echo /tmp/{name}", unsandboxed=True),
        "Done.",
    )
    cli("ask", "--yes", "go")
    assert server.requests[-1].last.startswith("the body\n")


@pytest.fixture
def report(name, monkeypatch):
    """A name in the machine's /tmp that nothing has yet."""
    choose_backend(monkeypatch, "auto")
    yield Path(f"/tmp/{name}.md")
    for path in Path("/tmp").glob(f"{name}*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_with_yes_the_machine_gets_what_was_edited_or_asked_for(
    cli, server, monkeypatch, report, backend
):
    choose_backend(monkeypatch, backend)
    server.script(
        call("edit_file", path=str(report), content="one\n"),
        call("shell", command=f"echo two >> {report}; echo log | tee {report}.log {report}.own"),
        "Done.",
    )
    result = cli("ask", "--yes", "--json", f"follow TASK.md, and log to {report}.log").json
    assert result["changed_files"] == [str(report), f"{report}.log"]
    assert report.read_text() == "one\ntwo\n" and not os.path.exists(f"{report}.own")
    cli("checkpoint", "restore", "1")
    assert not report.exists()


def test_what_the_user_names_is_delivered_and_can_be_taken_back(cli, server, report):
    report.write_text("earlier\n")
    folder = report.with_suffix("")
    writing = (
        f"cd $TMPDIR; mkdir -p {folder.name}/a; echo new | tee {report.name} {folder.name}/a/b"
    )
    server.script(call("shell", command=writing), "Done.")
    cli("ask", f"write to {report}, and a copy to {folder}.")
    assert report.read_text() == (folder / "a/b").read_text() == "new\n"
    cli("checkpoint", "restore", "1")
    assert report.read_text() == "earlier\n" and not (folder / "a/b").exists()


def test_a_single_call_stays_in_the_sandbox(cli, report):
    cli("tools", "run", "shell", f'{{"command": "echo a > {report}"}}')
    assert not report.exists()


def test_the_user_goes_on_with_a_file_that_was_handed_over(cli, server, report):
    server.script(call("edit_file", path=str(report), content="one\n"), "Done.")
    cli("ask", "--yes", "go")
    report.write_text("one\nby the user\n")
    server.script(
        call("edit_file", path=str(report), old_string="one", new_string="two"),
        call("shell", command=f"cat {report}"),
        "Done.",
    )
    cli("ask", "-c", "--yes", "again")
    assert report.read_text() == "two\nby the user\n"
    assert server.requests[-1].last.startswith("two\nby the user\n")


def test_no_link_is_handed_over_or_mentioned(cli, server, home, report):
    (home / "outside").write_text("private words")
    linking = f'ln -s {home}/outside "$TMPDIR/{report.name}"'
    server.script(call("shell", command=linking), "Done.", "No.")
    cli("ask", "--yes", f"write {report}")
    assert not os.path.lexists(report)
    assert "stays text" in cli("ask", "-c", f"see @{report}").err
    assert "private words" not in server.requests[-1].text


def test_a_scratch_file_can_be_mentioned(cli, server, report):
    server.script(call("shell", command=f"printf 'the %s' figures > {report}"), "Done.")
    server.script(call("read_file", path=str(report)), "Seen.")
    cli("ask", "go")
    assert "warning" not in cli("ask", "-c", f"see @{report}.").err
    assert "### Mentions" in server.requests[-2].last and "the figures" in server.requests[-1].last


def test_landlock_finds_names_that_the_shell_puts_together(cli, server, monkeypatch, name):
    choose_backend(monkeypatch, "landlock")
    making = f"for i in 1 2; do echo $i > /tmp/{name}-$i.txt; done; touch /tmp/{name}.{{a,b}}"
    sorting = f"sort -r -o/tmp/{name}.out /tmp/{name}-*.txt; i=out; cat /tmp/{name}.$i"
    printing = f'echo "/tmp/{name}$i"'
    server.script(*(call("shell", command=each) for each in (making, sorting, printing)), "Done.")
    cli("ask", "go")
    outputs = [result.removesuffix("Exit code 0.") for result in results(server)]
    assert outputs == ["", "2\n1\n", f"/tmp/{name}\n"]
