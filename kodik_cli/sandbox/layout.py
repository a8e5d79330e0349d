"""What a sandboxed command may do where, in terms that suit every back end."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from kodik_cli.sandbox.hosts import Host

Access = Literal["hidden", "read", "write"]

# From the home directory.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".pki", ".local/share/keyrings", ".vault-token"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".config/gcloud", ".config/rclone"),
    *(".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli"),
    *(".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".config/pnpm/auth.ini", ".m2/settings-security.xml", ".config/pypoetry/auth.toml"),
    *(".pgpass", ".my.cnf", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".config/op", ".config/sops"),
    *(".codex/auth.json", ".claude/.credentials.json", ".bash_history", ".zsh_history"),
)
# From the workspace's root: a change to these outlasts the sandbox.
PROTECTED = (".git", ".kodik", ".kodikignore")


class Layout(NamedTuple):
    """Whatever is not named can be read and not written."""

    root: Path
    hidden: tuple[Path, ...]
    # Exceptions to `hidden`, and to a back end's own masks.
    readable: tuple[Path, ...]
    # The paths that `.kodikignore` denies.
    denied: tuple[Path, ...]
    # The `.kodikignore` files and `.kodik` folders below the root, protected as the root's are.
    inner_rules: tuple[Path, ...] = ()
    # What the user protects in the workspace, for a back end that mounts.
    read_only: tuple[Path, ...] = ()
    # Further folders to write in. What is hidden inside them stays hidden.
    writable: tuple[Path, ...] = ()
    # The folder for temporary files, which is /tmp where the back end mounts. The caller makes
    # and removes it. Without one, the sandbox has its own for the turn.
    temporary: Path | None = None
    # Where package managers keep what they download. Without it, that lasts for the turn.
    caches: Path | None = None
    # The command's approved writes to git, such as "commit".
    git_verbs: tuple[str, ...] = ()
    # Files that tools have used. Those in the machine's /tmp stay in sight, unless they are hidden.
    known_files: tuple[str, ...] = ()
    # What can be reached without the machine's network.
    hosts: "tuple[Host, ...]" = ()
    # Folders that a back end makes for commands to write in, which may lie in a hidden one.
    own: tuple[Path, ...] = ()

    @property
    def git_writable(self) -> bool:
        """Git's folders can be written to, but not its hooks and settings."""
        return bool(self.git_verbs)

    def protected(self) -> list[Path]:
        """Those that exist of the paths which stay read-only where commands may write."""
        tops = (top / name for top in (self.root, *self.writable) for name in PROTECTED)
        return existing([*tops, *self.inner_rules])

    def rules(self) -> dict[Path, Access]:
        """The rule of the deepest path wins."""
        rules: dict[Path, Access] = {Path("/"): "read"}
        rules.update((path, "hidden") for path in existing(self.hidden))
        for path in existing(filter(self._is_trustworthy, self.writable)):
            if access_to(path, rules) != "hidden":
                rules[path] = "write"
        rules.update((path, "write") for path in (self.root, *self.own))
        for path in existing(filter(self._is_trustworthy, self.readable)):
            if access_to(path, rules) != "write":
                rules[path] = "read"
        return rules

    def _is_trustworthy(self, path: Path) -> bool:
        """A command could have turned a granted path of the workspace into a link to a secret."""
        changeable = any(place in path.parents for place in (self.root, *self.writable))
        return not changeable or os.path.realpath(path) == str(path)


def access_to(path: Path, rules: dict[Path, Access]) -> Access:
    return next(rules[place] for place in (path, *path.parents) if place in rules)


def existing(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]


def credential_paths() -> list[Path]:
    home = os.path.expanduser("~")
    paths = [Path(home, name) for name in CREDENTIALS]
    if config := os.environ.get("XDG_CONFIG_HOME"):
        moved = (name for name in CREDENTIALS if name.startswith(".config/"))
        paths += (Path(config, name.removeprefix(".config/")) for name in moved)
    return paths
