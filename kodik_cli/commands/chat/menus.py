"""The names that a chat knows after a `/`, and what its menus offer."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kodik_cli.cancel import CancelToken
from kodik_cli.commands.chat.state import ChatState
from kodik_cli.commands.completers.mentions import complete_mention
from kodik_cli.commands.turn_options import turn_options
from kodik_cli.context.mention_syntax import locate, readings
from kodik_cli.context.skills import slash_name
from kodik_cli.context.slash_commands import load_invocable, slash_words
from kodik_cli.errors import UsageError
from kodik_cli.options import EFFORTS, MODES, Permissions
from kodik_cli.permissions.grants import in_force
from kodik_cli.runtime.restore import list_checkpoints
from kodik_cli.sandbox.choice import detect_backend
from kodik_cli.sessions.listing import list_sessions, timestamp
from kodik_cli.sessions.log import SessionLog, read_records
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import one_line
from kodik_cli.tools.mcp_message import known_prompts, names_a_server
from kodik_cli.ui.chat.input import Choice
from kodik_cli.ui.session_lists import age
from kodik_cli.workspace.root import Workspace

# The options of `ask`, each with the name of its value if it takes one.
GRANTS = {
    "yes": ("", "approve all but blocked commands"),
    "allow": ("PATTERN", "approve matching commands"),
    "allow-read": ("DIR", "allow reading beneath it"),
    "allow-write": ("DIR", "allow writing beneath it"),
    "allow-host": ("HOST", "let commands reach it"),
    "network": ("", "let commands use the network"),
    "no-sandbox": ("", "run commands unconfined, once approved"),
    "reset": ("", "drop the chat's options for permissions"),
}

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
_PICKED_SESSIONS = 50


def changed(permissions: Permissions, text: str) -> Permissions:
    try:
        name, *words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"/permissions: {error}.") from None
    name = name.removeprefix("--")
    if name not in GRANTS or bool(words) != bool(GRANTS[name][0]):
        forms = ", ".join(f"{each} {takes}".strip() for each, (takes, _) in GRANTS.items())
        raise UsageError(f"/permissions takes one of these: {forms}.")
    if name == "reset":
        # Protection is a limit, and only grants are taken back.
        return Permissions(protect=permissions.protect)
    field = name.replace("-", "_")
    granted = turn_options(**{field: [" ".join(words)] if words else True}).permissions
    new: Any = (*getattr(permissions, field), *getattr(granted, field)) if words else True
    return replace(permissions, **{field: new})


def describe(state: ChatState) -> Iterator[tuple[str, str]]:
    """Yield the permissions that the options, the settings and the answers give together."""
    handle, root, is_new, _ = state.target
    settings = state.environment().settings
    log = None if is_new else TurnLog(SessionLog(handle.database, handle.id), "")
    answers = log.state.remembered if log else set()
    granted = in_force(state.options.permissions, settings, root, answers)
    is_confined = settings.sandbox and not granted.no_sandbox and detect_backend() is not None
    if granted.allow_all:
        yield "Asks", "never, and nothing is blocked"
    elif granted.yes:
        yield "Asks", "never"
    elif is_confined and settings.approve == "auto":
        yield "Asks", "before what cannot be taken back"
    else:
        yield "Asks", "before commands, and what cannot be taken back"
    yield "Sandbox", "on" if is_confined else "off"
    yield "Network", "open" if granted.network or not is_confined else "closed to commands"
    lists = {
        "Commands": (*granted.allow, *settings.allow),
        "Reading": granted.allow_read,
        "Writing": granted.allow_write,
        "Hosts": granted.allow_host,
        "Remembered": sorted(answers),
    }
    yield from ((name, "\n".join(dict.fromkeys(each))) for name, each in lists.items() if each)


# What each takes, and what it does.
BUILTINS = {
    "/new": ("", "start a new session"),
    "/resume": ("[ID]", "pick an earlier session"),
    "/mode": ("[MODE]", "show or switch the mode"),
    "/plan": ("[TEXT]", "switch to Plan mode, or show the plan"),
    "/model": ("[MODEL]", "pick or name the model"),
    "/reasoning": ("[LEVEL]", "show or set how hard it thinks"),
    "/permissions": ("[GRANT]", "show or change what needs no asking"),
    "/status": ("", "show the session and its figures"),
    "/context": ("", "show what fills the model's window"),
    "/diff": ("[N]", "show the changes, from message N on"),
    "/undo": ("", "take back the last message and its changes"),
    "/redo": ("", "take back the last undo or rewind"),
    "/rewind": ("[N]", "pick a message to go back to, or to reword"),
    "/restore": ("[N]", "rewind to before message N, or list them"),
    "/copy": ("", "copy the last answer"),
    "/attach": ("PATH", "attach to the next message, or clear"),
    "/queue": ("[send N | edit N TEXT | remove N | clear]", "list or change the queue"),
    "/compact": ("", "summarise the history"),
    "/newtask": ("", "go on in a new session, from a summary"),
    "/fork": ("[TITLE]", "go on in a copy of this session"),
    "/rename": ("TITLE", "change the session's title"),
    "/export": ("[FILE]", "save the session as Markdown, or as .json"),
    "/init": ("[TEXT]", "have the agent write an AGENTS.md"),
    "/mcp": ("[SERVER]", "list the MCP servers, or one's tools"),
    "/clear": ("", "the same as /new"),
    "/help": ("", "show the commands and keys"),
    "/exit": ("", "leave"),
}


def help_rows(state: ChatState) -> Iterator[tuple[str, str]]:
    for name, (arguments, meaning) in BUILTINS.items():
        yield name, f"{arguments}: {meaning}" if arguments else meaning
    yield from ((name, one_line(about)) for name, about in own_commands(state).items())
    yield from _KEYS.items()


def own_commands(state: ChatState) -> dict[str, str]:
    """Return the user's commands and skills, with their descriptions."""
    project, cwd = state.options.project_context, state.environment().cwd
    prompts = known_prompts(state.environment(), project=project).items()
    words = {f"/{name}": one_line(f"{p.hint}: {p.description}".strip(": ")) for name, p in prompts}
    words |= slash_words(state.sources(), project=project, cwd=cwd)
    return {word: about for word, about in words.items() if word not in BUILTINS}


def refuse_unknown_command(state: ChatState, text: str) -> None:
    """Raise for a slip such as `/comapct`, which must not cost a request. A path is text."""
    word = text.split()[0]
    if not re.fullmatch(r"/[^\W\d][\w:-]*", word) or os.path.lexists(word.partition(":")[0]):
        return
    name, sources = word[1:].lower(), state.sources()
    project, cwd = state.options.project_context, state.environment().cwd
    if names_a_server(text, state.environment(), project=project):
        return
    known = ["review", *load_invocable(sources, project=project, cwd=cwd)]
    # A file that could not be loaded gets its own explanation when the message is made ready.
    known += (slash_name(path.stem) for path in sources.problems if "commands" in path.parts)
    if not any(each == name or each.endswith(f":{name}") for each in known):
        from rapidfuzz import process
        from rapidfuzz.distance import DamerauLevenshtein

        names, scorer = [*BUILTINS, *own_commands(state)], DamerauLevenshtein.normalized_similarity
        nearest = process.extractOne(word.lower(), names, scorer=scorer, score_cutoff=0.5)
        advice = f"Did you mean {nearest[0]}?" if nearest else "See /help."
        raise UsageError(
            f"There is no command {word}. {advice} To send it as text, begin with a space."
        )


def complete(state: ChatState, command: str, typed: str) -> Iterator[Choice]:
    if command == "/resume":
        yield from session_choices(state, typed)
    elif command == "/rewind":
        yield from message_choices(state, typed)
    elif command == "/model":
        # The one in use comes first, so that one Enter too many changes nothing.
        for offer in sorted(state.offers(CancelToken()), key=lambda each: each.name != state.model):
            if typed.lower() in offer.name.lower():
                window = f"{offer.window:,} tokens" if offer.window else ""
                yield Choice(offer.name, "in use" if offer.name == state.model else window, True)
    elif command:
        words = {"/mode": MODES, "/reasoning": EFFORTS}.get(command, ())
        choices = [Choice(word, is_final=True) for word in words if word.startswith(typed)]
        for name, (takes, meaning) in GRANTS.items():
            if command == "/permissions" and name.startswith(typed):
                choices.append(Choice(name, meaning, not takes, f"{name} {takes}"))
        if choices and not typed:
            # One Enter too many must not change anything, least of all a permission.
            yield Choice("", "change nothing", is_final=True, title="show")
        yield from choices
    elif typed.startswith("/"):
        for name, (arguments, meaning) in BUILTINS.items():
            if name.startswith(typed):
                yield Choice(name, meaning, is_final=not arguments)
        own = own_commands(state)
        yield from (Choice(name, own[name]) for name in own if name.startswith(typed))
    else:
        yield from _mentions(state, typed)


def _mentions(state: ChatState, typed: str) -> Iterator[Choice]:
    """Yield mentions. A word that names a file comes first as it is, so that Enter sends it."""
    (handle, root, *_), cwd = state.target, Path.cwd()
    places = (locate(reading.name, cwd, root) for reading in readings(typed, 1))
    if named := next((path for path in places if path and path.is_file()), None):
        yield Choice(typed)
    for each in complete_mention(typed, cwd, Workspace(root), handle.profile):
        if not named or locate(each.name, cwd, root) != named:
            yield Choice(each.text, "" if each.label in each.text else each.label)


def session_choices(state: ChatState, words: str) -> list[Choice]:
    handle, root, *_ = state.target
    sessions = list_sessions(handle.database, root=root, text=words, count=_PICKED_SESSIONS)
    return [
        Choice(each.id, f"{age(timestamp(each.updated_at))} · {each.mode}", True, each.title)
        for each in sessions
        if each.id != handle.id
    ]


def message_choices(state: ChatState, words: str) -> list[Choice]:
    """Return the messages that have the words, the latest first. A number stands for itself."""
    if state.target.is_new or re.match(r"\d+\b|last\b|-", words):
        return []
    records = read_records(state.target.handle.database, state.target.handle.id)
    return [
        Choice(str(number), age(timestamp(record.created_at)), True, f"{number}. {prompt.typed}")
        for _, number, prompt, record, _ in reversed(list_checkpoints(records))
        if all(word in prompt.typed.lower() for word in words.lower().split())
    ]
