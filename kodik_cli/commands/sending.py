"""What the commands that send a message share: choosing its session, and seeing it off."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kodik_cli.agent.result import Result
from kodik_cli.codec import dumps
from kodik_cli.commands.base import Command, Repeated, option
from kodik_cli.commands.turn_options import read_given_file
from kodik_cli.context.capture import capture, read_piped, reword
from kodik_cli.errors import LimitError, UsageError
from kodik_cli.events import Emit, Finished, event_to_json
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.providers.select import NoModelError
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import Target
from kodik_cli.sessions.store import Session, get_session
from kodik_cli.ui.turn_ui import TurnUI
from kodik_cli.values import value
from kodik_cli.workspace.git.worktrees import project_of
from kodik_cli.workspace.root import Workspace

STEER = option("--steer", "Join a running turn at its next step, without stopping it.")


@value
class MessageOptions:
    prompt_file: str | None = option("--prompt-file FILE", "Read the message from a file.")
    attach: Repeated = option("-a, --attach PATH", "Attach a file or image.")
    visible: Repeated = option("--visible PATH", "A file open in your editor.")
    browser_element: Repeated = option(
        "--browser-element FILE", "A page element's markup and styles."
    )
    browser_log: Repeated = option("--browser-log FILE", "A browser's console log.")
    no_stdin: bool = option("--no-stdin", "Do not read piped input.")


@value
class SessionChoice:
    continue_: bool = option("-c, --continue", "Continue this workspace's last session.")
    session: str | None = option("-s, --session ID", "Continue this session.")
    name: str | None = option("--name NAME", "Continue the session so named here, or start it.")


class Sending(Command):
    def target_for(self, choice: SessionChoice) -> Target:
        if choice.continue_ + (choice.session is not None) + (choice.name is not None) > 1:
            raise UsageError("Give only one of -c, -s and --name.")
        if choice.continue_ or choice.session is not None:
            return self.target_of(self.session(choice.session))
        return Target.start(self.profile, self.database, self.root, choice.name)

    def target_of(self, session: Session) -> Target:
        """A session of this project whose worktree is gone is brought here."""
        if not session.workspace.is_dir() and session.project == project_of(self.root):
            from kodik_cli.runtime.moves import adopt

            adopt(self.database, self.profile, session, self.root, self.output.emit)
            session = get_session(self.database, session.id)
        return Target.of(self.profile, self.database, session)

    def read_draft(
        self,
        target: Target,
        words: Sequence[str],
        options: MessageOptions,
        emit: Emit,
        timeout: float | None,
        store: bool = True,
    ) -> Draft:
        late = f"The input had not ended after {timeout or 0:g} s, so nothing was sent."
        prompt_text, piped = "", None
        path = "/dev/stdin" if options.prompt_file == "-" else options.prompt_file
        if path is not None:
            hint = "Close the pipe that --prompt-file names, or raise --timeout."
            with self.cancel.within(timeout, LimitError(f"{late} {hint}")) as cancel:
                prompt_text = cancel.wait_for(lambda: read_given_file("--prompt-file", path))
        if not options.no_stdin and path != "/dev/stdin":
            hint = "Pass --no-stdin if nothing is piped, or raise --timeout."
            with self.cancel.within(timeout, LimitError(f"{late} {hint}")) as cancel:
                piped = read_piped(target.handle.profile, cancel, emit, store=store)
        draft = draft_for(
            target,
            words,
            emit,
            attach=options.attach or (),
            visible=options.visible or (),
            browser_elements=options.browser_element or (),
            browser_logs=options.browser_log or (),
            piped=piped,
            prompt_text=prompt_text,
            store=store,
            session_id=target.handle.id,
        )
        if not draft.text.strip() and all(each.kind == "visible" for each in draft.attachments):
            raise UsageError('The message is empty. Try: kodik ask "what does this project do?"')
        return draft

    def run_slash(self, session: Session, name: str, options: TurnOptions) -> int:
        from kodik_cli.runtime.slash import compact, new_task

        output, work = self.output, new_task if name == "/newtask" else compact
        result = work(self.handle_of(session), session, options, self.cancel, output.emit)
        if name == "/newtask":
            output.note(f"Started a new session from the summary of {session.id}.")
        elif not result["compacted"]:
            output.note("A summary would be no shorter, so nothing was changed.")
        if output.events:
            output.write(dumps(event_to_json(Finished(result))))
        else:
            output.result(result, result["session_id"] if name == "/newtask" else "")
        return 0

    def see_off(
        self, target: Target, draft: Draft, options: TurnOptions, how: SendOptions, ui: TurnUI
    ) -> int:
        results = self.deliver(Sender(target, ui.person, self.cancel, ui.emit), draft, options, how)
        self.output.result(results[0])
        return self.exit_code(results)

    def deliver(
        self, sender: Sender, draft: Draft, options: TurnOptions, how: SendOptions
    ) -> list[Result]:
        """Deliver the message. With no model set up, a person is offered the embedded one."""
        try:
            return sender.deliver(draft, options, how)
        except NoModelError:
            from kodik_cli.commands.models import ModelsCommand

            model = sender.person and ModelsCommand(self).offer(sender.person, sender.cancel)
            if not model:
                raise
        return sender.deliver(draft, replace(options, model=model), how)

    def exit_code(self, results: Sequence[Result]) -> int:
        if self.cancel.reason == "pipe":
            return 141
        return next((each["exit_code"] for each in reversed(results) if each["exit_code"]), 0)


def draft_for(target: Target, words: Sequence[str], emit: Emit, **more: Any) -> Draft:
    """Capture a message that is written in this folder. `more` is for `capture`."""
    workspace, profile = Workspace(target.root), target.handle.profile
    return capture(words, cwd=Path.cwd(), workspace=workspace, profile=profile, emit=emit, **more)


def reworded(target: Target, old: Draft, words: Sequence[str], emit: Emit) -> Draft:
    if not "".join(words).strip():
        raise UsageError("The message is empty.")
    workspace, profile = Workspace(target.root), target.handle.profile
    return reword(old, words, cwd=Path.cwd(), workspace=workspace, profile=profile, emit=emit)


def parse_slash(words: Sequence[str]) -> str | None:
    """Return the name of the built-in command that the message is, if it is one."""
    name, *rest = " ".join(words).split(maxsplit=1) or [""]
    if name not in ("/compact", "/newtask"):
        return None
    if rest:
        raise UsageError(f"{name} takes no text. Send your next message after it.")
    return name
