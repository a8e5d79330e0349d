"""From a typed message to attachments, and from those to what the model gets."""

import os
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kodik_cli.context.capture import capture, compose, reword
from kodik_cli.context.mentions import MentionParser
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.messages import Attachment
from kodik_cli.sessions.log import SessionLog
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.store import create_session
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import write_files
from tests.support.images import PNG

DECOMPOSED = unicodedata.normalize("NFD", "йод.md")


class Sender:
    def __init__(self, root, profile):
        self.root, self.profile, self.warnings = root, profile, []

    @property
    def site(self):
        def emit(notice):
            self.warnings.append(notice.text)

        return {"workspace": Workspace(self.root), "profile": self.profile, "emit": emit}

    def draft(self, *words, cwd=".", **options):
        return capture(words, cwd=self.root / cwd, **self.site, **options)

    def targets(self, *words, **options):
        return [attachment.target for attachment in self.draft(*words, **options).attachments]

    def compose(self, draft, window=200_000, files=None):
        return compose(draft, files=files, window=window, **self.site)

    def text(self, *words, **options):
        return self.compose(self.draft(*words, **options)).text


@pytest.fixture
def sender(root, profile):
    lines = "".join(f"line {number}\n" for number in range(1, 501))
    names = [
        "b.py",
        "src/a.py",
        "src/users.ts",
        "app/[id]/page.tsx",
        "отчёт.md",
        DECOMPOSED,
        "odd.",
    ]
    write_files(root, dict.fromkeys(names, "x\n") | {"a.py": lines, "my notes/a.md": lines})
    write_files(profile.terminals, {"npm.log": "", "npm run dev.log": "\x1b[31mfailed\x1b[0m\r\n"})
    return Sender(root, profile)


@pytest.mark.parametrize(
    ("prose", "targets"),
    [
        ("compare @a.py, @b.py.", ["a.py", "b.py"]),
        ("(@a.py,@b.py) and @src/a.py's **@src**?!", ["a.py", "b.py", "src/a.py", "src"]),
        ("see @app/[id]/page.tsx and @odd.", ["app/[id]/page.tsx", "odd."]),
        ("see @\"/my notes/a.md\" or @'b.py'", ["my notes/a.md", "b.py"]),
        (f"@{unicodedata.normalize('NFD', 'отчёт.md')} и @йод.md", ["отчёт.md", DECOMPOSED]),
        ("me@a.py, @acme/widgets and @... are text", []),
        ("`@a.py` ``a ` @a.py`` but @b.py", ["b.py"]),
        ("```python\n@a.py\n```\n@b.py\n~~~\n@a.py", ["b.py"]),
        ("a stray ` hides no @b.py\n\nnor this `", ["b.py"]),
        ("see @b.py/ @\0 @~\0 @" + "x" * 5000, []),
        ("@terminal:npm run dev fails, @terminal:npm runs", ["npm run dev", "npm"]),
        ("see @terminal:npmx, @terminal:web:3000.", ["npmx", "web:3000"]),
    ],
)
def test_what_is_a_mention_in_prose(sender, prose, targets):
    draft = sender.draft(prompt_text=prose)
    assert (draft.text, [each.target for each in draft.attachments]) == (prose, targets)


@pytest.mark.parametrize(
    ("suffix", "lines"),
    [
        ("#L42", (42, 42)),
        ("#L10-L50", (10, 50)),
        ("#L10-50", (10, 50)),
        (":10-50", (10, 50)),
        (":10:7", (10, 10)),
        ("#L490-L9000", (490, 500)),
    ],
)
def test_ranges(sender, suffix, lines):
    for words in (
        [f"@my notes/a.md{suffix}"],
        [f'see @"my notes/a.md"{suffix}.'],
        [f"(@a.py{suffix})"],
    ):
        (attachment,) = sender.draft(*words).attachments
        assert (attachment.start_line, attachment.end_line) == lines


@pytest.mark.parametrize("word", ["@a.py#L501", "@a.py#L0", "@a.py:9-3", "@src:1", "@blob:1"])
def test_a_range_that_does_not_exist_is_refused(sender, root, word):
    write_files(root, {"blob": bytes(range(256))})
    with pytest.raises(UsageError):
        sender.draft(word)


def test_the_order_of_looking(sender, home):
    write_files(home, {"out.txt": ""})
    found = sender.targets("@a.py", "@/a.py", "@b.py", "@~/out.txt", f"@{home}", cwd="src")
    assert found == ["src/a.py", "a.py", "b.py", str(home / "out.txt"), str(home)]


def test_an_argument_gets_its_quotes_back(sender):
    draft = sender.draft("read", "@my notes/a.md:3", "@terminal:make all", "@b.py is fine")
    assert draft.text == 'read @"my notes/a.md":3 @terminal:"make all" @b.py is fine'
    assert sender.draft(prompt_text=draft.text) == draft


@pytest.mark.parametrize(
    ("word", "near"),
    [
        ("@src/uesrs.ts", "@src/users.ts"),
        ("@users.ts", "@/src/users.ts"),
        ("@my notes/b.md#L2", '@"my notes/a.md"'),
        ("@my ntoes", '@"my notes/"'),
    ],
)
def test_an_argument_that_names_nothing_is_not_found(sender, word, near):
    with pytest.raises(NotFoundError) as error:
        sender.draft("explain", word)
    assert f"Did you mean {near}?" in str(error.value)


def test_in_prose_only_what_looks_like_a_path_is_warned_of(sender):
    assert sender.targets("@john says that @acme/widgets breaks @src/user.ts.") == []
    assert sender.warnings == [
        "@src/user.ts stays text: no such file or folder. Did you mean @src/users.ts?"
    ]


def test_the_context_has_the_list_and_then_each_block(sender):
    assert sender.text(
        "why?", "@b.py", "@/src", "@terminal:npm", "run", "dev", "@a.py:2-3", "@b.py"
    ) == (
        "why? @b.py @/src @terminal:npm run dev @a.py:2-3 @b.py\n\n"
        '### Mentions\n- file: "b.py"\n- folder: "src"\n'
        '- terminal: "npm run dev"\n- file: "a.py"\n\n'
        '### Folder "src"\n```\na.py\nusers.ts\n```\n\n'
        '### Terminal "npm run dev"\n```\nfailed\n```\n\n'
        '### "a.py", lines 2-3\n```\n2|line 2\n3|line 3\n```'
    )


def test_a_missing_or_empty_terminal_is_said(sender):
    text = sender.text("@terminal:npm", "@terminal:gone")
    assert '"npm"\nIts buffer is empty' in text and '"gone"\nNo terminal of this name' in text


def test_every_limit_is_said_in_its_block(sender, root, profile):
    write_files(root, {f"many/{number:03}.txt": "" for number in range(201)})
    write_files(profile.terminals, {"long.log": "".join(f"out {n}\n" for n in range(300))})
    text = sender.text("@a.py:1-500", "@many", "@terminal:long")
    assert "400|line 400\n```\nOnly the first 400 lines; read on from line 401" in text
    assert "199.txt\n```\nOnly the first 200 entries" in text
    assert "```\nout 100\n" in text and "Only the last 200 lines" in text


def test_large_things_do_not_flood_a_small_window(sender, root):
    write_files(root, {"big.bin": bytes(20_000_000), "min.js": ("я" * 50_000 + "\n") * 20})
    draft = sender.draft("@big.bin", "@min.js:1-20", "@a.py:1-400")
    assert len(sender.compose(draft, window=2000).text.encode()) < 5000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1251"])
def test_a_range_reads_the_same_however_the_file_was_saved(sender, root, encoding):
    write_files(root, {"ru.txt": "первая строка\r\nвторая строка ``` @b.py\r\n".encode(encoding)})
    note = "\nThe encoding, cp1251, is a guess." * (encoding == "cp1251")
    assert sender.text("@ru.txt:2").endswith(
        '- file: "ru.txt"\n\n### "ru.txt", line 2\n````\n2|вторая строка ``` @b.py\n````' + note
    )


def test_a_denied_path_stays_out_by_every_route(sender, root):
    write_files(root, {".kodikignore": "secret*\n", "src/secret.txt": "hunter2\n"})
    (root / "link").symlink_to("src/secret.txt")
    path = ["src/secret.txt"]
    draft = sender.draft("@link:1", "@src", attach=path, visible=path, browser_logs=path)
    context = sender.compose(draft).text.removeprefix(draft.text)
    assert not any(word in context for word in ("secret", "hunter2", "link"))
    assert "link is left out: .kodikignore denies it." in sender.warnings
    with pytest.raises(NotFoundError, match=r"If it is plain text"):
        sender.draft("@src/secrte.txt")


def test_what_git_ignores_can_be_mentioned(sender, root):
    write_files(root, {".gitignore": "build/\n", "build/out.log": ""})
    assert "```\nout.log\n```" in sender.text("@build/out.log", "@build")


def test_a_link_out_of_the_workspace_is_pointed_out(sender, root, home):
    write_files(home, {"key": ""})
    (root / "README").symlink_to(home / "key")
    assert sender.targets("@README") == [str(home / "key")]
    assert sender.warnings == [f"README leads out of the workspace, to {home / 'key'}."]


def test_a_draft_that_waited_meets_the_files_as_they_are_now(sender, root):
    draft = sender.draft("@a.py:2", "@b.py", "@src/a.py:1", "@my notes/a.md:400")
    write_files(root, {"a.py": "\nnew\n", "my notes/a.md": "\n", ".kodikignore": "src/\n"})
    (root / "b.py").unlink()
    context = sender.compose(draft).text.removeprefix(draft.text)
    assert "2|new" in context and "src/a.py" not in context
    assert '"b.py": it no longer exists' in context and "there is no line 400" in context


def test_attached_files(sender, root, profile):
    write_files(root, {"element.html": "<b>ё</b>\r\n".encode("utf-16"), "console.log": "404"})
    draft = sender.draft(
        "look",
        attach=["b.py"],
        visible=["a.py"],
        browser_elements=["element.html"],
        browser_logs=["console.log"],
    )
    (root / "console.log").unlink()
    assert sender.compose(draft).text == (
        'look\n\n### Mentions\n- file: "b.py"\n\n### Visible in the editor\n- "a.py"\n\n'
        "### Browser context: element\nThe question most likely concerns the UI or its styles.\n"
        "```\n<b>ё</b>\n```\n\n### Browser context: log\n```\n404\n```"
    )


def test_what_cannot_be_attached_is_refused(sender, root):
    os.mkfifo(root / "pipe")
    with pytest.raises(NotFoundError):
        sender.draft(attach=["nothing"])
    with pytest.raises(UsageError, match="no regular file"):
        sender.draft(attach=["pipe"])


def test_images_are_known_by_content_and_a_bad_one_is_left_out_alone(sender, root):
    bad = {
        "cut.png": PNG[:30],
        "logo.svg": '<?xml version="1.0"?>\n<svg >',
        "huge.png": PNG + bytes(20 << 20),
    }
    write_files(root, {"shot": PNG, "text.png": "words"} | bad)
    draft = sender.draft("@shot", attach=["text.png", *bad])
    (root / "shot").unlink()
    composed = sender.compose(draft)
    assert [(image.name, image.media_type) for image in composed.images] == [("shot", "image/png")]
    assert [each.target for each in composed.attachments if each.problem] == list(bad)
    assert all(f'- image "{name}": it is' in composed.text for name in bad)
    assert len(sender.warnings) == 3


def test_a_dry_run_stores_nothing(sender, root, profile):
    write_files(root, {"shot.png": PNG, "long.log": "line\n" * 20_000})
    before = sorted(profile.root.rglob("*"))
    composed = sender.compose(sender.draft("@shot.png", browser_logs=["long.log"], store=False))
    assert composed.images and "20,000 lines" in composed.text
    assert sorted(profile.root.rglob("*")) == before


def test_rewording_drops_the_old_mentions_even_of_files_that_are_gone(sender, root):
    old = sender.draft("see @b.py, @a.py:3 and @terminal:npm", attach=["src/a.py"])
    (root / "b.py").unlink()
    new = reword(old, ["now", "@src"], cwd=root, **sender.site)
    assert new.text == "now @src"
    assert new.attachments == (Attachment("folder", "src"), Attachment("file", "src/a.py"))


def test_sessions_are_mentioned_by_title_or_id(sender, root, database, tmp_path):
    for number in range(6):
        create_session(database, f"abc{number}", root, f"Retry bug {number}", "code")
        SessionLog(database, f"abc{number}").append("t", Prompt("hunter2", "hunter2", str(root)))
    draft = sender.draft("as in", "@session:retry bug 1", "@session:abc2, please")
    assert draft.text == 'as in @session:"retry bug 1" @session:abc2, please'

    composed = sender.compose(draft, files=tmp_path)
    assert [(a.target, bool(a.snapshot_id)) for a in composed.attachments] == [
        ("abc1", True),
        ("abc2", True),
    ]
    assert "Retry bug 1" in composed.text and "hunter2" not in composed.text

    with pytest.raises(NotFoundError):
        sender.draft("as in @session:nothing")
    with pytest.raises(UsageError, match="fits 6 sessions"):
        sender.draft("@session:Retry bug")
    with pytest.raises(UsageError, match="5 sessions at most"):
        sender.draft(*(f"@session:abc{number}" for number in range(6)))


PIECES = ["@", " @", "a.py", "my notes/a.md", "terminal:", "npm", "session:", "#L", ":", "\udcff"]
PIECES += [*"\"'`\\/~.,-1 \n\0ё", "```", "..", "9" * 30]
TEXT = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=10).map("".join)


@settings(max_examples=300)
@given(words=st.lists(TEXT | TEXT.map("@{}".format), max_size=3), prose=TEXT)
def test_the_parser_never_raises_and_its_text_parses_the_same(
    sender, workspace, database, words, prose
):
    def mentions(found):
        return [item for item in found if hasattr(item, "start_line")]

    parser = MentionParser(sender.root, workspace, sender.profile)
    text, found = parser.parse(words, prose)
    assert mentions(parser.parse([], text)[1]) == mentions(found)
