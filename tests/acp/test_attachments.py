import pytest

from kodik_cli.context.attachments import EditorCollector
from kodik_cli.context.capture import compose
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.messages import Draft
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.state import SessionState
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files
from tests.support.images import PNG


@pytest.fixture
def send(root, profile):
    """The item's words, what the model gets, and what the session may now read."""
    write_files(
        root, {"мой файл.py": "one\ntwo\nthree\n", ".kodikignore": "secret*\n", "secret": "s"}
    )
    (root / "link").symlink_to("secret")

    def send(method, *arguments):
        workspace, state = Workspace(root), SessionState()
        collector = EditorCollector(root, workspace, profile, ignore, store=True)
        words = getattr(collector, method)(*arguments)
        draft = Draft("", str(root), tuple(collector.attachments))
        sent = compose(
            draft, workspace=workspace, profile=profile, files=None, window=9999, emit=ignore
        )
        state.absorb(Prompt("", "", "", sent.attachments))
        return words, sent, state.granted

    return send


@pytest.mark.parametrize("lines", ["#L2:3", "#L2-L3", "#2-3", "?symbol=two#L2:3"])
def test_a_link_is_a_mention(send, root, lines):
    words, sent, granted = send("add_link", (root / "мой файл.py").as_uri() + lines)
    assert words == '@"мой файл.py"#L2-L3' and granted == {"мой файл.py"}
    assert "three" in sent.text and "one" not in sent.text


def test_a_link_past_what_is_saved_still_names_the_file(send, root):
    assert (
        'file: "мой файл.py"' in send("add_link", (root / "мой файл.py").as_uri() + "#L9:9")[1].text
    )
    _, sent, granted = send("add_link", (root / "new.py").as_uri())
    assert 'Visible in the editor\n- "new.py"' in sent.text and not granted


def test_a_selection_goes_as_the_editor_has_it_and_is_only_text(send, root, tmp_path):
    write_files(tmp_path, {"private": "p"})
    text = f"unsaved ``` @{tmp_path}/private"
    _, sent, granted = send("add_text", (root / "мой файл.py").as_uri() + "#L7:8", text)
    assert f'"мой файл.py", lines 7-8\n````\n{text}\n````' in sent.text
    assert granted == {"мой файл.py"}


@pytest.mark.parametrize(
    "uri", ["zed:///etc", "https://x.test/etc", "file://host/etc", "../..", "//[", "file:///etc%00"]
)
def test_what_is_no_local_file_grants_nothing(send, uri):
    assert send("add_link", uri)[::2] == (uri, set())
    _, sent, granted = send("add_text", uri, "words")
    assert "words" in sent.text and not granted


def test_an_image_does_not_grant_the_path_that_it_claims(send):
    _, sent, granted = send("add_bytes", "file:///etc", PNG)
    assert len(sent.images) == 1 and granted == {"<pasted>"}


@pytest.mark.parametrize("name", ["secret", "secret-unsaved", "link"])
@pytest.mark.parametrize(
    "item", [["add_link"], ["add_text", "key"], ["add_bytes", PNG]], ids=lambda item: item[0]
)
def test_what_kodikignore_denies_is_neither_sent_nor_stored(send, root, name, item):
    _, sent, _ = send(item[0], (root / name).as_uri(), *item[1:])
    assert (sent.text, sent.images) == ("", ())
    assert all(each.problem and not each.digest for each in sent.attachments)


@pytest.mark.parametrize("data", [PNG[:-12], bytes(range(256))], ids=["cut image", "binary"])
def test_bytes_that_no_model_takes_are_refused(send, data):
    with pytest.raises(UsageError, match="image"):
        send("add_bytes", "", data)
