"""What package managers need in the sandbox: caches of kodik's own, and the user's settings."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree
from kodik_cli.sandbox.layout import Layout, existing
from kodik_cli.sandbox.stores import CARGO, GO, MAVEN, STORES, Store, add_downloads, set_link
from kodik_cli.sandbox.tool_settings import CleanCopy, clean_copies

# Each variable moves a cache, and the path says where that is when the variable is not set.
_CACHES = {
    "XDG_CACHE_HOME": "~/.cache",
    "npm_config_cache": "~/.npm",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "POETRY_CACHE_DIR": "~/.cache/pypoetry",
    "GOCACHE": "~/.cache/go-build",
    "CCACHE_DIR": "~/.cache/ccache",
    "YARN_CACHE_FOLDER": "~/.cache/yarn",
    "BUN_INSTALL_CACHE_DIR": "~/.bun/install/cache",
}
_QUIET = {
    # uv warns whenever it cannot link from its cache.
    "UV_LINK_MODE": "copy",
    # Each look for a newer release would be reported as a refused host.
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
# Trying a refused host again would take npm 70 seconds.
_NO_RETRIES = dict.fromkeys(
    ("npm_config_fetch_retries", "PIP_RETRIES", "UV_HTTP_RETRIES", "CARGO_NET_RETRY"), "0"
)
_QUICK_RETRIES = dict.fromkeys(_NO_RETRIES, "1") | {"npm_config_fetch_retry_mintimeout": "500"}
_UNUSED_SECONDS = 30 * 24 * 3600


class Cover(NamedTuple):
    """A store of kodik's own, mounted where the user's is, for tools that record its path."""

    own: Path
    users: Path
    # Where commands see the user's instead, if they need it.
    moved_to: Path | None = None


class Provisions(NamedTuple):
    layout: Layout
    variables: dict[str, str]
    # These two are for a back end that mounts.
    covers: list[Cover]
    copies: list[CleanCopy]


class Toolchains:
    def __init__(self, scratch: Path, *, mounts: bool, network: bool) -> None:
        self._scratch, self._mounts, self._network = scratch, mounts, network
        self._copies = clean_copies(scratch / "settings")
        self._home: Path | None = None
        self._covers: list[Cover] = []
        self._variables = dict(_QUIET)
        # Those that are still the user's, read-only.
        self._stores = list(STORES)

    def provide(self, layout: Layout, overlaid: Collection[Path] = ()) -> Provisions:
        """`overlaid` are caches of the user's that a command can write to without effect."""
        copies = [one for one in self._copies if _may_stand_in(one, layout)]
        if self._home is None:
            self._home = self._set_up(layout)
        own = self._home / "tools"
        is_online = self._network or bool(layout.hosts)
        while is_online and self._stores:
            self._set_up_store(self._stores.pop(), self._home, layout, is_used=False)
        variables = self._cache_variables(own, overlaid, is_online)
        if not self._network:
            variables |= _QUICK_RETRIES if layout.hosts else _NO_RETRIES
        layout = layout._replace(own=(*layout.own, own))
        if not self._mounts and copies:
            moved = [one for one in copies if one.variable]
            variables |= {one.variable: str(one.copy) for one in moved}
            variables |= {one.variable.upper(): str(one.copy) for one in moved}
            layout = layout._replace(
                hidden=(*layout.hidden, *(one.original for one in moved)),
                readable=(*layout.readable, *(one.copy for one in moved)),
            )
        return Provisions(layout, variables | self._variables, self._covers, copies)

    def _set_up(self, layout: Layout) -> Path:
        # One for each workspace, so that a stranger's project cannot poison the next one.
        digest = hashlib.sha256(os.fsencode(layout.root)).hexdigest()[:12]
        home = (layout.caches or self._scratch) / (digest + "m" * self._mounts)
        (home / "tools").mkdir(parents=True, exist_ok=True)
        home = home.resolve()
        if layout.caches:
            os.utime(home)
            _prune(layout.caches)
        folders = _project_folders(layout.root)
        for store in STORES:
            is_used = store.is_used_in(folders)
            if is_used or (home / "tools" / store.name).exists() or not store.users().exists():
                self._stores.remove(store)
                self._set_up_store(store, home, layout, is_used=is_used)
        if _uses_pnpm(layout.root):
            self._set_up_pnpm(home, layout)
        return home

    def _set_up_store(self, store: Store, home: Path, layout: Layout, *, is_used: bool) -> None:
        users = seen_at = Path(os.path.realpath(store.users()))
        is_projects = store.variable in os.environ and users.is_relative_to(layout.root)
        if is_projects or users in layout.writable:
            return
        own = home / "tools" / store.name
        # cargo builds every dependency anew when the path of its source changes.
        if store is CARGO and is_used and self._can_cover(users, layout):
            own, seen_at = home / store.name, home / f"your-{store.name}"
            seen_at.mkdir(exist_ok=True)
            self._covers.append(Cover(own, users, seen_at))
        else:
            self._variables |= _store_variables(store, own)
        if os.path.realpath(own) != str(own) or not users.is_dir():
            return
        own.mkdir(exist_ok=True)
        _link_settings(store, users, seen_at, own, layout.root)
        for name in store.downloads if is_used else ():
            add_downloads(users / name, seen_at / name, own / name)

    def _set_up_pnpm(self, home: Path, layout: Layout) -> None:
        """pnpm refuses to add to a `node_modules` that was made from a store at another path."""
        data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        store = Path(os.environ.get("PNPM_HOME") or f"{data}/pnpm", "store")
        if self._can_cover(store, layout):
            (home / "pnpm").mkdir(exist_ok=True)
            self._covers.append(Cover(home / "pnpm", store.resolve()))
        else:
            store = home / "tools/pnpm"
        self._variables |= {f"{tool}_config_store_dir": str(store) for tool in ("npm", "pnpm")}

    def _can_cover(self, users: Path, layout: Layout) -> bool:
        return self._mounts and users.is_dir() and not layout.root.is_relative_to(users)

    @staticmethod
    def _cache_variables(own: Path, overlaid: Collection[Path], online: bool) -> dict[str, str]:
        """The user's cache is of more use until there is something to keep, if it can be had."""
        variables = {}
        for name in _CACHES:
            folder = f"{own}/{name.lower()}"
            is_at_hand = any(f"{_users_cache(name)}/".startswith(f"{path}/") for path in overlaid)
            # The general cache also holds what is too large to fetch again: browsers and models.
            if not is_at_hand or (name != "XDG_CACHE_HOME" and (online or os.path.exists(folder))):
                variables[name] = folder
        return variables


def _prune(caches: Path) -> None:
    for home in caches.iterdir():
        with suppress(OSError):
            if time.time() - home.lstat().st_mtime > _UNUSED_SECONDS:
                # A store that is half gone would break builds, so it loses its name first.
                remove_tree(home.rename(home.with_suffix(".old")))


def _store_variables(store: Store, own: Path) -> dict[str, str]:
    variables = {store.variable: str(own)}
    if store is GO:
        variables["GOMODCACHE"] = f"{own}/pkg/mod"
    if store is MAVEN:
        options = os.environ.get("MAVEN_OPTS", "")
        variables["MAVEN_OPTS"] = f"{options} -Dmaven.repo.local={own}/repository".strip()
    return variables


def _link_settings(store: Store, users: Path, seen_at: Path, own: Path, root: Path) -> None:
    # cargo finds its settings in a folder above the project by itself, and would add them twice.
    finds_them = seen_at == users and users.name == ".cargo" and root.is_relative_to(users.parent)
    for name in store.shared:
        is_wanted = (users / name).exists() and not (finds_them and name.startswith("config"))
        set_link(own / name, seen_at / name if is_wanted else None)


def users_caches() -> list[Path]:
    """The folders that everyday tools insist on writing to."""
    return existing(Path(_users_cache(name)) for name in ("XDG_CACHE_HOME", "npm_config_cache"))


def _users_cache(name: str) -> str:
    place = _CACHES[name].replace("~/.cache", os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return os.path.expanduser(os.environ.get(name) or place)


def _may_stand_in(one: CleanCopy, layout: Layout) -> bool:
    """Not for a file that the user has opened by name, or denied."""
    opened = one.original in existing(layout.readable)
    return not opened and not any(map(one.original.is_relative_to, layout.denied))


def _project_folders(root: Path) -> list[str]:
    folders = [str(root)]
    with suppress(OSError), os.scandir(root) as entries:
        folders += [entry.path for entry in entries if entry.is_dir()][:200]
    return folders


def _uses_pnpm(root: Path) -> bool:
    """npm warns of pnpm's variable, so it is not set for nothing."""
    if (root / "pnpm-lock.yaml").exists() or (root / "pnpm-workspace.yaml").exists():
        return True
    return not (root / "package-lock.json").exists() and bool(shutil.which("pnpm"))
