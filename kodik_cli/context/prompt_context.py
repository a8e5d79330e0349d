"""What stands behind every message: AGENTS.md files, rules, skills and the memory index."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Literal

from kodik_cli.context.agent_types import AgentType, load_agent_types
from kodik_cli.context.rules import AgentsFile, Rule, agents_chain, rules_in
from kodik_cli.context.skills import Skill, load_skills, package_skills, packages_around
from kodik_cli.events import Emit
from kodik_cli.memory.entries import INDEX_LINES, load_entries
from kodik_cli.memory.sources import Scope, Sources
from kodik_cli.messages import Draft
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import byte_size, counted, head, one_line
from kodik_cli.values import value
from kodik_cli.workspace.root import Workspace

Source = Literal["system", "agents", "rules", "skills", "memory"]

# The prompt and the tools take about this many tokens. Each source then gets so many bytes for
# every token that is left, which comes to about two fifths of the rest when all four are full.
_FIXED_TOKENS = 4000
_BYTES_PER_TOKEN: dict[Source, float] = {"agents": 0.6, "rules": 0.4, "skills": 0.3, "memory": 0.3}
_AGENTS_BYTES = 32 * 1024
_SHORT_LINE = 120
_WHAT = {"agents": "AGENTS.md files", "rules": "rules", "system": "a sub-agent's instructions"}

MEMORY_GUIDANCE = (
    "# Memory\n"
    "With the memory tool, save, update or forget when asked, in any language. Unasked, save "
    "only durable, non-obvious facts: never secrets, personal data, task state or what the code "
    "says. Read an indexed entry when it is relevant. If told not to use memory, don't."
)


class Room:
    def __init__(self, sources: Sources, window: int) -> None:
        self._sources = sources
        spare = max(window - _FIXED_TOKENS, 1000)
        self.sizes = {source: int(spare * share) for source, share in _BYTES_PER_TOKEN.items()}
        self.sizes["agents"] = self.sizes["system"] = min(self.sizes["agents"], _AGENTS_BYTES)

    def cut(self, text: str, name: str, source: Source, size: int | None = None) -> str:
        """Cut the text to `size`, or to all that its source gets."""
        size = self.sizes[source] if size is None else size
        kept = head(text, size)
        if kept == text:
            return text
        self._sources.warn(
            f"Only the first {byte_size(size)} of {name} go to the model: "
            f"{_WHAT[source]} get {byte_size(self.sizes[source])} in all."
        )
        line = kept.count("\n") + 1
        return f"{kept}\n[Cut near line {line}. The rest is in {name}.]"

    def listing(self, lines: Sequence[tuple[str, str]], noun: str) -> str:
        """List names with their descriptions."""
        named = [(name, f"- {name}: {description}") for name, description in lines]
        listing, hidden = _fit(named, self.sizes["skills"], len(named))
        return listing + self.left_out(hidden, noun)

    def left_out(self, names: Sequence[str], noun: str, plural: str | None = None) -> str:
        """Warn the user, and return the same words for the model."""
        if not names:
            return ""
        text = f"No room for {counted(len(names), noun, plural)}: {one_line(', '.join(names), 300)}"
        self._sources.warn(text)
        return text


def _fit(lines: Sequence[tuple[str, str]], room: int, most: int) -> tuple[str, list[str]]:
    """Return the lines that fit, shortened before any is dropped, and the names of the others."""
    if sum(len(line.encode()) + 1 for _, line in lines[:most]) > room:
        lines = [(name, one_line(line, _SHORT_LINE)) for name, line in lines]
    kept = []
    for _, line in lines[:most]:
        room -= len(line.encode()) + 1
        if room < 0:
            break
        kept.append(line + "\n")
    return "".join(sorted(kept)), [name for name, _ in lines[len(kept) :]]


@value
class Piece:
    key: str
    version: str
    source: Source
    text: str


class PromptContext:
    def __init__(
        self,
        workspace: Workspace,
        profile: Profile,
        cwd: Path,
        *,
        project_context: bool,
        memory: bool,
        window: int,
        emit: Emit,
        other_agents: bool = True,
    ) -> None:
        self.sources = Sources(workspace, profile, emit, other_agents=other_agents)
        self._workspace = workspace
        self._project = project_context
        self._memory = memory
        cwd = Path(os.path.realpath(cwd))
        self._cwd = cwd if workspace.contains(cwd) else workspace.root
        self._room = Room(self.sources, window)
        self._role: list[Piece] = []
        self._rules_in = cache(partial(rules_in, self.sources))
        self._package_skills = cache(partial(package_skills, self.sources))

    def for_agent(self, defined: AgentType, window: int) -> "PromptContext":
        """Return the same context for a defined sub-agent, headed by its own prompt."""
        other = copy(self)
        other._room = Room(self.sources, window)
        name = self.sources.show(defined.path)
        prompt = other._room.cut(defined.prompt or defined.description, name, "system")
        other._role = [_piece("system", "role", f"# Your role: {defined.name}\n{prompt}")]
        for wanted in defined.skills:
            if skill := self._skills.get(wanted.rpartition(":")[2]):
                text = skill.instructions(self.sources)
                text = other._room.cut(text, self.sources.show(skill.path), "system")
                other._role.append(_piece("system", f"skill {skill.name}", text))
            else:
                self.sources.warn(
                    f"The sub-agent {defined.name} lists {wanted}, which is no skill."
                )
        return other

    def pieces(self) -> list[Piece]:
        """Return what always applies."""
        standing = (rule for rule in self._rules if rule.when == "always")
        skills = [(each.name, each.description) for each in self._skills.values() if each.for_model]
        lead = "# Skills\nWhen one fits the task, load it with the skill tool."
        return [
            *self._role,
            *map(self._agents_piece, self._chain, self._shares(self._chain)),
            *self._fitting(standing, {file.text for file in self._chain}),
            *self._rule_list(self._rules, "list"),
            *self._list("skills", "list", lead, skills),
            *self._memory_pieces(),
        ]

    def triggered_by(self, paths: Iterable[Path]) -> list[Piece]:
        """Return what these real paths bring in: deeper folders' files, and rules with globs."""
        paths = list(filter(self._workspace.contains, paths))
        around = {folder for path in paths for folder in packages_around(self.sources, path)}
        deeper = sorted(filter(os.path.isdir, around - {self._cwd, *self._cwd.parents}))
        # A rule's text may have come already, in another agent's copy of it.
        sent = {file.text for file in self._chain}
        sent.update(rule.text for rule in self._rules if rule.when == "always")
        pieces: list[Piece] = []
        rules = list(self._rules)
        for folder in deeper if self._project else ():
            pieces += self._package_pieces(folder, sent)
            rules += self._rules_in(folder)
        due = (
            r for r in rules if r.when == "always" or (r.globs and r.matches(self.sources, paths))
        )
        # Where room is short, a rule for these very files counts for more than one for all.
        return [*pieces, *self._fitting(sorted(due, key=lambda rule: rule.is_for_all), sent)]

    @property
    def has_skills(self) -> bool:
        return any(skill.for_model for skill in self._skills.values())

    @property
    def readable(self) -> list[Path]:
        """Return the folders of global skills, and the global rules that the model opens itself."""
        paths = [skill.path.parent for skill in self._skills.values() if skill.scope == "global"]
        paths += (r.path for r in self._rules if (r.scope, r.when) == ("global", "described"))
        return [Path(os.path.realpath(path)) for path in paths]

    @cached_property
    def agent_types(self) -> dict[str, AgentType]:
        return load_agent_types(self.sources, project=self._project, cwd=self._cwd)

    def agent_list(self) -> str:
        lines = [(name, each.description) for name, each in self.agent_types.items()]
        return self._room.listing(lines, "sub-agent").rstrip()

    def expand(
        self,
        draft: Draft,
        joined: Sequence[str],
        allow_read: Sequence[str],
        trust: Trust,
        *,
        store: bool,
    ) -> tuple[Draft, str, tuple[str, ...]]:
        """Expand `/name arguments` into a draft with more files, more text, and commands to run."""
        messages = [text for text in joined or [draft.text] if text.startswith("/")]
        if not messages:
            return draft, "", ()
        from kodik_cli.context.invoking import Invoker
        from kodik_cli.context.slash_commands import load_invocable

        readable = [*self.readable, *map(Path, allow_read)]
        known = load_invocable(self.sources, project=self._project, cwd=self._cwd)
        return Invoker(self.sources, known, readable, trust, store).invoke(draft, messages)

    @cached_property
    def _chain(self) -> list[AgentsFile]:
        return agents_chain(self.sources, self._cwd if self._project else None)

    @cached_property
    def _rules(self) -> list[Rule]:
        """Return the global rules first, so that the nearest have the last word."""
        own = (self._workspace.root, *reversed(packages_around(self.sources, self._cwd)))
        folders = (None, *own) if self._project else (None,)
        return [rule for folder in folders for rule in self._rules_in(folder)]

    @cached_property
    def _skills(self) -> dict[str, Skill]:
        return load_skills(self.sources, project=self._project, cwd=self._cwd)

    def _shares(self, chain: Sequence[AgentsFile]) -> list[int]:
        """Return the bytes for each file. Short ones stay whole, so a long one crowds none out."""
        sizes, limit = [len(file.text.encode()) for file in chain], self._room.sizes["agents"]
        for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
            sizes[index] = min(sizes[index], limit // (len(sizes) - served))
            limit -= sizes[index]
        return sizes

    def _package_pieces(self, folder: Path, sent: set[str]) -> Iterator[Piece]:
        chain, name = agents_chain(self.sources, folder), self.sources.show(folder)
        for file, size in zip(chain, self._shares(chain), strict=True):
            if file.folder == folder:
                sent.add(file.text)
                yield self._agents_piece(file, size)
        yield from self._rule_list(self._rules_in(folder), name)
        # Its skills are listed by path, since the fixed list of tools may lack `skill`.
        skills = (skill for skill in self._package_skills(folder).values() if skill.for_model)
        lead = f"# Skills for {name}\nWhen one fits the task, read its file and follow it."
        yield from self._list("skills", f"{name}/", lead, self._by_path(skills))

    def _agents_piece(self, file: AgentsFile, size: int) -> Piece:
        name, folder = self.sources.show(file.path), self.sources.show(file.folder)
        if file.scope == "global":
            heading = "The user's instructions for every project"
            heading += "" if file.is_main else f", from {name}"
        elif self._workspace.root.is_relative_to(file.folder):
            heading = f"Instructions from {name}"
        else:
            place = "that folder" if file.path.parent == file.folder else folder
            heading = f"Instructions from {name}, which take priority in {place}"
        text = self._room.cut(file.text, name, "agents", size)
        key = folder if file.is_main else f"{folder}:{name}"
        return _piece("agents", key, f"# {heading}\n{text}")

    def _rule_piece(self, rule: Rule) -> Piece:
        name = self.sources.show(rule.path)
        reach = f" for {', '.join(rule.globs)}" if rule.globs else ""
        if rule.folder != self._workspace.root:
            reach += f" in {self.sources.show(rule.folder)}"
        text = self._room.cut(rule.text, name, "rules")
        return _piece("rules", name, f"# Rule {rule.path.stem!r}{reach}\n{text}")

    def _fitting(self, rules: Iterable[Rule], sent: set[str]) -> Iterator[Piece]:
        """Yield the rules that fit, less any whose text was `sent`, and a list of the rest."""
        room, hidden = self._room.sizes["rules"], []
        for rule in rules:
            if rule.text in sent:
                continue
            sent.add(rule.text)
            size = min(len(rule.text.encode()), self._room.sizes["rules"])
            if size <= room:
                piece = self._rule_piece(rule)
                room -= len(piece.text.encode())
                yield piece
            else:
                hidden.append(self.sources.show(rule.path))
        if hidden:
            text = f"# More rules\n{self._room.left_out(hidden, 'rule')}"
            yield _piece("rules", f"hidden {digest_of(text.encode())[:8]}", text)

    def _rule_list(self, rules: Iterable[Rule], key: str) -> list[Piece]:
        described = {rule.text: rule for rule in rules if rule.when == "described"}
        lead = "# Rules on request\nWhen one fits the task, read its file."
        return self._list("rules", key, lead, self._by_path(described.values()))

    def _list(self, of: Source, key: str, lead: str, lines: list[tuple[str, str]]) -> list[Piece]:
        listing = self._room.listing(lines, of.removesuffix("s"))
        return [_piece(of, key, f"{lead}\n{listing}")] if lines else []

    def _by_path(self, files: Iterable[Rule | Skill]) -> list[tuple[str, str]]:
        return [(self.sources.show(file.path), file.description) for file in files]

    def _memory_pieces(self) -> Iterator[Piece]:
        if not self._memory:
            return
        yield _piece("memory", "guidance", MEMORY_GUIDANCE)
        scopes: tuple[Scope, ...] = ("global", "project") if self._project else ("global",)
        banks = {scope: found for scope in scopes if (found := load_entries(self.sources, scope))}
        for scope, entries in banks.items():
            # The newest are the last to be left out. One written by hand has no date: it stays.
            entries.sort(key=lambda entry: entry.updated or "9999", reverse=True)
            lines = [(entry.name, entry.index_line) for entry in entries]
            listing, hidden = _fit(lines, self._room.sizes["memory"] // len(banks), INDEX_LINES)
            left_out = self._room.left_out(hidden, f"{scope} memory", f"{scope} memories")
            yield _piece("memory", scope, f"# Memory index ({scope})\n{listing}{left_out}")


def _piece(source: Source, name: str, text: str) -> Piece:
    text = text.rstrip()
    return Piece(f"{source}:{name}", digest_of(text.encode())[:16], source, text)
