"""What the profile keeps is for its owner, and a project's sessions are for that project."""

import os

import pytest

from tests.support.model_server import call


def test_no_file_can_be_read_by_others_though_the_folder_is_open(cli, server, home, root):
    before = os.umask(0o022)
    try:
        (profile := home / "profile").mkdir()
        (root / ".kodik/config.toml").write_text("network = true\n")
        server.script(call("edit_file", path="a.md", old_string="", new_string="a"), "Done.")
        server.respond = lambda request: "Done."
        cli("ask", "write")
        cli("memory", "add", "--global", "tabs", "Prefers tabs")
        cli("config", "trust")
    finally:
        os.umask(before)
    files = [path for path in profile.rglob("*") if path.is_file()]
    above = {file: [file, *(p for p in file.parents if profile in p.parents)] for file in files}
    open_ones = [f.name for f in files if all(path.stat().st_mode & 0o055 for path in above[f])]
    assert len(files) > 5 and set(open_ones) <= {"reserve"}
    assert profile.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("message", "is_read"),
    [("review", False), ("as in {}", True), ("@session:{}", True)],
)
def test_another_projects_session_is_read_only_if_named(
    cli, server, root, monkeypatch, message, is_read
):
    server.script("The plan is marzipan.")
    first = cli("ask", "--json", "hi").json["session_id"]
    (other := root.with_name("other") / ".kodik").mkdir(parents=True)
    monkeypatch.chdir(other.parent)
    server.script(call("read_session", session_id=first), "Done.")
    cli("ask", message.format(first), code=0 if is_read else 4)
    assert ("marzipan" in server.requests[-1].text) == is_read
