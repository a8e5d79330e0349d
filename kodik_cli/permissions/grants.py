"""What widens the sandbox: an option, a setting, or an answer earlier in the session."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from kodik_cli.options import Permissions
from kodik_cli.ports import Grant
from kodik_cli.processes.programs import distrust
from kodik_cli.profile.settings import Settings

_READ, _FOLDER, _HOST = "allow_read:", "allow_write:", "allow_host:"
NETWORK = Grant("network", "let commands use the whole network")


def folder_grant(folder: Path) -> Grant:
    return Grant(f"{_FOLDER}{folder}", f"allow writing in {folder}")


def read_grant(path: Path) -> Grant:
    return Grant(f"{_READ}{path}", f"allow reading {path}")


def host_grant(hosts: Collection[str]) -> Grant:
    return Grant(_HOST + " ".join(hosts), f"allow {', '.join(hosts)}")


def nearest_folder(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.isdir(place))


def in_force(
    permissions: Permissions, settings: Settings, root: Path, remembered: Collection[str]
) -> Permissions:
    """Return the permissions in force. A folder in the settings starts at the workspace's root."""

    def answered(kind: str) -> list[str]:
        return sorted(key.removeprefix(kind) for key in remembered if key.startswith(kind))

    named = (os.path.realpath(root / os.path.expanduser(each)) for each in settings.allow_write)
    folders = (*permissions.allow_write, *named, *answered(_FOLDER))
    hosts = (*permissions.allow_host, *settings.allow_host, *" ".join(answered(_HOST)).split())
    for folder in folders:
        distrust(Path(folder))
    return replace(
        permissions,
        allow_read=tuple(dict.fromkeys((*permissions.allow_read, *answered(_READ)))),
        allow_write=tuple(dict.fromkeys(folders)),
        allow_host=tuple(dict.fromkeys(hosts)),
        network=permissions.network or settings.network or NETWORK.key in remembered,
    )
