"""The chat's commands that work on its session's history: rewinding, copying and exporting it."""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired, run

from kodik_cli.commands import checkpoint, session_changes
from kodik_cli.commands.chat.menus import REWIND_FLAGS, message_choices
from kodik_cli.commands.chat.state import ChatState
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.sending import target_of
from kodik_cli.context.mentions import unmentioned
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import Notice
from kodik_cli.messages import Draft
from kodik_cli.processes.programs import find_program
from kodik_cli.providers.keys import redactor
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.watch import last_result
from kodik_cli.sessions.copying import duplicate_session, export_json, export_markdown
from kodik_cli.sessions.log import read_transcript
from kodik_cli.text import counted
from kodik_cli.ui.chat.codes import offer_to_clipboard
from kodik_cli.ui.chat.prompt import ChatPrompt
from kodik_cli.ui.chat.renderer import ChatRenderer
from kodik_cli.ui.restores import RestorePrinter
from kodik_cli.values import value
from kodik_cli.withholding.withholder import Withholder
from kodik_cli.workspace.root import Workspace

# Many terminals, and tmux as it comes, ignore a program's offer to their clipboard.
_COPIERS = {
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
    "TMUX": ["tmux", "load-buffer", "-w", "-"],
}
_SECONDS = 5


@value
class HistoryCommands:
    invocation: Invocation
    state: ChatState
    prompt: ChatPrompt
    renderer: ChatRenderer

    def run(self, name: str, text: str) -> bool:
        """Run the command, and tell whether it was one of these."""
        invocation, state = self.invocation, self.state
        flags = {*text.split()} & {*REWIND_FLAGS}
        match [name, *(word for word in text.split() if word not in flags)]:
            case ["/diff", *reference] if len(reference) <= 1 and not flags:
                self._diff(reference[0] if reference else "1")
            case ["/rewind"] if not flags:
                if not message_choices(state, ""):
                    raise UsageError("There is no message to go back to.")
                self.prompt.offer_draft("/rewind ", with_menu=True)
            case ["/restore"] if not flags:
                checkpoint.list_(invocation, state.session().id)
            case ["/rewind" | "/restore", reference]:
                self._rewind(reference, flags)
            case ["/undo"]:
                self._rewind("last", flags)
            case ["/redo"] if flags <= {"--force"}:
                checkpoint.undo(invocation, state.session().id, force=bool(flags))
                state.switch_to(state.target)
            case ["/rename", _, *_]:
                session_changes.rename(invocation, state.session().id, [text])
                state.measure()
            case ["/export", *_] if not flags:
                self._export(text)
            case ["/copy"] if not flags:
                self._copy()
            case _:
                return False
        return True

    def fork(self, title: str) -> Target:
        invocation, original = self.invocation, self.state.session()
        copy = duplicate_session(invocation.database, invocation.profile, original, title or None)
        self.renderer(Notice(f"Going on in a copy. /resume {original.id} returns to the original."))
        return target_of(invocation, copy)

    def _diff(self, reference: str) -> None:
        restorer = checkpoint.restorer_for(self.invocation, self.state.session(), self.renderer)
        report, patch = restorer.diff(restorer.find(reference))
        if patch:
            self.renderer.show_diff(patch.decode(errors="replace"))
        else:
            self.renderer(Notice("No change has been recorded."))
        if self.state.target.handle.is_running():
            self.renderer(Notice("What a running command changes shows once it has ended."))
        RestorePrinter(report, self.state.target.root, self.invocation.output).warn_about_patch()

    def _rewind(self, reference: str, flags: set[str]) -> None:
        state = self.state
        chat_only, files_only, force = (flag in flags for flag in REWIND_FLAGS)
        how = checkpoint.RestoreOptions(files_only=files_only, chat_only=chat_only, force=force)
        how.check(no_input=False)
        restorer = checkpoint.restorer_for(self.invocation, state.session(), self.renderer)
        found = restorer.find(reference)
        checkpoint.rewind(self.invocation, state.session(), restorer, found, how)
        self.renderer(Notice("/redo takes that back."))
        state.switch_to(state.target)
        if not how.files_only:
            prompt = found.prompt
            # What was imported grants nothing.
            if found.record.origin != "imported":
                old = Draft(prompt.typed, prompt.cwd, prompt.attachments)
                state.attach(unmentioned(old, Workspace(state.target.root)))
            self.prompt.offer_draft(prompt.typed)

    def _export(self, name: str) -> None:
        database, own = self.invocation.database, self.state.session()
        path = Path(name.removeprefix("@") or f"kodik-{own.id}.md").expanduser()
        secrets = Withholder(Workspace(own.workspace), partial(redactor, self.invocation.settings))
        if path.suffix == ".json":
            text = export_json(database, self.invocation.profile, own, secrets.withhold)
        else:
            text = secrets.withhold(export_markdown(database, read_transcript(database, own.id)))
        try:
            with path.open("x", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except FileExistsError:
            raise ConflictError(f"{path} exists. Give another name.") from None
        self.renderer(Notice(f"Exported to {path}."))

    def _copy(self) -> None:
        state = self.state
        entries = read_transcript(self.invocation.database, state.session().id).entries
        result = last_result(state.target.handle)
        said = (each.content for each in reversed(entries) if each.role == "assistant")
        text = (result and result["answer"]) or next(filter(None, said), "")
        if not text:
            raise UsageError("There is no answer to copy yet.")
        offer_to_clipboard(text)
        commands = [words for variable, words in _COPIERS.items() if os.environ.get(variable)]
        commands += [["pbcopy"]] * (sys.platform == "darwin")
        taken = [_copy_with(words, text, state.target.root) for words in commands]
        size = counted(text.count("\n") + 1, "line")
        fate = "Copied" if any(taken) else "Asked the terminal to copy"
        self.renderer(Notice(f"{fate} the last answer, {size}."))


def _copy_with(words: list[str], text: str, root: Path) -> bool:
    if program := find_program(words[0], root):
        # xclip stays to serve the selection, and would hold a pipe open.
        with suppress(OSError, TimeoutExpired):
            data, command = text.encode(errors="replace"), [program, *words[1:]]
            ended = run(command, input=data, stdout=DEVNULL, stderr=DEVNULL, timeout=_SECONDS)
            return ended.returncode == 0
    return False
