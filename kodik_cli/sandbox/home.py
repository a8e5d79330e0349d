"""Closing all but the system to commands, and opening the toolchains of their environment."""

import os
import pwd
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from glob import escape, glob
from pathlib import Path

from kodik_cli.git import call_git, git_folders, split_names, text_of, work_trees
from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox.backend import PROTECTED, Layout, existing
from kodik_cli.sandbox.stores import STORES, go_settings, project_folders, users_caches
from kodik_cli.sandbox.tool_settings import XDG_FOLDERS, git_paths, located, settings_files
from kodik_cli.workspace.bounds import is_direct

# In each of these places, the folders that are the system's. The rest hold homes, disks and data.
_SYSTEM_FOLDERS = {
    "/": r"s?bin|lib(x?32|64)?|usr|etc|opt|var|run|dev|proc|sys|tmp|boot|nix|gnu|snap"
    r"|System|Library|Applications|private",
    "/var": r"lib|cache|log|run|lock|opt|snap|db|select|folders|empty",
    "/run": r"(?!media$|user$).*",
}
_SYSTEM = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# The folder above `bin` is an installation if it has one of these. `~/.docker` has none.
_SIGNS = ("lib", "libexec", "shims", "share", "pkg/tool", "tools")
# What stays closed at the top of a folder that is opened whole.
_PRIVATE = re.compile(
    r"(?i)\.git|\.env.*|.*\.key|\.?(credentials?|secrets?|tokens?|auth)(\.(json|toml|ya?ml|txt))?"
)
# Variables that may name an installation or a program in one, and those whose paths tools read.
_NAMES_INSTALLATION = re.compile(r".*(_HOME|ROOT|_PREFIX|_EXE)|VIRTUAL_ENV|UV_PROJECT_ENVIRONMENT")
_NAMES_PATHS = re.compile(
    r"(PYTHON|NODE_|CLASS|GEM_|C|.*(LIBRARY|INCLUDE|PKG_CONFIG|PREFIX|RIPGREP_CONFIG)_)PATH"
    r"|PERL5LIB|BASH_ENV|SSL_CERT_(FILE|DIR)|PIP_CERT|.*_(CA_BUNDLE|CA_CERTS|CAINFO)"
)
# What tools find with no help from PATH: each variable, and the place when it is not set.
_MANAGED = {
    "RUSTUP_HOME": "~/.rustup",
    "NVM_DIR": "~/.nvm",
    "FNM_DIR": "~/.local/share/fnm",
    "SDKMAN_DIR": "~/.sdkman",
    "MISE_DATA_DIR": "~/.local/share/mise",
    "MISE_CONFIG_DIR": "~/.config/mise",
    "UV_PYTHON_INSTALL_DIR": "~/.local/share/uv/python",
    "UV_TOOL_DIR": "~/.local/share/uv/tools",
    "WORKON_HOME": "~/.local/share/virtualenvs",
    "CONDA_ENVS_PATH": "~/.conda/envs",
    "MAMBA_ROOT_PREFIX": "~/micromamba",
    "ANDROID_HOME": "~/Android/Sdk",
    "GEM_HOME": "~/.gem",
    "NUGET_PACKAGES": "~/.nuget/packages",
    "PLAYWRIGHT_BROWSERS_PATH": "~/.cache/ms-playwright",
    "PUPPETEER_CACHE_DIR": "~/.cache/puppeteer",
    "CYPRESS_CACHE_FOLDER": "~/.cache/Cypress",
}
_ALSO_READ = (
    *("~/.local/lib", "~/.conda/environments.txt", "~/.mavenrc", "~/.jdks"),
    *("~/.config/git/ignore", "~/.config/git/attributes", "~/.config/husky", "~/.config/ruff"),
    *("~/Library/Java", "~/Library/Caches/ms-playwright", "/etc/resolv.conf"),
)
# Tools look for these in every folder above the project.
_FOUND_ABOVE = (
    *(".tool-versions", ".python-version", ".nvmrc", ".node-version", ".ruby-version"),
    *("rust-toolchain", "rust-toolchain.toml", ".editorconfig", ".cargo/config.toml"),
    *("package.json", "node_modules", "pyproject.toml", "Cargo.toml", "go.work"),
)
_PYTHON_PROJECT = ("pyproject.toml", "setup.py")
_MAX_LINKS = 40


class Home:
    """It looks for the toolchains once a turn, and again when the user grants a folder."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._found: dict[object, _Search] = {}

    def close(self, layout: Layout) -> Layout:
        if (key := (layout.writable, layout.readable)) not in self._found:
            self._found[key] = _Search(layout, self._environment)
        found = self._found[key]
        # The user has let a tool read these.
        outside = (name for name in layout.known_files if found.is_closed(name))
        known = [Path(name) for name in outside if is_direct(name)]
        return layout._replace(
            closed=tuple(found.closed),
            opened=(*map(Path, sorted(found.opened)), *filter(os.path.isfile, known)),
            links=tuple(map(Path, found.links)),
        )


class _Search:
    """It runs no tool, and takes nothing on trust that a command could have written."""

    def __init__(self, layout: Layout, environment: Mapping[str, str]) -> None:
        self.opened: set[str] = set()
        self.links: set[str] = set()
        self._seen: set[str] = set()
        self.closed = _closed(layout)
        self._closed = tuple(f"{path}/" for path in self.closed)
        self._writable = tuple(f"{path}/" for path in (layout.root, *layout.writable))
        # These hold the files of many programs, so no folder that has one in it is opened.
        general = existing([*_own_homes(), *map(located, XDG_FOLDERS)])
        self._general = {str(above) for path in general for above in (path, *path.parents)}
        for path in (layout.root, *layout.readable, *layout.writable):
            self._resolve(path)
        self._add_environment(environment)
        self._add_managed()
        self._add_project(layout.root)
        if layout.original:
            self._open(layout.original)
            self._add_project(layout.original)

    def _add_environment(self, environment: Mapping[str, str]) -> None:
        for entry in os.get_exec_path(environment):
            # Windows' programs are of no use in the sandbox, and its drives are slow.
            if entry not in _SYSTEM and not entry.startswith("/mnt/c/"):
                self._add_programs(entry)
        for name, value in environment.items():
            if _NAMES_PATHS.fullmatch(name):
                for path in value.split(os.pathsep):
                    self._open_whole(path.removesuffix("*"))
            elif _NAMES_INSTALLATION.fullmatch(name) and (real := self._resolve(value)):
                has_programs = os.path.isdir(f"{real}/bin")
                self._add_installation(real) if has_programs else self._add_program(real)
        self._add_installation(os.path.realpath(sys.base_prefix))
        self._add_installation(os.path.realpath(sys.prefix))

    def _add_managed(self) -> None:
        for variable, place in _MANAGED.items():
            self._open_whole(located(place, variable))
        paths = [path for store in STORES for path in store.parts()]
        paths += [*users_caches(), *settings_files(), go_settings(), *map(located, _ALSO_READ)]
        for path in paths:
            self._open(path)
        self._add_editables(os.path.expanduser("~/.local"))

    def _add_project(self, root: Path) -> None:
        for above in (above for above in root.parents if self.is_closed(str(above))):
            for name in _FOUND_ABOVE:
                self._open(f"{above}/{name}")
        repositories = []
        # The workspace may be a part of a repository, unless that is the one of the home.
        for top in (top for top in work_trees(root)[:1] if str(top) not in self._general):
            repositories = git_folders(top)
            borrowed = text_of(repositories[-1] / "objects/info/alternates").splitlines()
            objects = [Path(line) for line in borrowed if line.endswith("/objects")]
            for path in (top, *repositories, *objects):
                self._open(path)
        for setting, path in git_paths(repositories):
            if setting == "hookspath":
                self._add_programs(str(path))
            elif setting == "templatedir" or os.path.isfile(path):
                self._open(path)
        for folder in project_folders(root):
            for name in (".venv", "venv"):
                if os.path.exists(f"{folder}/{name}/pyvenv.cfg"):
                    self._add_python(f"{folder}/{name}")

    def _add_programs(self, entry: str) -> None:
        if not (folder := self._resolve(entry)):
            return
        prefix, name = os.path.split(folder)
        is_installed = name in _PROGRAM_FOLDERS and self._add_installation(prefix)
        if (is_installed and self.is_closed(prefix)) or self._is_writable(folder):
            return
        self._open_whole(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for link in (one.path for one in entries if one.is_symlink()):
                if self.is_closed(os.path.normpath(os.path.join(folder, os.readlink(link)))):
                    self._add_program(self._resolve(link))

    def _add_program(self, real: str) -> None:
        if not (os.path.isfile(real) and os.access(real, os.X_OK)):
            return
        prefix, name = os.path.split(os.path.dirname(real))
        above, packages, _ = real.partition("/node_modules/")
        if packages or not (name in _PROGRAM_FOLDERS and self._add_installation(prefix)):
            self._open(f"{above}{packages}")

    def _add_installation(self, prefix: str) -> bool:
        """Open the folder if it is an installation, and tell whether it is."""
        if prefix in self._general or not any(os.path.isdir(f"{prefix}/{x}") for x in _SIGNS):
            return False
        if prefix not in self._seen:
            self._seen.add(prefix)
            self._open_whole(prefix)
            self._add_python(prefix)
        return True

    def _add_python(self, prefix: str) -> None:
        """Open what a Python environment takes from elsewhere. A command may have made it."""
        if os.path.exists(f"{prefix}/pyvenv.cfg"):
            python = self._resolve(f"{prefix}/bin/python", is_checked=True)
            base = os.path.dirname(os.path.dirname(python))
            if base and glob(f"{escape(base)}/lib/p*3*/os.py"):
                self._add_installation(base)
        # The second is where pyenv keeps them.
        for each in (prefix, *glob(f"{escape(prefix)}/versions/*")):
            self._add_editables(each)

    def _add_editables(self, prefix: str) -> None:
        for source in _editable_sources(prefix):
            if self.is_closed(real := self._resolve(source, is_checked=True)):
                near = (Path(real), *Path(real).parents[:2])
                tops = [top for top in near if str(top) not in self._general]
                if any((top / name).exists() for top in tops for name in _PYTHON_PROJECT):
                    self._open_whole(real)

    def _open_whole(self, path: str | Path) -> None:
        if folder := self._open(path):
            with suppress(OSError), os.scandir(folder) as entries:
                for one in (one for one in entries if _PRIVATE.fullmatch(one.name)):
                    if not one.is_symlink() and (one.name == ".git" or one.is_file()):
                        self.closed.append(Path(one.path))

    def _open(self, path: str | Path) -> str:
        """Open the path, and return its real one if it was closed."""
        real = self._resolve(path)
        if not self.is_closed(real) or real in self._general or real in self.opened:
            return ""
        self.opened.add(real)
        return real

    def _resolve(self, path: str | Path, *, is_checked: bool = False) -> str:
        """Return the real path if there is one, and note the links that lead to it.

        A link that a command could have made is followed only if the caller checks its target.
        """
        if not (os.path.isabs(path) and os.path.exists(path)):
            return ""
        real, names = "/", str(path).split("/")[::-1]
        links: list[str] = []
        while names and len(links) < _MAX_LINKS:
            step = os.path.normpath(os.path.join(real, names.pop()))
            if not os.path.islink(step):
                real = step
            elif is_checked or not self._is_writable(step):
                links.append(step)
                target = os.readlink(step)
                real = "/" if target.startswith("/") else real
                names += target.split("/")[::-1]
            else:
                return ""
        self.links.update(filter(self.is_closed, links))
        return "" if names else real

    def is_closed(self, path: str) -> bool:
        return _depth(path, self._closed) > _depth(path, self._writable)

    def _is_writable(self, path: str) -> bool:
        return _depth(path, self._writable) >= max(_depth(path, self._closed), 1)


def _depth(path: str, folders: tuple[str, ...]) -> int:
    """Return the length of the deepest of the folders that holds the path, or 0."""
    return max(map(len, filter(f"{path}/".startswith, folders)), default=0)


def _own_homes() -> list[Path]:
    homes = [os.path.expanduser("~")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return existing(map(Path, homes))


def _closed(layout: Layout) -> list[Path]:
    granted = existing((layout.root, *layout.writable, *layout.readable))
    own, closed = _own_homes(), []
    for home in dict.fromkeys(own):
        # A service's home may be `/`, `/bin` or `/dev/null`.
        if home.is_dir() and not any(Path(one).is_relative_to(home) for one in (*_SYSTEM, "/tmp")):
            closed += _settings_in(home) if home in granted else [home]
    others = (*_beside_the_system(), *existing(map(located, XDG_FOLDERS)))
    return closed + [one for one in others if not any(map(one.is_relative_to, (*own, *granted)))]


def _beside_the_system() -> Iterator[Path]:
    for place, systems in _SYSTEM_FOLDERS.items():
        with suppress(OSError), os.scandir(os.path.realpath(place)) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not re.fullmatch(systems, entry.name):
                    yield Path(entry.path)


def _settings_in(home: Path) -> list[Path]:
    """Return what stays closed in a home that is the workspace, or that the user has granted."""
    names = [name for name in os.listdir(home) if name.startswith(".") or name == "Library"]
    if git_folders(home):
        # To hide what git tracks would show it as deleted.
        untracked = ["--literal-pathspecs", "ls-files", "-z", "--others", "--directory", "--"]
        listed = call_git(system_program("git"), home, [*untracked, *names])
        names = names if listed.returncode else split_names(listed.stdout)
    paths = existing(home / name for name in names if name not in PROTECTED)
    return [one for one in paths if home in one.parents and not os.path.exists(one / "pyvenv.cfg")]


def _editable_sources(prefix: str) -> Iterator[str]:
    for packages in glob(f"{escape(prefix)}/lib/python3*/site-packages"):
        with suppress(OSError):
            for name in os.listdir(packages):
                if name.endswith(".pth"):
                    yield from text_of(Path(packages, name)).splitlines()
                elif name.startswith("__editable__") and name.endswith(".py"):
                    mapped = re.findall(r"'(/[^']+)'", text_of(Path(packages, name)))
                    yield from (path + ending for path in mapped for ending in ("", ".py"))
