"""Finding the folder of a package that a compiler has named."""

import re
from pathlib import Path

from kodik_cli.reports.logs import lines_of


def package_folders(root: Path, manifest: str, name: str) -> dict[str, Path]:
    """Return the packages near the root. `name` finds a package's name in a manifest's line."""
    folders: dict[str, Path] = {}
    for depth in range(4):
        for path in root.glob("*/" * depth + manifest):
            if found := next(filter(None, map(re.compile(name).match, lines_of(path))), None):
                folders.setdefault(found[1], path.parent.relative_to(root))
    return folders
