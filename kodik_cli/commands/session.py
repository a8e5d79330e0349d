"""`kodik usage`, and the verbs of `kodik session` that read and keep sessions."""

import os
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, Literal

from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.commands.session_control import Steering
from kodik_cli.commands.turn_options import parse_mode
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.messages import Usage
from kodik_cli.queue.store import Queue
from kodik_cli.sessions import deletion, listing, snapshots, store
from kodik_cli.sessions.log import read_records, read_transcript
from kodik_cli.sessions.markdown import page_of, to_markdown
from kodik_cli.sessions.moves import Move
from kodik_cli.sessions.search import MAX_RANKED, search_profile, search_sessions, search_transcript
from kodik_cli.sessions.transcript import Transcript, TranscriptEntry, latest_plan
from kodik_cli.text import counted
from kodik_cli.ui.output import is_terminal
from kodik_cli.ui.session_lists import print_hits, print_sessions
from kodik_cli.workspace.root import Workspace

SESSION = argument("ID", "An id or its prefix, a name, a title, or `last`.")
SOURCE = argument("ID", "A session, or a snapshot's id.")
TITLE, COPY_TITLE = argument("TITLE", "The new title."), argument("TITLE", "The copy's title.", ())
YES = option("-y, --yes", "Do not ask first.")
PROJECT = option("--project DIR", "Only the workspace that holds DIR.")
SINCE = option("--since DATE", "Such as 2026-03-01, today, yesterday, 12h or 7d.")
ATTEMPT = option("--attempt N", "Show this attempt's messages, even if it failed.")
FORMAT = option("--format", "Markdown unless --json is given. `import` reads only JSON.", None)
BY = option("--by", "What each row adds up.", "day")
Format = Literal["markdown", "json"]
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}


class SessionCommand(Steering):
    @property
    def _is_for_a_person(self) -> bool:
        return is_terminal(sys.stdout) and not self.output.json

    @verb("kodik session list", "kodik session list retry --all --group date")
    def list_(
        self,
        words: list[str] = argument("TEXT", "Words that the title must have.", ()),
        mode: str | None = option("--mode MODE", "Only those last run in this mode."),
        since: str | None = SINCE,
        project: str | None = PROJECT,
        everywhere: bool = option("--all", "Every workspace of the profile."),
        group: listing.Grouping | None = option("--group", "Group the page's rows.", None),
        limit: int = option("--limit N", "Sessions a page.", 50, min=1),
        page: int = option("--page N", "Which page.", 1, min=1),
    ) -> None:
        """List this workspace's sessions: pinned first, then the latest."""
        if everywhere and project is not None:
            raise UsageError("Give --project or --all, not both.")
        sessions = listing.list_sessions(
            self.database,
            root=None if everywhere else _root_of(project or "."),
            text=" ".join(words),
            mode=None if mode is None else parse_mode(mode),
            since=parse_since(since),
            start=(page - 1) * limit,
            count=limit + 1,
        )
        output, entries = self.output, list(map(self._describe, sessions[:limit]))
        entries = listing.grouped(entries, group) if group else entries
        if entries and self._is_for_a_person:
            print_sessions(entries, with_project=everywhere)
        else:
            columns = ["id", "status", "mode", "updated_at", "workspace", "title"]
            columns += ["group"] if group else []
            output.table(entries, columns, ([entry[key] for key in columns] for entry in entries))
        if len(sessions) > limit:
            output.note(f"There are more: --page {page + 1}, or a higher --limit.")
        elif not sessions and not output.json:
            hint = "" if everywhere else " here. --all looks everywhere"
            output.note(f"No sessions{hint}.")

    @verb("kodik session read last", "kodik session read last --limit 20 --json")
    def read(
        self,
        source: str = SOURCE,
        limit: int | None = option("--limit N", "Messages a page; else all.", min=1),
        cursor: str | None = option("--cursor C", "Go on from a page or a search hit."),
        attempt: str | None = ATTEMPT,
    ) -> None:
        """Show a session's messages, attachments and tool calls.

        A terminal gets long tool results folded, unless --verbose is given. A pipe gets Markdown.
        """
        if attempt is None:
            transcript = self._transcript(source)
        else:
            from kodik_cli.isolation.attempts import Attempts

            session = self.session(source)
            found = Attempts(self.profile, session.id, session.workspace).find(attempt)
            transcript = found.transcript(self.database, session.id)
        entries, next_cursor = page_of(transcript, cursor, limit)
        if self.output.json:
            page = {"messages": list(map(_message, entries)), "next_cursor": next_cursor}
            self.output.write_json(_facts(transcript) | page)
            return
        if self._is_for_a_person:
            from kodik_cli.ui.transcript import print_transcript

            print_transcript(transcript, entries, fold=not self.options.verbose)
        else:
            self.output.write(to_markdown(transcript, entries))
        if next_cursor:
            left = counted(len(transcript.entries) - entries[-1].number, "more message")
            self.output.note(f"{left}: --cursor {next_cursor}")

    @verb("kodik session plan last", "kodik session plan last > PLAN.md")
    def plan(self, session: str = SESSION) -> None:
        """Print the session's latest plan as Markdown."""
        session_id = self.session(session).id
        if (latest := latest_plan(read_records(self.database, session_id))) is None:
            raise NotFoundError(f"Session {session_id} has no plan. `--mode plan` makes one.")
        data = {"session_id": session_id, "plan": latest.plan, "markdown": latest.answer}
        self.output.markdown(data, latest.answer or "")

    @verb('kodik session search "retry bug"', "kodik session search timeout -s last")
    def search(
        self,
        words: list[str] = argument("QUERY", "Words of one message."),
        source: str | None = option("-s, --session ID", "Only this session or snapshot."),
        project: str | None = PROJECT,
        limit: int = option("--limit N", "Matches to show.", 20, min=1),
    ) -> None:
        """Search the messages of every session, best match first."""
        query, output = " ".join(words), self.output
        if source is None:
            root = None if project is None else _root_of(project)
            find = search_sessions if self._is_for_a_person else search_profile
            found = find(self.database, query, root, limit)
        elif project is None:
            found = search_transcript(self._transcript(source), query, limit)
        else:
            raise UsageError("Give -s or --project, not both.")
        if found.hits and self._is_for_a_person:
            print_hits(found.hits, found.folded)
        else:
            columns = ("session_id", "message", "title", "snippet")
            hits = [hit._asdict() for hit in found.hits]
            output.table(hits, columns, ([hit[key] for key in columns] for hit in hits))
        if found.newest_only:
            ranked = f"Only the newest {MAX_RANKED:,} matches were ranked."
            output.note(f"{ranked} Add a word to narrow it.")
        elif found.matches > limit:
            output.note(f"The best {limit} of {found.matches:,} matches. --limit shows more.")
        elif not found.hits and not output.json:
            output.note("No message has all of these words.")

    @verb("kodik session snapshot last")
    def snapshot(self, session: str = SESSION) -> None:
        """Keep a copy of the messages that never changes, and print its id."""
        taken = snapshots.capture_snapshot(self.database, self.session(session).id)
        snapshots.save_snapshot(self.database, taken)
        self.output.result(snapshots.describe_snapshot(taken), taken.id)

    @verb(
        "kodik session export last > session.md",
        "kodik session export last --format json > session.json",
    )
    def export(self, source: str = SOURCE, format_: Format | None = FORMAT) -> None:
        """Print a session with the snapshots attached to it."""
        from kodik_cli.sessions.copying import export_json, export_markdown

        own = snapshots.find_snapshot(self.database, source) or self.session(source)
        secrets = self.withholder_for(Path(own.workspace))
        if format_ == "markdown" or not (format_ or self.output.json):
            transcript = self._transcript(source)
            text = secrets.withhold(export_markdown(self.database, transcript))
            shown = {"title": secrets.withhold(transcript.title), "markdown": text}
            self.output.result(_facts(transcript) | shown, text)
        elif isinstance(own, Transcript):
            raise UsageError(
                "A snapshot is exported as Markdown. `session read --json` gives its data."
            )
        else:
            sys.stdout.write(export_json(self.database, self.profile, own, secrets.withhold))
        if secrets.has_withheld:
            self.output.warn("The export has placeholders in place of the session's secrets.")

    @verb("kodik session import session.json")
    def import_(self, file: str = argument("FILE", "A JSON export; - reads stdin.")) -> None:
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
        source = "The input" if file == "-" else file
        session = import_session(self.database, self.profile, self.root, data, source)
        self.output.result(self._describe(session), session.id)

    @verb("kodik session relocate ~/old/shop")
    def relocate(self, old: str = argument("DIR", "The path that this project had.")) -> None:
        """Bring the sessions of a folder that has gone to this workspace.

        kodik follows most moves by itself. This is for one that it could not recognise.
        """
        from kodik_cli.runtime.moves import follow

        database, path = self.database, Path(os.path.realpath(os.path.expanduser(old)))
        if path.is_dir():
            raise UsageError(
                f"{path} still exists, and keeps its sessions. "
                "To copy one, use `kodik session export` and `import`."
            )
        if not (folders := store.folders_at(database, path)):
            raise NotFoundError(f"{path} has no sessions. See `kodik session list --all`.")
        moved = follow(database, self.profile, Move(folders[-1], self.root), self.output.emit)
        if folders[-1] in store.folders_at(database, path) and not moved:
            raise ConflictError("Nothing was moved.")
        ids = [session.id for session in moved]
        self.output.result({"from": str(path), "workspace": str(self.root), "sessions": ids})

    @verb('kodik session rename last "Retry bug"')
    def rename(self, session: str = SESSION, words: list[str] = TITLE) -> None:
        """Change a session's title. A name given with `ask --name` stays."""
        self._change(session, store.rename_session, " ".join(words), "Renamed")

    @verb('kodik ask -s "$(kodik session duplicate last)" try it without a cache')
    def duplicate(self, session: str = SESSION, words: list[str] = COPY_TITLE) -> None:
        """Make an independent copy with the same context, and print its id."""
        from kodik_cli.sessions.copying import duplicate_session

        title = " ".join(words) if words else None
        copy = duplicate_session(self.database, self.profile, self.session(session), title)
        self.output.result(self._describe(copy), copy.id)

    @verb("kodik session pin last")
    def pin(self, session: str = SESSION) -> None:
        """Keep a session at the top of the list."""
        self._change(session, store.set_pinned, True, "Pinned")

    @verb('kodik session unpin "Retry bug"')
    def unpin(self, session: str = SESSION) -> None:
        """Let a pinned session go back to its place in the list."""
        self._change(session, store.set_pinned, False, "Unpinned")

    @verb("kodik session archive last")
    def archive(self, session: str = SESSION) -> None:
        """Put a session away: it is listed last, and `-c` passes it over."""
        self._change(session, store.set_archived, True, "Archived")

    @verb('kodik session unarchive "Retry bug"')
    def unarchive(self, session: str = SESSION) -> None:
        """Bring an archived session back."""
        self._change(session, store.set_archived, False, "Unarchived")

    @verb('kodik session delete "Retry bug"', "kodik session delete last --yes")
    def delete(self, target: str = SOURCE, yes: bool = YES) -> None:
        """Erase a session for good, with its queue and checkpoints.

        Its snapshots stay until they are deleted by their own ids.
        """
        from kodik_cli.checkpoints.cleanup import forget_session

        database, profile, output = self.database, self.profile, self.output
        snapshot = snapshots.find_snapshot(database, target)
        doomed = snapshot or store.find_session(database, self.root, target)
        if isinstance(doomed, store.Session):
            deletion.check_deletable(profile, doomed)
        label = f"{doomed.id} ({doomed.title})"
        if not yes and not output.confirm(f"Delete {label} for good? This cannot be undone."):
            output.done({"id": doomed.id, "deleted": False}, "Nothing was deleted.")
            return
        if isinstance(doomed, store.Session):
            with Queue(profile, database, doomed.id).lock(), deletion.holding(profile, doomed):
                forget_session(database, profile, doomed.id, self.cancel, output.emit)
                deletion.delete_session(database, profile, doomed.id)
        else:
            deletion.delete_snapshot(database, doomed.id)
        if not deletion.erase_remains(profile, self.cancel):
            output.warn(
                "Another program is reading the database, so traces stay in it until that ends."
            )
        message = f"Deleted {label}."
        if kept := snapshots.snapshots_of(database, doomed.id):
            message += f"\nIts snapshots stay until you delete them too: {' '.join(kept)}"
        output.done({"id": doomed.id, "deleted": True, "snapshots": kept}, message)

    def _describe(self, session: store.Session) -> dict[str, Any]:
        return listing.describe(self.database, self.profile, session)

    def _change(self, reference: str, write: Callable[..., None], new: object, action: str) -> None:
        session_id = self.session(reference).id
        write(self.database, session_id, new)
        session = store.get_session(self.database, session_id)
        self.output.done(self._describe(session), f"{action} {session.id} ({session.title}).")

    def _transcript(self, source: str) -> Transcript:
        snapshot = snapshots.find_snapshot(self.database, source)
        return snapshot or read_transcript(self.database, self.session(source).id)


class UsageCommand(Command):
    @verb("kodik usage --since 7d", "kodik usage --by model --json | jq 'map(.cost) | add'")
    def __call__(self, since: str | None = SINCE, by: listing.UsageKey = BY) -> None:
        """Show the tokens and the cost of the profile's sessions."""
        groups = listing.usage_by(self.database, by, parse_since(since))
        entries = [{by: key, **vars(sum(turns, Usage()))} for key, turns in groups.items()]
        rows = (
            [*list(entry.values())[:-1], "" if entry["cost"] is None else f"{entry['cost']:.4f}"]
            for entry in entries
        )
        self.output.table(entries, [by, *vars(Usage())], rows)
        turns = [turn for turns in groups.values() for turn in turns]
        if unpriced := sum(turn.cost is None and turn.input_tokens > 0 for turn in turns):
            self.output.note(f"The cost leaves out {counted(unpriced, 'turn')} of unknown price.")


def parse_since(text: str | None) -> float:
    """Return the time in seconds since 1970. A date or a time with no zone is local."""
    if text is None:
        return 0
    word = text.strip().lower()
    try:
        if word in _DAYS_AGO:
            return datetime.combine(date.today() - timedelta(_DAYS_AGO[word]), time()).timestamp()
        if age := re.fullmatch(r"(\d+) ?(m|min|minute|h|hour|d|day|w|week)s?( ago)?", word):
            return (datetime.now() - timedelta(**{_UNITS[age[2][0]]: int(age[1])})).timestamp()
        return datetime.fromisoformat(word.upper()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since takes a date such as 2026-03-01, today, yesterday or an age such as 7d, "
            f"not {text!r}."
        ) from None


def _facts(transcript: Transcript) -> dict[str, Any]:
    keys = ("id", "session_id", "title", "workspace", "mode")
    return {key: getattr(transcript, key) for key in keys}


def _message(entry: TranscriptEntry) -> dict[str, Any]:
    present = {key: value for key, value in vars(entry).items() if value is not None}
    return present | {"created_at": listing.timestamp(entry.created_at)}


def _root_of(directory: str) -> Path:
    # A project that has been removed still has its sessions, under the path that it had.
    path = Path(directory).expanduser()
    return Workspace.find(path).root if path.is_dir() else path.resolve()
