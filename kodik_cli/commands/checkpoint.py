import os
from contextlib import closing
from dataclasses import replace
from typing import Annotated

from kodik_cli.checkpoints.cleanup import collect
from kodik_cli.checkpoints.journal import changed_files, doubtful_files, not_covered
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import SessionOption, argument, member, option, refuse_clashes
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import TurnFlags, turn_options
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.events import Emit
from kodik_cli.options import TurnOptions
from kodik_cli.runtime.restore import (
    Checkpoint,
    RefusedError,
    Restorer,
    list_checkpoints,
    unrecorded_turns,
)
from kodik_cli.sessions.deletion import free_scratch_folders
from kodik_cli.sessions.log import read_records
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.store import Session
from kodik_cli.text import byte_size, counted, one_line
from kodik_cli.tree.state import display
from kodik_cli.tree.store import Store
from kodik_cli.ui.output import edit_text
from kodik_cli.ui.restores import RestorePrinter
from kodik_cli.values import value

verbs = Verbs()

Reference = Annotated[
    str, argument("CP", "A checkpoint's id, its message's number from 1, or last.")
]
Force = Annotated[bool, option("--force", "Go ahead despite conflicts. It can be undone.")]


@value
class RestoreOptions:
    files_only: bool = member("--files-only", "Keep the conversation.")
    chat_only: bool = member("--chat-only", "Keep the files.")
    dry_run: bool = member("--dry-run", "Only show what it would do.")
    force: Force = False
    message: str | None = member("--message TEXT", "Then send this in its place.")
    edit: bool = member("--edit", "Change it in $EDITOR, then send it.")

    def check(self, no_input: bool) -> None:
        has_message = self.message is not None
        clashes = {
            "Give only one of --files-only and --chat-only.": self.files_only and self.chat_only,
            "Give only one of --message and --edit.": has_message and self.edit,
            "--files-only keeps the message, so it cannot be replaced.": (
                self.files_only and (has_message or self.edit)
            ),
            "--no-input forbids --edit. Use --message.": self.edit and no_input,
        }
        refuse_clashes(clashes)


@verbs.add("list", "kodik checkpoint list")
def list_(invocation: Invocation, session_id: SessionOption = None) -> None:
    """Show each message with the files that its turn changed."""
    session, database = invocation.session(session_id), invocation.database
    changes = restorer_for(invocation, session).changes_by_turn()
    unrecorded = unrecorded_turns(database, session.id)
    entries, rows = [], []
    for turn, number, prompt, *_ in list_checkpoints(read_records(database, session.id)):
        files, doubtful, uncovered = (
            [display(path, session.workspace) for path in paths(changes.get(turn, []))]
            for paths in (changed_files, doubtful_files, not_covered)
        )
        entries.append(
            {
                "id": turn,
                "number": number,
                "message": prompt.typed,
                "files": files,
                "doubtful_files": doubtful,
                "not_covered": uncovered,
                "recorded": turn not in unrecorded,
            }
        )
        summary = "not recorded" if turn in unrecorded else one_line(" ".join(files), 60)
        rows.append((number, turn, one_line(prompt.typed, 60), summary))
    invocation.output.table(entries, ("number", "id", "message", "files"), rows)


@verbs.add("diff", "kodik checkpoint diff 1", "kodik checkpoint diff 1 | git -C ../other apply")
def diff(invocation: Invocation, reference: Reference, session_id: SessionOption = None) -> None:
    """Print, as a patch, what a restore would take back."""
    session, output = invocation.session(session_id), invocation.output
    restorer = restorer_for(invocation, session)
    report, patch = restorer.diff(restorer.find(reference))
    printer = RestorePrinter(report, session.workspace, output)
    output.patch(printer.data | {"patch": os.fsdecode(patch)}, patch)
    printer.warn_about_patch()


@verbs.add(
    "restore",
    "kodik checkpoint restore 2",
    "kodik checkpoint restore 2 --files-only --dry-run",
    'kodik checkpoint restore 1 --message "upgrade only the lexer"',
)
def restore(
    invocation: Invocation,
    reference: Reference,
    session_id: SessionOption = None,
    *,
    how: RestoreOptions,
    flags: TurnFlags,
) -> int:
    """Rewind files and conversation to just before a message, and print that message.

    A running turn is stopped, and queued messages are held. The options of `ask` apply to a
    message that is sent with --message or --edit.
    """
    how.check(invocation.options.no_input)
    options = turn_options(invocation, flags)
    session, output = invocation.session(session_id), invocation.output
    restorer = restorer_for(invocation, session)
    checkpoint = restorer.find(reference)
    if how.dry_run:
        preview = restorer.preview(checkpoint, files=not how.chat_only, force=how.force)
        RestorePrinter(preview, session.workspace, output).show_preview()
        return 0
    text = edit_text(checkpoint.prompt.typed) if how.edit else how.message
    if text is not None and not text.strip():
        raise UsageError("The message is empty, so nothing was restored.")
    try:
        printer = rewind(invocation, session, restorer, checkpoint, how)
        if text is not None:
            return _send_instead(invocation, session, checkpoint, text, options)
    except KodikError as error:
        if how.edit:
            output.warn(f"Your edited message was not sent:\n{text}")
        return _report_refusal(invocation, session, error)
    output.result(printer.data, checkpoint.prompt.typed)
    return 0


@verbs.add("undo", "kodik checkpoint undo")
def undo(invocation: Invocation, session_id: SessionOption = None, force: Force = False) -> int:
    """Take back the last restore."""
    session, output = invocation.session(session_id), invocation.output
    try:
        report = restorer_for(invocation, session).undo(force=force)
    except RefusedError as error:
        return _report_refusal(invocation, session, error)
    messages = len(list_checkpoints(read_records(invocation.database, session.id)))
    printer = RestorePrinter(report, session.workspace, output)
    printer.tell_done(f"The conversation has {counted(messages, 'message')}.")
    output.result(printer.data)
    return 0


@verbs.add("gc", "kodik checkpoint gc")
def gc(invocation: Invocation, session_id: SessionOption = None) -> None:
    """Free the space of copies that no checkpoint needs. All sessions share one store."""
    from kodik_cli.isolation.attempts import free_copies

    # First, since sealing a killed attempt takes contents from the store.
    copies = free_copies(invocation.profile, invocation.cancel)
    with closing(Store(invocation.profile)) as store:
        collected = collect(invocation.database, store, invocation.cancel, invocation.output.emit)
    collected = collected._replace(freed_bytes=collected.freed_bytes + copies)
    free_scratch_folders(invocation.profile)
    freed, kept, expired = collected
    message = f"Freed {byte_size(freed)}; the store holds {byte_size(kept)}."
    if expired:
        message += f" Expired to make room: {counted(expired, 'old checkpoint')}."
    invocation.output.done(collected._asdict(), message)


def restorer_for(invocation: Invocation, session: Session, emit: Emit | None = None) -> Restorer:
    emit = emit or invocation.output.emit
    return Restorer(invocation.database, invocation.profile, session, invocation.cancel, emit)


def rewind(
    invocation: Invocation,
    session: Session,
    restorer: Restorer,
    checkpoint: Checkpoint,
    how: RestoreOptions,
) -> RestorePrinter:
    """Restore, and say what was done."""
    files, chat = not how.chat_only, not how.files_only
    report = restorer.restore(checkpoint, files=files, chat=chat, force=how.force)
    printer = RestorePrinter(report, session.workspace, invocation.output)
    place = f"back before message {checkpoint.number}" if chat else "as it was"
    printer.tell_done(f"The conversation is {place}.")
    return printer


def _report_refusal(invocation: Invocation, session: Session, error: KodikError) -> int:
    if not isinstance(error, RefusedError):
        raise error
    return RestorePrinter(error.report, session.workspace, invocation.output).refuse(error)


def _send_instead(
    invocation: Invocation,
    session: Session,
    checkpoint: Checkpoint,
    text: str,
    options: TurnOptions,
) -> int:
    """Send the text with the old message's mode and model, unless others are chosen."""
    from kodik_cli.commands.sending import resend

    prompt, setup = checkpoint.prompt, checkpoint.setup
    if checkpoint.record.origin == "imported":
        prompt = Prompt(prompt.typed, prompt.sent, str(session.workspace))
    elif setup:
        model = options.model or invocation.settings.model or setup.model
        options = replace(options, mode=options.mode or setup.mode, model=model)
    return resend(invocation, session, prompt, text, options)
