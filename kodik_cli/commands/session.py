"""`kodik session`: the verbs that read sessions. Two more modules have the others."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from kodik_cli.commands import session_changes, session_control
from kodik_cli.commands.common import SinceOption, parse_since
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.session_changes import SessionArgument, Source
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import parse_mode
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.sessions.listing import Grouping, describe, grouped, list_sessions, timestamp
from kodik_cli.sessions.log import read_records, read_transcript
from kodik_cli.sessions.markdown import page_of, to_markdown
from kodik_cli.sessions.search import MAX_RANKED, search_profile, search_sessions, search_transcript
from kodik_cli.sessions.snapshots import (
    capture_snapshot,
    describe_snapshot,
    find_snapshot,
    save_snapshot,
)
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry, latest_plan
from kodik_cli.text import counted
from kodik_cli.ui.output import is_terminal
from kodik_cli.ui.session_lists import print_hits, print_sessions
from kodik_cli.workspace.root import Workspace

verbs = Verbs()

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


verbs.update(session_changes.verbs | session_control.verbs)
