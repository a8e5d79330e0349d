"""Reading the files that go into requests unasked, such as memory and rules, with front matter.

People write that as loose YAML: `globs: *.py` and a colon inside a description are common, and
neither is valid. So the usual forms are read here, which also keeps PyYAML out of start-up.
"""

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from kodik_cli.encoding import decode_text
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.paths import Origin, Profile
from kodik_cli.text import byte_size, valid_unicode
from kodik_cli.values import value
from kodik_cli.workspace.git.worktrees import project_of
from kodik_cli.workspace.root import Workspace

Scope = Literal["project", "global"]
_LARGEST_FILE = 4_000_000
_MEMORY = ".kodik/memory"

_BLOCK = r"(?ms)\s*^---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$"
_FIELD = r"""["']?(\w(?: *+[\w.-]++)*+) *+["']?[ \t]*:(.*)"""
# Most blocks hold only lines like this, and hundreds may be read at every start.
_PLAIN_LINE = r"""(?m)^((\w+): (?:(?!null)(\w[^#\n]*)|"([^"\\\n]*)"))$"""
_QUOTED = r"""(?s)("(?:[^"\\]|\\.)*"|'(?:[^']|'')*')(?:\s+#.*)?"""
# A comma inside braces belongs to a glob such as *.{ts,tsx}.
_ITEM = r"""[^\S\n]*("[^"]*"|'[^']*'|(?:\{[^}]{0,1000}+\}|[^,\n])+)"""


class Sources:
    """Reads global files as the user's own, and a project's as a stranger's, links and all."""

    def __init__(
        self, workspace: Workspace, profile: Profile, emit: Emit, *, other_agents: bool = True
    ) -> None:
        self.workspace = workspace
        self.profile = profile
        self.emit = emit
        self.other_agents = other_agents
        # For `doctor`: what is wrong with each file, and which file is used in another's place.
        self.problems: dict[Path, list[str]] = {}
        self.replaced: dict[Path, Path] = {}
        # An attempt's copy has no memory of its own: it uses that of the real workspace.
        self.origin = profile.origin or Origin(workspace.root, workspace.root)
        self._warned: set[str] = set()
        self._real_folders: dict[str, str] = {}

    @cached_property
    def project(self) -> Path:
        """Return the folder whose memory this workspace shares: its own, or its main worktree."""
        return project_of(self.origin.root, self.origin.reached_at)

    def memory_folders(self, scope: Scope) -> list[Path]:
        """Return a linked worktree's own folder, then the main one's, where new entries go."""
        if scope == "global":
            return [self.profile.root / "memory"]
        own, shared = self.origin.root / _MEMORY, self.project / _MEMORY
        return [own, shared] if own != shared and os.path.lexists(self.reach(own)) else [shared]

    def reach(self, path: Path) -> Path:
        """Return the path by which this process opens a file, which may be of the real memory."""
        root, reached_at = self.origin.root, self.origin.reached_at
        return reached_at / path.relative_to(root) if self._is_outside_copy(path) else path

    def children(self, folder: Path, scope: Scope) -> list[Path]:
        """Return what a folder holds, by name, less hidden files. A missing one holds nothing."""
        names: list[str] = []
        if os.path.isdir(reached := self.reach(folder)):
            with self.skipping(folder):
                self._check_links(folder, scope)
                names = sorted(os.listdir(reached))
        return [folder / name for name in names if not name.startswith(".")]

    def read(self, path: Path, scope: Scope) -> str:
        """Return the text with `\\n` line endings, or nothing if `.kodikignore` denies it."""
        reached = self.reach(path)
        if self._is_linked(str(reached)):
            self._check_links(path, scope)
            is_denied = self.workspace.is_denied(path)
        else:
            is_denied = self.workspace.deny_list.denies(str(path))
        if is_denied:
            return ""
        status = os.stat(reached)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError("it is not a regular file")
        if status.st_size > _LARGEST_FILE:
            raise UsageError(f"it is larger than {byte_size(_LARGEST_FILE)}")
        with open(reached, "rb", buffering=0) as file:
            decoded = decode_text(file.read())
        if decoded is None:
            raise UsageError("it is not text")
        if not decoded.text or decoded.text.isspace():
            self.note_empty(path)
        return decoded.text.replace("\r\n", "\n").replace("\r", "\n")

    def note_empty(self, path: Path) -> None:
        """Note an empty file. Editors make such files, so only `doctor` speaks of them."""
        self.problems[path] = [f"{self.show(path)} has no text."]

    @contextmanager
    def skipping(self, path: Path) -> Iterator[None]:
        """Turn a broken file's failure into a warning that names it."""
        try:
            yield
        except (UsageError, OSError) as error:
            problem = error.strerror if isinstance(error, OSError) else error
            self.warn(f"Skipped {self.show(path)}: {problem}.", path)

    def warn(self, text: str, about: Path | None = None) -> None:
        if text not in self._warned:
            self._warned.add(text)
            if about:
                self.problems.setdefault(about, []).append(text)
            self.emit(Notice(text, "warning"))

    def show(self, path: Path) -> str:
        if self._is_outside_copy(path):
            return valid_unicode(str(path.relative_to(self.origin.root)))
        return valid_unicode(self.workspace.display(path))

    def why_closed(self, path: Path, top: Path) -> str | None:
        """Say what keeps a project's file from pulling in `path`, which must lie beneath `top`."""
        real = Path(os.path.realpath(self.reach(path)))
        if self._is_outside_copy(path) and real.is_relative_to(self.origin.reached_at):
            real = self.origin.root / real.relative_to(self.origin.reached_at)
        if not real.is_relative_to(top):
            return "a place outside the workspace"
        base = self.profile.base
        in_profile = base.is_relative_to(top) and real.is_relative_to(base)
        in_git = ".git" in str(real.relative_to(top)).lower().split("/")
        is_closed = self.workspace.is_private(real) or self.workspace.is_denied(real)
        if in_profile or in_git or is_closed:
            return "a file that is denied or may hold secrets"
        return None

    def top_for(self, path: Path) -> Path:
        """Return the folder from which this file may pull in others: its own project's root."""
        if self._is_outside_copy(path):
            return self.origin.root
        return self.workspace.root if self.workspace.contains(path) else self.workspace.outermost

    def _is_outside_copy(self, path: Path) -> bool:
        return bool(self.profile.origin) and path.is_relative_to(self.origin.root / _MEMORY)

    def _check_links(self, path: Path, scope: Scope) -> None:
        is_checked = scope == "project" and self._is_linked(str(self.reach(path)))
        if is_checked and (place := self.why_closed(path, self.top_for(path))):
            raise UsageError(f"it links to {place}")

    def _is_linked(self, path: str) -> bool:
        # Hundreds of files share a few folders, and `realpath` is slow.
        folder = path.rpartition("/")[0]
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return self._real_folders[folder] != folder or os.path.islink(path)


@value
class Document:
    # By lower-case name.
    fields: dict[str, str | list[str]]
    body: str
    # Each field's lines as they were written.
    written: dict[str, str]

    def text(self, name: str) -> str:
        """Return a field on one line, or nothing when it is absent."""
        value = self.fields.get(name, "")
        return " ".join((value if isinstance(value, str) else ", ".join(value)).split())

    def items(self, name: str, *, nested: bool = False) -> list[str]:
        """Read a list, or text with commas. With `nested`, a list's items may hold commas too."""
        value = self.fields.get(name, [])
        if isinstance(value, str):
            return _split(value)
        return [part for item in value for part in _split(item)] if nested else value

    def given(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return those of the fields that say something, as their names are written."""
        said = (name for name in names if self.text(name).lower() not in ("", "false"))
        return tuple(self.written[name].partition(":")[0].strip("\"' ") for name in said)

    def flag(self, name: str, default: bool) -> bool:
        word = self.text(name).lower()
        if word not in ("", "true", "yes", "on", "1", "false", "no", "off", "0"):
            raise UsageError(f"{name} takes true or false, not {word!r}")
        return word in ("true", "yes", "on", "1") if word else default


def parse(text: str) -> Document:
    """Read front matter and body, or raise `UsageError` with a clause that says what is wrong."""
    if text.lstrip().partition("\n")[0].rstrip() != "---":
        return Document({}, text.strip(), {})
    block = re.match(_BLOCK, text)
    if block is None:
        raise UsageError("its front matter has no closing ---")
    body = text[block.end() :].lstrip("\n").rstrip()
    plain = re.findall(_PLAIN_LINE, block[1])
    if len(plain) == block[1].count("\n"):
        values = {name.lower(): bare.rstrip() or quoted for _, name, bare, quoted in plain}
        return Document(values, body, {name.lower(): line.rstrip() for line, name, *_ in plain})
    fields, written = {}, {}
    for chunk in re.split(r"\n(?=[^\s\]#-])", re.sub(r"(?m)^#.*", "", block[1]).strip()):
        if not chunk:
            continue
        first, *rest = chunk.rstrip().split("\n")
        field = re.fullmatch(_FIELD, first)
        if field is None:
            raise UsageError(f"{first[:40]!r} in its front matter is not `name: value`")
        name = field[1].lower()
        fields[name] = _value(field[2].strip(), [line.strip() for line in rest])
        written[name] = chunk.rstrip()
    return Document(fields, body, written)


def render(fields: Mapping[str, str], body: str, kept: Mapping[str, str]) -> str:
    """Write valid YAML. Fields of `kept`, as `Document.written` has them, follow the new ones."""
    lines = [f"{name}: {_spell(value)}" for name, value in fields.items()]
    lines += (chunk for name, chunk in kept.items() if name not in fields)
    return "\n".join(("---", *lines, "---", "", body, ""))


def _value(first: str, rest: list[str]) -> str | list[str]:
    if first[:1] in ("|", ">") and re.fullmatch(r".[+\-\d]*(\s+#.*)?", first):
        return "\n".join(rest)
    is_quoted = first.startswith(('"', "'"))
    lines = [line for line in (first, *rest) if line and (is_quoted or line[0] != "#")]
    if lines and not first.partition("#")[0] and lines[0].startswith("- "):
        return [_scalar(line.removeprefix("-").strip()) for line in lines]
    text = "\n".join(lines)
    if text.startswith('"'):
        text = re.sub(r"(?s)\\.", lambda escape: escape[0].replace("\\\n", ""), text)
    text = text.replace("\n", " ")
    if text.startswith("["):
        if "]" not in text:
            raise UsageError("a [ in its front matter is never closed")
        if listed := re.fullmatch(r"\[(.*)\](?:\s+#.*)?", text):
            return _split(listed[1])
    return _scalar(text)


def _split(text: str) -> list[str]:
    return [_scalar(item.strip()) for item in re.findall(_ITEM, text) if item.strip()]


def _scalar(text: str) -> str:
    if not text.startswith(('"', "'")):
        return "" if text in ("~", "null") else text.partition(" #")[0].rstrip()
    quoted = re.fullmatch(_QUOTED, text)
    if quoted is None:
        if text.count(text[0]) == 1:
            raise UsageError("a quote in its front matter is never closed")
        return text
    if text[0] == "'":
        return quoted[1][1:-1].replace("''", "'")
    try:
        return str(json.loads(quoted[1], strict=False))
    except ValueError:
        # YAML has more escapes than JSON.
        import yaml

        with suppress(yaml.YAMLError, ValueError, OverflowError):
            return str(yaml.safe_load(quoted[1]))
    return quoted[1][1:-1]


def _spell(value: str) -> str:
    plain = re.fullmatch(r"[^\W\d](?:[\w ,./()'-]*[\w.)])?", value)
    if plain and value.lower() not in ("true", "false", "yes", "no", "on", "off", "null"):
        return value
    return json.dumps(value, ensure_ascii=False)
