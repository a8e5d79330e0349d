"""The built-in commands of `kodik chat`. Most are the subcommand of the same name."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from kodik_cli.cancel import CancelToken
from kodik_cli.commands import mcp, queue, session
from kodik_cli.commands.chat import menus
from kodik_cli.commands.chat.history import HistoryCommands
from kodik_cli.commands.chat.menus import BUILTINS, own_commands, session_choices
from kodik_cli.commands.chat.state import ChatState
from kodik_cli.commands.common import load_setup
from kodik_cli.commands.init import init_task
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.sending import draft_for, run_slash, target_of
from kodik_cli.commands.turn_options import parse_mode
from kodik_cli.context.excerpts import keep
from kodik_cli.context.mention_syntax import locate_given
from kodik_cli.errors import UsageError
from kodik_cli.events import CallBegan, CallEnded, CallOutput, Notice, ignore
from kodik_cli.jobs.job import Command, Job, end_jobs
from kodik_cli.messages import PIPED, Attachment, Draft
from kodik_cli.options import EFFORTS
from kodik_cli.providers.endpoints import is_embedded, locate
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import connect_for
from kodik_cli.runtime.single_call import dry_run
from kodik_cli.runtime.slash import new_task
from kodik_cli.sessions.store import new_id
from kodik_cli.text import counted, did_you_mean, one_line, valid_unicode
from kodik_cli.ui.chat.prompt import ChatPrompt
from kodik_cli.ui.chat.renderer import ChatRenderer
from kodik_cli.ui.renderers import dollars
from kodik_cli.values import value

_SHOWN_LINES = 200

_KEYS = {
    "!COMMAND": "run it yourself; the next message gets its output",
    "Enter": "send; while the agent works, queue",
    "Ctrl-S": "steer the running turn at its next step",
    "Alt-Up": "take the last queued message back to edit",
    "Shift-Enter": "new line; so are Ctrl-J, and \\ before Enter",
    "Ctrl-G": "write the message in $EDITOR",
    "Ctrl-O": "show the folded output and reasoning",
    "Shift-Tab": "next mode",
    "Esc": "send the queue now; with none, twice to stop",
    "Esc Esc": "when idle, choose a message to go back to",
    "Ctrl-C": "stop the turn; clear the line; leave",
}


def run_shell(command: str, state: ChatState, renderer: ChatRenderer, cancel: CancelToken) -> None:
    if not command:
        raise UsageError("Give a command after the !, as in !git status.")
    child = subprocess.Popen(
        [os.environ.get("SHELL") or "sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    job, call_id, title = Job(Command(command), child), new_id(), f"$ {one_line(command, 120)}"
    renderer(CallBegan(call_id, "shell", {"command": command}, title))
    # What a command that was stopped has printed may be just what the person wants to ask about.
    with cancel.on_cancel(lambda: end_jobs([job])):
        job.wait(None, CancelToken(), lambda text: renderer(CallOutput(call_id, text)))
    output, code = job.take_output()[0].rstrip(), job.process.exit_code
    ending = "stopped" if cancel.reason else f"exit {code}"
    renderer(CallOutput(call_id, ""))
    renderer(CallEnded(call_id, "shell", code == 0, output, title, ending, ""))
    if output and not renderer.is_expanded:
        renderer.show_text(_last_lines(output))
    transcript = valid_unicode(f"The user ran this command:\n$ {command}\n{output}\n[{ending}]")
    digest = keep(state.target.handle.profile, transcript.encode(), store=True)
    state.attached.append(Attachment("stdin", PIPED, digest=digest, title=title))


def _last_lines(output: str) -> str:
    lines = output.split("\n")
    if len(lines) <= _SHOWN_LINES:
        return output
    earlier = counted(len(lines) - _SHOWN_LINES, "earlier line")
    return "\n".join((f"… {earlier}", *lines[-_SHOWN_LINES:]))


class Loop(Protocol):
    def send(self, text: str, **changes: Any) -> None:
        """Send a message, with these options changed for it alone."""

    def send_item(self, reference: str | None) -> None: ...

    def switch_to(self, target: Target) -> None:
        """Stop what this chat runs, and go on in another session."""


@value
class ChatCommands:
    invocation: Invocation
    state: ChatState
    prompt: ChatPrompt
    renderer: ChatRenderer
    loop: Loop

    def knows(self, text: str) -> bool:
        return text.startswith("!") or text.split()[0].lower() in BUILTINS

    def run(self, text: str, cancel: CancelToken) -> None:
        if text.startswith("!"):
            run_shell(text[1:].strip(), self.state, self.renderer, cancel)
            return
        invocation = copy(self.invocation)
        invocation.cancel = cancel
        name, *rest = text.split(maxsplit=1)
        name, words = name.lower(), "".join(rest)
        if not (self._set(name, words, cancel) or self._act(invocation, name, words)):
            raise UsageError(f"{name} takes {BUILTINS[name].arguments or 'no text'}.")

    def _set(self, name: str, text: str, cancel: CancelToken) -> bool:
        """Run a command that bears on the messages to come, and tell whether it was one."""
        state = self.state
        match [name, *text.split()]:
            case ["/mode", *mode] if len(mode) <= 1:
                state.options = replace(state.options, mode=parse_mode(text or state.mode))
                self._say(f"{state.mode.title()} mode.")
            case ["/model", *model] if len(model) <= 1:
                self._switch_model(text, cancel)
            case ["/reasoning", *_]:
                if text.lower() not in ("", *EFFORTS):
                    raise UsageError(f"/reasoning takes {', '.join(EFFORTS)}.")
                if text:
                    state.options = replace(state.options, reasoning=text.lower())
                self._say(f"Reasoning: {self._reasoning()}.")
            case ["/permissions", *_]:
                if text:
                    permissions = menus.changed(state.options.permissions, text)
                    state.options = replace(state.options, permissions=permissions)
                    self._say("From your next message on:")
                self.renderer.show_facts(menus.describe(state))
            case ["/attach", "clear"]:
                state.attached.clear()
            case ["/attach", _, *_]:
                self._attach(text)
            case _:
                return False
        return True

    def _act(self, invocation: Invocation, name: str, text: str) -> bool:
        state, words = self.state, text.split()
        history = HistoryCommands(invocation, state, self.prompt, self.renderer)
        match [name, *words]:
            case ["/new" | "/clear"]:
                profile, database = invocation.profile, invocation.database
                self.loop.switch_to(Target.start(profile, database, state.target.root))
            case ["/resume"]:
                if not session_choices(state, ""):
                    raise UsageError("This project has no other session.")
                self.prompt.offer_draft("/resume ", with_menu=True)
            case ["/resume", *_]:
                self.loop.switch_to(target_of(invocation, invocation.session(" ".join(words))))
            case ["/status"]:
                self.renderer.show_facts(self._status())
            case ["/context"]:
                self.renderer.show_facts(self._context(invocation.cancel))
            case ["/mcp"] if not load_setup(invocation)[1]:
                self._say("No MCP server is set up. `kodik mcp add` adds one.")
            case ["/mcp"]:
                mcp.list_(invocation)
            case ["/mcp", server]:
                mcp.tools(invocation, server)
            case ["/fork", *_]:
                self.loop.switch_to(history.fork(text))
            case ["/init", *_]:
                task, check = init_task(state.target.root)
                self.loop.send(f"{task}\n\n{text}".strip(), mode="code", check=check)
            case ["/plan"] if state.mode == "plan" and not state.target.is_new:
                session.plan(invocation, state.session().id)
            case ["/plan", *_]:
                self._set("/mode", "plan", invocation.cancel)
                if text:
                    self.loop.send(text)
            case ["/queue", *_]:
                return self._queue(invocation, words)
            case ["/compact"]:
                run_slash(invocation, state.session(), "/compact", state.options)
                state.measure()
            case ["/newtask"]:
                handle, cancel = state.target.handle, invocation.cancel
                started = new_task(handle, state.session(), state.options, cancel, self.renderer)
                state.switch_to(target_of(invocation, invocation.session(started["session_id"])))
                self._say("Now in a new session, from a summary.")
            case ["/help"]:
                self.renderer.show_facts(self._help())
            case ["/exit"]:
                self.prompt.leave()
            case _:
                return history.run(name, text)
        return True

    def _say(self, text: str) -> None:
        self.renderer(Notice(text))

    def _switch_model(self, name: str, cancel: CancelToken) -> None:
        state = self.state
        handle, root, *_ = state.target
        options = replace(state.options, model=name or state.options.model)
        if name and name != state.doubted_model:
            self._question_model(name, cancel)
        _, model = connect_for(handle, root, options, cancel, self.renderer)
        state.options, state.model, state.window = options, model.name, model.window
        self._say(f"The model is {model.name}.")
        if not name and len(state.offers(cancel)) > 1:
            self.prompt.offer_draft("/model ", with_menu=True)

    def _question_model(self, name: str, cancel: CancelToken) -> None:
        """Raise once for a name that its endpoint does not list. Some serve more than they list."""
        state = self.state
        if is_embedded(name):
            return
        endpoint, model = locate(name, state.environment().settings)
        names = [each.name for each in state.offers(cancel) if each.provider == endpoint.label]
        if model and names and not {name, f"{name}:latest"} & {*names}:
            state.doubted_model = name
            raise UsageError(
                f"{endpoint.label} does not list {name}.{did_you_mean(name, names)} "
                "Press Enter to use it all the same."
            )

    def _reasoning(self) -> str:
        state = self.state
        level = state.options.reasoning or state.target.handle.last_reasoning()
        return level or state.environment().settings.reasoning or "the model's default"

    def _attach(self, text: str) -> None:
        target, paths = self.state.target, [text]
        if not locate_given(text, Path.cwd(), target.root):
            with suppress(ValueError):
                paths = [word.removeprefix("@") for word in shlex.split(text)]
        draft = draft_for(target, (), self.renderer, attach=paths)
        self.state.attach(draft.attachments)

    def _status(self) -> Iterator[tuple[str, str]]:
        state = self.state
        if not state.target.is_new:
            yield from (("Title", state.session().title), ("Session", state.session().id))
        yield "Folder", str(state.target.root)
        yield "Mode", state.mode.title()
        yield "Model", state.model or "chosen with the first message"
        yield "Reasoning", self._reasoning()
        if state.window:
            yield "Window", f"{state.tokens:,} of {state.window:,} tokens"
        yield "Cost", dollars(state.cost) if state.cost else "none known"
        if check := state.options.check or state.environment().settings.check:
            yield "Check", check
        for kept in state.kept():
            yield "Kept", f"@terminal:{kept.terminal_id}"
        yield from menus.describe(state)

    def _help(self) -> Iterator[tuple[str, str]]:
        for name, (arguments, meaning) in BUILTINS.items():
            yield name, f"{arguments}: {meaning}" if arguments else meaning
        yield from ((name, one_line(about)) for name, about in own_commands(self.state).items())
        yield from _KEYS.items()

    def _queue(self, invocation: Invocation, words: list[str]) -> bool:
        session_id = self.state.session().id
        match words:
            case [] | ["list"] if not self.state.target.handle.queue.items():
                self._say("The queue is empty.")
            case [] | ["list"]:
                queue.list_(invocation, session_id)
            case ["send", *item] if len(item) <= 1:
                self.loop.send_item(item[0] if item else None)
            case ["edit", item, *text]:
                queue.edit(invocation, item, [" ".join(text)], session_id)
            case ["remove", item]:
                queue.remove(invocation, item, session_id)
            case ["clear"]:
                queue.clear(invocation, session_id)
            case _:
                return False
        return True

    def _context(self, cancel: CancelToken) -> Iterator[tuple[str, str]]:
        """Share the window out by the sizes that `ask --dry-run` reports."""
        state, draft = self.state, Draft("", str(Path.cwd()))
        report = dry_run(state.target, draft, state.options.usable_in(state.mode), cancel, ignore)
        tokens, window = state.tokens or report["estimated_tokens"], report["context_window"]
        yield "Window", f"{tokens:,} of {window:,} tokens, {tokens / window:.0%}"
        for source, size in sorted(report["sizes"].items(), key=lambda each: -each[1]):
            if share := tokens * size // report["bytes"]:
                yield source.removesuffix(" and framing"), f"about {share:,}"
