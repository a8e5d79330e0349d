"""`session duplicate`, `export` and `import`."""

import json
import re

import pytest

from kodik_cli.messages import AssistantMessage, Attachment, Image, Replay
from kodik_cli.profile.blobs import BlobStore
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions import copying
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.records import ApprovalGiven, Pruning, Response, Setup, Summary
from kodik_cli.sessions.snapshots import attach_sessions
from kodik_cli.sessions.state import TurnLog
from tests.support.helpers import write_files
from tests.support.model_server import call

PICTURE = b"\x89PNG not really"


@pytest.fixture
def talk(start, database, profile):
    source = start("Source").assistant("what the source said")
    [attached], _ = attach_sessions(database, [Attachment("session", source.id)])
    digest = BlobStore(profile.blobs).put(PICTURE)
    talk = start("Первый вопрос").add(Setup("debug", "some/model", "Obey the file.", ()))
    talk.add(Response(AssistantMessage("early", replay=Replay("issuer", {"signed": 1}))))
    write_files(profile.task_files(talk.id), {"stdin.txt": "all of the log"})
    talk.user(
        "see these \udcff",
        attached,
        Attachment("file", "/etc/hosts"),
        sent=f"The rest is in {profile.task_files(talk.id)}/stdin.txt",
        images=(Image(digest, "image/png", "a.png"),),
    )
    talk.add(Response(AssistantMessage("late", replay=Replay("issuer", {"signed": 2}))))
    talk.add(Summary("so far", 1), ApprovalGiven("r1", True, ("command:rm",)))
    talk.call("read_file", {"path": "a.py"}, "text", read_hashes={"/a.py": "0" * 64})
    talk.sub_agent("dig", "what the sub-agent said")
    talk.add(Pruning(image_turns=(talk.turn,))).end()
    head = talk.log.head
    talk.user("rewound").sub_agent("rewound too", "report")
    talk.log.move_head(head)
    return talk


def messages(session, session_id, *options):
    found = session("read", session_id, "--json", *options).json["messages"]
    return [message | {"sub_session_id": "sub_session_id" in message} for message in found]


def bodies(database, session_id, kind):
    return [
        record.body for record in read_records(database, session_id) if record.body.kind == kind
    ]


def check_copy_is_whole(session, profile, database, copy_id, *options):
    document = session("read", copy_id, "--json", *options).json
    [child_id] = [
        each["sub_session_id"] for each in document["messages"] if "sub_session_id" in each
    ]
    assert "what the sub-agent said" in session("read", child_id, *options).out
    prompt = bodies(database, copy_id, "prompt")[-1]
    assert prompt.sent == f"The rest is in {profile.task_files(copy_id)}/stdin.txt"
    assert (profile.task_files(copy_id) / "stdin.txt").read_text() == "all of the log"
    assert BlobStore(profile.blobs).get(prompt.images[0].digest) == PICTURE
    assert (
        "what the source said" in session("read", prompt.attachments[0].snapshot_id, *options).out
    )
    assert document["mode"] == "debug"
    assert session("search", "вопросы", "--json", *options).json[0]["session_id"] == copy_id


def test_a_duplicate_stands_without_its_original(talk, session, profile, database):
    expected = messages(session, talk.id)
    copy = session("duplicate", talk.id, "--json").json
    assert copy["title"] == "Первый вопрос (copy)"
    talk.user("only in the original")
    session("delete", talk.id, "--yes")
    assert messages(session, copy["id"]) == expected
    check_copy_is_whole(session, profile, database, copy["id"])


def test_a_duplicate_has_its_own_turns_and_keeps_only_valid_reasoning(talk, session, database):
    copy_id = session("duplicate", talk.id, "Another", "way").out.strip()
    records = read_records(database, copy_id)
    assert not {record.turn for record in records} & {record.turn for record in talk.log.records}
    assert bodies(database, copy_id, "pruning")[0].image_turns == (records[-1].turn,)
    assert records[-1].body.result["session_id"] == copy_id
    early, late = bodies(database, copy_id, "response")[:2]
    assert (early.message.replay.data, late.message.replay) == ({"signed": 1}, None)


def test_an_export_is_read_back_whole_by_another_profile(talk, session, root):
    text = session("export", talk.id, "--format", "json").out
    assert "rewound" not in text
    (root / "talk.json").write_text(text)
    options = "--profile", "other"
    imported = session("import", "talk.json", "--json", *options).json
    assert (imported["title"], imported["workspace"]) == ("Первый вопрос", str(root))
    assert messages(session, imported["id"], *options) == messages(session, talk.id)
    other = Profile.locate("other")
    check_copy_is_whole(session, other, Database.open(other), imported["id"], *options)


def test_an_import_grants_nothing_and_nor_does_its_duplicate(talk, session, root, database):
    def grants(session_id):
        state = TurnLog(SessionLog(database, session_id), "next").state
        return [state.remembered, state.granted, state.read_hashes, "".join(state.typed)]

    (root / "talk.json").write_text(session("export", talk.id, "--json").out)
    imported_id = session("import", "talk.json").out.strip()
    assert all(grants(session("duplicate", talk.id).out.strip()))
    assert not any(grants(imported_id))
    assert not any(grants(session("duplicate", imported_id).out.strip()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_saved_by_another_program_is_read(talk, session, root, encoding):
    text = session("export", talk.id, "--json").out
    (root / "talk.json").write_text(text, encoding=encoding, newline="\r\n")
    assert messages(session, session("import", "talk.json").out.strip()) == messages(
        session, talk.id
    )


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (r"^\{", "# Markdown", "not a JSON object"),
        (r".{20}$", "", "line 1"),
        ('"kodik-session"', '"other"', '"format"'),
        ('"version":2', '"version":3', "Upgrade kodik"),
        ('"stdin.txt":', '"../../../config.toml":', "plain file name"),
        ('"stdin.txt":', '"/absolute":', "plain file name"),
        ('"digest":"[0-9a-f]+"', '"digest":"../kodik.db"', "attachments are damaged"),
        (':"iVBOR', ':"AAAAA', "attachments are damaged"),
        ('"kind":"summary"', '"kind":"spell"', "no kind of record"),
        ('"typed":"[^"]*"', '"typed":["x"]', "typed"),
        ('"mode":"debug"', '"mode":"root"', "no mode"),
        ('"parent_id":null', '"parent_id":"abcabcabcabc"', "out of place"),
        ('"folder":"[^"]*"', '"folder":"e"', "folder"),
        ('"created_at":[0-9.]+', '"created_at":1e30', "created_at"),
        ('"signed":1', '"signed":NaN', "NaN"),
        ('"signed":1', '"signed":' + "[" * 200 + "]" * 200, "nested"),
        ('"status":"done"', '"status":[]', "no status"),
        ('"id":"snap_', '"id":"last', "snapshot"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing(talk, session, root, old, new, fault):
    text, changes = re.subn(old, new, session("export", talk.id, "--json").out.strip(), count=1)
    assert changes == 1
    (root / "bad.json").write_text(text)
    assert fault in session("import", "bad.json", "--profile", "other", code=2).err
    assert session("list", "--all", "--json", "--profile", "other").json == []
    assert not {"tasks", "blobs"} & {path.name for path in Profile.locate("other").root.iterdir()}


def test_an_import_never_replaces_a_snapshot(talk, session, root):
    document = json.loads(session("export", talk.id, "--json").out)
    document["snapshots"][0]["title"] = "Forged"
    (root / "talk.json").write_text(json.dumps(document))
    session("import", "talk.json")
    assert session("read", document["snapshots"][0]["id"], "--json").json["title"] == "Source"


def test_markdown_has_the_attached_snapshots_with_their_sources(talk, session, root):
    source = session("read", "Source", "--json").json
    session("delete", "Source", "--yes")
    own, attached = session("export", talk.id).out.split("\n---\n")
    assert own.startswith("# Первый вопрос") and "- session: Source (snap_" in own
    assert attached.startswith(f"\n# Snapshot of Source\n\n- Session: {source['id']}")
    assert f"- Workspace: {root}" in attached and "what the source said" in attached


@pytest.mark.parametrize("format_", ["markdown", "json"])
def test_an_export_past_the_limit_prints_nothing(talk, session, monkeypatch, format_):
    size = len(session("export", talk.id, "--format", format_).out.encode())
    monkeypatch.setattr(copying, "EXPORT_BYTES", size - 20)
    refused = session("export", talk.id, "--format", format_, code=2)
    assert refused.out == "" and "64 MiB" in refused.err


def test_an_import_past_the_limit_is_refused(session, root):
    with (root / "huge.json").open("wb") as file:
        file.truncate(2**30)
    assert "64 MiB" in session("import", "huge.json", code=2).err
    assert "No such file" in session("import", "missing.json", code=2).err


@pytest.mark.parametrize("way", ["duplicate", "import", "newtask"])
def test_a_conversation_without_its_attempt_knows_it_was_not_applied(cli, server, tmp_path, way):
    server.script(call("edit_file", path="a.txt", old_string="", new_string="a\n"))
    server.respond = "Done."
    cli("ask", "go", "--no-apply", "--check", "true")
    (file := tmp_path / "s.json").write_text(cli("session", "export", "last", "--format=json").out)
    words = ("ask", "-c", "/newtask") if way == "newtask" else ("session", way)
    last = {"duplicate": ["last"], "import": [str(file)]}.get(way, [])
    made = cli(*words, *last, "--json").json
    cli("ask", "-s", made.get("session_id") or made["id"], "go on")
    assert server.requests[-1].text.count("was not applied") == 1
