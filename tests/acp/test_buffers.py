"""An editor that holds files in buffers, which may be unsaved or behind the disk."""

from pathlib import Path

import pytest

from tests.support.model_server import call

pytestmark = pytest.mark.slow

READ = call("read_file", path="a.txt")
FIX = call("edit_file", path="a.txt", old_string="bug", new_string="fix")


@pytest.fixture
def start(open_editor, root):
    def start(data, buffer, *, writes=True):
        """Like Neovim's plugins, it leaves out the last line end and saves one too many."""
        (root / "a.txt").write_bytes(data)
        buffers = {str(root / "a.txt"): buffer}

        def read(path, **_):
            return {"content": buffers.get(path) or Path(path).read_text()}

        def write(path, content, **_):
            buffers[path] = content.replace("\r\n", "\n").removesuffix("\n")
            Path(path).write_text(f"{content}\n")
            return {}

        editor = open_editor(capabilities={"fs": {"readTextFile": True, "writeTextFile": writes}})
        editor.handlers = {"fs/read_text_file": read, "fs/write_text_file": write}
        return editor, editor.new(root), buffers

    return start


@pytest.mark.parametrize(("mark", "end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_an_edit_keeps_unsaved_lines_and_so_does_a_restore(start, server, cli, root, mark, end):
    editor, session, buffers = start(saved := mark + b"bug" + end, "bug\nunsaved")
    server.script(READ, "Seen.", FIX, "Done.")
    editor.prompt(session, "look")
    assert "unsaved" in server.requests[1].last and (root / "a.txt").read_bytes() == saved
    editor.prompt(session, "fix it")
    assert [*buffers.values()] == ["fix\nunsaved"]
    assert (root / "a.txt").read_bytes() == mark + b"fix" + end + b"unsaved" + end
    cli("checkpoint", "restore", "2", "--yes")
    assert (root / "a.txt").read_bytes() == mark + b"bug" + end + b"unsaved" + end
    server.script(READ, "Seen.")
    editor.prompt(session, "look again")
    assert "1|bug" in server.requests[-1].last and [*buffers.values()] == ["bug\nunsaved"]


def test_a_buffer_follows_a_command(start, server):
    editor, session, buffers = start(b"bug\n", "bug")
    server.script(call("shell", command="echo fix > a.txt"), READ, "Done.")
    editor.prompt(session, "fix it")
    assert [*buffers.values()] == ["fix"] and "1|fix" in server.requests[2].last


def test_neither_text_is_lost_when_both_have_changed(start, server, root):
    editor, session, buffers = start(b"bug\n", "bug\nunsaved")
    server.script(call("shell", command="echo added >> a.txt"), FIX, "Done.")
    editor.prompt(session, "fix it")
    assert "save or reload" in server.requests[2].last and "Reload it" in editor.text(session)
    assert ([*buffers.values()], (root / "a.txt").read_text()) == (["bug\nunsaved"], "bug\nadded\n")


def test_no_file_is_edited_beneath_a_buffer_that_cannot_be_written(start, server, root):
    editor, session, _ = start(b"bug\n", "bug\nunsaved", writes=False)
    server.script(FIX, "Done.")
    editor.prompt(session, "fix it")
    assert "save or reload" in server.requests[1].last and (root / "a.txt").read_text() == "bug\n"
