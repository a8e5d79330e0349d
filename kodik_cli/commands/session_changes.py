"""The verbs of `kodik session` that add, change and delete sessions."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.queue.store import Queue
from kodik_cli.sessions import deletion
from kodik_cli.sessions.listing import describe
from kodik_cli.sessions.moves import Move
from kodik_cli.sessions.snapshots import (
    find_snapshot,
    snapshots_of,
)
from kodik_cli.sessions.store import (
    Session,
    find_session,
    folders_at,
    get_session,
    rename_session,
    set_archived,
    set_pinned,
)

verbs = Verbs()

SessionArgument = Annotated[str, argument("ID", "An id or its prefix, a name, a title, or `last`.")]
Source = Annotated[str, argument("ID", "A session, or a snapshot's id.")]


@verbs.add("import", "kodik session import session.json")
def import_(
    invocation: Invocation, file: Annotated[str, argument("FILE", "A JSON export; - reads stdin.")]
) -> None:
    """Add an exported session to this workspace, and print its new id.

    It brings its conversation, but none of its approvals or its access to files.
    """
    from kodik_cli.sessions.copying import EXPORT_BYTES
    from kodik_cli.sessions.importing import import_session

    try:
        with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            data = stream.read(EXPORT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}.") from None
    root, source = invocation.workspace.root, "The input" if file == "-" else file
    session = import_session(invocation.database, invocation.profile, root, data, source)
    _report_new(invocation, session)


@verbs.add("relocate", "kodik session relocate ~/old/shop")
def relocate(
    invocation: Invocation, old: Annotated[str, argument("DIR", "The path that this project had.")]
) -> None:
    """Bring the sessions of a folder that has gone to this workspace.

    kodik follows most moves by itself. This is for one that it could not recognise.
    """
    from kodik_cli.runtime.moves import follow

    database, root = invocation.database, invocation.workspace.root
    path = Path(os.path.realpath(os.path.expanduser(old)))
    if path.is_dir():
        raise UsageError(
            f"{path} still exists, and keeps its sessions. "
            "To copy one, use `kodik session export` and `import`."
        )
    folders = folders_at(database, path)
    if not folders:
        raise NotFoundError(f"{path} has no sessions. See `kodik session list --all`.")
    moved = follow(database, invocation.profile, Move(folders[-1], root), invocation.output.emit)
    if folders[-1] in folders_at(database, path) and not moved:
        raise ConflictError("Nothing was moved.")
    if invocation.output.json:
        ids = [session.id for session in moved]
        invocation.output.write_json({"from": str(path), "workspace": str(root), "sessions": ids})


@verbs.add("rename", 'kodik session rename last "Retry bug"')
def rename(
    invocation: Invocation,
    session: SessionArgument,
    words: Annotated[list[str], argument("TITLE", "The new title.")],
) -> None:
    """Change a session's title. A name given with `ask --name` stays."""
    _change(invocation, session, rename_session, " ".join(words), "Renamed")


@verbs.add("duplicate", 'kodik ask -s "$(kodik session duplicate last)" try it without a cache')
def duplicate(
    invocation: Invocation,
    session: SessionArgument,
    words: Annotated[list[str] | None, argument("TITLE", "The copy's title.")] = None,
) -> None:
    """Make an independent copy with the same context, and print its id."""
    from kodik_cli.sessions.copying import duplicate_session

    original, title = invocation.session(session), " ".join(words) if words else None
    copy = duplicate_session(invocation.database, invocation.profile, original, title)
    _report_new(invocation, copy)


@verbs.add("pin", "kodik session pin last")
def pin(invocation: Invocation, session: SessionArgument) -> None:
    """Keep a session at the top of the list."""
    _change(invocation, session, set_pinned, True, "Pinned")


@verbs.add("unpin", 'kodik session unpin "Retry bug"')
def unpin(invocation: Invocation, session: SessionArgument) -> None:
    """Let a pinned session go back to its place in the list."""
    _change(invocation, session, set_pinned, False, "Unpinned")


@verbs.add("archive", "kodik session archive last")
def archive(invocation: Invocation, session: SessionArgument) -> None:
    """Put a session away: it is listed last, and `-c` passes it over."""
    _change(invocation, session, set_archived, True, "Archived")


@verbs.add("unarchive", 'kodik session unarchive "Retry bug"')
def unarchive(invocation: Invocation, session: SessionArgument) -> None:
    """Bring an archived session back."""
    _change(invocation, session, set_archived, False, "Unarchived")


@verbs.add("delete", 'kodik session delete "Retry bug"', "kodik session delete last --yes")
def delete(
    invocation: Invocation,
    target: Source,
    yes: Annotated[bool, option("-y, --yes", "Do not ask first.")] = False,
) -> None:
    """Erase a session for good, with its queue and checkpoints.

    Its snapshots stay until they are deleted by their own ids.
    """
    database, output = invocation.database, invocation.output
    root = invocation.workspace.root
    doomed = find_snapshot(database, target) or find_session(database, root, target)
    if isinstance(doomed, Session):
        deletion.check_deletable(invocation.profile, doomed)
    label = f"{doomed.id} ({doomed.title})"
    if not yes and not output.confirm(f"Delete {label} for good? This cannot be undone."):
        output.done({"id": doomed.id, "deleted": False}, "Nothing was deleted.")
        return
    if isinstance(doomed, Session):
        _delete_session(invocation, doomed)
    else:
        deletion.delete_snapshot(database, doomed.id)
    if not deletion.erase_remains(invocation.profile, invocation.cancel):
        output.warn(
            "Another program is reading the database, so traces stay in it until that ends."
        )
    snapshots = snapshots_of(database, doomed.id)
    message = f"Deleted {label}."
    if snapshots:
        message += f"\nIts snapshots stay until you delete them too: {' '.join(snapshots)}"
    output.done({"id": doomed.id, "deleted": True, "snapshots": snapshots}, message)


def _delete_session(invocation: Invocation, session: Session) -> None:
    from kodik_cli.checkpoints.cleanup import forget_session

    database, profile = invocation.database, invocation.profile
    with Queue(profile, database, session.id).lock(), deletion.holding(profile, session):
        forget_session(database, profile, session.id, invocation.cancel, invocation.output.emit)
        deletion.delete_session(database, profile, session.id)


def _report_new(invocation: Invocation, session: Session) -> None:
    invocation.output.result(describe(invocation.database, invocation.profile, session), session.id)


def _change(
    invocation: Invocation, reference: str, store: Callable[..., None], value: object, action: str
) -> None:
    session_id = invocation.session(reference).id
    store(invocation.database, session_id, value)
    session = get_session(invocation.database, session_id)
    entry = describe(invocation.database, invocation.profile, session)
    invocation.output.done(entry, f"{action} {session.id} ({session.title}).")
