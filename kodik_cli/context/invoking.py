"""From a message `/name arguments` to what the model gets with it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kodik_cli.context.attachments import Collector, can_attach
from kodik_cli.context.mention_syntax import at_paths, looks_like_path
from kodik_cli.context.mentions import PathMention
from kodik_cli.context.skills import Skill, slash_name
from kodik_cli.context.slash_commands import Template, is_command, whole_text
from kodik_cli.errors import UsageError
from kodik_cli.memory.sources import Sources
from kodik_cli.messages import Attachment, Draft
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import counted, did_you_mean
from kodik_cli.values import value

_MAX_MENTIONS = 50
_INVOKED = "The user invoked this skill. It is loaded; follow it."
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
            if not (typed and (found := self._find(typed[1].lower()))):
                continue
            body, inline = self._fill(found, typed[2].strip())
            if is_command(found):
                texts.append(f"The user's command /{found.name} stands for this:\n\n{body}")
            else:
                texts += (_INVOKED, found.instructions(self.sources, body))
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

    def _attach(self, found: Skill, body: str, draft: Draft) -> list[Attachment]:
        sources, workspace = self.sources, self.sources.workspace
        collector = Collector(workspace.root, workspace, sources.profile, sources.emit, self.store)
        mentions = list(dict.fromkeys(self._mentions(found, body, draft)))
        if len(mentions) > _MAX_MENTIONS:
            raise UsageError(f"/{found.name} mentions more than {_MAX_MENTIONS} files.")
        for mention in mentions:
            collector.add_path(*mention)
        return collector.attachments

    def _mentions(self, found: Skill, body: str, draft: Draft) -> Iterator[PathMention]:
        """Files and folders only: a terminal or a session is the user's to mention."""
        sources, workspace = self.sources, self.sources.workspace
        given = {attachment.target for attachment in draft.attachments}
        bases = [workspace.root, *([] if is_command(found) else [found.path.parent])]
        for (name, _, first, last), path, _ in at_paths(body, bases, can_attach):
            lead = f"@{name} in /{found.name} stays text"
            if path is None:
                if looks_like_path(name) and f"@{name}" not in draft.text:
                    sources.warn(f"{lead}: there is no such file.")
                continue
            real = Path(os.path.realpath(path))
            top = next(filter(real.is_relative_to, self.readable), workspace.root)
            if workspace.display(real) in given:
                continue
            if workspace.is_denied(path):
                sources.warn(f"{lead}: it names a file that is denied.")
            elif place := sources.why_closed(path, top):
                sources.warn(f"{lead}: it names {place}.")
            else:
                yield PathMention(real, first or None, last if first else None)
