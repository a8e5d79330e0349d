"""`kodik session`: the verbs that read, add, change and delete sessions."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from kodik_cli.commands import session_control
from kodik_cli.commands.common import SinceOption, parse_since
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import parse_mode
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.queue.store import Queue
from kodik_cli.sessions import deletion
from kodik_cli.sessions.listing import Grouping, describe, grouped, list_sessions, timestamp
from kodik_cli.sessions.log import read_records, read_transcript
from kodik_cli.sessions.markdown import page_of, to_markdown
from kodik_cli.sessions.moves import Move
from kodik_cli.sessions.search import MAX_RANKED, search_profile, search_sessions, search_transcript
from kodik_cli.sessions.snapshots import (
    capture_snapshot,
    describe_snapshot,
    find_snapshot,
    save_snapshot,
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
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry, latest_plan
from kodik_cli.text import counted
from kodik_cli.ui.output import is_terminal
from kodik_cli.ui.session_lists import print_hits, print_sessions
from kodik_cli.workspace.root import Workspace

verbs = Verbs()

SessionArgument = Annotated[str, argument("ID", "An id or its prefix, a name, a title, or `last`.")]
Source = Annotated[str, argument("ID", "A session, or a snapshot's id.")]
Project = Annotated[str | None, option("--project DIR", "Only the workspace that holds DIR.")]


@verbs.add("list", "kodik session list", "kodik session list retry --all --group date")
def list_(
    invocation: Invocation,
    words: Annotated[list[str] | None, argument("TEXT", "Words that the title must have.")] = None,
    mode: Annotated[str | None, option("--mode MODE", "Only those last run in this mode.")] = None,
    since: SinceOption = None,
    project: Project = None,
    everywhere: Annotated[bool, option("--all", "Every workspace of the profile.")] = False,
    group: Annotated[Grouping | None, option("--group", "Group the page's rows.")] = None,
    limit: Annotated[int, option("--limit N", "Sessions a page.", min=1)] = 50,
    page: Annotated[int, option("--page N", "Which page.", min=1)] = 1,
) -> None:
    """List this workspace's sessions: pinned first, then the latest."""
    if everywhere and project is not None:
        raise UsageError("Give --project or --all, not both.")
    if mode is not None:
        mode = parse_mode(mode)
    database, output = invocation.database, invocation.output
    root = None if everywhere else _root_of(project or ".")
    text, start = " ".join(words or ()), (page - 1) * limit
    sessions = list_sessions(
        database,
        root=root,
        text=text,
        mode=mode,
        since=parse_since(since),
        start=start,
        count=limit + 1,
    )
    entries = [describe(database, invocation.profile, session) for session in sessions[:limit]]
    entries = grouped(entries, group) if group else entries
    if entries and _is_for_a_person(invocation):
        print_sessions(entries, with_project=everywhere)
    else:
        columns = ["id", "status", "mode", "updated_at", "workspace", "title"]
        columns += ["group"] if group else []
        output.table(entries, columns, ([entry[key] for key in columns] for entry in entries))
    if len(sessions) > limit:
        output.note(f"There are more: --page {page + 1}, or a higher --limit.")
    elif not sessions and not output.json:
        output.note("No sessions." if everywhere else "No sessions here. --all looks everywhere.")


@verbs.add("read", "kodik session read last", "kodik session read last --limit 20 --json")
def read(
    invocation: Invocation,
    source: Source,
    limit: Annotated[int | None, option("--limit N", "Messages a page; else all.", min=1)] = None,
    cursor: Annotated[
        str | None, option("--cursor C", "Go on from a page or a search hit.")
    ] = None,
    attempt: Annotated[
        str | None, option("--attempt N", "Show this attempt's messages, even if it failed.")
    ] = None,
) -> None:
    """Show a session's messages, attachments and tool calls.

    A terminal gets long tool results folded, unless --verbose is given. A pipe gets Markdown.
    """
    if attempt is None:
        transcript = _transcript(invocation, source)
    else:
        from kodik_cli.isolation.attempts import Attempts

        session = invocation.session(source)
        found = Attempts(invocation.profile, session.id, session.workspace).find(attempt)
        transcript = found.transcript(invocation.database, session.id)
    entries, next_cursor = page_of(transcript, cursor, limit)
    if invocation.output.json:
        invocation.output.write_json(
            _facts(transcript)
            | {"messages": [_message(entry) for entry in entries], "next_cursor": next_cursor}
        )
        return
    if _is_for_a_person(invocation):
        from kodik_cli.ui.transcript import print_transcript

        print_transcript(transcript, entries, fold=not invocation.options.verbose)
    else:
        invocation.output.write(to_markdown(transcript, entries))
    if next_cursor:
        left = counted(len(transcript.entries) - entries[-1].number, "more message")
        invocation.output.note(f"{left}: --cursor {next_cursor}")


@verbs.add("plan", "kodik session plan last", "kodik session plan last > PLAN.md")
def plan(invocation: Invocation, session: SessionArgument) -> None:
    """Print the session's latest plan as Markdown."""
    session_id = invocation.session(session).id
    latest = latest_plan(read_records(invocation.database, session_id))
    if latest is None:
        raise NotFoundError(f"Session {session_id} has no plan. `--mode plan` makes one.")
    data = {"session_id": session_id, "plan": latest.plan, "markdown": latest.answer}
    invocation.output.markdown(data, latest.answer or "")


@verbs.add("search", 'kodik session search "retry bug"', "kodik session search timeout -s last")
def search(
    invocation: Invocation,
    words: Annotated[list[str], argument("QUERY", "Words of one message.")],
    source: Annotated[
        str | None, option("-s, --session ID", "Only this session or snapshot.")
    ] = None,
    project: Project = None,
    limit: Annotated[int, option("--limit N", "Matches to show.", min=1)] = 20,
) -> None:
    """Search the messages of every session, best match first."""
    query, output = " ".join(words), invocation.output
    if source is None:
        root = None if project is None else _root_of(project)
        find = search_sessions if _is_for_a_person(invocation) else search_profile
        found = find(invocation.database, query, root, limit)
    elif project is None:
        found = search_transcript(_transcript(invocation, source), query, limit)
    else:
        raise UsageError("Give -s or --project, not both.")
    if found.hits and _is_for_a_person(invocation):
        print_hits(found.hits, found.folded)
    else:
        columns = ("session_id", "message", "title", "snippet")
        hits = [hit._asdict() for hit in found.hits]
        output.table(hits, columns, ([hit[key] for key in columns] for hit in hits))
    if found.newest_only:
        output.note(f"Only the newest {MAX_RANKED:,} matches were ranked. Add a word to narrow it.")
    elif found.matches > limit:
        output.note(f"The best {limit} of {found.matches:,} matches. --limit shows more.")
    elif not found.hits and not output.json:
        output.note("No message has all of these words.")


@verbs.add("snapshot", "kodik session snapshot last")
def snapshot(invocation: Invocation, session: SessionArgument) -> None:
    """Keep a copy of the messages that never changes, and print its id."""
    taken = capture_snapshot(invocation.database, invocation.session(session).id)
    save_snapshot(invocation.database, taken)
    invocation.output.result(describe_snapshot(taken), taken.id)


@verbs.add(
    "export",
    "kodik session export last > session.md",
    "kodik session export last --format json > session.json",
)
def export(
    invocation: Invocation,
    source: Source,
    format_: Annotated[
        Literal["markdown", "json"] | None,
        option("--format", "Markdown unless --json is given. `import` reads only JSON."),
    ] = None,
) -> None:
    """Print a session with the snapshots attached to it."""
    from kodik_cli.providers.keys import redactor
    from kodik_cli.sessions.copying import export_json, export_markdown
    from kodik_cli.withholding.withholder import Withholder

    database = invocation.database
    own = find_snapshot(database, source) or invocation.session(source)
    secrets = Withholder(Workspace(Path(own.workspace)), partial(redactor, invocation.settings))
    if format_ == "markdown" or not (format_ or invocation.output.json):
        transcript = _transcript(invocation, source)
        text = secrets.withhold(export_markdown(database, transcript))
        shown = {"title": secrets.withhold(transcript.title), "markdown": text}
        invocation.output.result(_facts(transcript) | shown, text)
    elif find_snapshot(database, source):
        raise UsageError(
            "A snapshot is exported as Markdown. `session read --json` gives its data."
        )
    else:
        session = invocation.session(source)
        sys.stdout.write(export_json(database, invocation.profile, session, secrets.withhold))
    if secrets.has_withheld:
        invocation.output.warn("The export has placeholders in place of the session's secrets.")


def _transcript(invocation: Invocation, source: str) -> Transcript:
    snapshot = find_snapshot(invocation.database, source)
    return snapshot or read_transcript(invocation.database, invocation.session(source).id)


def _facts(transcript: Transcript) -> dict[str, Any]:
    keys = ("id", "session_id", "title", "workspace", "mode")
    return {key: getattr(transcript, key) for key in keys}


def _message(entry: TranscriptEntry) -> dict[str, Any]:
    present = {key: value for key, value in vars(entry).items() if value is not None}
    return present | {"created_at": timestamp(entry.created_at)}


def _root_of(directory: str) -> Path:
    # A project that has been removed still has its sessions, under the path that it had.
    path = Path(directory).expanduser()
    return Workspace.find(path).root if path.is_dir() else path.resolve()


def _is_for_a_person(invocation: Invocation) -> bool:
    return is_terminal(sys.stdout) and not invocation.output.json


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


verbs.update(session_control.verbs)
