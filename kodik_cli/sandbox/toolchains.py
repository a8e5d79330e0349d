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
from kodik_cli.sandbox.backend import Layout, existing, is_within
from kodik_cli.sandbox.stores import (
    CACHES,
    CARGO,
    MAVEN,
    STORES,
    PackageStore,
    add_build_tools,
    add_downloads,
    project_folders,
    users_cache,
)
from kodik_cli.sandbox.tool_settings import CleanCopy, clean_copies, git_paths, located
from kodik_cli.workspace.bounds import is_direct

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
# uv would fail at an index page that is over ten minutes old, rather than use it.
_OFFLINE = _NO_RETRIES | {"UV_OFFLINE": "1"}
_UNUSED_SECONDS = 30 * 24 * 3600


class Cover(NamedTuple):
    """It mounts a store of kodik's own where the user's is, for tools that record its path."""

    own: Path
    users: Path
    # Where commands see the user's instead, if they need it.
    moved_to: Path | None = None


class Toolchains:
    def __init__(self, scratch: Path, *, mounts: bool, network: bool) -> None:
        self.covers: list[Cover] = []
        self._scratch, self._mounts, self._network = scratch, mounts, network
        self._copies = clean_copies(scratch / "settings")
        self._home: Path | None = None
        self._uv_locks: list[Path] = []
        self._deeper: list[str] = []
        self._variables = dict(_QUIET)
        # Those that are still the user's, read-only.
        self._stores = list(STORES)

    def provide(
        self, layout: Layout, overlaid: Collection[Path] = ()
    ) -> tuple[Layout, dict[str, str]]:
        """Return what a command needs. It can write to the `overlaid` caches without effect."""
        self._home = self._home or self._set_up(layout)
        own = self._home / "tools"
        is_online = self._network or bool(layout.hosts)
        while is_online and self._stores:
            self._set_up_store(self._stores.pop(), self._home, layout, is_used=False)
        variables = self._cache_variables(own, overlaid, is_online)
        if not self._network:
            variables |= _QUICK_RETRIES if layout.hosts else _OFFLINE
        if self._uv_locks and "UV_CACHE_DIR" in variables and not is_online:
            # uv builds a project anew whenever its pyproject.toml is touched or copied.
            users = Path(os.path.realpath(users_cache("UV_CACHE_DIR")))
            with suppress(OSError):
                add_build_tools(users, Path(variables["UV_CACHE_DIR"]), self._uv_locks)
            self._uv_locks = []
        layout = layout._replace(own=(*layout.own, own))
        if not self._mounts and (copies := self.cleaned(layout)):
            moved = [one for one in copies if one.variable]
            variables |= {one.variable: str(one.copy) for one in moved}
            variables |= {one.variable.upper(): str(one.copy) for one in moved}
            # git cannot be pointed at copies of what it includes, and would stop without them.
            gits = existing(path for _, path in git_paths())
            closed = {one.original for one in copies}.difference(gits)
            layout = layout._replace(
                hidden=(*layout.hidden, *closed),
                readable=(*layout.readable, *(one.copy for one in copies)),
            )
        return layout, variables | self._variables

    def _set_up(self, layout: Layout) -> Path:
        # One for each workspace, so that a stranger's project cannot poison the next one.
        digest = hashlib.sha256(os.fsencode(layout.original or layout.root)).hexdigest()[:12]
        home = (layout.caches or self._scratch) / (f"{digest}m" if self._mounts else digest)
        (home / "tools").mkdir(parents=True, exist_ok=True)
        home = home.resolve()
        if layout.caches:
            os.utime(home)
            _prune(layout.caches)
        folders = project_folders(layout.root)
        self._uv_locks = list(filter(os.path.isfile, (Path(top, "uv.lock") for top in folders)))
        for store in STORES:
            is_used, is_kept = store.is_used_in(folders), (home / "tools" / store.name).exists()
            if is_used or is_kept or not store.users(store.downloads[0]).exists():
                self._stores.remove(store)
                self._set_up_store(store, home, layout, is_used=is_used)
        if _uses_pnpm(layout.root):
            self._set_up_pnpm(home, layout)
        return home

    def _set_up_store(
        self, store: PackageStore, home: Path, layout: Layout, *, is_used: bool
    ) -> None:
        users = seen_at = Path(os.path.realpath(store.users()))
        downloads = {name: Path(os.path.realpath(store.users(name))) for name in store.downloads}
        main = downloads[store.downloads[0]]
        is_projects = main.is_relative_to(layout.root) and layout.root != located("~").resolve()
        if is_projects or users in layout.writable or main in layout.writable:
            return
        own = home / "tools" / store.name
        if not is_used and main.is_dir():
            self._deeper = self._deeper or project_folders(layout.root, depth=4)
            is_used = store.is_used_in(self._deeper)
        # cargo builds every dependency anew when the path of its source changes.
        if store is CARGO and is_used and self._can_cover(users, layout):
            own, seen_at = home / store.name, home / f"your-{store.name}"
            seen_at.mkdir(exist_ok=True)
            self.covers.append(Cover(own, users, seen_at))
        else:
            self._variables |= store.variables(own)
        if not is_direct(own) or not (users.is_dir() or main.is_dir()):
            return
        own.mkdir(exist_ok=True)
        self._link_settings(store, users, seen_at, own, layout)
        for name, real in downloads.items():
            if is_used or name == "bin":
                add_downloads(real, real if seen_at == users else seen_at / name, own / name)

    def _link_settings(
        self, store: PackageStore, users: Path, seen_at: Path, own: Path, layout: Layout
    ) -> None:
        # cargo finds its settings above the project by itself, and would add them twice.
        is_above = users.name == ".cargo" and layout.root.is_relative_to(users.parent)
        finds_them = seen_at == users and is_above
        cleaned = {} if self._mounts else {one.original: one.copy for one in self.cleaned(layout)}
        for name in store.shared:
            is_wanted = (users / name).exists() and not (finds_them and name.startswith("config"))
            target = cleaned.get((users / name).resolve(), seen_at / name)
            _set_link(own / name, target if is_wanted else None)
        if store is MAVEN and (copy := cleaned.get(located("~/.m2/settings.xml").resolve())):
            # Before 3.9, only the home says where Maven's settings are.
            _set_link(own / ".m2", own)
            _set_link(own / "settings.xml", copy)
            self._variables["MAVEN_OPTS"] += f" -Duser.home={own}"

    def cleaned(self, layout: Layout) -> list[CleanCopy]:
        """Return the copies, less those of files that the user has opened by name, or denied."""
        opened = existing(layout.readable) if self._copies else []
        copies = (one for one in self._copies if one.original not in opened)
        return [one for one in copies if not is_within(one.original, layout.denied)]

    def _set_up_pnpm(self, home: Path, layout: Layout) -> None:
        # pnpm refuses to add to a `node_modules` that was made from a store at another path.
        store = located("~/.local/share/pnpm", "PNPM_HOME") / "store"
        if self._can_cover(store, layout):
            (home / "pnpm").mkdir(exist_ok=True)
            self.covers.append(Cover(home / "pnpm", store.resolve()))
        else:
            store = home / "tools/pnpm"
        self._variables |= {f"{tool}_config_store_dir": str(store) for tool in ("npm", "pnpm")}

    def _can_cover(self, users: Path, layout: Layout) -> bool:
        return self._mounts and users.is_dir() and not layout.root.is_relative_to(users)

    @staticmethod
    def _cache_variables(own: Path, overlaid: Collection[Path], online: bool) -> dict[str, str]:
        # The user's cache is of more use until there is something to keep, if it can be had.
        variables = {}
        for name in CACHES:
            folder = f"{own}/{name.lower()}"
            is_at_hand = any(f"{users_cache(name)}/".startswith(f"{path}/") for path in overlaid)
            # The general cache also holds what is too large to fetch again: browsers and models.
            if not is_at_hand or (name != "XDG_CACHE_HOME" and (online or os.path.exists(folder))):
                variables[name] = folder
        return variables


def java_options(temporary: Path, environment: dict[str, str]) -> dict[str, str]:
    """Return what leads Java to the temporary folder, since it ignores TMPDIR."""
    given = environment.get("JAVA_TOOL_OPTIONS", "")
    return {"JAVA_TOOL_OPTIONS": f'{given} -Djava.io.tmpdir="{temporary}"'.strip()}


def _set_link(link: Path, target: Path | None) -> None:
    with suppress(OSError):
        if target is None or os.path.realpath(link) != str(target):
            link.unlink(missing_ok=True)
        if target:
            link.symlink_to(target)


def _prune(caches: Path) -> None:
    for home in caches.iterdir():
        with suppress(OSError):
            if time.time() - home.lstat().st_mtime > _UNUSED_SECONDS:
                # A store that is half gone would break builds, so it loses its name first.
                remove_tree(home.rename(home.with_suffix(".old")))


def _uses_pnpm(root: Path) -> bool:
    # npm warns of pnpm's variable, so it is not set for nothing.
    if (root / "pnpm-lock.yaml").exists() or (root / "pnpm-workspace.yaml").exists():
        return True
    return not (root / "package-lock.json").exists() and bool(shutil.which("pnpm"))
