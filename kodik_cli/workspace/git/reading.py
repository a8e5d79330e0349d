"""Git's status, diff, log, show and blame, with nothing written, run or given away.

A command first runs to list the paths that it would show. Those that must be withheld are
excluded, and it is listed again until none is left, since leaving commits out brings others in.
"""

import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError
from kodik_cli.git import LIST_DRIVERS, call_git, find_work_tree, git_folders, split_names
from kodik_cli.processes.programs import find_program
from kodik_cli.text import counted, one_line, some_of
from kodik_cli.workspace.root import Workspace

MAX_COMMITS = 50
# The user's settings must not make the listing and the output differ.
_SETTINGS = (
    *("color.ui=never", "core.quotePath=false", "diff.relative=false", "log.follow=false"),
    *("log.diffMerges=separate", "status.submoduleSummary=false", "advice.statusHints=false"),
)
# Looking into a submodule would start git there, under settings that nobody has disarmed.
_DIFF = (
    *("--no-ext-diff", "--no-textconv", "--no-color"),
    *("--submodule=short", "--ignore-submodules=dirty"),
)
_FIXED = {"status": ["--ignore-submodules=dirty"], "blame": ["--no-textconv"]}
_SECRET = "may hold secrets"
_DENIED = "is denied"
_OUTSIDE = "is outside the workspace"
_RENAMED = "was renamed from or to a withheld file"


# Git has options that write a file, read any file or start a program, and it takes abbreviations
# of them. So the harmless options are listed, and any other is refused.
class _Options(NamedTuple):
    # These stand alone, or with a value that is attached, as in `--stat=80` and `-M90%`.
    flags: str
    # These need a value, which may be the next word.
    valued: str = ""


# Options that decide how changes are printed, and not which.
_LAYOUT = _Options(
    "-p -u --patch -s --no-patch --stat --numstat --shortstat --compact-summary --summary --raw "
    "--name-only --name-status --dirstat --check --word-diff -U --unified -W --function-context "
    "--patch-with-stat --minimal --patience --histogram --full-index --no-prefix --abbrev "
    "--oneline --pretty --format --decorate --no-decorate --abbrev-commit --graph --parents "
    "--relative-date --left-right --quiet --exit-code",
    "--date --diff-algorithm --inter-hunk-context",
)
_COMPARING = (
    "-w --ignore-all-space -b --ignore-space-change --ignore-blank-lines --ignore-space-at-eol "
    "--ignore-cr-at-eol -M --find-renames -C --find-copies --no-renames -R"
)
_OPTIONS = {
    "status": _Options(
        "-s --short -b --branch --long --porcelain -u --untracked-files --ignored --show-stash "
        "--no-renames"
    ),
    "diff": _Options(f"{_COMPARING} --cached --staged --merge-base", "--diff-filter"),
    "log": _Options(
        f"{_COMPARING} --all --branches --tags --remotes --merges --no-merges --first-parent -m "
        "--reverse --topo-order --date-order --follow --full-history --ancestry-path --no-walk "
        "--simplify-by-decoration --cherry-pick --left-only --right-only -g --walk-reflogs "
        "-i --regexp-ignore-case -E -F --all-match --invert-grep --pickaxe-regex",
        "-n --max-count --skip --since --after --until --before --author --committer --grep "
        "-S -G --diff-filter",
    ),
    "show": _Options(f"{_COMPARING} -m --first-parent"),
    "blame": _Options(
        "-w -M -C -s -e -l -t -n -p --porcelain --line-porcelain --show-email --show-number "
        "--root --first-parent --abbrev",
        "-L --date --since",
    ),
}
# They ask for what is done anyway.
_IDLE = ("--no-pager", "--no-color", "--color=never", "--no-ext-diff", "--no-textconv")
# The short flags that may have a value attached, and what it looks like.
_SHORT_WITH_VALUE = r"-[UMC]\d+%?|-u(no|normal|all)"


class _Command:
    """A git command, taken apart."""

    def __init__(self, text: str) -> None:
        words = [word for word in _split(text) if word not in _IDLE]
        words = words[1:] if words[:1] == ["git"] else words
        self.folder = "."
        if words[:1] == ["-C"] and words[1:]:
            _, self.folder, *words = words
        self.verb = next(rest := iter(words), "")
        if self.verb not in _OPTIONS:
            raise ToolError(f"The command must begin with one of: {', '.join(_OPTIONS)}.")
        # Each option is one word, with its value attached.
        self.selecting: list[str] = []
        self.layout: list[str] = []
        # Revisions and paths. Before a `--`, all are revisions.
        self.operands: list[str] = []
        while (word := next(rest, None)) is not None and word != "--":
            if word.startswith("-"):
                self._add_option(word, rest)
            else:
                self.operands.append(word)
        self.is_separated, self.paths = word == "--", list(rest)

    def has(self, *names: str) -> bool:
        return any(_name(option) in names for option in self.selecting)

    def _add_option(self, word: str, rest: Iterator[str]) -> None:
        if self.verb in ("log", "show") and re.fullmatch(r"-\d+", word):
            return self.selecting.append(f"-n{word[1:]}")
        name, groups = _name(word), [(_OPTIONS[self.verb], self.selecting)]
        groups += [(_LAYOUT, self.layout)] if self.verb in ("diff", "log", "show") else []
        for options, taken in groups:
            if name in options.valued.split():
                if word == name:
                    if not (value := next(rest, "")):
                        raise ToolError(f"{name} needs a value.")
                    word += f"={value}" if name.startswith("--") else value
                return taken.append(word)
            if name in options.flags.split():
                if word == name or word[1] == "-" or re.fullmatch(_SHORT_WITH_VALUE, word):
                    return taken.append(word)
                taken.append(name)
                return self._add_option(f"-{word[2:]}", rest)
        allowed = " ".join(f"{options.flags} {options.valued}".strip() for options, _ in groups)
        raise ToolError(f"{self.verb} cannot take {name} here. It takes: {allowed}")


def _split(text: str) -> list[str]:
    if re.search("[\0\ud800-\udfff]", text):
        raise ToolError("The command holds a NUL character, or is not valid Unicode.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ToolError(f"The command cannot be split into words: {error}.") from None
    if any(re.fullmatch(r"\|\|?|&&|;|\d?>.*", word) for word in words):
        raise ToolError("No shell runs this: give one git command, with no pipe or redirection.")
    return words


def _name(option: str) -> str:
    return option.partition("=")[0] if option.startswith("--") else option[:2]


class GitOutput(NamedTuple):
    text: str
    # What was left out.
    notes: list[str]


def read_git(workspace: Workspace, command: str, cancel: CancelToken) -> GitOutput:
    with tempfile.TemporaryDirectory(prefix="kodik-git-") as scratch:
        return _Reading(workspace, command, Path(scratch), cancel).output()


class _Reading:
    def __init__(self, workspace: Workspace, text: str, scratch: Path, cancel: CancelToken) -> None:
        self._command = command = _Command(text)
        self._cancel = cancel
        self._folder = workspace.resolve(command.folder)
        if not (workspace.contains(self._folder) and self._folder.is_dir()):
            raise ToolError(f"{command.folder} is not a folder of the workspace.")
        program, top = find_program("git", workspace.root), find_work_tree(self._folder)
        if program is None or top is None:
            raise ToolError("This is not a git repository." if program else "git is not installed.")
        self._program, self._top = program, top
        self._withheld = Withheld(workspace, top, secrets=command.verb != "status")
        # `git diff` refreshes the index whatever it is told, so it gets a copy.
        self._index = scratch / "index"
        with suppress(FileNotFoundError):
            shutil.copy2(git_folders(top)[0] / "index", self._index)
        self._drivers: list[str] = []
        self._drivers = split_names(self._git(*LIST_DRIVERS, check=False))

    def output(self) -> GitOutput:
        command = self._command
        if command.verb == "show" and any(map(_names_a_file, command.operands)):
            return GitOutput("\n".join(map(self._file_at_revision, command.operands)), [])
        revisions, paths = self._operands()
        if command.verb == "blame":
            blame = self._verb([*command.selecting, *revisions, "--", *paths])
            return GitOutput(_decoded(blame), [])
        if command.verb in ("status", "diff"):
            self._pass_over_unchanged_lfs_files()
        options, notes = [*command.selecting, *revisions], []
        is_capped = command.verb == "log" and not command.has("-n", "--max-count")
        options += [f"-n{MAX_COMMITS}"] if is_capped else []
        while self._withheld.add(self._changes([*options, *self._pathspecs(paths)])):
            if command.has("--follow"):
                raise ToolError("--follow leads to a file that is withheld. Leave it out.")
        pathspecs = self._pathspecs(paths)
        text = _decoded(self._verb([*command.layout, *options, *pathspecs]))
        ids = [*options, f"-n{MAX_COMMITS + 1}", "-s", "--format=%H", *pathspecs]
        if is_capped and len(set(self._verb(ids).split())) > MAX_COMMITS:
            notes.append(f"Only the latest {MAX_COMMITS} commits; -n and --skip reach more")
        # To say that a search met a withheld file would tell what that holds.
        if not command.has("-S", "-G"):
            notes += self._withheld.notes()
        return GitOutput(text, notes)

    def _operands(self) -> tuple[list[str], list[str]]:
        revisions: list[str] = []
        paths: list[str] = []
        for word in self._command.operands:
            if self._command.verb != "status" and not paths and self._is_revision(word):
                revisions.append(word)
            elif self._command.is_separated:
                raise ToolError(f"{word} is no revision.")
            elif os.path.lexists(self._folder / word) or re.search(r"^:|[*?\[]", word):
                paths.append(word)
            else:
                raise ToolError(f"{word} is no revision and no file. Put a deleted file after --.")
        paths += self._command.paths
        for path in paths:
            self._withheld.require_open(self._folder / path, path)
        if self._command.verb == "diff" and len(revisions) > 2:
            raise ToolError("diff compares at most two commits.")
        if self._command.verb == "blame" and len(paths) != 1:
            raise ToolError("blame takes one file, after the revision if there is one.")
        return revisions, paths

    def _is_revision(self, word: str) -> bool:
        """Tell whether it names a commit. A blob or a tree has no path to judge it by."""
        found = self._git("rev-parse", "--revs-only", word, "--", check=False).decode().split()
        wanted = "".join(f"{name.lstrip('^')}^{{commit}}\n" for name in found if name != "--")
        if b"missing" in self._git("cat-file", "--batch-check", stdin=wanted.encode()):
            raise ToolError(f"{word} is not a commit. To read a file, use `show REV:path`.")
        return bool(wanted)

    def _file_at_revision(self, word: str) -> str:
        named = _names_a_file(word)
        if not named or self._command.paths:
            raise ToolError("show takes either commits or REV:path, not both.")
        revision, name = named["revision"], named["path"]
        if revision and not self._is_revision(revision):
            raise ToolError(f"{revision} is no revision.")
        path = (self._folder if re.match(r"\.\.?(/|$)", name) else self._top) / name
        self._withheld.require_open(path, name or "The top folder")
        if self._git("cat-file", "-t", word).strip() == b"blob":
            data = self._git("cat-file", "blob", word)
            is_binary = b"\0" in data[:8000]
            return f"[A binary file of {len(data):,} bytes]" if is_binary else _decoded(data)
        entries = split_names(self._git("ls-tree", "--full-tree", "-z", word))
        names = (
            entry.partition("\t")[2] + ("/" if " tree " in entry[:12] else "") for entry in entries
        )
        return "\n".join(name for name in names if not self._withheld.why(path / name))

    def _pathspecs(self, paths: Sequence[str]) -> list[str]:
        excluded = self._withheld.pathspecs()
        if paths or not excluded:
            return ["--", *paths, *excluded]
        # Or the exclusions would drop merges, and the commits that touch nothing else.
        whole = ["--full-history", "--sparse"] if self._command.verb in ("log", "show") else []
        return [*whole, "--", ":/", *excluded]

    def _changes(self, selection: list[str]) -> Iterator[list[str]]:
        """Yield the one or two paths of each change that the command would show."""
        verb = self._command.verb
        if verb == "status":
            shown = [word for word in selection if not re.match("-[sb]$|--(long|por|sh|br)", word)]
            entries = iter(split_names(self._verb(["--porcelain", "-z", *shown])))
            for entry in entries:
                yield [entry[3:], next(entries)] if re.search("[RC]", entry[:2]) else [entry[3:]]
            return
        # A merge's combined diff hides the names that its files had in the parents.
        history = {"log": ["--format="], "show": ["--format=", "-m"]}.get(verb, [])
        # An annotated tag's message would come between the names.
        entries = iter(split_names(self._verb(["--raw", "-z", *history, *selection])))
        for entry in entries:
            if status := re.search(r"(?:^|\n):+\d{6} [\w .]+ ([A-Z])\d*\Z", entry):
                yield [next(entries, "") for _ in range(1 + (status[1] in "RC"))]

    def _pass_over_unchanged_lfs_files(self) -> None:
        # With the filter off, git would take a file that was only touched for a changed one.
        if not any(key.startswith("filter.lfs.") for key in self._drivers):
            return
        listing = ("diff-files", "--name-only", "-z", "--ignore-submodules")
        for name in split_names(self._git(*listing, ":(top,attr:filter=lfs)", check=False)):
            path = self._top / name
            pointer = self._git("cat-file", "blob", f":0:{name}", check=False)
            if os.path.isfile(path) and b"\nsize %d\n" % path.stat().st_size in pointer:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                if f"oid sha256:{digest}".encode() in pointer:
                    self._git("update-index", "--assume-unchanged", "--", str(path))

    def _verb(self, arguments: list[str]) -> bytes:
        verb = self._command.verb
        return self._git(verb, *_FIXED.get(verb, _DIFF), *arguments)

    def _git(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> bytes:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        result = call_git(
            self._program,
            self._folder,
            [f"--work-tree={self._top}", *settings, *arguments],
            emptied=self._drivers,
            index=self._index,
            stdin=stdin,
            cancel=self._cancel,
        )
        # `--check` and `--exit-code` report by the exit code alone.
        if check and result.returncode and (result.stderr or result.returncode < 0):
            raise ToolError(one_line(_decoded(result.stderr), 600) or "git was killed.")
        return result.stdout if check or not result.returncode else b""


def _names_a_file(word: str) -> re.Match[str] | None:
    """Tell whether it is `REV:path` or `:path`. A colon in braces or in `:/text` is not that."""
    return re.fullmatch(
        r"(?s)(?!:/)(?:(?P<revision>(?:[^:{]|\{[^}]*\})+):|:(?:[0-3]:)?)(?P<path>.*)", word
    )


def _decoded(output: bytes) -> str:
    return output.decode(errors="replace").rstrip("\n")


class Withheld:
    """Collects the paths of a repository that a command must not show."""

    def __init__(self, workspace: Workspace, top: Path, *, secrets: bool) -> None:
        # Without `secrets` such files pass, for a command that shows only their names.
        self._workspace, self._top, self._secrets = workspace, top, secrets
        # By path from the top of the work tree.
        self._reasons: dict[str, str] = {}

    def why(self, path: Path) -> str | None:
        # Git shows a link as its text, so only the links above it count.
        spelled = Path(os.path.normpath(path))
        for form in (spelled, Path(os.path.realpath(spelled.parent), spelled.name)):
            if not self._workspace.contains(form):
                return _OUTSIDE
            if self._is_denied(form):
                return _DENIED
            if self._secrets and self._workspace.is_private(form):
                return _SECRET
        return None

    def require_open(self, path: Path, name: str) -> None:
        if reason := self.why(path):
            raise ToolError(f"{name} is withheld: it {reason}.")

    def add(self, changes: Iterable[list[str]]) -> bool:
        """Withhold changes, each a path or the two of a rename. Tell whether any is new."""
        before = len(self._reasons)
        for names in changes:
            reasons = {name: self.why(self._top / name) for name in names}
            for name, reason in reasons.items() if any(reasons.values()) else ():
                self._reasons.setdefault(self._widest(name, reason), reason or _RENAMED)
        return len(self._reasons) > before

    def pathspecs(self) -> list[str]:
        return [f":(top,literal,exclude){name}" for name in self._reasons]

    def notes(self) -> Iterator[str]:
        """Yield a note for each reason. The names of denied paths are withheld too."""
        for reason in dict.fromkeys(self._reasons.values()):
            names = [name for name in self._reasons if self._reasons[name] == reason]
            is_named = reason in (_SECRET, _RENAMED)
            what = some_of(names, 5) if is_named else counted(len(names), "path")
            yield f"Withheld, since {'each' if names[1:] else 'it'} {reason}: {what}"

    def _widest(self, name: str, reason: str | None) -> str:
        """Return the topmost folder that can stand for it, to keep the command line short."""
        root = self._workspace.root
        for folder in reversed(Path(name).parents[:-1]) if reason in (_DENIED, _OUTSIDE) else ():
            path = self._top / folder
            is_apart = not (root.is_relative_to(path) or path.is_relative_to(root))
            if is_apart or self._is_denied(path, is_folder=True):
                return str(folder)
        return name.rstrip("/")

    def _is_denied(self, path: Path, *, is_folder: bool = False) -> bool:
        workspace, is_folder = self._workspace, is_folder or os.path.isdir(path)
        folder = os.path.join(path.parent, "")
        denied = workspace.denied_among(folder, [path.name], are_folders=is_folder)
        return path != workspace.root and bool(denied)
