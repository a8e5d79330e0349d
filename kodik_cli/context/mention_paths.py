"""From the path in a mention to a file or a folder."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from kodik_cli.context.mention_syntax import whole_readings
from kodik_cli.workspace.root import Workspace, as_stored

# Windows puts direction marks around a path that is copied from a file's properties.
_INVISIBLE = "[\u200b\u200e\u200f\u202a-\u202e\ufeff]"
_FILE_URL = r"(?i)file:(?://localhost|//)?(?=/)|(?:vscode(?:-insiders)?|cursor|zed)://file(?=/)"
# Between double quotes, two backslashes have become one.
_WSL_SHARE = r"(?i)(?:file:)?/+wsl(?:\$|%24|\.localhost)/[^/]+|vscode-remote://wsl[^/]+"
_DRIVE = r"/?([A-Za-z]):/|/(?:cygdrive/)?([A-Za-z])/"
_FORGE_URL = r"https?://[^/]+/(?:[^/]+/)+?([^/]+)/(?:-/)?(?:blob|blame|tree|raw|src)/([^?]+)"
_MAX_BRANCH_PARTS = 4


def spellings(name: str) -> list[str]:
    """The name as it stands, and then without the escapes, URL or drive that it came with."""
    plain = re.sub(_INVISIBLE, "", name)
    forms = [name, plain]
    if "\\" in plain:
        forms += [_without_octals(plain), re.sub(r"\\(.)", r"\1", plain)]
        plain = re.sub(r"\\+", "/", plain.replace("\\ ", " "))
    if prefix := re.match(_WSL_SHARE, plain) or re.match(_FILE_URL, plain):
        plain = plain[prefix.end() :]
    plain = re.sub(r"^\$(?:HOME|\{HOME\})/", "~/", plain)
    for form in (plain, unquote(plain, errors="surrogateescape")):
        forms.append(form)
        if drive := re.match(_DRIVE, form):
            forms.append(f"/mnt/{(drive[1] or drive[2]).lower()}/{form[drive.end() :]}")
    # A diff's header names the two sides of a file so.
    forms += [form[2:] for form in forms if form.startswith(("a/", "b/"))]
    return [form for form in dict.fromkeys(forms) if form and "\0" not in form]


def forge_paths(name: str, root: Path) -> Iterator[str]:
    """What a link to this repository on GitHub, GitLab, Bitbucket or Gitea may name in it."""
    link = re.fullmatch(_FORGE_URL, name)
    if not link or not _is_this_repository(link[1], root):
        return
    parts = unquote(link[2]).replace("\0", "").split("/")
    if ".." in parts:
        return
    # Nothing marks where a branch such as `fix/retry` ends.
    is_one_part = re.fullmatch(r"[0-9a-f]{7,64}|main|master|HEAD", parts[0])
    for count in range(1, 2 if is_one_part else _MAX_BRANCH_PARTS + 1):
        if path := "/".join(filter(None, parts[count:])):
            yield path


def _is_this_repository(name: str, root: Path) -> bool:
    if name.lower() == root.name.lower():
        return True
    from kodik_cli.workspace.git.query import query_git

    remotes = os.fsdecode(query_git(root, "config", "--get-regexp", r"^remote\..*\.url$") or b"")
    return bool(re.search(rf"(?im)[/:]{re.escape(name)}(?:\.git)?/?$", remotes))


def _without_octals(name: str) -> str:
    """git writes each byte beyond ASCII as in `\\321\\217`."""
    return re.sub(
        r"(?:\\[23][0-7]{2})+",
        lambda run: os.fsdecode(bytes(int(digits, 8) for digits in run[0].split("\\")[1:])),
        name,
    )


def places(name: str, cwd: Path, root: Path) -> list[Path]:
    """Where `name` may be, in the order of looking."""
    found = [place for form in spellings(name) or [name] for place in _places(form, cwd, root)]
    return found + [root / path for path in forge_paths(name, root)]


def _places(name: str, cwd: Path, root: Path) -> list[Path]:
    if name.startswith("/"):
        return [root / name.lstrip("/"), Path(name)]
    found = [cwd / name, root / name]
    if name.startswith("~") and name.partition("/")[0].isprintable():
        found.insert(0, cwd / os.path.expanduser(name))
    return found


def locate(name: str, cwd: Path, root: Path, scratch: Path | None = None) -> Path | None:
    """The first place that holds a regular file or a folder. Its links are not followed."""
    for place in places(name, cwd, root) + _scratch_places(name, scratch):
        path = as_stored(place)
        if os.path.isdir(path) or (os.path.isfile(path) and not name.endswith("/")):
            return path
    return None


def _scratch_places(name: str, scratch: Path | None) -> list[Path]:
    """A command could have made it a link to a secret, which a mention would open."""
    if scratch is None or not name.startswith("/tmp/") or "\0" in name:
        return []
    real = Path(os.path.realpath(scratch / name.removeprefix("/tmp/")))
    return [real] if Path(os.path.realpath(scratch)) in real.parents else []


def locate_given(given: str, cwd: Path, root: Path) -> tuple[Path, int | None, int | None] | None:
    """An option's path and lines. It starts at the current directory, and may be a pipe."""
    # Windows copies a path with its quotes, and an `@` is an easy slip.
    for text in filter(None, (given, given.strip().removeprefix("@").strip("\"'"))):
        for name, _, first, last in whole_readings(text):
            found = [cwd / form for form in spellings(name)]
            found += [cwd / os.path.expanduser(form) for form in spellings(name) if form[0] == "~"]
            for place in found + [root / path for path in forge_paths(name, root)]:
                if os.path.exists(path := as_stored(place)):
                    return path, first, last
    return None


def starts_in_folder(name: str, cwd: Path, root: Path) -> bool:
    """True of `src/nothing`, where `src` is a folder."""
    firsts = (re.match(r"[^/]+/(?=.)", form) for form in spellings(name))
    return any(first and locate(first[0], cwd, root) for first in firsts)


def starts_spaced_name(word: str, cwd: Path, root: Path) -> bool:
    """True of `docs/my`, where there is a `docs/my notes`."""
    for place in places(word, cwd, root):
        start = re.compile(rf"{re.escape(fold(place.name))}\s")
        with suppress(OSError, ValueError):
            if any(start.match(fold(name)) for name in os.listdir(as_stored(place.parent))):
                return True
    return False


def children(workspace: Workspace, folder: Path, prefix: str = "") -> Iterator[str]:
    """The names in a folder that start with the folded `prefix`. Folders end in "/"."""
    try:
        names = sorted(name for name in os.listdir(folder) if fold(name).startswith(prefix))
    except (OSError, ValueError):
        return
    for name in names:
        if name != ".git" and not workspace.is_denied(folder / name):
            yield name + "/" * os.path.isdir(folder / name)


def fold(text: str) -> str:
    """The form in which names are compared while they are being typed."""
    return (
        text.lower()
        if text.isascii()
        else unicodedata.normalize("NFC", text).lower().replace("ё", "е")
    )
