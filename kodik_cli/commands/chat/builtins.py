"""The built-in commands of `kodik chat`. Most are the subcommand of the same name."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired, run
from typing import Any, Protocol

from kodik_cli.cancel import CancelToken
from kodik_cli.commands.base import Invocation
from kodik_cli.commands.chat import menus
from kodik_cli.commands.chat.state import ChatState
from kodik_cli.commands.checkpoint import CheckpointCommand, RestoreOptions
from kodik_cli.commands.init import init_task
from kodik_cli.commands.mcp import McpCommand
from kodik_cli.commands.queue import QueueCommand
from kodik_cli.commands.sending import Sending, draft_for
from kodik_cli.commands.session import SessionCommand
from kodik_cli.commands.turn_options import parse_mode
from kodik_cli.context.excerpts import keep
from kodik_cli.context.mention_syntax import locate_given
from kodik_cli.context.mentions import unmentioned
from kodik_cli.errors import ConflictError, UsageError
from kodik_cli.events import CallBegan, CallEnded, CallOutput, Notice, ignore
from kodik_cli.jobs.job import Command, Job, end_jobs
from kodik_cli.messages import PIPED, Attachment, Draft
from kodik_cli.options import EFFORTS
from kodik_cli.processes.programs import find_program
from kodik_cli.providers.endpoints import is_embedded, locate
from kodik_cli.runtime.handle import Target
from kodik_cli.runtime.prepare import connect_for
from kodik_cli.runtime.single_call import dry_run
from kodik_cli.runtime.slash import new_task
from kodik_cli.runtime.watch import last_result
from kodik_cli.sessions.copying import duplicate_session, export_json, export_markdown
from kodik_cli.sessions.log import read_transcript
from kodik_cli.sessions.store import new_id
from kodik_cli.text import counted, did_you_mean, one_line, valid_unicode
from kodik_cli.ui.chat.codes import offer_to_clipboard
from kodik_cli.ui.chat.prompt import ChatPrompt
from kodik_cli.ui.chat.renderer import ChatRenderer
from kodik_cli.ui.renderers import dollars
from kodik_cli.workspace.root import Workspace

_SHOWN_LINES = 200
_REWIND_FLAGS = ("--chat-only", "--files-only", "--force")
# Many terminals, and tmux as it comes, ignore a program's offer to their clipboard.
_COPIERS = {
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
    "TMUX": ["tmux", "load-buffer", "-w", "-"],
}
_COPY_SECONDS = 5


class Loop(Protocol):
    state: ChatState
    prompt: ChatPrompt
    renderer: ChatRenderer

    def send(self, text: str, **changes: Any) -> None:
        """Send a message, with these options changed for it alone."""

    def send_item(self, reference: str | None) -> None: ...

    def switch_to(self, target: Target) -> None:
        """Stop what this chat runs, and go on in another session."""


class Builtins(Sending):
    """Each line gets its own, so that it can be stopped alone."""

    def __init__(self, invocation: Invocation, loop: Loop, cancel: CancelToken) -> None:
        super().__init__(invocation)
        self.loop, self.cancel = loop, cancel
        self.state, self.prompt, self.renderer = loop.state, loop.prompt, loop.renderer

    def run(self, line: str) -> None:
        if line.startswith("!"):
            self._run_shell(line[1:].strip())
            return
        name, *rest = line.split(maxsplit=1)
        name, text, state, loop = name.lower(), "".join(rest), self.state, self.loop
        takes_flags = name in ("/rewind", "/restore", "/undo", "/redo")
        flags = {word for word in text.split() if takes_flags and word in _REWIND_FLAGS}
        match [name, *(word for word in text.split() if word not in flags)]:
            case ["/mode"] | ["/mode", _]:
                self._set_mode(text or state.mode)
            case ["/model"] | ["/model", _]:
                self._switch_model(text)
            case ["/reasoning", *_]:
                if text.lower() not in ("", *EFFORTS):
                    raise UsageError(f"/reasoning takes {', '.join(EFFORTS)}.")
                state.change(reasoning=text.lower() or state.options.reasoning)
                self._say(f"Reasoning: {self._reasoning()}.")
            case ["/permissions", *_]:
                if text:
                    state.change(permissions=menus.changed(state.options.permissions, text))
                    self._say("From your next message on:")
                self.renderer.show_facts(menus.describe(state))
            case ["/attach", "clear"]:
                state.attached.clear()
            case ["/attach", _, *_]:
                self._attach(text)
            case ["/new" | "/clear"]:
                loop.switch_to(Target.start(self.profile, self.database, state.target.root))
            case ["/resume"]:
                if not menus.session_choices(state, ""):
                    raise UsageError("This project has no other session.")
                self.prompt.offer_draft("/resume ", with_menu=True)
            case ["/resume", *words]:
                loop.switch_to(self.target_of(self.session(" ".join(words))))
            case ["/fork", *_]:
                original = state.session()
                copy = duplicate_session(self.database, self.profile, original, text or None)
                self._say(f"Going on in a copy. /resume {original.id} returns to the original.")
                loop.switch_to(self.target_of(copy))
            case ["/status"]:
                self.renderer.show_facts(self._status())
            case ["/context"]:
                self.renderer.show_facts(self._context())
            case ["/help"]:
                self.renderer.show_facts(menus.help_rows(state))
            case ["/mcp"] if not self.servers:
                self._say("No MCP server is set up. `kodik mcp add` adds one.")
            case ["/mcp"]:
                McpCommand(self).list_()
            case ["/mcp", server]:
                McpCommand(self).tools(server)
            case ["/init", *_]:
                task, check = init_task(state.target.root)
                loop.send(f"{task}\n\n{text}".strip(), mode="code", check=check)
            case ["/plan"] if state.mode == "plan" and not state.target.is_new:
                SessionCommand(self).plan(state.session().id)
            case ["/plan", *_]:
                self._set_mode("plan")
                if text:
                    loop.send(text)
            case ["/queue", *words] if self._queue(words):
                pass
            case ["/compact"]:
                self.run_slash(state.session(), "/compact", state.options)
                state.measure()
            case ["/newtask"]:
                session, handle = state.session(), state.target.handle
                started = new_task(handle, session, state.options, self.cancel, self.renderer)
                state.switch_to(self.target_of(self.session(started["session_id"])))
                self._say("Now in a new session, from a summary.")
            case ["/diff"] | ["/diff", _]:
                self._diff(text or "1")
            case ["/rewind"] if not flags:
                if not menus.message_choices(state, ""):
                    raise UsageError("There is no message to go back to.")
                self.prompt.offer_draft("/rewind ", with_menu=True)
            case ["/restore"] if not flags:
                self._checkpoints().list_()
            case ["/rewind" | "/restore", reference]:
                self._rewind(reference, flags)
            case ["/undo"]:
                self._rewind("last", flags)
            case ["/redo"] if flags <= {"--force"}:
                self._checkpoints().undo(force=bool(flags))
                state.switch_to(state.target)
            case ["/rename", _, *_]:
                SessionCommand(self).rename(state.session().id, [text])
                state.measure()
            case ["/export", *_] if not text.startswith("--"):
                self._export(text)
            case ["/copy"]:
                self._copy()
            case ["/exit"]:
                self.prompt.leave()
            case _:
                raise UsageError(f"{name} takes {menus.BUILTINS[name][0] or 'no text'}.")

    def _say(self, text: str) -> None:
        self.renderer(Notice(text))

    def _run_shell(self, command: str) -> None:
        if not command:
            raise UsageError("Give a command after the !, as in !git status.")
        words, renderer = [os.environ.get("SHELL") or "sh", "-c", command], self.renderer
        child = Popen(words, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True)
        job, call_id, title = Job(Command(command), child), new_id(), f"$ {one_line(command, 120)}"
        renderer(CallBegan(call_id, "shell", {"command": command}, title))
        # What a stopped command has printed may be just what the person wants to ask about.
        with self.cancel.on_cancel(lambda: end_jobs([job])):
            job.wait(None, CancelToken(), lambda text: renderer(CallOutput(call_id, text)))
        output, code = job.take_output()[0].rstrip(), job.process.exit_code
        ending = "stopped" if self.cancel.reason else f"exit {code}"
        renderer(CallOutput(call_id, ""))
        renderer(CallEnded(call_id, "shell", code == 0, output, title, ending, ""))
        if output and not renderer.is_expanded:
            lines = output.split("\n")
            if earlier := lines[:-_SHOWN_LINES]:
                lines[:-_SHOWN_LINES] = [f"… {counted(len(earlier), 'earlier line')}"]
            renderer.show_text("\n".join(lines))
        transcript = valid_unicode(f"The user ran this command:\n$ {command}\n{output}\n[{ending}]")
        digest = keep(self.profile, transcript.encode(), store=True)
        self.state.attached.append(Attachment("stdin", PIPED, digest=digest, title=title))

    def _set_mode(self, mode: str) -> None:
        self.state.change(mode=parse_mode(mode))
        self._say(f"{self.state.mode.title()} mode.")

    def _switch_model(self, name: str) -> None:
        state, cancel = self.state, self.cancel
        # A name that its endpoint does not list is refused once. Some serve more than they list.
        if name and name != state.doubted_model and not is_embedded(name):
            endpoint, bare = locate(name, state.environment().settings)
            names = [each.name for each in state.offers(cancel) if each.provider == endpoint.label]
            if bare and names and not {name, f"{name}:latest"} & {*names}:
                state.doubted_model = name
                raise UsageError(
                    f"{endpoint.label} does not list {name}.{did_you_mean(name, names)} "
                    "Press Enter to use it all the same."
                )
        handle, root, *_ = state.target
        options = replace(state.options, model=name or state.options.model)
        _, model = connect_for(handle, root, options, cancel, self.renderer)
        state.options, state.model, state.window = options, model.name, model.window
        self._say(f"The model is {model.name}.")
        if not name and len(state.offers(cancel)) > 1:
            self.prompt.offer_draft("/model ", with_menu=True)

    def _reasoning(self) -> str:
        level = self.state.options.reasoning or self.state.target.handle.last_reasoning()
        return level or self.state.environment().settings.reasoning or "the model's default"

    def _attach(self, text: str) -> None:
        target, paths = self.state.target, [text]
        if not locate_given(text, Path.cwd(), target.root):
            with suppress(ValueError):
                paths = [word.removeprefix("@") for word in shlex.split(text)]
        self.state.attach(draft_for(target, (), self.renderer, attach=paths).attachments)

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

    def _context(self) -> Iterator[tuple[str, str]]:
        """Share the window out by the sizes that `ask --dry-run` reports."""
        state, options = self.state, self.state.options.usable_in(self.state.mode)
        report = dry_run(state.target, Draft("", str(Path.cwd())), options, self.cancel, ignore)
        tokens, window = state.tokens or report["estimated_tokens"], report["context_window"]
        yield "Window", f"{tokens:,} of {window:,} tokens, {tokens / window:.0%}"
        for source, size in sorted(report["sizes"].items(), key=lambda each: -each[1]):
            if share := tokens * size // report["bytes"]:
                yield source.removesuffix(" and framing"), f"about {share:,}"

    def _queue(self, words: list[str]) -> bool:
        """Run one of the queue's verbs, and tell whether the words are one."""
        queue = QueueCommand(self, self.state.session().id)
        match words:
            case [] | ["list"] if not self.state.target.handle.queue.items():
                self._say("The queue is empty.")
            case [] | ["list"]:
                queue.list_()
            case ["send", *item] if len(item) <= 1:
                self.loop.send_item(item[0] if item else None)
            case ["edit", item, *text]:
                queue.edit(item, [" ".join(text)])
            case ["remove", item]:
                queue.remove(item)
            case ["clear"]:
                queue.clear()
            case _:
                return False
        return True

    def _checkpoints(self) -> CheckpointCommand:
        return CheckpointCommand(self, self.state.session().id)

    def _diff(self, reference: str) -> None:
        checkpoints = self._checkpoints()
        restorer = checkpoints.restorer(self.renderer)
        report, patch = restorer.diff(restorer.find(reference))
        if patch:
            self.renderer.show_diff(patch.decode(errors="replace"))
        else:
            self._say("No change has been recorded.")
        if self.state.target.handle.is_running():
            self._say("What a running command changes shows once it has ended.")
        checkpoints.printer(report).warn_about_patch()

    def _rewind(self, reference: str, flags: set[str]) -> None:
        chat_only, files_only, force = (flag in flags for flag in _REWIND_FLAGS)
        how = RestoreOptions(files_only=files_only, chat_only=chat_only, force=force)
        how.check(no_input=False)
        state, checkpoints = self.state, self._checkpoints()
        restorer = checkpoints.restorer(self.renderer)
        checkpoints.rewind(restorer, found := restorer.find(reference), how)
        self._say("/redo takes that back.")
        state.switch_to(state.target)
        if not files_only:
            # What was imported grants nothing.
            if found.record.origin != "imported":
                old = Draft(found.prompt.typed, found.prompt.cwd, found.prompt.attachments)
                state.attach(unmentioned(old, Workspace(state.target.root)))
            self.prompt.offer_draft(found.prompt.typed)

    def _export(self, name: str) -> None:
        own = self.state.session()
        path = Path(name.removeprefix("@") or f"kodik-{own.id}.md").expanduser()
        secrets = self.withholder_for(own.workspace)
        if path.suffix == ".json":
            text = export_json(self.database, self.profile, own, secrets.withhold)
        else:
            transcript = read_transcript(self.database, own.id)
            text = secrets.withhold(export_markdown(self.database, transcript))
        try:
            with path.open("x", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except FileExistsError:
            raise ConflictError(f"{path} exists. Give another name.") from None
        self._say(f"Exported to {path}.")

    def _copy(self) -> None:
        entries = read_transcript(self.database, self.state.session().id).entries
        result = last_result(self.state.target.handle)
        said = (each.content for each in reversed(entries) if each.role == "assistant")
        if not (text := (result and result["answer"]) or next(filter(None, said), "")):
            raise UsageError("There is no answer to copy yet.")
        offer_to_clipboard(text)
        commands = [words for variable, words in _COPIERS.items() if os.environ.get(variable)]
        commands += [["pbcopy"]] * (sys.platform == "darwin")
        taken = [_copy_with(words, text, self.state.target.root) for words in commands]
        size = counted(text.count("\n") + 1, "line")
        fate = "Copied" if any(taken) else "Asked the terminal to copy"
        self._say(f"{fate} the last answer, {size}.")


def _copy_with(words: list[str], text: str, root: Path) -> bool:
    if program := find_program(words[0], root):
        # xclip stays to serve the selection, and would hold a pipe open.
        with suppress(OSError, TimeoutExpired):
            data, command = text.encode(errors="replace"), [program, *words[1:]]
            ended = run(command, input=data, stdout=DEVNULL, stderr=DEVNULL, timeout=_COPY_SECONDS)
            return ended.returncode == 0
    return False
