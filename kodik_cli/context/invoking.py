"""From a message `/name arguments` to what the model gets with it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kodik_cli.context.attachments import Collector, can_attach
from kodik_cli.context.imports import at_words
from kodik_cli.context.mention_syntax import looks_like_path
from kodik_cli.context.skills import Skill, slash_name
from kodik_cli.context.slash_commands import Template, is_command, whole_text
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Sources
from kodik_cli.messages import Attachment, Draft
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import counted, did_you_mean
from kodik_cli.values import value
from kodik_cli.workspace.root import as_stored

_MAX_MENTIONS = 50
_RUN = "The output of each of its inline commands follows this message."
_NOT_RUN = "Its inline commands were not run, since the user has not trusted the file."


@value
class Invoker:
    sources: Sources
    known: dict[str, Skill]
    # The folders outside the workspace that the agent reads unasked.
    readable: Sequence[Path]
    trust: Trust
    store: bool

    def invoke(self, draft: Draft, messages: Sequence[str]) -> tuple[Draft, str, tuple[str, ...]]:
        """Return the draft with the mentioned files, the text to add, and the commands to run.

        `messages` are those that the draft was joined from, or its own text.
        """
        texts, commands = [], []
        for message in messages:
            typed = re.fullmatch(r"(?s)/(\S+)\s*(.*)", message)
            found = typed and self._find(typed[1].lower())
            if not (typed and found):
                continue
            body, inline = self._fill(found, typed[2].strip())
            texts.append(self._introduce(found, body))
            if found.unfollowed:
                self.sources.warn(found.unfollowed)
            if found.is_template and "@" in body:
                attachments = (*draft.attachments, *self._attach(found, body, draft))
                draft = replace(draft, attachments=tuple(dict.fromkeys(attachments)))
            if inline:
                what = counted(len(inline), "inline command")
                may_run = found.scope == "global" or self.trust.admits(found.path, found.text, what)
                texts.append(_RUN if may_run else _NOT_RUN)
                commands += inline * may_run
        return draft, "\n\n".join(texts), tuple(commands)

    def _find(self, name: str) -> Skill | None:
        """`/commit` also finds `git:commit`. A word that names nothing is text, as `/usr` is."""
        name = name.replace("/", ":")
        ending = [each for key, each in self.known.items() if key.endswith(f":{name}")]
        if name not in self.known and len(ending) > 1:
            choices = " or ".join(f"/{each.name}" for each in ending)
            raise UsageError(f"/{name} could be {choices}. Give the whole name.")
        found = self.known.get(name) or next(iter(ending), None)
        if found is None:
            self._explain_miss(name)
        elif not found.for_user:
            raise UsageError(
                f"Only the agent may load the skill {found.name}: "
                f"{self.sources.show(found.path)} sets user-invocable to false."
            )
        return found

    def _explain_miss(self, name: str) -> None:
        for path, problems in self.sources.problems.items():
            if "commands" in path.parts and slash_name(path.stem) == name.rpartition(":")[2]:
                raise UsageError(f"/{name} cannot be sent. {problems[-1]}")
        is_path = os.path.lexists("/" + name.partition(":")[0].replace("\0", ""))
        words = [f"/{key}" for key, each in self.known.items() if each.for_user]
        if words and not is_path and (near := did_you_mean(f"/{name}", words)):
            self.sources.warn(f"There is no command /{name}, so it is sent as text.{near}")

    def _fill(self, found: Skill, arguments: str) -> tuple[str, list[str]]:
        if not found.is_template:
            return found.body.replace("$ARGUMENTS", whole_text(arguments)), []
        variables = {
            "CLAUDE_SKILL_DIR": str(found.path.parent),
            "CLAUDE_PROJECT_DIR": str(self.sources.workspace.root),
        }
        names = " ".join(found.document.items("arguments")).split()
        return Template(found.body, arguments, names, variables).fill()

    def _introduce(self, found: Skill, body: str) -> str:
        if is_command(found):
            return f"The user's command /{found.name} stands for this:\n\n{body}"
        instructions = found.instructions(self.sources, body)
        return f"The user invoked this skill. It is loaded; follow it.\n\n{instructions}"

    def _attach(self, found: Skill, body: str, draft: Draft) -> list[Attachment]:
        sources, root = self.sources, self.sources.workspace.root
        collector = Collector(
            root, sources.workspace, sources.profile, sources.emit, store=self.store
        )
        mentions = list(dict.fromkeys(self._mentions(found, body, draft)))
        if len(mentions) > _MAX_MENTIONS:
            raise UsageError(f"/{found.name} mentions more than {_MAX_MENTIONS} files.")
        for mention in mentions:
            collector.add_file(mention)
        return collector.attachments

    def _mentions(self, found: Skill, body: str, draft: Draft) -> Iterator[str]:
        """Files and folders only: a terminal or a session is the user's to mention."""
        sources = self.sources
        given = {attachment.target for attachment in draft.attachments}
        bases = [sources.workspace.root, *([] if is_command(found) else [found.path.parent])]
        for options, _ in at_words(body):
            paths = (
                (option, as_stored(base / os.path.expanduser(option.name)))
                for option in options
                if option.name.isprintable()
                for base in bases
            )
            option, path = next((p for p in paths if can_attach(p[1])), (options[-1], None))
            lead = f"@{option.name} in /{found.name} stays text"
            if path is None:
                if looks_like_path(option.name) and f"@{option.name}" not in draft.text:
                    sources.warn(f"{lead}: there is no such file.")
                continue
            real = Path(os.path.realpath(path))
            if sources.workspace.display(real) in given:
                continue
            if place := self._why_closed(path, real):
                sources.warn(f"{lead}: it names {place}.")
            else:
                lines = f"#L{option.start_line}-L{option.end_line}" if option.start_line else ""
                # A link with that very name would be taken in place of the checked file.
                yield str(real) if os.path.lexists(f"{real}{lines}") else f"{real}{lines}"

    def _why_closed(self, path: Path, real: Path) -> str | None:
        workspace = self.sources.workspace
        if workspace.is_denied(path):
            return "a file that is denied"
        top = next(filter(real.is_relative_to, self.readable), workspace.root)
        return self.sources.why_closed(path, top)
