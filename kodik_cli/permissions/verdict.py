"""What the policy says of a call, and which reads and writes ask."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from kodik_cli.options import Permissions
from kodik_cli.permissions.grants import folder_grant, nearest_folder
from kodik_cli.ports import Grant
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import Settings
from kodik_cli.values import value
from kodik_cli.workspace.foreign import IGNORE_FILES
from kodik_cli.workspace.project import HOOK_FILES, HOOK_FOLDERS
from kodik_cli.workspace.root import Workspace, is_secret_file
from kodik_cli.workspace.scratch import Scratch

if TYPE_CHECKING:
    from kodik_cli.sandbox.backend import Sandbox
    from kodik_cli.workspace.generated import Role

YES = "To allow it, pass --yes."
ONLY_A_PERSON = "No option allows it; only a person can."
ALWAYS_ASK = "The setting approve is always-ask."


def yes_or(options: str) -> str:
    """Return the hint, where narrower options than `--yes` may do."""
    return f"To allow it, pass {options} or --yes." if options else YES


class Verdict(NamedTuple):
    action: Literal["allow", "ask", "refuse"]
    # Why, and what would allow it. Both are whole sentences.
    reason: str = ""
    flag: str = ""
    # The keys that an answer of "always" adds to `remembered`. Without any, it is not offered.
    remember: tuple[str, ...] = ()
    grants: tuple[Grant, ...] = ()


class TurnFacts(Protocol):
    """What the policy asks about the turn. Each answer may be slow, so it asks only at need."""

    def backend(self) -> "type[Sandbox] | None": ...

    def scratch(self) -> Scratch: ...

    def uncopied(self) -> Mapping[Path, "Role | None"]:
        """Return the files and folders that no checkpoint would bring back."""

    def keeps_checkpoints(self) -> bool: ...

    def serves(self, port: int) -> bool:
        """Tell whether one of the agent's own commands listens there."""


class Confinement(NamedTuple):
    """What keeps one command from doing lasting harm."""

    # A sandbox lets it write only in the workspace, the scratch folder and `writable`.
    confined: bool
    # It cannot change modes or owners elsewhere either.
    keeps_modes: bool
    writable: Sequence[Path]
    # Whether a checkpoint would bring back every file of the workspace, given whether output
    # counts. It may take a scan.
    restorable: Callable[[bool], bool]
    # Whether a path, as a sandboxed command spells it, lies in the session's scratch folder.
    is_scratch: Callable[[Path], bool] = lambda path: False


@value
class PathRules:
    workspace: Workspace
    profile: Profile
    settings: Settings
    permissions: Permissions
    facts: TurnFacts

    @property
    def writable(self) -> list[Path]:
        return [Path(folder) for folder in self.permissions.allow_write]

    @property
    def allow(self) -> tuple[str, ...]:
        return (*self.settings.allow, *self.permissions.allow)

    def denied(self, path: Path) -> Verdict:
        name, source = self.workspace.display(path), self.workspace.denier(path)
        return Verdict("refuse", f"{name} is off limits: {source} denies it.")

    def private(self, path: Path, readable: Collection[Path]) -> Verdict | None:
        """Object to a read that asks wherever the file is, even in a folder that was granted."""
        if path in readable:
            return None
        if is_secret_file(path):
            return self._ask("read", path, "may hold secrets")
        grants = filter(self._in_profile, readable)
        if self._in_profile(path) and not any(map(path.is_relative_to, grants)):
            return self._ask("read", path, "is in kodik's profile")
        return None

    def outside(self, path: Path, readable: Collection[Path]) -> Verdict | None:
        places = (self.workspace.root, *readable, *map(Path, self.permissions.allow_read))
        if any(map(path.is_relative_to, (*places, *self.writable))):
            return None
        folder = shlex.quote(str(path if os.path.isdir(path) else path.parent))
        flag = f"To allow it, pass --allow-read {folder}."
        return self._ask("read", path, "is outside the workspace", flag)

    def guarded(self, path: Path, *, secrets: bool = True) -> Verdict | None:
        """Object to a write that could start programs, leak secrets or widen the agent's reach."""
        root = self.workspace.root
        # Some file systems ignore case.
        parts = Path(self.workspace.display(path).lower()).parts
        own = (root / ".kodikignore", root / ".kodik" / "config.toml", root / ".kodik")
        if ".git" in parts or path.is_relative_to(os.path.realpath(root / ".git")):
            return self._ask("write", path, "belongs to git")
        if (
            any(name in (".kodikignore", *IGNORE_FILES) for name in parts[-1:])
            or "/".join(parts[-2:]) in (".kodik/config.toml", *HOOK_FILES)
            or str(path) in map(os.path.realpath, own)
            or self._in_profile(path)
            or any(Path(*pair) in HOOK_FOLDERS for pair in pairwise(parts))
        ):
            return self._ask("write", path, "controls kodik")
        is_secret = secrets and is_secret_file(path)
        return self._ask("write", path, "may hold secrets") if is_secret else None

    def edit(self, path: Path) -> Verdict | None:
        if not any(map(path.is_relative_to, (self.workspace.root, *self.writable))):
            folder = nearest_folder(path)
            flag = yes_or(f"--allow-write {shlex.quote(str(folder))}")
            verdict = self._ask("write", path, "is outside the workspace", flag)
            return verdict._replace(grants=(folder_grant(folder),))
        if self.settings.approve == "always-ask":
            return Verdict("ask", ALWAYS_ASK, YES, ("edits",))
        reason = "Checkpoints are off, so the edit could not be taken back."
        return None if self.settings.checkpoints else Verdict("ask", reason, YES, ("edits",))

    def _in_profile(self, path: Path) -> bool:
        base, root = self.profile.base, self.workspace.root
        # KODIK_HOME may be a folder that also holds projects.
        if base in root.parents and self.workspace.contains(path):
            return False
        return path.is_relative_to(base)

    def _ask(self, access: str, path: Path, why: str, flag: str = YES) -> Verdict:
        reason = f"{self.workspace.display(path)} {why}."
        return Verdict("ask", reason, flag, (f"{access}:{path}",))
