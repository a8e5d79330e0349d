"""What package managers need in the sandbox: caches of kodik's own, and the user's settings."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from os.path import getmtime
from pathlib import Path
from typing import NamedTuple

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.git import text_of
from kodik_cli.sandbox.backend import Layout, existing, is_direct

# These never change once they are downloaded, so a link will do. Tools rewrite the rest.
_ARCHIVES = (".crate", ".jar", ".pom", ".aar", ".zip", ".pack", ".sha1")

_SECRET_KEY = r"(?:auth|token|password|passwd|passphrase|secret|ident|otp|key)"
# It may be commented out. `always-auth` is a switch, and `${NAME}` only refers to a secret.
_SECRET_LINE = re.compile(
    rf"""(?imx) ^[ \t#;]* (?!always-auth|npmAlwaysAuth) [^\s=]*? {_SECRET_KEY} ["']?
    (?: [ \t]*= | :[ \t] | [ \t]+(?=") ) (?! [ \t]*["']?\$\{{\w+\??\}}["']?[ \t]*$ ) .* \n?"""
)
_SECRET_FIELD = re.compile(r"""(?i)\b(token|password)(\s*=\s*)(["'])(?!\$).*?\3""")
_SECRET_ELEMENT = re.compile(
    r"(?s)<(password|passphrase|httpHeaders|[\w.-]*(?i:token|secret|password))>(?!\$\{).*?</\1>"
)
_USER_IN_URL = re.compile(r"(?<=://)(?!\$\{)[^/\s\"'<>]+@")

_LOCAL_PACKAGE = re.compile(r'(?m)^source = \{ (?:editable|directory) = "(.*)" \}')
_REQUIRES = re.compile(r"(?m)^Requires-Dist: ([\w.-]+)(?!.*\bextra ==)")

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
# uv would fail at an index page that is over ten minutes old, rather than use it.
_OFFLINE = _NO_RETRIES | {"UV_OFFLINE": "1"}
_UNUSED_SECONDS = 30 * 24 * 3600


class PackageStore(NamedTuple):
    name: str
    # The variable that moves it, and where it is when that is not set.
    variable: str
    default: str
    # A project that uses it has one of these files.
    markers: tuple[str, ...]
    # The folders of downloads to start from.
    downloads: tuple[str, ...] = ()
    # The user's settings and programs in it, which stay theirs.
    shared: tuple[str, ...] = ()

    def users(self) -> Path:
        return Path(os.path.expanduser(os.environ.get(self.variable) or self.default))

    def is_used_in(self, folders: list[str]) -> bool:
        return any(os.path.exists(f"{top}/{name}") for top in folders for name in self.markers)


CARGO = PackageStore(
    "cargo",
    "CARGO_HOME",
    "~/.cargo",
    ("Cargo.toml",),
    downloads=("registry/index", "registry/cache", "git/db"),
    shared=("config.toml", "config", "bin", "env"),
)
MAVEN = PackageStore("maven", "MAVEN_USER_HOME", "~/.m2", ("pom.xml",), ("repository", "wrapper"))
GRADLE = PackageStore(
    "gradle",
    "GRADLE_USER_HOME",
    "~/.gradle",
    ("build.gradle", "build.gradle.kts", "gradlew"),
    downloads=("caches/modules-2", "wrapper"),
    shared=("gradle.properties", "init.gradle", "init.gradle.kts", "init.d"),
)
GO = PackageStore("go", "GOPATH", "~/go", ("go.mod",), ("pkg/mod/cache/download",))
STORES = (CARGO, MAVEN, GRADLE, GO)


def add_downloads(users: Path, seen_at: Path, own: Path) -> None:
    """Give `own` the files of `users` that it lacks. Commands see those at `seen_at`."""
    for folder, _, names in os.walk(users):
        inner = os.path.relpath(folder, users)
        target = own / inner
        with suppress(OSError):
            for name in _lacking(target, names):
                if name.endswith(_ARCHIVES) and "SNAPSHOT" not in name:
                    os.symlink(seen_at / inner / name, f"{target}/{name}")
                elif not name.endswith((".lock", ".lck")):
                    _copy(f"{folder}/{name}", f"{target}/{name}")


def add_build_tools(users: Path, own: Path, locks: list[Path]) -> None:
    """Copy from the user's uv cache what it takes to build the local packages in the lock files."""
    # Two back ends ask for these only while they run.
    wanted = ["editables", "wheel", *(name for lock in locks for name in _build_requirements(lock))]
    seen = set()
    while wanted:
        if (name := re.sub(r"[-_.]+", "-", wanted.pop().lower())) in seen:
            continue
        seen.add(name)
        places = (f"simple-v*/{{}}/{name}.rkyv", f"wheels-v*/{{}}/{name}/*")
        patterns = [place.format(index) for place in places for index in ("pypi", "index/*")]
        for entry in (entry for pattern in patterns for entry in users.glob(pattern)):
            # A link leads to the unpacked wheel.
            if (real := entry.resolve()).is_relative_to(users) and real.suffix != ".lock":
                _refresh(real, own / real.relative_to(users))
            for metadata in real.glob("*.dist-info/METADATA"):
                wanted += _REQUIRES.findall(text_of(metadata))


def _build_requirements(lock: Path) -> Iterator[str]:
    import tomllib

    for folder in _LOCAL_PACKAGE.findall(lock.read_text(errors="replace")):
        with suppress(ValueError, TypeError, AttributeError):
            project = tomllib.loads(text_of(lock.parent / folder / "pyproject.toml"))
            for requirement in project.get("build-system", {}).get("requires", ["setuptools"]):
                yield from re.findall(r"^\s*([\w.-]+)", requirement)


def _refresh(source: Path, target: Path) -> None:
    """Copy a folder that the store lacks, or a file that is newer, whole or not at all."""
    is_new = _lacking(target.parent, [target.name])
    if is_new and source.is_dir():
        spare = target.with_name(f".tmp{os.urandom(4).hex()}")
        shutil.copytree(source, spare).rename(target)
    if is_direct(target) and source.is_file() and (is_new or getmtime(source) > getmtime(target)):
        write_atomically(target, source.read_bytes(), durable=False)


def _lacking(target: Path, names: list[str]) -> set[str]:
    """Make a folder of kodik's own store, and return the names that are not in it yet."""
    # Commands write here, and a link of theirs must not lead kodik elsewhere.
    if is_direct(target):
        with suppress(OSError):
            os.makedirs(target, exist_ok=True)
            return set(names).difference(os.listdir(target))
    return set()


def set_link(link: Path, target: Path | None) -> None:
    with suppress(OSError):
        if target is None or os.path.realpath(link) != str(target):
            link.unlink(missing_ok=True)
        if target:
            link.symlink_to(target)


def _copy(source: str, target: str) -> None:
    if os.path.islink(source) or not os.path.isfile(source):
        return
    mode = os.stat(source).st_mode & 0o777
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "wb") as new, open(source, "rb") as old:
        shutil.copyfileobj(old, new)


_without_lines = partial(_SECRET_LINE.sub, "")
_without_fields = partial(_SECRET_FIELD.sub, r'\1\2""')
_without_elements = partial(_SECRET_ELEMENT.sub, "")


# Each file, what cleans it, and the variable that can point its tool at a copy.
_FILES: tuple[tuple[str, Callable[[str], str], str], ...] = (
    ("~/.npmrc", _without_lines, "npm_config_userconfig"),
    ("~/.config/pnpm/rc", _without_lines, ""),
    ("~/.yarnrc", _without_lines, ""),
    ("~/.yarnrc.yml", _without_lines, ""),
    ("~/.bunfig.toml", _without_fields, ""),
    ("~/.config/pip/pip.conf", _without_lines, "PIP_CONFIG_FILE"),
    ("~/.pip/pip.conf", _without_lines, "PIP_CONFIG_FILE"),
    ("~/.config/uv/uv.toml", _without_fields, ""),
    ("~/.cargo/config.toml", _without_fields, ""),
    ("~/.m2/settings.xml", _without_elements, ""),
    ("~/.gradle/gradle.properties", _without_lines, ""),
)


class CleanCopy(NamedTuple):
    original: Path
    copy: Path
    variable: str


def clean_copies(folder: Path) -> list[CleanCopy]:
    """Write the user's settings to `folder` without their tokens, where a copy is needed."""
    copies: dict[Path, CleanCopy] = {}
    for place, clean, variable in _FILES:
        original = Path(os.path.realpath(_locate(place, variable)))
        if original in copies or not original.is_file() or not os.access(original, os.R_OK):
            continue
        text = original.read_text("utf-8-sig", "surrogateescape")
        # In UTF-16 no token would be recognised, and the tools cannot read it either.
        cleaned = "" if "\0" in text else _USER_IN_URL.sub("", clean(text))
        if cleaned != text or place == "~/.npmrc":
            copy = folder / f"{len(copies)}-{original.name}"
            folder.mkdir(exist_ok=True)
            copy.write_text(cleaned, "utf-8", "surrogateescape")
            copies[original] = CleanCopy(original, copy, variable)
    return list(copies.values())


def _locate(place: str, variable: str) -> str:
    if config := os.environ.get("XDG_CONFIG_HOME"):
        place = place.replace("~/.config", config)
    return os.path.expanduser(os.environ.get(variable) or os.environ.get(variable.upper()) or place)


class Cover(NamedTuple):
    """It mounts a store of kodik's own where the user's is, for tools that record its path."""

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
        self._uv_locks: list[Path] = []
        self._covers: list[Cover] = []
        self._variables = dict(_QUIET)
        # Those that are still the user's, read-only.
        self._stores = list(STORES)

    def provide(self, layout: Layout, overlaid: Collection[Path] = ()) -> Provisions:
        """Return what a command needs. It can write to the `overlaid` caches without effect."""
        copies = [one for one in self._copies if _may_stand_in(one, layout)]
        if self._home is None:
            self._home = self._set_up(layout)
        own = self._home / "tools"
        is_online = self._network or bool(layout.hosts)
        while is_online and self._stores:
            self._set_up_store(self._stores.pop(), self._home, layout, is_used=False)
        variables = self._cache_variables(own, overlaid, is_online)
        if not self._network:
            variables |= _QUICK_RETRIES if layout.hosts else _OFFLINE
        if self._uv_locks and "UV_CACHE_DIR" in variables and not is_online:
            # uv builds a project anew whenever its pyproject.toml is touched or copied.
            users = Path(os.path.realpath(_users_cache("UV_CACHE_DIR")))
            with suppress(OSError):
                add_build_tools(users, Path(variables["UV_CACHE_DIR"]), self._uv_locks)
            self._uv_locks = []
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
        digest = hashlib.sha256(os.fsencode(layout.original or layout.root)).hexdigest()[:12]
        home = (layout.caches or self._scratch) / (f"{digest}m" if self._mounts else digest)
        (home / "tools").mkdir(parents=True, exist_ok=True)
        home = home.resolve()
        if layout.caches:
            os.utime(home)
            _prune(layout.caches)
        folders = _project_folders(layout.root)
        self._uv_locks = list(filter(os.path.isfile, (Path(top, "uv.lock") for top in folders)))
        for store in STORES:
            is_used = store.is_used_in(folders)
            if is_used or (home / "tools" / store.name).exists() or not store.users().exists():
                self._stores.remove(store)
                self._set_up_store(store, home, layout, is_used=is_used)
        if _uses_pnpm(layout.root):
            self._set_up_pnpm(home, layout)
        return home

    def _set_up_store(
        self, store: PackageStore, home: Path, layout: Layout, *, is_used: bool
    ) -> None:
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
        if not is_direct(own) or not users.is_dir():
            return
        own.mkdir(exist_ok=True)
        _link_settings(store, users, seen_at, own, layout.root)
        for name in store.downloads if is_used else ():
            add_downloads(users / name, seen_at / name, own / name)

    def _set_up_pnpm(self, home: Path, layout: Layout) -> None:
        # pnpm refuses to add to a `node_modules` that was made from a store at another path.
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
        # The user's cache is of more use until there is something to keep, if it can be had.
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


def _store_variables(store: PackageStore, own: Path) -> dict[str, str]:
    variables = {store.variable: str(own)}
    if store is GO:
        variables["GOMODCACHE"] = f"{own}/pkg/mod"
    if store is MAVEN:
        options = os.environ.get("MAVEN_OPTS", "")
        variables["MAVEN_OPTS"] = f"{options} -Dmaven.repo.local={own}/repository".strip()
    return variables


def _link_settings(store: PackageStore, users: Path, seen_at: Path, own: Path, root: Path) -> None:
    # cargo finds its settings in a folder above the project by itself, and would add them twice.
    finds_them = seen_at == users and users.name == ".cargo" and root.is_relative_to(users.parent)
    for name in store.shared:
        is_wanted = (users / name).exists() and not (finds_them and name.startswith("config"))
        set_link(own / name, seen_at / name if is_wanted else None)


def users_caches() -> list[Path]:
    """Return the folders that everyday tools insist on writing to."""
    return existing(Path(_users_cache(name)) for name in ("XDG_CACHE_HOME", "npm_config_cache"))


def _users_cache(name: str) -> str:
    place = _CACHES[name].replace("~/.cache", os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return os.path.expanduser(os.environ.get(name) or place)


def _may_stand_in(one: CleanCopy, layout: Layout) -> bool:
    """Return False for a file that the user has opened by name, or denied."""
    opened = one.original in existing(layout.readable)
    return not opened and not any(map(one.original.is_relative_to, layout.denied))


def _project_folders(root: Path) -> list[str]:
    folders = [str(root)]
    with suppress(OSError), os.scandir(root) as entries:
        folders += [entry.path for entry in entries if entry.is_dir()][:200]
    return folders


def _uses_pnpm(root: Path) -> bool:
    # npm warns of pnpm's variable, so it is not set for nothing.
    if (root / "pnpm-lock.yaml").exists() or (root / "pnpm-workspace.yaml").exists():
        return True
    return not (root / "package-lock.json").exists() and bool(shutil.which("pnpm"))
