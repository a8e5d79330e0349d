"""Reading an exported session. Anybody may have written the file, so all of it is checked."""

import json
import re
from base64 import b64decode
from pathlib import Path
from typing import Annotated, Any, NoReturn

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from kodik_cli.codec import DEEPEST, dumps, load_json
from kodik_cli.encoding import decode_text
from kodik_cli.errors import UsageError
from kodik_cli.options import MODES
from kodik_cli.profile.blobs import BlobStore, digest_of
from kodik_cli.profile.database import Database, migrate_records
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.copying import (
    EXPORT_BYTES,
    FORMAT,
    FORMAT_VERSION,
    ID,
    Original,
    write_family,
)
from kodik_cli.sessions.log import NewRecord, blob_digests
from kodik_cli.sessions.records import BODY_TYPES, Body, Outcome, Prompt, Setup, Summary
from kodik_cli.sessions.snapshots import SNAPSHOT_BYTES, SNAPSHOT_ID, adopt_snapshot, size_of
from kodik_cli.sessions.store import TITLE_LIMIT, Session
from kodik_cli.sessions.transcript import Transcript
from kodik_cli.text import one_line

_LATEST_TIME = 2**35
_ADAPTERS: dict[str, TypeAdapter[Body]] = {k: TypeAdapter(t) for k, t in BODY_TYPES.items()}


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _from_base64(text: object) -> bytes:
    _require(isinstance(text, str), "it is not base64")
    return b64decode(str(text), validate=True)


_Id = Annotated[str, Field(pattern=f"^{ID}$")]
_Bytes = Annotated[bytes, BeforeValidator(_from_base64)]


class _Record(BaseModel):
    turn: _Id
    created_at: float = Field(ge=0, le=_LATEST_TIME)
    kind: str
    body: dict[str, Any]


class _Session(BaseModel):
    id: _Id
    parent_id: _Id | None
    title: str
    mode: str
    records: list[_Record]
    folder: str
    files: dict[str, _Bytes]


class _Export(BaseModel):
    sessions: list[_Session] = Field(min_length=1)
    snapshots: list[Transcript]
    blobs: dict[str, _Bytes]


def import_session(
    database: Database, profile: Profile, root: Path, data: bytes, source: str
) -> Session:
    """Add the exported session to the workspace at `root`. `source` names the file in errors.

    Every record gets the origin "imported": it is conversation, and grants nothing.
    """
    try:
        export = _Export.model_validate(_parse(data, source))
        family = [_original(session) for session in export.sessions]
        _check_family(family, export.blobs)
        for snapshot in export.snapshots:
            _check_snapshot(snapshot)
    except ValueError as error:
        fault = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            fault = one_line(f"{place}: {first['msg'].removeprefix('Value error, ')}", 200)
        raise UsageError(
            f"{source} is not a valid export: {fault}.\n"
            "Write it again with `kodik session export ID --format json`."
        ) from None
    for content in export.blobs.values():
        BlobStore(profile.blobs).put(content)
    with database.transaction():
        for snapshot in export.snapshots:
            adopt_snapshot(database, snapshot)
        files = ((each.id, *file) for each in export.sessions for file in each.files.items())
        return write_family(database, profile, family, files, root)


def _parse(data: bytes, source: str) -> object:
    if len(data) > EXPORT_BYTES:
        raise UsageError(f"{source} is past the 64 MiB that an export may take.")
    decoded = decode_text(data)
    text = decoded.text.lstrip() if decoded else ""
    _require(text.startswith("{"), "it is not a JSON object")
    # An answer or an event that was itself at the limit lies some levels down.
    document = load_json(text, deepest=2 * DEEPEST, parse_constant=_refuse_number)
    _require(document.get("format") == FORMAT, f'its "format" is not "{FORMAT}"')
    version = document.get("version")
    _require(isinstance(version, int), 'it has no "version"')
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{source} has format {version}, and this kodik reads formats up to {FORMAT_VERSION}. "
            "Upgrade kodik."
        )
    return document


def _original(session: _Session) -> Original:
    _require(session.mode in MODES, f"there is no mode {one_line(session.mode)!r}")
    # The folder is replaced wherever it is found, so it must be no ordinary text.
    _require(session.folder.endswith(f"/{session.id}/files"), "a session's folder is not its own")
    for record in session.records:
        _require(record.kind in BODY_TYPES, f"there is no kind of record {one_line(record.kind)!r}")
    for name in session.files:
        is_plain = "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
        _require(is_plain, f"{one_line(name)!r} is not a plain file name")
    bodies = migrate_records([(record.kind, dumps(record.body)) for record in session.records])
    records = [
        NewRecord(record.turn, "imported", record.created_at, _body(record.kind, body))
        for record, body in zip(session.records, bodies, strict=True)
    ]
    title = one_line(session.title, TITLE_LIMIT) or "Untitled"
    return Original(session.id, session.parent_id, title, session.mode, records, session.folder)


def _body(kind: str, text: str) -> Body:
    body = _ADAPTERS[kind].validate_python(json.loads(text))
    if isinstance(body, Setup):
        _require(body.mode in MODES, f"there is no mode {one_line(body.mode)!r}")
    if isinstance(body, Outcome):
        _require(isinstance(body.result.get("status"), str), "a turn's outcome has no status")
    return body


def _check_family(family: list[Original], blobs: dict[str, bytes]) -> None:
    parents = [None, *[family[0].id] * (len(family) - 1)]
    _require([each.parent_id for each in family] == parents, "a session is out of place")
    _require(len({each.id for each in family}) == len(family), "two sessions have one id")
    has_message = any(isinstance(record.body, Prompt | Summary) for record in family[0].records)
    _require(has_message, "the session has no message")
    used = {digest for each in family for *_, body in each.records for digest in blob_digests(body)}
    is_whole = all(digest == digest_of(content) for digest, content in blobs.items())
    _require(is_whole and used == set(blobs), "its attachments are damaged or missing")


def _check_snapshot(snapshot: Transcript) -> None:
    times = [snapshot.read_at, *(entry.created_at for entry in snapshot.entries)]
    is_sound = (
        re.fullmatch(SNAPSHOT_ID, snapshot.id)
        and re.fullmatch(ID, snapshot.session_id)
        and 0 <= snapshot.version < 10**15
        and all(0 <= time <= _LATEST_TIME for time in times)
        and all(entry.number == number for number, entry in enumerate(snapshot.entries, 1))
        and size_of(snapshot) <= SNAPSHOT_BYTES
    )
    _require(is_sound, f"the snapshot {one_line(snapshot.id)!r} is damaged")


def _refuse_number(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
