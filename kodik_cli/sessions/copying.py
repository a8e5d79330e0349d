"""Independent copies of a session: in the profile, or as one file of Markdown or JSON."""

import json
import re
import shutil
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import decode, dumps
from kodik_cli.errors import UsageError
from kodik_cli.profile.blobs import BlobStore, digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions import store
from kodik_cli.sessions.log import NewRecord, SessionLog, blob_digests, read_records
from kodik_cli.sessions.markdown import to_markdown
from kodik_cli.sessions.records import CallResult, Note, Outcome, Prompt, Record, Response
from kodik_cli.sessions.snapshots import find_snapshot
from kodik_cli.sessions.store import Session
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry, describe_receipt, entry_of
from kodik_cli.text import one_line
from kodik_cli.withholding.withholder import map_strings

NOT_APPLIED = Note("What you changed in the last turn was not applied: the files are as before.")

ID = "[a-f][0-9a-f]{11}"

FORMAT = "kodik-session"
FORMAT_VERSION = 2
EXPORT_BYTES = 64 * 1024 * 1024


def ends_unapplied(records: Sequence[Record | NewRecord]) -> bool:
    """Tell whether the last turn worked on copies, and none of them reached the workspace."""
    for record in reversed(records):
        if record.body == NOT_APPLIED:
            return False
        if isinstance(record.body, Outcome):
            # An imported result is unchecked.
            attempts = record.body.result.get("attempts")
            return isinstance(attempts, list) and not record.body.result.get("changed_files")
    return False


class Original(NamedTuple):
    """Holds one of a family: a session, followed by its sub-agents' transcripts."""

    id: str
    parent_id: str | None
    title: str
    mode: str
    records: list[NewRecord]
    # Where its records say that its long texts are.
    folder: str


def duplicate_session(
    database: Database, profile: Profile, session: Session, title: str | None
) -> Session:
    if title is None:
        title = f"{one_line(session.title, store.TITLE_LIMIT - 7)} (copy)"
    family = _read_family(database, profile, session._replace(title=store.checked_title(title)))
    files = ((*place, path.read_bytes()) for place, path in _files(family).items())
    return write_family(database, profile, family, files, session.workspace)


def _read_family(database: Database, profile: Profile, session: Session) -> list[Original]:
    """Read the session as it stands, without what a restore rewound, and its sub-agents'."""

    def read(member: Session) -> Original:
        records = [NewRecord(*record[2:]) for record in read_records(database, member.id)]
        folder = str(profile.task_files(member.id))
        return Original(member.id, member.parent_id, member.title, member.mode, records, folder)

    with database.transaction(write=False):
        parent = read(session._replace(parent_id=None))
        results = (body for *_, body in parent.records if isinstance(body, CallResult))
        linked = {result.output.data.session_id for result in results}
        children = store.sub_sessions(database, session.id)
        return [parent, *(read(child) for child in children if child.id in linked)]


def _files(family: list[Original]) -> dict[tuple[str, str], Path]:
    """Return the long texts of a family of this profile, by session and name."""
    return {
        (each.id, str(path.relative_to(each.folder))): path
        for each in family
        for path in sorted(Path(each.folder).rglob("*"))
        if path.is_file()
    }


def write_family(
    database: Database,
    profile: Profile,
    family: list[Original],
    files: Iterable[tuple[str, str, bytes]],
    root: Path,
) -> Session:
    """Store the sessions under new ids, all or none. Each file comes with its session and name."""
    # A turn's id is also its checkpoint's, which must stay the original's alone.
    old_ids = {record.turn for original in family for record in original.records}
    ids = {old: store.new_id() for old in old_ids | {original.id for original in family}}
    folders = {original.folder: str(profile.task_files(ids[original.id])) for original in family}
    pattern, names = re.compile("|".join([*map(re.escape, folders), rf"\b{ID}\b"])), ids | folders
    rename = partial(pattern.sub, lambda match: names.get(match[0], match[0]))
    try:
        for owner, name, data in files:
            write_atomically(profile.task_files(ids[owner]) / name, data, mode=0o600)
        with database.transaction():
            for original in family:
                copy_id, parent_id = ids[original.id], ids.get(original.parent_id or "")
                store.create_session(
                    database, copy_id, root, "", original.mode, parent_id=parent_id
                )
                store.rename_session(database, copy_id, original.title)
                copies = _copies(original.records, rename)
                SessionLog(database, copy_id).extend(r._replace(turn=ids[r.turn]) for r in copies)
    except BaseException:
        for original in family:
            shutil.rmtree(profile.task_directory(ids[original.id]), ignore_errors=True)
        raise
    return store.get_session(database, ids[family[0].id])


def _copies(records: list[NewRecord], rename: Callable[[str], str]) -> Iterator[NewRecord]:
    """Yield the records with the new ids and folders in every string that was not typed."""
    request_differs = False
    for record in records:
        typed = {"typed": record.body.typed} if isinstance(record.body, Prompt) else {}
        plain = json.loads(dumps(record.body))
        body = decode(type(record.body), map_strings(rename, plain) | typed)
        request_differs |= body != record.body and not isinstance(body, Outcome)
        if request_differs and isinstance(body, Response):
            # Providers refuse signed reasoning when the text before it has changed.
            body = replace(body, message=replace(body.message, replay=None))
        yield record._replace(body=body)
    if ends_unapplied(records):
        yield records[-1]._replace(body=NOT_APPLIED)


def export_markdown(database: Database, transcript: Transcript) -> str:
    """Return the messages with each turn's receipt, and then every snapshot that they attach."""
    receipts, number = {}, 0
    for record in () if transcript.is_snapshot else read_records(database, transcript.id):
        number += entry_of(record, number) is not None
        match record.body:
            case Outcome(result={"receipt": dict(receipt)}):
                receipts[number] = describe_receipt(receipt)
    text = to_markdown(transcript, transcript.entries, receipts)
    for snapshot in _snapshots(database, transcript.entries):
        _check_size(len(text))
        text += "\n---\n\n" + to_markdown(snapshot, snapshot.entries)
    _check_size(len(text.encode(errors="replace")))
    return text


def export_json(
    database: Database, profile: Profile, session: Session, withhold: Callable[[str], str]
) -> str:
    family = _read_family(database, profile, session)
    bodies = [record.body for original in family for record in original.records]
    digests = sorted({digest for body in bodies for digest in blob_digests(body)})
    blobs, files = {each: BlobStore(profile.blobs).path(each) for each in digests}, _files(family)
    _check_size(sum(path.stat().st_size for path in (*blobs.values(), *files.values())))

    def read(path: Path) -> bytes:
        data = path.read_bytes()
        with suppress(UnicodeError):
            return withhold(data.decode()).encode()
        return data

    def cleaned(value: object) -> Any:
        plain = json.loads(dumps(value))
        return map_strings(lambda text: renamed.get(text) or withhold(text), plain)

    contents = {digest: read(path) for digest, path in blobs.items()}
    # What has lost a secret has another digest.
    renamed = {old: digest_of(content) for old, content in contents.items()}
    sessions = {}
    for each in family:
        records = [
            {"turn": turn, "created_at": created_at, "kind": body.kind, "body": body}
            for turn, _, created_at, body in each.records
        ]
        texts = cleaned({"title": each.title, "records": records, "files": {}})
        sessions[each.id] = each._asdict() | texts
    for (owner, name), path in files.items():
        sessions[owner]["files"][name] = b64encode(read(path)).decode()
    prompts = (body for body in bodies if isinstance(body, Prompt))
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "sessions": list(sessions.values()),
        "snapshots": cleaned(list(_snapshots(database, prompts))),
        "blobs": {renamed[old]: b64encode(content).decode() for old, content in contents.items()},
    }
    text = dumps(document) + "\n"
    _check_size(len(text.encode()))
    return text


def _check_size(size: int) -> None:
    """Ask on the way too, so that an export past the limit is refused before it is built."""
    if size > EXPORT_BYTES:
        raise UsageError(
            "With what is attached to it, the session is past the 64 MiB of an export.\n"
            "`kodik session read` prints its messages, or a snapshot's, at any size."
        )


def _snapshots(
    database: Database, messages: Iterable[Prompt | TranscriptEntry]
) -> Iterator[Transcript]:
    """Yield the attached snapshots that have not been deleted."""
    ids = dict.fromkeys(item.snapshot_id for message in messages for item in message.attachments)
    return filter(None, (find_snapshot(database, each) for each in ids if each))
