"""Telling, before a command runs, whether it writes to the workspace's git repository."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise, takewhile
from math import inf
from pathlib import Path

from kodik_cli.git import LOGS_AT_START, find_work_tree, git_folders, split_names, work_trees
from kodik_cli.permissions.patterns import suggest
from kodik_cli.permissions.verdict import Verdict, yes_or
from kodik_cli.shell.script import Folders, Part, Script, moved, parse_script
from kodik_cli.shell.words import Word
from kodik_cli.workspace.git.query import query_git

_READING = """
    annotate archive blame bugreport cat-file check-attr check-ignore check-mailmap
    check-ref-format cherry column count-objects credential describe diagnose diff diff-files
    diff-index diff-tree difftool fast-export fmt-merge-msg for-each-ref format-patch fsck
    get-tar-commit-id grep help interpret-trailers last-modified log ls-files ls-remote ls-tree
    mailinfo mailsplit merge-base merge-file name-rev patch-id range-diff repo request-pull
    rev-list rev-parse shortlog show show-branch show-index show-ref status stripspace var
    verify-commit verify-pack verify-tag version whatchanged
"""
# These write, but not to the `.git` that is there.
_ELSEWHERE = ("clean", "clone", "init")
_HARMLESS = (*_READING.split(), *_ELSEWHERE)
_WRITING = """
    add am checkout checkout-index cherry-pick commit commit-graph commit-tree fast-import
    fetch filter-branch gc index-pack maintenance merge merge-tree mergetool mktag mktree
    multi-pack-index mv pack-refs prune prune-packed pull push read-tree rebase repack reset
    restore revert rm stage switch unpack-objects update-index update-ref write-tree
"""
# The subcommands that only read. "" is the verb with none.
_READING_SUBCOMMANDS = {
    "bisect": ("", "log", "terms", "view", "visualize", "help"),
    "bundle": ("", "create", "verify", "list-heads"),
    "lfs": ("", "env", "ext", "help", "logs", "ls-files", "pointer", "status", "version", "locks"),
    "notes": ("", "list", "show", "get-ref"),
    "remote": ("", "show", "get-url"),
    "rerere": ("status", "diff", "remaining"),
    "sparse-checkout": ("", "list", "check-rules"),
    "stash": ("list", "show"),
    "submodule": ("", "status", "summary"),
    "worktree": ("", "list"),
}
_FILTERS = "-l --list --contains --no-contains --merged --no-merged --points-at"
# For a verb: the options that make it write, those under which it only looks things up, and
# otherwise how many operands make it write.
_BY_OPTIONS = {
    "apply": ("-3 -N --index --cached --3way --intent-to-add", "", inf),
    "branch": (
        "-d -D -m -M -c -C -u --delete --move --copy --set-upstream-to --unset-upstream "
        "--edit-description",
        f"{_FILTERS} -a -r --all --remotes --show-current",
        1,
    ),
    "config": (
        "-e --add --replace-all --unset --unset-all --remove-section --edit",
        "-l --list --get --get-all --get-regexp --get-urlmatch --get-color",
        2,
    ),
    "hash-object": ("-w", "", inf),
    # Others, such as `add` and `commit`, lock the index even for a dry run.
    **dict.fromkeys(("prune", "push"), ("", "-n --dry-run", 0)),
    "replace": ("", "-l --list", 1),
    "symbolic-ref": ("-d --delete", "", 2),
    "tag": ("-d --delete", f"{_FILTERS} -n -v --verify", 1),
}
_VALUED = ("--sort", "--format", "--type", "--default", "--ref", "--file", "-f", "-m")
_KNOWN_VERBS = {*_HARMLESS, *_WRITING.split(), "reflog", *_READING_SUBCOMMANDS, *_BY_OPTIONS}
_LOCAL_VERBS = _KNOWN_VERBS - {"push", "lfs"}

_MAX_ALIASES = 8
# What stands for a verb that only the running shell knows.
_UNKNOWN_VERB = "…"
# From a folder as the command spells it to the real one, which differ for the session's /tmp.
Locate = Callable[[Path], Path]


def writes(verb: str, arguments: Sequence[str]) -> bool:
    """Tell whether it writes. A verb that is not known, such as an extension's, is taken to."""
    if verb in _HARMLESS or list(arguments[:1]) in (["-h"], ["--help"]):
        return False
    options, operands = _split(verb, arguments)
    first = operands[0] if operands else ""
    if verb == "reflog":
        return first in ("expire", "delete", "drop", "write")
    if verb == "stash":
        first = "".join(arguments[:1])
    if verb in _READING_SUBCOMMANDS:
        lists_patterns = verb == "lfs" and operands == ["track"]
        return not (first in _READING_SUBCOMMANDS[verb] or lists_patterns)
    if verb == "config":
        # The user's own settings, and a file such as `.gitmodules`, are not the repository's.
        names_file = options & {"-f", "--file"} and not any(".git/" in each for each in arguments)
        if first in ("get", "list") or names_file or options & {"--global", "--system"}:
            return False
    writing, looking_up, least = _BY_OPTIONS.get(verb, ("", "", 0))
    if options.intersection(writing.split()):
        return not (verb == "apply" and "--check" in options)
    return options.isdisjoint(looking_up.split()) and len(operands) >= least


def _split(verb: str, arguments: Sequence[str]) -> tuple[set[str], list[str]]:
    before = list(takewhile("--".__ne__, arguments))
    options, operands = set[str](), []
    rest = iter(before)
    for text in rest:
        if not text.startswith("-"):
            operands.append(text)
            continue
        name = text.partition("=")[0]
        options.update([name] if name.startswith("--") else (f"-{letter}" for letter in name[1:]))
        if text in _VALUED and (text.startswith("--") or verb in ("config", "symbolic-ref")):
            next(rest, None)
    return options, [*operands, *arguments[len(before) + 1 :]]


def written_verbs(command: str, root: Path, locate: Locate = Path) -> tuple[str, ...]:
    found = _git_writes(parse_script(command, root).parts, root, locate)
    return tuple(dict.fromkeys(verb for verb, _ in found))


def with_aliases(script: Script, root: Path) -> Script:
    """Return the script, followed by what its aliases and `submodule foreach` run."""
    reader = _Reader(root, (), Path)
    reader.writes(script.parts)
    return script._replace(parts=[*script.parts, *reader.expanded])


def objections(
    script: Script, root: Path, unmatched: Sequence[Part] | None, locate: Locate, *, is_copy: bool
) -> Iterator[Verdict]:
    """Yield the objections to its writes to git.

    `unmatched` holds the parts that no `allow` pattern covers, or is None if none could.
    """
    # A copy's repository is thrown away with it. One that lies above the copy may be a real one.
    folders = _repository_folders(root) if is_copy else []
    is_disposable = bool(folders) and all(
        root in each.parents or (folders[0] / LOGS_AT_START).exists() for each in folders
    )
    for verb, part in _git_writes(script.parts, root, locate):
        if is_disposable and verb in _LOCAL_VERBS:
            continue
        missed = [each for each in part.walk() if each in (unmatched or ())]
        if unmatched is None or missed:
            reason = f"git {verb} writes to the repository, and no restore takes that back."
            yield Verdict("ask", reason, yes_or(suggest(missed)), (f"git:{verb}",))


def verb_keys(unmatched: Sequence[Part] | None, root: Path) -> list[str]:
    """Return what "always" covers outside the sandbox, if the parts are bare writes to git."""
    keys = []
    for part in unmatched or ():
        texts = [word.text for word in part.words[:2]]
        verbs = [verb for verb, _ in _git_writes([part], root, Path)]
        if ["git", *verbs] != texts or not verbs:
            return []
        keys.append(" ".join(texts))
    return keys


def _git_writes(parts: Sequence[Part], root: Path, locate: Locate) -> list[tuple[str, Part]]:
    """Return each verb that writes to the workspace's repository, with the part that has it.

    Other repositories, such as a clone in /tmp, are plain files to the sandbox.
    """
    has_git = any(inner.program == "git" for part in parts for inner in part.walk())
    own_folders = _repository_folders(root) if has_git else []
    return _Reader(root, own_folders, locate).writes(parts) if own_folders else []


def _repository_folders(root: Path) -> list[Path]:
    return [folder for top in work_trees(root) for folder in git_folders(top)]


class _Reader:
    def __init__(self, root: Path, own_folders: Sequence[Path], locate: Locate) -> None:
        self._root, self._own_folders, self._locate = root, own_folders, locate
        # Where the script itself makes a repository.
        self._made: set[Path] = set()
        self.expanded: list[Part] = []

    def writes(self, parts: Sequence[Part]) -> list[tuple[str, Part]]:
        return [(verb, part) for part in parts for verb in self.verbs(part, {}, 0)]

    def verbs(self, part: Part, settings: Mapping[str, str], depth: int) -> Iterator[str]:
        """Yield the verbs with which the part writes to the repository.

        `settings` are those that options and variables around the part give to git.
        """
        if part.inner:
            settings = {**settings, **_settings_in([word.text for word in part.own])}
            for inner in part.inner:
                yield from self.verbs(inner, settings, depth)
        elif part.program == "git" and len(part.words) > 1:
            yield from self._call(part.words[1:], part.folders, settings, depth)

    def _call(
        self, words: Sequence[Word], folders: Folders, settings: Mapping[str, str], depth: int
    ) -> Iterator[str]:
        verb, *arguments = (word.text for word in words)
        if verb in ("init", "clone"):
            self._made.update(_new_repositories(verb, words[1:], folders))
        if verb in _KNOWN_VERBS and not writes(verb, arguments):
            return
        if "git-dir" in settings:
            folders = moved(folders, Word(settings["git-dir"]))
        if not words[0].exact or depth > _MAX_ALIASES:
            found = [_UNKNOWN_VERB]
        elif script := self._inner_script(verb, arguments, settings):
            parts = parse_script(script, self._root).parts
            self.expanded += parts
            found = [each for part in parts for each in self.verbs(part, settings, depth + 1)]
        else:
            found = [verb]
        if any(map(self._may_be_ours, folders)):
            yield from found

    def _inner_script(self, verb: str, arguments: list[str], settings: Mapping[str, str]) -> str:
        """Return what an alias stands for, or what `submodule foreach` runs."""
        if verb == "submodule" and "foreach" in arguments:
            rest = arguments[arguments.index("foreach") + 1 :]
            return " ".join(text for text in rest if text not in ("--recursive", "--quiet", "-q"))
        key = f"alias.{verb.lower()}"
        if verb in _KNOWN_VERBS or not (alias := settings.get(key) or self._aliases.get(key)):
            return ""
        start = alias[1:] if alias.startswith("!") else f"git {alias}"
        return f"{start} {shlex.join(arguments)}"

    @cached_property
    def _aliases(self) -> dict[str, str]:
        listing = query_git(self._root, "config", "--null", "--get-regexp", r"^alias\.")
        entries = (entry.partition("\n") for entry in split_names(listing))
        return {key: text for key, _, text in entries}

    def _may_be_ours(self, folder: Path | None) -> bool:
        """Tell whether it may be the workspace's repository, or a work tree linked to it."""
        if folder is None or any(map(folder.is_relative_to, self._own_folders)):
            return True
        if any(map(folder.is_relative_to, self._made)):
            return False
        top = find_work_tree(Path(os.path.realpath(self._locate(folder))))
        found = git_folders(top) if top else []
        return any(path.is_relative_to(own) for path in found for own in self._own_folders)


def _new_repositories(verb: str, words: Sequence[Word], folders: Folders) -> list[Path]:
    operands = [
        word
        for before, word in pairwise([Word(""), *words])
        if not word.text.startswith("-") and before.text not in ("-b", "--branch", "--depth")
    ]
    if verb == "clone" and len(operands) == 1:
        operands = [Word(Path(operands[0].marked).name.removesuffix(".git"))]
    places = moved(folders, operands[-1]) if operands else folders
    return [place for place in places if place and not git_folders(place)]


def _settings_in(texts: Sequence[str]) -> dict[str, str]:
    """Return the aliases and the git folder that a wrapper's own words name."""
    settings = {}
    for before, text in pairwise(["", *texts]):
        name, _, value = text.partition("=")
        if before == "-c" and name.lower().startswith("alias."):
            settings[name.lower()] = value
        elif before == "--git-dir":
            settings["git-dir"] = text
        elif name in ("--git-dir", "GIT_DIR") and value:
            settings["git-dir"] = value
    return settings
