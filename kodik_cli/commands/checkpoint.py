import os
from contextlib import closing
from dataclasses import replace

from kodik_cli.checkpoints.cleanup import collect
from kodik_cli.checkpoints.journal import changed_files, doubtful_files, not_covered
from kodik_cli.commands.base import OnSession, argument, option, refuse_clashes, verb
from kodik_cli.commands.turn_options import TurnFlags, turn_options
from kodik_cli.errors import KodikError, UsageError
from kodik_cli.events import Emit
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.runtime import restore as restoring
from kodik_cli.runtime.restore import Checkpoint, RefusedError, Restorer, list_checkpoints
from kodik_cli.sessions.deletion import free_scratch_folders
from kodik_cli.sessions.log import read_records
from kodik_cli.text import byte_size, counted, one_line
from kodik_cli.tree.state import display
from kodik_cli.tree.store import Store
from kodik_cli.ui.output import edit_text
from kodik_cli.ui.restores import RestorePrinter
from kodik_cli.values import value

REFERENCE = argument("CP", "A checkpoint's id, its message's number from 1, or last.")
FORCE = option("--force", "Go ahead despite conflicts. It can be undone.")


@value
class RestoreOptions:
    files_only: bool = option("--files-only", "Keep the conversation.")
    chat_only: bool = option("--chat-only", "Keep the files.")
    dry_run: bool = option("--dry-run", "Only show what it would do.")
    force: bool = FORCE
    message: str | None = option("--message TEXT", "Then send this in its place.")
    edit: bool = option("--edit", "Change it in $EDITOR, then send it.")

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


class CheckpointCommand(OnSession):
    @verb("kodik checkpoint list")
    def list_(self) -> None:
        """Show each message with the files that its turn changed."""
        session, changes = self.chosen, self.restorer().changes_by_turn()
        unrecorded = restoring.unrecorded_turns(self.database, session.id)
        kinds = {
            "files": changed_files,
            "doubtful_files": doubtful_files,
            "not_covered": not_covered,
        }
        entries, rows = [], []
        for turn, number, prompt, *_ in list_checkpoints(read_records(self.database, session.id)):
            paths = {
                kind: [display(path, session.workspace) for path in select(changes.get(turn, []))]
                for kind, select in kinds.items()
            }
            about = {"id": turn, "number": number, "message": prompt.typed}
            entries.append(about | paths | {"recorded": turn not in unrecorded})
            summary = "not recorded" if turn in unrecorded else " ".join(paths["files"])
            rows.append((number, turn, one_line(prompt.typed, 60), one_line(summary, 60)))
        self.output.table(entries, ("number", "id", "message", "files"), rows)

    @verb("kodik checkpoint diff 1", "kodik checkpoint diff 1 | git -C ../other apply")
    def diff(self, reference: str = REFERENCE) -> None:
        """Print, as a patch, what a restore would take back."""
        restorer = self.restorer()
        report, patch = restorer.diff(restorer.find(reference))
        printer = self.printer(report)
        self.output.patch(printer.data | {"patch": os.fsdecode(patch)}, patch)
        printer.warn_about_patch()

    @verb(
        "kodik checkpoint restore 2",
        "kodik checkpoint restore 2 --files-only --dry-run",
        'kodik checkpoint restore 1 --message "upgrade only the lexer"',
    )
    def restore(self, reference: str = REFERENCE, *, how: RestoreOptions, flags: TurnFlags) -> int:
        """Rewind files and conversation to just before a message, and print that message.

        A running turn is stopped, and queued messages are held. The options of `ask` apply to a
        message that is sent with --message or --edit.
        """
        how.check(self.options.no_input)
        options, restorer = turn_options(self.options, flags), self.restorer()
        checkpoint = restorer.find(reference)
        if how.dry_run:
            preview = restorer.preview(checkpoint, files=not how.chat_only, force=how.force)
            self.printer(preview).show_preview()
            return 0
        text = edit_text(checkpoint.prompt.typed) if how.edit else how.message
        if text is not None and not text.strip():
            raise UsageError("The message is empty, so nothing was restored.")
        try:
            printer = self.rewind(restorer, checkpoint, how)
            if text is not None:
                return self._send_instead(checkpoint, text, options)
        except KodikError as error:
            if how.edit:
                self.output.warn(f"Your edited message was not sent:\n{text}")
            if isinstance(error, RefusedError):
                return self.printer(error.report).refuse(error)
            raise
        self.output.result(printer.data, checkpoint.prompt.typed)
        return 0

    @verb("kodik checkpoint undo")
    def undo(self, force: bool = FORCE) -> int:
        """Take back the last restore."""
        try:
            printer = self.printer(self.restorer().undo(force=force))
        except RefusedError as error:
            return self.printer(error.report).refuse(error)
        messages = len(list_checkpoints(read_records(self.database, self.chosen.id)))
        printer.tell_done(f"The conversation has {counted(messages, 'message')}.")
        self.output.result(printer.data)
        return 0

    @verb("kodik checkpoint gc")
    def gc(self) -> None:
        """Free the space of copies that no checkpoint needs. All sessions share one store."""
        from kodik_cli.isolation.attempts import free_copies

        # First, since sealing a killed attempt takes contents from the store.
        copies = free_copies(self.profile, self.cancel)
        with closing(Store(self.profile)) as store:
            collected = collect(self.database, store, self.cancel, self.output.emit)
        collected = collected._replace(freed_bytes=collected.freed_bytes + copies)
        free_scratch_folders(self.profile)
        freed, kept, expired = collected
        message = f"Freed {byte_size(freed)}; the store holds {byte_size(kept)}."
        if expired:
            message += f" Expired to make room: {counted(expired, 'old checkpoint')}."
        self.output.done(collected._asdict(), message)

    def restorer(self, emit: Emit | None = None) -> Restorer:
        emit = emit or self.output.emit
        return Restorer(self.database, self.profile, self.chosen, self.cancel, emit)

    def printer(self, report: restoring.RestoreReport) -> RestorePrinter:
        return RestorePrinter(report, self.chosen.workspace, self.output)

    def rewind(self, restorer: Restorer, to: Checkpoint, how: RestoreOptions) -> RestorePrinter:
        """Restore, and say what was done."""
        files, chat = not how.chat_only, not how.files_only
        printer = self.printer(restorer.restore(to, files=files, chat=chat, force=how.force))
        place = f"back before message {to.number}" if chat else "as it was"
        printer.tell_done(f"The conversation is {place}.")
        return printer

    def _send_instead(self, checkpoint: Checkpoint, text: str, options: TurnOptions) -> int:
        """Send the text with the old message's attachments, and by default its mode and model."""
        from kodik_cli.commands.sending import Sending, parse_slash, reworded
        from kodik_cli.runtime.delivery import SendOptions
        from kodik_cli.ui.turn_ui import open_turn_ui

        sending, prompt = Sending(self), checkpoint.prompt
        old = Draft(prompt.typed, prompt.cwd, prompt.attachments)
        if checkpoint.record.origin == "imported":
            old = Draft(prompt.typed, str(self.chosen.workspace))
        elif setup := checkpoint.setup:
            model = options.model or self.settings.model or setup.model
            options = replace(options, mode=options.mode or setup.mode, model=model)
        if slash := parse_slash([text]):
            return sending.run_slash(self.chosen, slash, options)
        target = sending.target_of(self.chosen)
        with open_turn_ui(self.output, self.cancel) as ui:
            draft = reworded(target, old, [text], ui.emit)
            return sending.see_off(target, draft, options, SendOptions(now=True), ui)
