"""The workspace: where it begins, how its paths are spelled, and which of them are denied."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

from kodik_cli.errors import ToolError
from kodik_cli.processes.programs import distrust
from kodik_cli.text import valid_unicode
from kodik_cli.workspace.bounds import find_root
from kodik_cli.workspace.foreign import AskList, ForeignDenyList
from kodik_cli.workspace.ignore import DenyList
from kodik_cli.workspace.patterns import composed
from kodik_cli.workspace.scratch import Scratch

_NAMES = (
    *(".envrc", ".git-credentials", ".htpasswd", ".netrc", ".npmrc", ".pgpass", ".pypirc"),
    *(".vault-token", "credentials.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
)
_BEGINNINGS = (".env.", ".env-", ".env_", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_ENDINGS = (
    *(".env", ".pem", ".key", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx"),
    *(".tfstate", ".tfstate.backup"),
    *("/.aws/credentials", "/.docker/config.json", "/.kube/config", "/gh/hosts.yml"),
)
_PUBLIC_ENDINGS = (".example", ".sample", ".template", ".dist", ".pub")


def in_stored_case(path: Path, root: Path) -> Path:
    """Return `path` as its folders list it. `root` keeps the spelling that it has."""
    found = root if path.is_relative_to(root) else Path(path.anchor)
    for part in path.parts[len(found.parts) :]:
        found /= _stored_name(found, part)
    return found


def _stored_name(folder: Path, name: str) -> str:
    # APFS also finds a name by either form of its accents.
    others = {name.swapcase(), normalize("NFC", name), normalize("NFD", name)} - {name}
    for other in others:
        with suppress(OSError, ValueError):
            # Where the spelling matters, this fails at once.
            if os.path.samestat(os.lstat(f"{folder}/{other}"), os.lstat(f"{folder}/{name}")):
                names, key = os.listdir(folder), normalize("NFD", name).casefold()
                alike = [entry for entry in names if normalize("NFD", entry).casefold() == key]
                return alike[0] if len(alike) == 1 else name
    return name


def is_secret_file(path: Path | str) -> bool:
    spelled = f"/{path}".lower()
    name = spelled.rpartition("/")[2]
    return (
        name in _NAMES
        or name.startswith(_BEGINNINGS)
        or spelled.endswith(_ENDINGS)
        or "/.ssh/" in spelled
        or "/.gnupg/" in spelled
    ) and not name.endswith(_PUBLIC_ENDINGS)


class DeniedPathError(ToolError):
    pass


class Buffers:
    """Stands for the texts that an editor has not saved. Without an editor there are none."""

    def open(self, path: Path) -> BinaryIO | None:
        """Open what the file would hold once it is saved, if that differs."""
        return None

    def save(self, paths: Iterable[Path]) -> None:
        """Save the buffers of files that are about to be edited."""


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        distrust(self.root)
        # What `.kodikignore` keeps from programs too, and what other agents keep from the model.
        self.deny_list = DenyList(self.root)
        self.project = self.deny_list.project
        self.foreign = ForeignDenyList(self.project)
        self.asked = AskList(self.project, self.foreign.rules)
        self.deny_list.problems += (*self.foreign.problems, *self.foreign.rules.problems)
        # Folders, from the root, that are known to hold no `.kodikignore` or `.kodik` at any depth.
        self.without_rules: Collection[str] = ()
        # Set for a turn. It says what /tmp means.
        self.scratch: Callable[[], Scratch] | None = None
        # What the scan after a command saw, if it saw all. Two that are equal stand for one tree.
        self.scanned: object = None
        self.buffers = Buffers()
        # Shell code that runs before each command, and sets the project's variables.
        self.exports = ""

    @classmethod
    def find(cls, directory: Path) -> "Workspace":
        return cls(find_root(directory))

    @property
    def outermost(self) -> Path:
        return self.project.top

    def resolve(self, path: str) -> Path:
        """Return the real path that a tool's argument means. A relative one starts at the root."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        try:
            os.fsencode(path)
        except UnicodeEncodeError:
            raise ToolError(f"{path!a} cannot be a file's name.") from None
        spelled = in_stored_case(as_stored(self.root / os.path.expanduser(path)), self.root)
        # `/src/a` for `src/a` is a slip that nobody should have to approve.
        top = "".join(spelled.parts[1:2]) if path.startswith("/") else ""
        if not os.path.lexists("/" + top) and os.path.lexists(self.root / top):
            raise ToolError(f"{path} does not exist. Did you mean {path.lstrip('/')}?")
        real = self.scratch().locate(spelled) if self.scratch else Path(os.path.realpath(spelled))
        if source := self.denier(spelled) or (self.scratch and self.denier(real)):
            raise DeniedPathError(f"{path} is off limits: {source} denies it.")
        return in_stored_case(real, self.root)

    def contains(self, real_path: Path) -> bool:
        return real_path.is_relative_to(self.root)

    def display(self, real_path: Path) -> str:
        """Spell the path from the root, or as absolute outside it."""
        spelled = self.scratch().spell(real_path) if self.scratch else real_path
        return str(spelled.relative_to(self.root) if self.contains(spelled) else spelled)

    def is_denied(self, path: Path) -> bool:
        return bool(self.denier(path))

    def is_private(self, path: Path | str) -> bool:
        """Tell whether reading a file asks first, so that a search must pass it over."""
        return is_secret_file(path) or self.asked.denies(str(path))

    def denier(self, path: Path, *, foreign: bool = True) -> str | None:
        """Return the file that denies an absolute path, as it is spelled or as its links lead."""
        forms = {os.path.normpath(path), os.path.realpath(path)} - {str(self.root)}
        for each in (self.deny_list, self.foreign) if foreign else (self.deny_list,):
            for form in forms:
                if each.denies(form, is_folder=(is_folder := os.path.isdir(form))):
                    return each.source_of(form, is_folder)
        return None

    def denied_among(self, folder: str, names: Collection[str], *, are_folders: bool) -> set[str]:
        own = self.deny_list.denied_among(folder, names, are_folders=are_folders)
        return own | self.foreign.denied_among(folder, names, are_folders=are_folders)


def as_stored(path: Path) -> Path:
    """Return `path` as the disk spells it, where it differs only in ways that nobody can see.

    `ё` may be one character or two, a byte that is not UTF-8 is shown as U+FFFD, and macOS puts
    a narrow space in the name of a screenshot.
    """
    if _has_one_spelling(str(path)) or os.path.lexists(path):
        return path
    found = Path()
    for part in path.parts:
        alike = []
        if not _has_one_spelling(part) and not os.path.lexists(found / part):
            with suppress(OSError, ValueError):
                names = os.listdir(found)
                alike = [name for name in names if _as_seen(name) == _as_seen(part)]
        found /= alike[0] if len(alike) == 1 else part
    return found


def _has_one_spelling(name: str) -> bool:
    return name.isascii() and " " not in name


def _as_seen(name: str) -> str:
    return re.sub("[\xa0\u2000-\u200a\u202f\u3000]", " ", valid_unicode(composed(name)))
