"""Changing one setting in a file, with its comments and layout kept."""

from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from kodik_cli.atomic import write_atomically
from kodik_cli.codec import load_toml
from kodik_cli.encoding import read_text
from kodik_cli.errors import UsageError
from kodik_cli.profile.config import unknown_setting, workspace_config_file
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import setting_type
from kodik_cli.profile.trusted_files import Trust


def write_setting(profile: Profile, root: Path | None, key: str, value: object) -> Path:
    """Write to the file of the workspace at `root`, else to the profile's. None removes the key."""
    path = workspace_config_file(root) if root else profile.config_file
    profile.create()
    with locked(profile.root / "config.lock"):
        before = read_text(path) if path.is_file() else ""
        try:
            after = _edit(before, key, value)
        except (TOMLKitError, ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from None
        if after != before:
            write_atomically(path, after.encode(errors="replace"), mode=0o666 if root else 0o600)
        if root and before:
            Trust(profile, root).follow_edit(path, before, after)
    return path


def _edit(text: str, key: str, value: object) -> str:
    # tomlkit has no bounds of its own.
    load_toml(text)
    document = tomlkit.parse(text)
    *tables, name = key.split(".")
    table: Any = document
    for depth, part in enumerate(tables, 1):
        if value is not None and part not in table:
            table[part] = tomlkit.table(is_super_table=depth < len(tables))
        table = table.get(part, {})
    if value is not None:
        table[name] = list(value) if isinstance(value, tuple) else value
    elif name in table:
        del table[name]
    elif setting_type(key) is None:
        raise UsageError(unknown_setting(key))
    return tomlkit.dumps(document)
