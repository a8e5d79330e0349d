"""Independent copies of a session: in the profile, or as one file of Markdown or JSON."""

import json
import re
import shutil
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import decode, dumps
from kodik_cli.errors import UsageError
from kodik_cli.messages import Attachment
from kodik_cli.profile.blobs import BlobStore, digest_of
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.log import NewRecord, SessionLog, blob_digests, read_records
from kodik_cli.sessions.markdown import to_markdown
from kodik_cli.sessions.records import CallResult, Note, Outcome, Prompt, Record, Response
from kodik_cli.sessions.snapshots import find_snapshot
from kodik_cli.sessions.store import (
    TITLE_LIMIT,
    Session,
    checked_title,
    create_session,
    get_session,
    new_id,
    rename_session,
    sub_sessions,
)
from kodik_cli.sessions.transcript import Transcript, describe_receipt, entry_of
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
    # Where its records say that its long texts are, and those texts by their names there.
    folder: str
    files: Mapping[str, Path | bytes]


def duplicate_session(
    database: Database, profile: Profile, session: Session, title: str | None
) -> Session:
    if title is None:
        title = f"{one_line(session.title, TITLE_LIMIT - 7)} (copy)"
    original, *others = read_family(database, profile, session)
    family = [original._replace(title=checked_title(title)), *others]
    return write_family(database, profile, family, session.workspace)


def read_family(database: Database, profile: Profile, session: Session) -> list[Original]:
    """Read the session as it stands, without what a restore rewound, and its sub-agents'."""
    with database.transaction(write=False):
        parent = _original(database, profile, session._replace(parent_id=None))
        results = (body for *_, body in parent.records if isinstance(body, CallResult))
        linked = {result.output.data.session_id for result in results}
        children = (child for child in sub_sessions(database, session.id) if child.id in linked)
        return [parent, *(_original(database, profile, child) for child in children)]


def write_family(
    database: Database, profile: Profile, family: list[Original], root: Path
) -> Session:
    """Store the sessions under new ids, all of them or none."""
    # A turn's id is also its checkpoint's, which must stay the original's alone.
    old_ids = {record.turn for original in family for record in original.records}
    ids = {old: new_id() for old in old_ids | {original.id for original in family}}
    folders = {original.folder: str(profile.task_files(ids[original.id])) for original in family}
    rename = _renamer(ids, folders)
    try:
        for original in family:
            for name, source in original.files.items():
                data = source.read_bytes() if isinstance(source, Path) else source
                write_atomically(profile.task_files(ids[original.id]) / name, data, mode=0o600)
        with database.transaction():
            for original in family:
                copy_id, parent_id = ids[original.id], ids.get(original.parent_id or "")
                create_session(database, copy_id, root, "", original.mode, parent_id=parent_id)
                rename_session(database, copy_id, original.title)
                SessionLog(database, copy_id).extend(_copies(original.records, ids, rename))
    except BaseException:
        for original in family:
            shutil.rmtree(profile.task_directory(ids[original.id]), ignore_errors=True)
        raise
    return get_session(database, ids[family[0].id])


def _original(database: Database, profile: Profile, session: Session) -> Original:
    records = [
        NewRecord(record.turn, record.origin, record.created_at, record.body)
        for record in read_records(database, session.id)
    ]
    folder = profile.task_files(session.id)
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return Original(
        session.id, session.parent_id, session.title, session.mode, records, str(folder), files
    )


def _renamer(ids: Mapping[str, str], folders: Mapping[str, str]) -> Callable[[Any], Any]:
    """Return a function that puts the new ids and folders into every string of a record."""
    replacements = {**ids, **folders}
    pattern = re.compile("|".join([*map(re.escape, folders), rf"\b{ID}\b"]))

    def rename(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(lambda match: replacements.get(match[0], match[0]), value)
        if isinstance(value, dict):
            return {key: item if key == "typed" else rename(item) for key, item in value.items()}
        return list(map(rename, value)) if isinstance(value, list | tuple) else value

    return rename


def _copies(
    records: list[NewRecord], ids: Mapping[str, str], rename: Callable[[Any], Any]
) -> Iterator[NewRecord]:
    request_differs = False
    for record in records:
        body = decode(type(record.body), rename(asdict(record.body)))
        request_differs |= body != record.body and not isinstance(body, Outcome)
        if request_differs and isinstance(body, Response):
            # Providers refuse signed reasoning when the text before it has changed.
            body = replace(body, message=replace(body.message, replay=None))
        yield record._replace(turn=ids[record.turn], body=body)
    if ends_unapplied(records):
        yield records[-1]._replace(turn=ids[records[-1].turn], body=NOT_APPLIED)


def export_markdown(database: Database, transcript: Transcript) -> str:
    """Return the messages, and then every snapshot that they attach."""
    budget = _Budget()
    attachments = (item for entry in transcript.entries for item in entry.attachments)
    parts = [
        budget.take(to_markdown(transcript, transcript.entries, _receipts(database, transcript)))
    ]
    parts += [
        budget.take("\n---\n\n" + to_markdown(snapshot, snapshot.entries))
        for snapshot in _snapshots(database, attachments)
    ]
    return "".join(parts)


def _receipts(database: Database, transcript: Transcript) -> dict[int, str]:
    """Return each turn's receipt, by the number of its last message."""
    receipts, number = {}, 0
    for record in () if transcript.is_snapshot else read_records(database, transcript.id):
        number += entry_of(record, number) is not None
        match record.body:
            case Outcome(result={"receipt": dict(receipt)}):
                receipts[number] = describe_receipt(receipt)
    return receipts


def export_json(
    database: Database, profile: Profile, session: Session, withhold: Callable[[str], str] = str
) -> str:
    budget, blobs = _Budget(withhold), BlobStore(profile.blobs)
    family = read_family(database, profile, session)
    bodies = [record.body for original in family for record in original.records]
    digests = sorted({digest for body in bodies for digest in blob_digests(body)})
    attachments = (item for body in bodies if isinstance(body, Prompt) for item in body.attachments)
    contents = {digest: budget.take_file(blobs.path(digest)) for digest in digests}
    # What has lost a secret has another digest.
    renamed = {old: digest_of(content) for old, content in contents.items()}

    def cleaned(value: object) -> Any:
        plain = json.loads(dumps(value))
        return map_strings(lambda text: renamed.get(text) or withhold(text), plain)

    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "sessions": [_session(original, budget, cleaned) for original in family],
        "snapshots": cleaned(list(_snapshots(database, attachments))),
        "blobs": {renamed[old]: b64encode(content).decode() for old, content in contents.items()},
    }
    return _Budget().take(dumps(document) + "\n")


class _Budget:
    """Counts as the export grows, so that one past the limit is refused before it is built."""

    def __init__(self, withhold: Callable[[str], str] = str) -> None:
        self._left, self._withhold = EXPORT_BYTES, withhold

    def take(self, text: str) -> str:
        self._spend(len(text.encode(errors="replace")))
        return text

    def take_file(self, source: Path | bytes) -> bytes:
        self._spend(source.stat().st_size if isinstance(source, Path) else len(source))
        data = source.read_bytes() if isinstance(source, Path) else source
        with suppress(UnicodeError):
            return self._withhold(data.decode()).encode()
        return data

    def _spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise UsageError(
                "With what is attached to it, the session is past the 64 MiB of an export.\n"
                "`kodik session read` prints its messages, or a snapshot's, at any size."
            )


def _session(
    original: Original, budget: _Budget, cleaned: Callable[[object], Any]
) -> dict[str, Any]:
    records = [
        {"turn": turn, "created_at": created_at, "kind": body.kind, "body": body}
        for turn, _, created_at, body in original.records
    ]
    sources = sorted(original.files.items())
    files = {name: b64encode(budget.take_file(source)).decode() for name, source in sources}
    title = cleaned(original.title)
    return original._asdict() | {"title": title, "records": cleaned(records), "files": files}


def _snapshots(database: Database, attachments: Iterable[Attachment]) -> Iterator[Transcript]:
    """Yield the attached snapshots that have not been deleted."""
    for snapshot_id in dict.fromkeys(item.snapshot_id for item in attachments):
        if snapshot_id and (snapshot := find_snapshot(database, snapshot_id)):
            yield snapshot
