"""The paths that a name may stand for, when it was copied from another program."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

# Windows puts direction marks around a path that is copied from a file's properties.
_INVISIBLE = "[\u200b\u200e\u200f\u202a-\u202e\ufeff]"
_FILE_URL = r"(?i)file:(?://localhost|//)?(?=/)|(?:vscode(?:-insiders)?|cursor|zed)://file(?=/)"
# Between double quotes, two backslashes have become one.
_WSL_SHARE = r"(?i)(?:file:)?/+wsl(?:\$|%24|\.localhost)/[^/]+|vscode-remote://wsl[^/]+"
_DRIVE = r"/?([A-Za-z]):/|/(?:cygdrive/)?([A-Za-z])/"
_FORGE_URL = r"https?://[^/]+/(?:[^/]+/)+?([^/]+)/(?:-/)?(?:blob|blame|tree|raw|src)/([^?]+)"
_MOST_BRANCH_PARTS = 4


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
    for count in range(1, 2 if is_one_part else _MOST_BRANCH_PARTS + 1):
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
