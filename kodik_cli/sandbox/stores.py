"""Where the user's package managers keep their downloads, and filling kodik's stores from them."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from os.path import getmtime
from pathlib import Path

from kodik_cli.atomic import write_atomically
from kodik_cli.git import text_of
from kodik_cli.sandbox.tool_settings import located
from kodik_cli.values import value
from kodik_cli.workspace.bounds import is_direct

# Each variable moves a cache, and the path says where that is when the variable is not set.
CACHES = {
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
# No variable is set for these, but their tools write there as well.
_OTHER_CACHES = ("pre-commit", "node", "deno", "composer", "coursier", "huggingface/hub", "torch")
# These never change once they are downloaded, so a link will do. Tools rewrite the rest.
_ARCHIVES = (".crate", ".jar", ".pom", ".aar", ".zip", ".pack", ".sha1")

_LOCAL_PACKAGE = re.compile(r'(?m)^source = \{ (?:editable|directory) = "(.*)" \}')
_REQUIRES = re.compile(r"(?m)^Requires-Dist: ([\w.-]+)(?!.*\bextra ==)")


@value
class PackageStore:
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
    # What the tool also reads while it works from the user's store.
    unpacked: tuple[str, ...] = ()

    def users(self, part: str = "") -> Path:
        """Return the user's store, or a part of it, wherever the tool's settings put that."""
        top = located(self.default, self.variable)
        if self is GO:
            top = Path(_go_setting("GOPATH").partition(os.pathsep)[0] or top)
            if part.startswith("pkg/mod") and (modules := _go_setting("GOMODCACHE")):
                return Path(modules + part.removeprefix("pkg/mod"))
        if self is MAVEN and part == "repository":
            return _maven_repository()
        return top / part

    def parts(self) -> list[Path]:
        """Return what commands may read of the user's store. Its logins are not among that."""
        return [self.users(part) for part in (*self.downloads, *self.shared, *self.unpacked)]

    def variables(self, own: Path) -> dict[str, str]:
        """Return what leads the tool to another store."""
        variables = {self.variable: str(own)}
        if self is GO:
            variables["GOMODCACHE"] = f"{own}/pkg/mod"
        if self is MAVEN:
            option = f"-Dmaven.repo.local={own}/repository"
            variables["MAVEN_OPTS"] = f"{os.environ.get('MAVEN_OPTS', '')} {option}".strip()
            if arguments := os.environ.get("MAVEN_ARGS"):
                variables["MAVEN_ARGS"] = _MAVEN_REPOSITORY.sub(lambda _: option, arguments)
        return variables

    def is_used_in(self, folders: list[str]) -> bool:
        return any(os.path.exists(f"{top}/{name}") for top in folders for name in self.markers)


CARGO = PackageStore(
    "cargo",
    "CARGO_HOME",
    "~/.cargo",
    ("Cargo.toml",),
    downloads=("registry/index", "registry/cache", "git/db"),
    shared=("config.toml", "config", "bin", "env"),
    unpacked=("registry", "git", ".package-cache"),
)
MAVEN = PackageStore(
    "maven",
    "MAVEN_USER_HOME",
    "~/.m2",
    ("pom.xml",),
    ("repository", "wrapper"),
    ("toolchains.xml",),
)
GRADLE = PackageStore(
    "gradle",
    "GRADLE_USER_HOME",
    "~/.gradle",
    ("build.gradle", "build.gradle.kts", "gradlew"),
    downloads=("caches/modules-2", "wrapper"),
    shared=("gradle.properties", "init.gradle", "init.gradle.kts", "init.d"),
    unpacked=("jdks",),
)
GO = PackageStore(
    "go", "GOPATH", "~/go", ("go.mod",), ("pkg/mod/cache/download", "bin"), unpacked=("pkg/mod",)
)
STORES = (CARGO, MAVEN, GRADLE, GO)
_MAVEN_REPOSITORY = re.compile(r"""-Dmaven\.repo\.local=["']?([^\s"']+)""")


def go_settings() -> Path:
    """Return the file that `go env -w` writes."""
    folder = "~/Library/Application Support" if sys.platform == "darwin" else "~/.config"
    return located(f"{folder}/go/env", "GOENV")


def _go_setting(name: str) -> str:
    written = re.findall(rf"(?m)^{name}=(.*?)\s*$", text_of(go_settings()))
    return os.environ.get(name) or "".join(written[-1:])


def _maven_repository() -> Path:
    options = [os.environ.get(name, "") for name in ("MAVEN_OPTS", "MAVEN_ARGS")]
    named = _MAVEN_REPOSITORY.findall(" ".join(options))[::-1]
    installed = Path(os.path.realpath(shutil.which("mvn") or "/")).parent.parent
    for file in (located("~/.m2/settings.xml"), installed / "conf/settings.xml"):
        settings = re.sub(r"(?s)<!--.*?-->", "", text_of(file))
        named += re.findall(r"<localRepository>\s*([^<]+?)\s*</", settings)
    place = next(iter(named), "~/.m2/repository").replace("${user.home}", "~")
    return Path(os.path.abspath(located(os.path.expandvars(place.replace("${env.", "${")))))


def users_cache(variable: str) -> Path:
    return located(CACHES[variable], variable)


def users_caches() -> list[Path]:
    """Return the package managers' caches. The general one also has browsers' pages and logins."""
    general, *named = map(users_cache, CACHES)
    return [*named, *(general / name for name in _OTHER_CACHES)]


def project_folders(root: Path, depth: int = 1) -> list[str]:
    """Return the root and the nearest folders below it, where a build file may lie."""
    folders, level = [str(root)], [str(root)]
    for _ in range(depth):
        parents, level = level, []
        for parent in parents:
            with suppress(OSError), os.scandir(parent) as entries:
                inner = (one for one in entries if not one.name.startswith((".", "node_modules")))
                level += (one.path for one in inner if one.is_dir())
        folders += (level := level[:200])
    return folders


def add_downloads(users: Path, seen_at: Path, own: Path) -> None:
    """Give `own` the files of `users` that it lacks. Commands see those at `seen_at`."""
    for folder, _, names in os.walk(users):
        inner = os.path.relpath(folder, users)
        target = own / inner
        with suppress(OSError):
            for name in _lacking(target, names):
                if own.name == "bin" or (name.endswith(_ARCHIVES) and "SNAPSHOT" not in name):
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


def _copy(source: str, target: str) -> None:
    if os.path.islink(source) or not os.path.isfile(source):
        return
    mode = os.stat(source).st_mode & 0o777
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "wb") as new, open(source, "rb") as old:
        shutil.copyfileobj(old, new)
