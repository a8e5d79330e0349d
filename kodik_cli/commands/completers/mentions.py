"""Completing a mention of any kind."""

import json
import os
import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kodik_cli.commands.completers.path_index import is_subsequence
from kodik_cli.commands.completers.paths import MAX_MATCHES, match_paths
from kodik_cli.context import mention_syntax as syntax
from kodik_cli.context.mention_syntax import GIT, LAST, SESSION, TERMINAL, fold, unfinished_name
from kodik_cli.git import find_work_tree
from kodik_cli.profile.paths import Profile
from kodik_cli.text import printable
from kodik_cli.workspace.root import Workspace

_KINDS = {TERMINAL: "A terminal's output", SESSION: "An earlier session"}
_CHANGES = {"diff": "The changes that are not staged", "staged": "The staged changes"}
_SEARCHED_SESSIONS = 2000
_RECENT_COMMITS = 20


class Match(NamedTuple):
    kind: str
    # Unquoted. Empty when only the kind is offered.
    name: str
    label: str
    recent: bool = False

    @property
    def argument(self) -> str:
        """As a whole argument, which needs no quotes."""
        return self._marker + self.name

    @property
    def text(self) -> str:
        """What to insert, `@` included. More is to be typed after a final "/" or ":"."""
        return self._marker + (self.name and syntax.quote(self.name))

    @property
    def _marker(self) -> str:
        return "@" if self.kind in ("file", "folder", LAST) else f"@{self.kind}:"


def complete_mention(prefix: str, cwd: Path, workspace: Workspace, profile: Profile) -> list[Match]:
    """What may replace `prefix`, the likeliest first. Its `@` is optional."""
    typed = prefix.removeprefix("@")
    if typed.startswith(TERMINAL):
        return _terminals(fold(unfinished_name(typed.removeprefix(TERMINAL))), profile)
    if typed.startswith(SESSION):
        return match_sessions(unfinished_name(typed.removeprefix(SESSION)), workspace, profile)
    if typed.startswith(GIT):
        return _revisions(unfinished_name(typed.removeprefix(GIT)), workspace.root)[:MAX_MATCHES]
    kinds = [
        Match(kind[:-1], "", label) for kind, label in _KINDS.items() if kind.startswith(typed)
    ]
    if GIT.startswith(typed) and find_work_tree(workspace.root):
        kinds.append(Match("git", "", "Changes, a commit or a range"))
    if LAST.startswith(typed) and os.environ.get("KODIK_SHELL_NOTE"):
        kinds.insert(0, Match(LAST, LAST, "Your last command"))
    return kinds + [
        Match("folder" if name.endswith("/") else "file", name, name.removeprefix("/"), recent)
        for name, recent in match_paths(unfinished_name(typed), cwd, workspace, profile).items()
    ]


def match_sessions(query: str, workspace: Workspace, profile: Profile) -> list[Match]:
    """By id, title or project. This workspace's come first, and then the latest."""
    if not profile.database_file.exists():
        return []
    from kodik_cli.profile.database import Database
    from kodik_cli.sessions.store import recent_sessions

    limit = _SEARCHED_SESSIONS if query else MAX_MATCHES
    with closing(Database.open(profile)) as database:
        here = recent_sessions(database, workspace.root, limit)
        anywhere = recent_sessions(database, None, limit)
    labels = {session.id: session.title for session in here}
    for session in anywhere:
        labels.setdefault(session.id, f"{session.title} ({session.workspace.name})")
    wanted = fold(query)
    ids = [key for key in labels if key.startswith(wanted)]
    ids += [key for key, label in labels.items() if wanted in fold(label)]
    ids += [session.id for session in here if wanted in fold(workspace.root.name)]
    return [Match("session", key, labels[key]) for key in dict.fromkeys(ids)][:MAX_MATCHES]


def format_candidates(candidates: list[Match], *, as_json: bool) -> str:
    """What `mentions complete` prints. `Output` would take longer to import than the search."""
    if as_json:
        data = [{"text": each.text, "kind": each.kind, "label": each.label} for each in candidates]
        text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace").decode() + "\n"
    return "".join(printable(each.text).replace("\n", "\\n") + "\n" for each in candidates)


def _revisions(typed: str, root: Path) -> list[Match]:
    """In a range, the second revision is completed."""
    from kodik_cli.workspace.git.query import query_git

    if find_work_tree(root) is None:
        return []
    first = found[0] if (found := re.match(r".*\.\.", typed)) else ""
    labels = {} if first else dict(_CHANGES)
    labels["HEAD"] = "The latest commit"
    for arguments in (
        ("for-each-ref", "--sort=-creatordate", "--format=%(refname:short) %(subject)"),
        ("log", f"-n{_RECENT_COMMITS}", "--no-color", "--format=%h %s", "--"),
    ):
        for line in (query_git(root, *arguments) or b"").splitlines():
            name, _, subject = line.decode(errors="replace").partition(" ")
            labels.setdefault(name, subject)
    matches = (Match("git", first + name, label) for name, label in labels.items())
    return [match for match in matches if match.name.startswith(typed)]


def _terminals(wanted: str, profile: Profile) -> list[Match]:
    from kodik_cli.terminals.store import list_terminals

    names = [name for name in list_terminals(profile) if is_subsequence(wanted, fold(name))]
    names.sort(key=lambda name: (not fold(name).startswith(wanted), wanted not in fold(name)))
    return [Match("terminal", name, name) for name in names]
