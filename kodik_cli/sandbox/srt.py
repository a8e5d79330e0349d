"""The back end for machines that have neither of Linux's: Anthropic's sandbox-runtime."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import Popen

from kodik_cli.errors import ToolError
from kodik_cli.git import text_of
from kodik_cli.processes.programs import SYSTEM_FOLDERS, system_program
from kodik_cli.sandbox.backend import (
    Access,
    Layout,
    OnRefused,
    Sandbox,
    Spawn,
    access_to,
    find_fault,
    is_within,
)
from kodik_cli.sandbox.gateway import Gateway
from kodik_cli.sandbox.git_access import git_write_rules
from kodik_cli.sandbox.hosts import EVERY_HOST
from kodik_cli.sandbox.toolchains import Toolchains, java_options

# srt runs outside the sandbox, and these could lead it to code that a command wrote.
_ONLY_INSIDE = ("PATH", "NODE_OPTIONS", "NODE_PATH", "BASH_ENV", "ENV", "RIPGREP_CONFIG_PATH")
_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')
_WILDCARD = re.compile(r"[\[\]*?]")
# Given no template, Apple's `mktemp` ignores TMPDIR.
_MKTEMP = """#!/bin/sh
flags= name=tmp
while getopts :dqut: flag; do
    case $flag in
        t) name=$OPTARG ;;
        [dqu]) flags="$flags -$flag" ;;
        *) exec /usr/bin/mktemp "$@" ;;
    esac
done
[ $# -lt $OPTIND ] && set -- $flags "$TMPDIR/$name.XXXXXXXXXX"
exec /usr/bin/mktemp "$@"
"""


def srt_program() -> str:
    return os.path.expanduser(os.environ.get("KODIK_SRT") or system_program("srt"))


class Srt(Sandbox):
    name = "srt"
    # It is asked to keep `.git` read-only, but is trusted only as far as the probe has seen.
    read_only = masks = ()
    # The first two on Linux, and the others on macOS.
    write_error = r"Read-only file system|\bEROFS\b|Operation not permitted|\bEPERM\b"

    def _set_up(self, on_refused: OnRefused) -> None:
        self._toolchains = Toolchains(self._scratch, mounts=False, network=self._is_online)
        self._gateway = Gateway(on_refused)
        # What commands read of the scratch folder.
        self._shown = self._scratch / "shown"
        (self._shown / "empty").mkdir(parents=True)
        if sys.platform == "darwin":
            (self._shown / "mktemp").write_text(_MKTEMP)
            (self._shown / "mktemp").chmod(0o755)

    @staticmethod
    def works() -> bool:
        # srt changes often, so it is trusted only as far as it is seen to hold.
        return os.access(srt_program(), os.X_OK) and not find_fault(Srt)

    @staticmethod
    def left_open() -> str:
        return "srt. Left open: paths in .kodikignore."

    def launch(
        self, arguments: list[str], environment: dict[str, str], layout: Layout, start: Spawn
    ) -> Popen[bytes]:
        temporary = layout.temporary or self._temporary
        layout, variables = self._toolchains.provide(layout._replace(own=(temporary,)))
        program = Path(os.path.abspath(srt_program()))
        # On Linux, it starts a helper from its package inside the sandbox.
        packages = (one for one in program.resolve().parents if one.name == "node_modules")
        layout = layout._replace(opened=(*layout.opened, self._shown, *packages))
        rules = layout.rules()
        if any(access_to(path, rules) == "write" for path in (program, program.resolve())):
            raise ToolError(f"Commands could change {program}. The user can install srt elsewhere.")
        self._gateway.allow((EVERY_HOST,) if self._is_online else layout.hosts)
        with tempfile.NamedTemporaryFile("w", dir=self._scratch, delete=False) as file:
            json.dump(self._settings(layout, rules, temporary), file)
        # Its shell would drop the variables with odd names.
        inside = {k: v for k, v in environment.items() if k in _ONLY_INSIDE or not k.isidentifier()}
        outside = {name: value for name, value in environment.items() if name not in inside}
        outside["PATH"] = os.pathsep.join([*SYSTEM_FOLDERS, str(program.parent)])
        # It adds options of its own to these.
        outside |= java_options(temporary, environment)
        inside |= variables | {"TMPDIR": str(temporary)}
        search_path = inside.get("PATH", os.defpath)
        is_mac = sys.platform == "darwin"
        if is_mac and shutil.which("mktemp", path=search_path) == "/usr/bin/mktemp":
            inside["PATH"] = f"{self._shown}{os.pathsep}{search_path}"
        if self._is_online or layout.hosts:
            # srt leaves private addresses and this machine to be reached directly, which fails.
            inside |= {"no_proxy": "", "NO_PROXY": ""}
        assignments = [f"{name}={value}" for name, value in inside.items()]
        command = [system_program("env"), *assignments, *arguments]
        srt = [*_interpreter(program), str(program), "--settings", file.name, "--"]
        if sys.platform == "linux":
            # There srt mounts over a dozen names in its folder, whether or not they exist. That
            # stops `git add`, and fails in a repository that has no `hooks`.
            srt = [*_IN_FOLDER, str(self._shown / "empty"), *srt, *_IN_FOLDER, str(layout.root)]
        return start([*srt, *command], env=outside)

    def reaches_hosts(self) -> bool:
        return True

    def close(self) -> None:
        self._gateway.close()

    def _settings(
        self, layout: Layout, rules: dict[Path, Access], temporary: Path
    ) -> dict[str, object]:
        protected = layout.protected()
        if layout.git_writable:
            git = git_write_rules(layout.root)
            rules.update((path, "write") for path in git if git[path] == "write")
            protected = [path for path in protected if git.get(path) != "write"]
            protected += (path for path in git if git[path] == "read")

        def having(*kinds: Access) -> list[Path]:
            return [path for path in rules if rules[path] in kinds and path != Path("/")]

        hidden = having("hidden")
        if odd := next(filter(_WILDCARD.search, map(str, having("hidden", "write"))), None):
            raise ToolError(
                f"srt takes [, ], * and ? for a pattern, so it cannot hold a command in {odd}. "
                "The user can rename that folder, or pass --no-sandbox."
            )
        # It opens all that a link leads to, so only one that leads to what is open will do.
        links = [one for one in layout.links if access_to(one, rules) == "hidden"]
        links = [one for one in links if access_to(one.resolve(), rules) != "hidden"]
        wanted = (one for one in (*having("read", "write"), *links) if is_within(one, hidden))
        in_hidden = [one for one in wanted if not _WILDCARD.search(str(one))]
        # For writing, srt lets a denial win over a deeper grant.
        sealed = [path for path in hidden if access_to(path.parent, rules) == "write"]
        paths = {
            "denyRead": hidden,
            "allowRead": in_hidden,
            "allowWrite": having("write"),
            "denyWrite": [*protected, *sealed],
        }
        return {
            "filesystem": {key: list(map(str, value)) for key, value in paths.items()},
            "network": {
                "allowedDomains": [],
                "deniedDomains": [],
                "httpProxyPort": self._gateway.port,
                # On macOS this also opens every server of the machine.
                "allowLocalBinding": self._is_online,
                "allowUnixSockets": [str(temporary), str(layout.root)],
            },
            # On macOS, Go and pip ask the system's `trustd` whether a certificate is good.
            "enableWeakerNetworkIsolation": self._is_online or bool(layout.hosts),
            "allowPty": True,
        }


def _interpreter(program: Path) -> list[str]:
    """Return the Node for srt's own script. A shim, as pnpm or Volta installs, needs none."""
    if not re.match(r"#!.*\bnode\b", text_of(program)):
        return []
    beside = program.with_name("node")
    return [str(beside) if beside.exists() else system_program("node")]
