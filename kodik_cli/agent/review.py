"""The facts that speak against an answer: loose ends in Code mode, and unfounded citations."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from kodik_cli.agent.prepared import AgentContext
from kodik_cli.encoding import decode_text
from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Traits
from kodik_cli.sessions.records import CallResult, Prompt
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import one_line, some_of
from kodik_cli.workspace.root import Workspace

if TYPE_CHECKING:
    from kodik_cli.jobs.job import Job

_NOT_CODE = (
    r"(?i)\.(md|mdx|markdown|rst|adoc|txt|text|org|tex|csv|tsv|log|svg|po)$"
    r"|(^|/)\.?[^/.]*$"
)
_CODE_ALL_THE_SAME = (
    r"(^|/)(\w*[Mm]akefile|Dockerfile|Rakefile|[Jj]ustfile|CMakeLists\.txt|bin/.*)$"
)
_DENIED_COMMAND = ("command", "denied")
_INTENT_WORDS = ("let", "i'", "i’", "i ", "теперь", "сейчас", "давай", "далее")
_INTENT = (
    r"(?i)(?:(?:ok(?:ay)?|now|next|first|then|so|good|great|alright),? )*"
    r"(?:let me|let['’]s|I['’]ll|I will|I(?:['’]m| am)(?: now)? going to|I (?:now )?need to"
    r"|I should now)"
    r"(?: (?:now|first|also|just|next|quickly|go ahead and|try to))* "
    r"(?:edit|fix|updat|chang|modif|add|creat|writ|rewrit|implement|appl|mak|remov|delet|renam|"
    r"replac|refactor|patch|run|re-?run|test|check|verif|read|look|open|search|find|inspect|"
    r"examin|investigat|start|begin|proceed|continu|install|build|do|see|try|take a|"
    r"review|move|use|confirm|debug|correct)(?:e|y)?\b"
    r"|(?:теперь|сейчас|давайте?|далее),? (?:я )?(?:исправ|измен|добав|созда|запу[сщ]|провер|"
    r"посмотр|прочита|отредактиру|обнов)(?:л?ю|у|м|[ие]м)\b"
)
# An offer, a request and a promise for later turns wait for the user, and so are fair endings.
_OFFER = (
    r"(?i)\b(?:(?:if|once|when|after|unless) you|(?:if|when) (?:needed|asked|wanted)|let me know|"
    r"later|tomorrow|next time|from now on|in (?:the )?future|going forward|whenever|always|"
    r"(?:before|after) (?:every|each)|no (?:further|more|other)|before I can|если|впредь)\b|\?"
)
_CITATION = r"(?<![\w./:-])([\w./-]+\.\w+)#L(\d{1,9})(?:-L?\d+)?"
_LARGEST_COUNTED = 10_000_000


class LooseEnds:
    def __init__(self, context: AgentContext, has_person: bool) -> None:
        self._context = context
        self._has_person = has_person
        self._todos: list[str] = []
        self._terminals: dict[str, None] = {}
        # The commands whose exit code the model has seen.
        self._reported: set[str] = set()
        self._broken: set[str] = set()
        self._unrun: set[str] = set()

    def observe(self, traits: Traits, output: ToolOutput, edited: set[str]) -> None:
        data = output.data
        if data.todos is not None:
            self._todos = [todo["text"] for todo in data.todos if todo["status"] != "completed"]
        if data.terminal_id:
            self._terminals[data.terminal_id] = None
        if data.command:
            self._reported.add(data.command)
        self._broken.update(data.broken)
        # A line such as `sed -i ... && pytest` edits and then runs.
        goes_on = re.search(r"&&|;\s*\w+ ", data.command.rstrip().rpartition("\n")[2])
        if edited and not goes_on:
            self._unrun.update(filter(_is_code, edited))
        # A command that was denied counts too: asking for another would go against the user.
        elif data.command or data.terminal_id or (traits.kind, output.summary) == _DENIED_COMMAND:
            self._unrun.clear()

    def unfinished(self) -> list[str]:
        """Return what the user should hear of, too, if the model leaves it so."""
        facts = list(self._syntax_errors())
        for job in self._background_jobs():
            if job.process.exit_code and job.command not in self._reported:
                command = one_line(job.command)
                facts.append(f"`{command}` has failed in the background as {job.id}, unseen.")
        if self._todos:
            facts.append(f"Tasks are still open: {one_line('; '.join(self._todos), 300)}.")
        return facts

    def doubts(self, answer: str) -> Iterator[str]:
        # The user hears of these when the end of the turn stops them.
        for job in self._background_jobs():
            if job.process.exit_code is None and not job.keep:
                command = one_line(job.command)
                yield f"`{command}` is still running as {job.id}, and ends with the turn."
        if sentence := _announcement(answer):
            yield f'The answer ends with "{one_line(sentence)}", but no call follows.'
        if self._unrun and self._can_run():
            yield f"Nothing has run since {some_of(sorted(self._unrun), 5)} changed."

    def _can_run(self) -> bool:
        turn, gate = self._context.turn, self._context.gate
        if not turn.toolset(is_main=True).common("command"):
            return False
        return self._has_person or gate.runs_commands()

    def _background_jobs(self) -> list["Job"]:
        return [self._context.gate.jobs().find(terminal_id) for terminal_id in self._terminals]

    def _syntax_errors(self) -> Iterator[str]:
        for name in sorted(self._broken):
            from kodik_cli.tools.edit.syntax import first_error

            path = self._context.turn.env.workspace.root / name
            with suppress(OSError):
                decoded = decode_text(path.read_bytes()) if os.path.isfile(path) else None
                if problem := decoded and first_error(path, decoded.text):
                    place, fault = f"line {problem.line}", one_line(problem.message)
                    yield f"{name} still has a syntax error at {place}: {fault}."


def _is_code(path: str) -> bool:
    return not re.search(_NOT_CODE, path) or bool(re.search(_CODE_ALL_THE_SAME, path))


def _announcement(answer: str) -> str | None:
    """Return the answer's last sentence, if it promises a step."""
    line = answer.rstrip().rpartition("\n")[2][-500:]
    sentence = re.split(r"(?<=[.!?]) +|[;—] *| - |, (?=so )", line)[-1].strip("*_ ")
    # In any language, a sentence that ends in a colon leads up to something.
    leads_on = sentence.endswith(":") and " " in sentence and line[0].isupper()
    leads_on |= sentence.endswith("\N{FULLWIDTH COLON}")
    # Compiling the patterns takes milliseconds, which most answers can do without.
    may_intend = any(word in sentence.lower() for word in _INTENT_WORDS)
    promises = leads_on or (may_intend and re.match(_INTENT, sentence))
    return sentence if promises and not re.search(_OFFER, sentence) else None


def unfounded_citations(answer: str, workspace: Workspace, log: TurnLog) -> list[str]:
    cited = {match[0]: (match[1], int(match[2])) for match in re.finditer(_CITATION, answer)}
    return [
        citation
        for citation, (path, line) in cited.items()
        if not _was_shown(path.removeprefix("./"), log) or is_past_the_end(path, line, workspace)
    ]


def unread_mentions(log: TurnLog) -> list[str]:
    """Return the files that the last message named, if nothing has been read since."""
    prompt = next(log.this_turn(Prompt), None)
    if prompt is None or any(log.this_turn(CallResult)):
        return []
    files = (each for each in prompt.attachments if each.kind == "file" and not each.problem)
    return [file.target for file in files if not _was_shown(file.target, log)]


def _was_shown(path: str, log: TurnLog) -> bool:
    # A citation may leave out the folders above a file, and no part of a name.
    named = re.compile(rf"(?<![\w.-]){re.escape(path)}(?![\w/]|[.-][^\W\d])")
    for record in log.records:
        match record.body:
            case CallResult(output=output) if output.ok and not output.data.names_only:
                if any(map(named.search, (output.content, *output.data.paths))):
                    return True
            case Prompt(sent=sent, attachments=attachments) if named.search(sent):
                # A bare mention passes no content.
                if not any(a.target == path and a.start_line is None for a in attachments):
                    return True
    return False


def is_past_the_end(path: str, line: int, workspace: Workspace) -> bool:
    try:
        file = workspace.resolve(path)
        if not workspace.contains(file) or not os.path.isfile(file):
            return False
        return file.stat().st_size < _LARGEST_COUNTED and line > len(file.read_bytes().splitlines())
    except (ToolError, OSError):
        return False
