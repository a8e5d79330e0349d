"""Which commands ask. It goes by what they would do, given what holds them."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse, takewhile
from pathlib import Path

from kodik_cli.errors import UsageError
from kodik_cli.permissions import git_commands, patterns, removals
from kodik_cli.permissions.verdict import ALWAYS_ASK, Confinement, PathRules, Verdict, yes_or
from kodik_cli.ports import Effects
from kodik_cli.profile.config import bans_in
from kodik_cli.shell.operands import dd_outputs, named_paths, paths_of, places_of
from kodik_cli.shell.script import Part, Script, parse_script
from kodik_cli.shell.words import Word
from kodik_cli.shell.wrappers import find_roots
from kodik_cli.text import some_of
from kodik_cli.workspace.denied import inner_workspaces, is_made
from kodik_cli.workspace.ignore import UnreadableDenialsError

_FORMATTERS = r"mkfs(\..*)?|mke2fs|mkswap|newfs.*|[cs]?fdisk|parted|wipefs|blkdiscard"
_STOPPING = frozenset({"reboot", "poweroff", "halt", "kexec", "suspend", "0", "6"})
_DISK = r"/dev/([shv]d|xvd|nvme|mmcblk|r?disk|mapper/)"
_DEVICE = r"/dev/(?!(null|zero|tty)$|shm/)"
# With these, git's folder does not tell which repository it works on.
_OTHER_REPOSITORY = r"(?i)git[-_]dir|work[-_.]?tree|git_index"


def find_block(script: Script, root: Path, confinement: Confinement) -> str | None:
    """Return why the built-in rules block the script, given what holds it."""
    if re.search(_OTHER_REPOSITORY, script.source):
        confinement = confinement._replace(is_scratch=lambda path: False)
    for part in script.walk():
        if danger := _danger(part, confinement) or _recursive_danger(part, root, confinement):
            return f"The command is blocked: {danger}."
    return None


def _danger(part: Part, confinement: Confinement) -> str | None:
    program, texts = part.program, [word.text for word in part.words[1:]]
    # No sandbox lifts these two: inside one they can only fail.
    if program in ("sudo", "sudoedit", "su", "doas", "pkexec", "run0"):
        return f"{program} acts as another user"
    if program in ("shutdown", "reboot", "halt", "poweroff", "telinit"):
        return f"{program} can stop the machine"
    if _may_erase_a_disk(part, confinement):
        return f"{program} can erase a disk"
    if any(">" in operator and re.match(_DISK, to.text) for operator, to in part.redirections):
        return "it writes to a disk's device"
    if program in ("systemctl", "init") and _STOPPING.intersection(texts):
        return f"{program} would stop the machine"
    if program == "kill" and "-1" in texts[1:]:
        return "kill -1 ends every process"
    return _git_danger(part, confinement) if program == "git" and texts else None


def _may_erase_a_disk(part: Part, confinement: Confinement) -> bool:
    """Tell whether it could erase a disk. A sandbox has none, but only image files."""
    if re.fullmatch(_FORMATTERS, part.program):
        names_device = any(re.match(_DEVICE, word.text) for word in part.words[1:])
        return names_device or not confinement.confined
    is_exact = all(word.exact for word in part.words)
    if part.program == "dd" and not (confinement.confined or is_exact):
        return True
    places = (place for word in dd_outputs(part) for place in paths_of(word, part.folders))
    return any(
        re.match(_DEVICE, os.path.realpath(place))
        and not re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", str(place))
        for place in places
    )


def _recursive_danger(part: Part, root: Path, confinement: Confinement) -> str | None:
    program = part.program
    removes, tops = program in ("rm", "find"), {root, *confinement.writable}

    def is_inside(place: Path) -> bool:
        return not tops.isdisjoint(place.parents) or (place in tops and not removes)

    for target in _recursive_targets(part):
        places = places_of(target, part.folders, follows=program != "rm")
        is_sure = target.exact and (None not in part.folders or os.path.isabs(target.text))
        name = target.text.removesuffix("/…").replace("…", "$(…)") or "a variable's value"
        if confinement.keeps_modes or (confinement.confined and (removes or target.is_temporary)):
            if removes and any(map(root.is_relative_to, places)):
                return f"{program} would take the whole workspace with {name}"
        elif not is_sure or not all(map(is_inside, places)):
            return f"{program} would go through {name}, which is not surely inside the workspace"
        if program == "rm" and root / ".git" in places:
            return "rm would delete the repository's history"
    return None


def _git_danger(part: Part, confinement: Confinement) -> str | None:
    verb, *texts = (word.text for word in part.words[1:])
    in_scratch = (folder and confinement.is_scratch(folder) for folder in part.folders)
    if verb in ("clean", "reset") and confinement.confined and all(in_scratch):
        return None
    if verb == "clean" and not _has_option(texts, "n", "--dry-run"):
        is_harmless = confinement.confined and confinement.restorable(_has_option(texts, "xX"))
        return None if is_harmless else "git clean deletes files that git cannot bring back"
    if verb == "reset" and _has_option(texts, "", "--hard"):
        return "git reset --hard discards uncommitted work"
    forcing = ("--force", "--force-with-lease", "--mirror", "--delete", "--prune")
    if verb == "push" and (
        _has_option(texts, "fd", *forcing) or any(text.startswith(("+", ":")) for text in texts)
    ):
        return "a forced or deleting push discards history on the remote"
    return None


def _recursive_targets(part: Part) -> list[Word]:
    texts = [word.text for word in part.words[1:]]
    if part.program == "find":
        return find_roots(part.words) if "-delete" in texts else []
    letters = {"rm": "rR", "chmod": "R", "chown": "R", "chgrp": "R"}.get(part.program)
    if letters is None or not _has_option(texts, letters, "--recursive"):
        return []
    return [word for word in part.words[1:] if not re.fullmatch(r"-[\w=-]*", word.marked)]


def _has_option(texts: Sequence[str], letters: str, *names: str) -> bool:
    """Tell whether it is given. Short options may be run together, and long ones cut short."""
    options = list(takewhile("--".__ne__, texts))
    short = "".join(text for text in options if re.fullmatch(r"-[a-zA-Z]+", text))
    long = tuple(text.partition("=")[0] for text in options if text.startswith("--"))
    return bool(set(short) & set(letters)) or any(name.startswith(long) for name in names)


class CommandRules(PathRules):
    @cached_property
    def _blocks(self) -> tuple[str, ...]:
        """Return the bans, with those of inner folders, since a command can go anywhere."""
        try:
            inner = bans_in(inner_workspaces(self.workspace))
        except UsageError as error:
            raise UnreadableDenialsError(str(error)) from None
        return (*self.settings.block, *inner.get("block", ()))

    def objections(
        self, command: str, effects: Effects, readable: Collection[Path]
    ) -> Iterator[Verdict | None]:
        root, facts = self.workspace.root, self.facts
        # What is typed into a program is read as a command too, since the program may be a shell.
        script = parse_script(effects.typed or command, root)
        program = parse_script(command, root) if effects.typed else script
        whole = git_commands.with_aliases(script, root)
        backend = None if effects.unsandboxed else facts.backend()
        confinement = Confinement(
            confined=backend is not None,
            keeps_modes=bool(backend and "outside" in backend.read_only),
            writable=self.writable,
            restorable=self._is_restorable,
            is_scratch=lambda path: facts.scratch().contains(facts.scratch().locate(path)),
        )
        if blocked := self._why_blocked(whole, confinement):
            yield Verdict("ask", blocked)
        unmatched = patterns.unmatched(program, self.allow, root)
        yield from self._named_paths(whole, confinement, readable, unmatched == [])
        if unmatched == [] or self.permissions.yes:
            return
        if confinement.confined and not effects.typed:
            locate, is_copy = facts.scratch().locate, self.profile.origin is not None
            yield from git_commands.objections(script, root, unmatched, locate, is_copy=is_copy)
        lost = removals.irreversible(whole, root, self.writable, facts.uncopied)
        names = some_of(dict.fromkeys(map(self._name_of, lost)), 3)
        why_lost = names and f"No checkpoint holds {names}, so the command could not be taken back."
        if reason := " ".join(filter(None, (why_lost, self._why_commands_ask(effects)))):
            flag = yes_or(patterns.suggest(unmatched or []))
            place = "sandboxed" if confinement.confined else "unsandboxed"
            kind = f"kept {place}" if effects.keep else place
            verbs = [] if lost or effects.keep else git_commands.verb_keys(unmatched, root)
            keys = tuple(f"{kind} verb:{verb}" for verb in verbs)
            yield Verdict("ask", reason, flag, keys or (f"{kind}:{command.strip()}",))

    def _is_restorable(self, with_output: bool) -> bool:
        valued = {None, "output"} if with_output else {None}
        return self.facts.keeps_checkpoints() and valued.isdisjoint(self.facts.uncopied().values())

    def _why_blocked(self, script: Script, confinement: Confinement) -> str | None:
        if script.too_deep:
            return "The command is blocked: it is nested too deeply to be judged."
        if (pattern := patterns.blocking_pattern(script, self._blocks)) is not None:
            return f"The command is blocked by the pattern {pattern!r}."
        if self.permissions.allow_all:
            return None
        return find_block(script, self.workspace.root, confinement)

    def _named_paths(
        self, script: Script, confinement: Confinement, readable: Collection[Path], is_allowed: bool
    ) -> Iterator[Verdict | None]:
        workspace, scratch = self.workspace, self.facts.scratch()
        for operand in named_paths(script):
            # Other agents' denials only keep a file from the model.
            could_show = operand.opened and self._is_own_work(operand.path)
            if workspace.denier(operand.path, foreign=could_show):
                yield self.denied(Path(os.path.normpath(operand.path)))
            # A wildcard in a pattern does not stand for a secret; the pattern has to spell it.
            is_spelled = is_allowed and any(operand.path.name in each for each in self.allow)
            is_scratch = confinement.confined and confinement.is_scratch(operand.path)
            if is_spelled or is_scratch or not operand.opened:
                continue
            for path in filterfalse(scratch.contains, operand.forms()):
                if operand.changed:
                    # A new secret file, as from `cp .env.example .env`, replaces and shows nothing.
                    is_new = confinement.confined and not os.path.lexists(path)
                    yield self.guarded(path, secrets=not is_new)
                else:
                    yield self.private(path, readable)

    def _is_own_work(self, path: Path) -> bool:
        """Tell whether it exists, and no tool has made it, as one has `.venv/bin/pytest`."""
        real = Path(os.path.realpath(path.parent), path.name)
        folders = (each for each in (real, *real.parents) if self.workspace.root in each.parents)
        return os.path.exists(path) and not any(map(is_made, folders))

    def _name_of(self, path: Path) -> str:
        """Name a path in a way that the model, which reads the reason too, may see."""
        if self.workspace.is_denied(path):
            return "a denied path"
        return "this workspace" if path == self.workspace.root else self.workspace.display(path)

    def _why_commands_ask(self, effects: Effects) -> str | None:
        if effects.keep:
            place = "the machine's network"
            if effects.unsandboxed or not self.facts.backend():
                place += " and with no sandbox"
            return f"The command would run on after the turn, on {place}."
        if not self.facts.backend():
            return "No sandbox holds the command."
        if effects.unsandboxed:
            return "The command would run outside the sandbox."
        return ALWAYS_ASK if self.settings.approve == "always-ask" else None
