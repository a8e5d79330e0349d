"""The back end for machines that have neither of Linux's: Anthropic's sandbox-runtime."""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path
from subprocess import Popen

from kodik_cli.errors import ToolError
from kodik_cli.processes.programs import SYSTEM_FOLDERS, system_program
from kodik_cli.sandbox.backend import (
    Access,
    Layout,
    OnRefused,
    Sandbox,
    Spawn,
    access_to,
    find_fault,
)
from kodik_cli.sandbox.gateway import Gateway
from kodik_cli.sandbox.git_access import git_write_rules
from kodik_cli.sandbox.hosts import EVERY_HOST
from kodik_cli.sandbox.toolchains import Toolchains

# srt runs outside the sandbox, and these could lead it to code that a command wrote.
_ONLY_INSIDE = ("PATH", "NODE_OPTIONS", "NODE_PATH", "BASH_ENV", "ENV", "RIPGREP_CONFIG_PATH")
_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')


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
        self._gateway = Gateway(lambda address: socket.socket(), on_refused)

    @staticmethod
    def works() -> bool:
        # srt changes often, so it is trusted only as far as it is seen to hold.
        return os.access(srt_program(), os.X_OK) and not find_fault(Srt)

    @staticmethod
    def left_open() -> str:
        return "srt. Left open: reading all but the profile and credentials; paths in .kodikignore."

    def launch(
        self, arguments: list[str], environment: dict[str, str], layout: Layout, start: Spawn
    ) -> Popen[bytes]:
        temporary = layout.temporary or self._temporary
        layout, variables, _, _ = self._toolchains.provide(layout._replace(own=(temporary,)))
        program = Path(os.path.abspath(srt_program()))
        if any(access_to(path, layout.rules()) == "write" for path in (program, program.resolve())):
            raise ToolError(f"Commands could change {program}. The user can install srt elsewhere.")
        self._gateway.allow((EVERY_HOST,) if self._is_online else layout.hosts)
        with tempfile.NamedTemporaryFile("w", dir=self._scratch, delete=False) as file:
            json.dump(self._settings(layout), file)
        # Its shell would drop the variables with odd names.
        inside = {k: v for k, v in environment.items() if k in _ONLY_INSIDE or not k.isidentifier()}
        outside = {name: value for name, value in environment.items() if name not in inside}
        outside["PATH"] = os.pathsep.join([*SYSTEM_FOLDERS, str(program.parent)])
        inside |= variables | {"TMPDIR": str(temporary)}
        if self._is_online or layout.hosts:
            # srt leaves private addresses and this machine to be reached directly, which fails.
            inside |= {"no_proxy": "", "NO_PROXY": ""}
        assignments = [f"{name}={value}" for name, value in inside.items()]
        command = [system_program("env"), *assignments, *arguments]
        beside = program.with_name("node")
        node = str(beside) if beside.exists() else system_program("node")
        srt = [node, str(program), "--settings", file.name, "--"]
        if sys.platform == "linux":
            # There srt mounts over a dozen names in its folder, whether or not they exist. That
            # stops `git add`, and fails in a repository that has no `hooks`.
            (empty := self._scratch / "empty").mkdir(exist_ok=True)
            srt = [*_IN_FOLDER, str(empty), *srt, *_IN_FOLDER, str(layout.root)]
        return start([*srt, *command], outside)

    def reaches_hosts(self) -> bool:
        return True

    def close(self) -> None:
        self._gateway.close()

    def _settings(self, layout: Layout) -> dict[str, object]:
        rules = layout.rules()
        protected = layout.protected()
        if layout.git_writable:
            git = git_write_rules(layout.root)
            rules.update((path, "write") for path in git if git[path] == "write")
            protected = [path for path in protected if git.get(path) != "write"]
            protected += (path for path in git if git[path] == "read")

        def having(*kinds: Access) -> list[Path]:
            return [path for path in rules if rules[path] in kinds and path != Path("/")]

        hidden = having("hidden")
        in_hidden = [one for one in having("read", "write") if any(map(one.is_relative_to, hidden))]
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
            },
            "allowPty": True,
        }
