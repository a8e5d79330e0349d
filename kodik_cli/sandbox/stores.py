"""Starting a package store of kodik's own from the user's, so that builds work with no network."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# These never change once they are downloaded, so a link will do. Tools rewrite the rest.
_ARCHIVES = (".crate", ".jar", ".pom", ".aar", ".zip", ".pack", ".sha1")


class Store(NamedTuple):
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


CARGO = Store(
    "cargo",
    "CARGO_HOME",
    "~/.cargo",
    ("Cargo.toml",),
    downloads=("registry/index", "registry/cache", "git/db"),
    shared=("config.toml", "config", "bin", "env"),
)
MAVEN = Store("maven", "MAVEN_USER_HOME", "~/.m2", ("pom.xml",), ("repository", "wrapper"))
GRADLE = Store(
    "gradle",
    "GRADLE_USER_HOME",
    "~/.gradle",
    ("build.gradle", "build.gradle.kts", "gradlew"),
    downloads=("caches/modules-2", "wrapper"),
    shared=("gradle.properties", "init.gradle", "init.gradle.kts", "init.d"),
)
GO = Store("go", "GOPATH", "~/go", ("go.mod",), ("pkg/mod/cache/download",))
STORES = (CARGO, MAVEN, GRADLE, GO)


def add_downloads(users: Path, seen_at: Path, own: Path) -> None:
    """Give `own` the files of `users` that it lacks. Commands see those at `seen_at`."""
    for folder, _, names in os.walk(users):
        inner = os.path.relpath(folder, users)
        target = os.path.normpath(own / inner)
        # Commands write here, and a link of theirs must not lead kodik elsewhere.
        if os.path.realpath(target) != target:
            continue
        with suppress(OSError):
            os.makedirs(target, exist_ok=True)
            for name in set(names).difference(os.listdir(target)):
                if name.endswith(_ARCHIVES) and "SNAPSHOT" not in name:
                    os.symlink(seen_at / inner / name, f"{target}/{name}")
                elif not name.endswith((".lock", ".lck")):
                    _copy(f"{folder}/{name}", f"{target}/{name}")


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
