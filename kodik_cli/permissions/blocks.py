"""Commands that only a person can approve, and only once."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kodik_cli.permissions.verdict import Hold
from kodik_cli.shell.operands import dd_outputs, paths_of, places_of
from kodik_cli.shell.parts import Part, Script
from kodik_cli.shell.words import Word
from kodik_cli.shell.wrappers import find_roots

# No sandbox lifts these: inside one they can only fail.
_PROGRAMS = {
    r"sudo|sudoedit|su|doas|pkexec|run0": "acts as another user",
    r"shutdown|reboot|halt|poweroff|telinit": "can stop the machine",
}
_FORMATTERS = r"mkfs(\..*)?|mke2fs|mkswap|newfs.*|[cs]?fdisk|parted|wipefs|blkdiscard"
_STOPPING = frozenset({"reboot", "poweroff", "halt", "kexec", "suspend", "0", "6"})
_DISK = r"/dev/([shv]d|xvd|nvme|mmcblk|r?disk|mapper/)"
_DEVICE = r"/dev/(?!(null|zero|tty)$|shm/)"
# With these, git's folder does not tell which repository it works on.
_OTHER_REPOSITORY = r"(?i)git[-_]dir|work[-_.]?tree|git_index"


def find_block(script: Script, root: Path, hold: Hold) -> str | None:
    """Why the built-in rules block the script, given what holds it."""
    if re.search(_OTHER_REPOSITORY, script.source):
        hold = hold._replace(is_scratch=lambda path: False)
    for part in script.walk():
        if danger := _danger(part, hold) or _recursive_danger(part, root, hold):
            return f"The command is blocked: {danger}."
    return None


def _danger(part: Part, hold: Hold) -> str | None:
    program, texts = part.program, [word.text for word in part.words[1:]]
    for names, danger in _PROGRAMS.items():
        if re.fullmatch(names, program):
            return f"{program} {danger}"
    if _may_erase_a_disk(part, hold):
        return f"{program} can erase a disk"
    if any(">" in operator and re.match(_DISK, to.text) for operator, to in part.redirections):
        return "it writes to a disk's device"
    if program in ("systemctl", "init") and _STOPPING.intersection(texts):
        return f"{program} would stop the machine"
    if program == "kill" and "-1" in texts[1:]:
        return "kill -1 ends every process"
    return _git_danger(part, hold) if program == "git" and texts else None


def _may_erase_a_disk(part: Part, hold: Hold) -> bool:
    """A sandbox has no disks, so there these programs work on image files alone."""
    if re.fullmatch(_FORMATTERS, part.program):
        return not hold.confined or any(re.match(_DEVICE, word.text) for word in part.words[1:])
    if part.program == "dd" and not hold.confined and not all(word.exact for word in part.words):
        return True
    places = (place for word in dd_outputs(part) for place in paths_of(word, part.folders))
    return any(
        re.match(_DEVICE, os.path.realpath(place))
        and not re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", str(place))
        for place in places
    )


def _recursive_danger(part: Part, root: Path, hold: Hold) -> str | None:
    program = part.program
    removes, tops = program in ("rm", "find"), {root, *hold.writable}

    def is_inside(place: Path) -> bool:
        return not tops.isdisjoint(place.parents) or (place in tops and not removes)

    for target in _recursive_targets(part, [word.text for word in part.words[1:]]):
        places = places_of(target, part.folders, follows=program != "rm")
        is_sure = target.exact and (None not in part.folders or os.path.isabs(target.text))
        name = target.text.removesuffix("/…").replace("…", "$(…)") or "a variable's value"
        if hold.mounts or (hold.confined and (removes or target.is_temporary)):
            if removes and any(map(root.is_relative_to, places)):
                return f"{program} would take the whole workspace with {name}"
        elif not is_sure or not all(map(is_inside, places)):
            return f"{program} would go through {name}, which is not surely inside the workspace"
        if program == "rm" and root / ".git" in places:
            return "rm would delete the repository's history"
    return None


def _git_danger(part: Part, hold: Hold) -> str | None:
    verb, *texts = (word.text for word in part.words[1:])
    in_scratch = (folder and hold.is_scratch(folder) for folder in part.folders)
    if verb in ("clean", "reset") and hold.confined and all(in_scratch):
        return None
    if verb == "clean" and not _has_option(texts, "n", "--dry-run"):
        is_harmless = hold.confined and hold.restorable()
        return None if is_harmless else "git clean deletes files that git cannot bring back"
    if verb == "reset" and _has_option(texts, "", "--hard"):
        return "git reset --hard discards uncommitted work"
    forcing = ("--force", "--force-with-lease", "--mirror", "--delete", "--prune")
    if verb == "push" and (
        _has_option(texts, "fd", *forcing) or any(text.startswith(("+", ":")) for text in texts)
    ):
        return "a forced or deleting push discards history on the remote"
    return None


def _recursive_targets(part: Part, texts: Sequence[str]) -> list[Word]:
    if part.program == "find":
        return find_roots(part.words) if "-delete" in texts else []
    letters = {"rm": "rR", "chmod": "R", "chown": "R", "chgrp": "R"}.get(part.program)
    if letters is None or not _has_option(texts, letters, "--recursive"):
        return []
    return [word for word in part.words[1:] if not re.fullmatch(r"-[\w=-]*", word.marked)]


def _has_option(texts: Sequence[str], letters: str, *names: str) -> bool:
    """Short options may be run together, and long ones cut short."""
    for text in texts:
        if text == "--":
            break
        if text.startswith("--"):
            if any(name.startswith(text.partition("=")[0]) for name in names):
                return True
        elif re.fullmatch(r"-[a-zA-Z]+", text) and set(text) & set(letters):
            return True
    return False
