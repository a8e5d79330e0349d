"""The change that a review is about, file by file."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.context.attachments import git_commands
from kodik_cli.context.excerpts import fetch
from kodik_cli.encoding import decode_text
from kodik_cli.git import find_work_tree, split_names, unquote_name
from kodik_cli.messages import Attachment
from kodik_cli.tools.context import Environment
from kodik_cli.workspace.generated import is_cache
from kodik_cli.workspace.git.query import commit_of, query_git
from kodik_cli.workspace.git.reading import Withheld, read_git

_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "@{upstream}")
_LARGEST_FILE = 1_000_000
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class FileChange(NamedTuple):
    path: str
    # Its hunks as git prints them. None if it is too large to show.
    hunks: str | None
    # The same, with the new version's number before each line.
    lines: Sequence[str] = ()
    # The highest line number that the hunks know of, in the version that stays or that goes.
    last_line: int = 1


class Scope(NamedTuple):
    name: str
    files: list[FileChange]
    # The changed files that no model may see.
    withheld: list[str]


def find_scope(env: Environment, attachments: Sequence[Attachment], cancel: CancelToken) -> Scope:
    """Return what the message attaches, else the uncommitted changes, else the branch."""
    root, usable = env.workspace.root, [each for each in attachments if not each.problem]
    files: list[FileChange] = []
    withheld: list[str] = []
    for each in usable:
        if each.digest and each.kind in ("git", "stdin"):
            text = fetch(env.profile, each.digest).decode()
            files += _split(text, root)
            if each.kind == "git" and "\n[Withheld" in text:
                withheld += _names(root, git_commands(each.target)[-1])
    if files or any(each.kind == "git" for each in usable):
        return _scope("the attached changes", files, withheld)
    scope = _local_scope(env, cancel)
    if not (named := [each for each in usable if each.kind in ("file", "folder")]):
        return scope

    def is_named(path: str) -> bool:
        return any((root / path).is_relative_to(root / each.target) for each in named)

    files = [each for each in scope.files if is_named(each.path)]
    unchanged = {each.target for each in named if each.kind == "file"} - {f.path for f in files}
    files += (_whole(root, path) for path in sorted(unchanged))
    return Scope("the mentioned files", files, list(filter(is_named, scope.withheld)))


def _local_scope(env: Environment, cancel: CancelToken) -> Scope:
    workspace, root = env.workspace, env.workspace.root
    if not (top := find_work_tree(root)):
        return Scope("", [], [])

    def compare(revisions: str) -> tuple[list[FileChange], list[str]]:
        text, notes = read_git(workspace, command := f"diff {shlex.quote(revisions)} -- .", cancel)
        return list(_split(text, root)), _names(root, command) if notes else []

    has_commit = bool(commit_of(root, "HEAD"))
    files, withheld = compare("HEAD") if has_commit else ([], [])
    listing = query_git(root, "ls-files", "-z", "--exclude-standard", "-o" if has_commit else "-oc")
    closed = Withheld(workspace, top, secrets=True)
    for path in split_names(listing):
        if is_cache(path) or path.endswith("/"):
            continue
        if closed.why(root / path):
            withheld.append(path)
        else:
            files.append(_whole(root, path))
    if files or withheld or not has_commit:
        return _scope("the uncommitted changes", files, withheld)
    branch = os.fsdecode(query_git(root, "branch", "--show-current") or b"").strip()
    base = next((name for name in _BASES if name != branch and commit_of(root, name)), "HEAD")
    return _scope(f"this branch against {base}", *compare(f"{base}...HEAD"))


def _scope(name: str, files: list[FileChange], changed: list[str]) -> Scope:
    return Scope(name, files, sorted({*changed} - {each.path for each in files}))


def _names(root: Path, command: str) -> list[str]:
    verb, *rest = shlex.split(command)
    return split_names(query_git(root, verb, "--name-only", "-z", "--relative", "--format=", *rest))


def _whole(root: Path, path: str) -> FileChange:
    file = root / path
    try:
        if file.is_symlink() or not file.is_file():
            return FileChange(path, "", [f"A link to {os.readlink(file)}"])
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError:
        return FileChange(path, None)
    if (decoded := decode_text(data)) is None:
        return FileChange(path, "", ["A binary file"])
    if len(data) > _LARGEST_FILE:
        return FileChange(path, None)
    lines = decoded.text.removesuffix("\n").split("\n")
    return _numbered(path, "\n".join([f"@@ -0,0 +1,{len(lines)} @@", *(f"+{s}" for s in lines)]))


def _split(diff: str, root: Path) -> Iterator[FileChange]:
    top = find_work_tree(root) or root
    for part in re.split(r"(?m)^diff --git ", diff)[1:]:
        header, mark, hunks = part.partition("\n@@ ")
        path = os.path.relpath(top / _path_in(header), root)
        if mark:
            yield _numbered(path, f"@@ {hunks}")
        else:
            yield FileChange(path, "", header.split("\n")[1:6])


def _path_in(header: str) -> str:
    """Return the file's new name. The user's settings may change or drop `a/` and `b/`."""
    if renamed := re.search(r"(?m)^(?:rename|copy) to (.*)", header):
        return unquote_name(renamed[1])
    names = header.partition("\n")[0].rstrip("\r")
    old, new = map(unquote_name, (names[: len(names) // 2], names[len(names) // 2 + 1 :]))
    return new if old == new else new.partition("/")[2]


def _numbered(path: str, hunks: str) -> FileChange:
    raw, lines, number, last = [], [], 0, 1
    for line in hunks.split("\n"):
        if hunk := _HUNK.match(line):
            number = int(hunk[2])
            last = max(last, number + int(hunk[3] or 1) - 1 if number else int(hunk[1] or 1))
        elif line and line[0] not in " +-\\":
            break
        is_new = line[:1] in (" ", "+")
        raw.append(line)
        lines.append(f"{number if is_new else '':>5} {line}")
        number += is_new
    return FileChange(path, "\n".join(raw).rstrip(), lines, last)
