"""What the commands that send a message share: choosing its session, and seeing it off."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kodik_cli.agent.result import Result
from kodik_cli.codec import dumps
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import Repeated, member
from kodik_cli.commands.turn_options import read_given_file
from kodik_cli.context.capture import capture, read_piped, reword
from kodik_cli.errors import LimitError, UsageError
from kodik_cli.events import Emit, Finished, event_to_json
from kodik_cli.messages import Draft
from kodik_cli.options import TurnOptions
from kodik_cli.providers.select import NoModelError
from kodik_cli.runtime.delivery import Sender, SendOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.store import Session
from kodik_cli.ui.turn_ui import TurnUI, open_turn_ui
from kodik_cli.values import value
from kodik_cli.workspace.root import Workspace

_PERMISSION_OPTION = (
    r"-[cqh]*y[a-zA-Z]*|--(yes|network|no-sandbox|wait-approval|dangerously-allow-all"
    r"|allow(-read|-write|-host)?(=.*)?)"
)


@value
class MessageOptions:
    prompt_file: str | None = member("--prompt-file FILE", "Read the message from a file.")
    attach: Repeated = member("-a, --attach PATH", "Attach a file or image.")
    visible: Repeated = member("--visible PATH", "A file open in your editor.")
    browser_element: Repeated = member(
        "--browser-element FILE", "A page element's markup and styles."
    )
    browser_log: Repeated = member("--browser-log FILE", "A browser's console log.")
    no_stdin: bool = member("--no-stdin", "Do not read piped input.")


def refuse_stray_permissions(invocation: Invocation) -> None:
    """Refuse a permission among the words: in `ask what does rm -y do`, -y is no consent."""
    for option in invocation.options_among_words:
        if re.fullmatch(_PERMISSION_OPTION, option, re.DOTALL):
            raise UsageError(
                f"{option} stands inside the message. Put it before the message if you mean the "
                "option; else quote the message, or begin it with --."
            )


def draft_for(target: Target, words: Sequence[str], emit: Emit, **more: Any) -> Draft:
    """Capture a message that is written in this folder. `more` is for `capture`."""
    workspace, profile = Workspace(target.root), target.handle.profile
    return capture(words, cwd=Path.cwd(), workspace=workspace, profile=profile, emit=emit, **more)


def read_draft(
    invocation: Invocation,
    target: Target,
    words: Sequence[str],
    options: MessageOptions,
    emit: Emit,
    timeout: float | None,
    *,
    store: bool = True,
) -> Draft:
    profile = target.handle.profile
    prompt_text, piped = "", None
    path = "/dev/stdin" if options.prompt_file == "-" else options.prompt_file
    if path is not None:
        late = _unfinished_input(timeout, "Close the pipe that --prompt-file names")
        with invocation.cancel.within(timeout, late) as cancel:
            prompt_text = cancel.wait_for(lambda: read_given_file("--prompt-file", path))
    if not options.no_stdin and path != "/dev/stdin":
        late = _unfinished_input(timeout, "Pass --no-stdin if nothing is piped")
        with invocation.cancel.within(timeout, late) as cancel:
            piped = read_piped(profile, cancel, emit, store=store)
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


def _unfinished_input(timeout: float | None, hint: str) -> LimitError:
    return LimitError(
        f"The input had not ended after {timeout or 0:g} s, so nothing was sent. "
        f"{hint}, or raise --timeout."
    )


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


def run_slash(invocation: Invocation, session: Session, name: str, options: TurnOptions) -> int:
    from kodik_cli.runtime.slash import compact, new_task

    output = invocation.output
    handle = SessionHandle.of(invocation.profile, invocation.database, session)
    if name == "/newtask":
        result = new_task(handle, session, options, invocation.cancel, output.emit)
        output.note(f"Started a new session from the summary of {session.id}.")
    else:
        result = compact(handle, session, options, invocation.cancel, output.emit)
        if not result["compacted"]:
            output.note("A summary would be no shorter, so nothing was changed.")
    if output.events:
        output.write(dumps(event_to_json(Finished(result))))
    else:
        output.result(result, result["session_id"] if name == "/newtask" else "")
    return 0


@value
class SessionChoice:
    continue_: bool = member("-c, --continue", "Continue this workspace's last session.")
    session: str | None = member("-s, --session ID", "Continue this session.")
    name: str | None = member("--name NAME", "Continue the session so named here, or start it.")

    def target(self, invocation: Invocation) -> Target:
        if self.continue_ + (self.session is not None) + (self.name is not None) > 1:
            raise UsageError("Give only one of -c, -s and --name.")
        if self.continue_ or self.session is not None:
            return target_of(invocation, invocation.session(self.session))
        profile, database = invocation.profile, invocation.database
        return Target.start(profile, database, invocation.workspace.root, self.name)


def send(
    invocation: Invocation,
    target: Target,
    draft: Draft,
    options: TurnOptions,
    sending: SendOptions,
    ui: TurnUI,
) -> int:
    sender = Sender(target, ui.person, invocation.cancel, ui.emit)
    results = deliver(invocation, sender, draft, options, sending)
    if invocation.output.json:
        invocation.output.write_json(results[0])
    return exit_code(invocation, results)


def deliver(
    invocation: Invocation, sender: Sender, draft: Draft, options: TurnOptions, sending: SendOptions
) -> list[Result]:
    """Deliver the message. With no model set up, a person is offered the embedded one."""
    try:
        return sender.deliver(draft, options, sending)
    except NoModelError:
        from kodik_cli.commands.models import offer_embedded_model

        model = sender.person and offer_embedded_model(invocation, sender.person, sender.cancel)
        if not model:
            raise
    return sender.deliver(draft, replace(options, model=model), sending)


def resend(
    invocation: Invocation, session: Session, prompt: Prompt, text: str, options: TurnOptions
) -> int:
    """Send a changed version of a message. What was attached, and not mentioned, goes again."""
    if slash := parse_slash([text]):
        return run_slash(invocation, session, slash, options)
    target = target_of(invocation, session)
    old = Draft(prompt.typed, prompt.cwd, prompt.attachments)
    with open_turn_ui(invocation.output, invocation.cancel) as ui:
        draft = reworded(target, old, [text], ui.emit)
        return send(invocation, target, draft, options, SendOptions(now=True), ui)


def target_of(invocation: Invocation, session: Session) -> Target:
    return Target.of(invocation.profile, invocation.database, invocation.at_hand(session))


def exit_code(invocation: Invocation, results: Sequence[Result]) -> int:
    if invocation.cancel.reason == "pipe":
        return 141
    return next((result["exit_code"] for result in reversed(results) if result["exit_code"]), 0)
