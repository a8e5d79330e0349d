"""Completing what follows `@git:`."""

import re
from pathlib import Path

from kodik_cli.git import find_work_tree
from kodik_cli.workspace.git.query import query_git

_CHANGES = {"diff": "The changes that are not staged", "staged": "The staged changes"}
_RECENT_COMMITS = 20


def match_revisions(typed: str, root: Path) -> dict[str, str]:
    """Each name with its label. In a range, the second revision is completed."""
    if find_work_tree(root) is None:
        return {}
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
    return {first + name: labels[name] for name in labels if (first + name).startswith(typed)}
