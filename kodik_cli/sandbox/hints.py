"""Telling the model when a failure is likely the sandbox's doing, and how to ask for more."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kodik_cli.sandbox.backend import PROTECTED, Access, Layout, Sandbox, access_to, is_within
from kodik_cli.sandbox.gateway import listening_ports

_READ_ONLY = re.compile(r"Read-only file system|\bEROFS\b", re.IGNORECASE)
_REFUSED = re.compile(
    r"Permission denied|Operation not permitted|Device or resource busy|\b(EACCES|EPERM|EBUSY)\b",
    re.IGNORECASE,
)
_MISSING = re.compile(r"No such file|\bENOENT\b", re.IGNORECASE)
_MAKING = re.compile(r"(?i)(creat|touch|writ|mkdir|sh: line \d+: /).*(No such file|ENOENT)")
_FILE_SIGNS = (_READ_ONLY, _REFUSED, _MISSING)
_NO_NETWORK = re.compile(
    r"Network is unreachable|Could(n't| not) resolve (host|proxy)|failure in name resolution"
    r"|network (was|connectivity is) disabled"
    r"|dns error|Name or service not known|\b(EAI_AGAIN|ENETUNREACH|ENOTFOUND)\b",
    re.IGNORECASE,
)
_NO_CONNECTION = re.compile(
    r"Connection refused|(Failed to|n't|not|Unable to) connect|ECONNREFUSED",
    re.IGNORECASE,
)
_PROXY_REFUSED = re.compile(r"(?i)proxy|tunnel|\b403\b|kodik's sandbox")
# Failures that name no path, each with its likely cause.
_CAUSES = {
    r"\b(E401|ENEEDAUTH|ERR_PNPM_FETCH_401)\b|401 Error, Credentials|Could not transfer.*\b401\b": (
        "it hides registry tokens, unless the user opens their file with --allow-read"
    ),
}
_GIT_CAUSES = {
    r"denied \(publickey|Host key verification failed|could not read Username|failed to sign": (
        "it hides the user's keys and logins"
    ),
    r"remote unpack failed: unable to create": "it allows no writing to the remote's folder",
}
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\D{1,20}(\d{2,5})\b")
_NO_SOCKET = re.compile(r"(?is)socket.{0,400}Operation not permitted|(listen|connect) EPERM")
# A program's own complaint, as against a line of a file that was printed.
_COMPLAINT = re.compile(r"(?!\S+:\d+:)(\S+: |npm (error|ERR!) )")
_WORD = re.compile(r"[^\s'\"`\u2018\u2019:,()\[\]]+")
_OUTSIDE = re.compile(
    r"""(?<![\w./~$-])(?:~|\$\{?HOME\}?|\.\.|(?=/))(?:/[^\s'"`\u2019:,;|&<>()*]*|(?<=~)(?!\S))"""
)
_QUOTED = re.compile(r"""['"`\u2018]((?:/|\.\./)[^'"`\u2019\n]+)""")
_REPLACED = (("tmp",), ("run",))
_NOT_EXECUTABLE = 126
_EXAMINED = 8000
_OTHER_STORE = (
    "In the sandbox pnpm has a store of its own. Run `pnpm install "
    "--config.confirmModulesPurge=false` first, which needs the registry."
)
_UNSAVED_SETTINGS = re.compile(r"could not (write|lock) config file \S*\.git/")
# `branch -d` tries to save the settings whether or not they change.
_DELETED_BRANCH = re.compile(r"could not write config.*\n.*Update of config-file failed")
_SAVE_OUTSIDE = (
    "The sandbox keeps git's hooks and settings read-only, so git saved no setting, remote or "
    "upstream, whatever it printed. The rest, such as a new branch or a push, may be done. Run "
    "just the missing step, such as `git config` or `git branch -u`, with unsandboxed=true."
)
_CLOSED = "it hides {}, which the user can change with --allow-read"
_UNWRITABLE = "it allows no writing to {}, which the user can change with --allow-write"
_ASK = "If the command needs more, call shell again with unsandboxed=true, which asks the user."


def sandbox_hint(
    output: str,
    exit_code: int,
    backend: type[Sandbox],
    layout: Layout,
    network: bool,
    command: str = "",
) -> str:
    if exit_code and "ERR_PNPM_UNEXPECTED_STORE" in output:
        return _OTHER_STORE
    if layout.git_writable and "git" in backend.read_only:
        output = _DELETED_BRANCH.sub("", output[-_EXAMINED:])
        if _UNSAVED_SETTINGS.search(output):
            return _SAVE_OUTSIDE
    lines = output[-_EXAMINED:].split("\n")
    if exit_code in (0, _NOT_EXECUTABLE):
        # A pipe may have swallowed the exit status.
        lines = list(filter(_COMPLAINT.match, lines))
    named = (p for line in filter(_READ_ONLY.search, lines) for p in _paths(line, layout.root))
    if layout.read_only and any(not {p, *p.parents}.isdisjoint(layout.read_only) for p in named):
        return "The user has protected that path, and nothing lifts that. Do the task without it."
    text = "\n".join(lines)
    signs = _CAUSES | _GIT_CAUSES if layout.git_writable else _CAUSES
    causes = (cause for sign, cause in signs.items() if re.search(sign, text))
    cause = _file_cause(lines, backend, layout) or next(causes, "")
    if not cause and not network:
        cause = _network_cause(text, command, layout)
    if not cause and not backend.masks and _NO_SOCKET.search(text):
        cause = "it closes unix sockets" if network else "it closes such sockets"
    if cause:
        return f"The sandbox may have caused this: {cause}. {_ASK}"
    # A command may not say that it missed a file. To name one proves no refusal, though.
    closed = (exit_code or backend.masks) and closed_path(f"{text}\n{command}", layout)
    return f"The sandbox is closed by default: {_CLOSED.format(closed)}. {_ASK}" if closed else ""


def refusal_in(report: str, hosts: Sequence[str]) -> str:
    """Return the cause that a command's report ends with, and the option that would lift it."""
    if hosts:
        return f"it refused a connection to {hosts[0]}. To allow it, pass --allow-host {hosts[0]}"
    hint = re.search(
        rf"(?m)^\[The sandbox may have caused this: (.*)\. {re.escape(_ASK)}\]$", report
    )
    if not hint or " --allow-" in hint[1]:
        return hint[1] if hint else ""
    options = {"it hides /": "--allow-read", "network": "--network or --allow-host"}
    option = next((options[sign] for sign in options if sign in hint[1]), "--no-sandbox")
    return f"{hint[1]}. To allow it, pass {option}"


def is_only_quoted(report: str, project_has: Callable[[str], bool], *, has_tests: bool) -> bool:
    """Tell whether the signs of a refusal in a failed check's report may be the project's words."""
    output, _, note = report.rpartition("[The sandbox ")
    if hosts := re.match(r"refused connections to (\S+?)(:\d+)?[,.] ", note):
        # A tool that only reports home is refused too, and goes on to the tests.
        return has_tests and not (hosts[1] in output or _PROXY_REFUSED.search(output))
    signs = (_READ_ONLY, _REFUSED, _NO_NETWORK, _NO_CONNECTION, *map(re.compile, _CAUSES))
    found = [sign for sign in signs if sign.search(output[-_EXAMINED:])]
    return bool(found) and all(project_has(sign.pattern) for sign in found)


def closed_path(text: str, layout: Layout) -> Path | None:
    """Return a closed path that the text names, unless a write to it was refused."""
    lines = (line for line in text[-_EXAMINED:].split("\n") if not _READ_ONLY.search(line))
    rest = "\n".join(lines).replace("\0", "")
    words = dict.fromkeys(_QUOTED.findall(rest) + _OUTSIDE.findall(rest))
    for word in list(words)[:50]:
        named = layout.root / os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", word))
        path = Path(os.path.realpath(named))
        # A message often names the home, or another folder above what is open, in passing.
        opened = (layout.root, *layout.opened)
        is_above = word != "~" and any(is_within(one, [path]) for one in opened)
        if os.path.exists(path) and not is_above and layout.is_closed(path):
            return path
    return None


def _network_cause(text: str, command: str, layout: Layout) -> str:
    if _NO_NETWORK.search(text):
        if layout.hosts:
            return "it reaches only allowed hosts, and only through the proxy in $HTTPS_PROXY"
        return "it has no network"
    if _NO_CONNECTION.search(text):
        for port in set(map(int, _LOCAL_PORT.findall(f"{text}\n{command}"))) & listening_ports():
            return (
                f"the server at port {port} runs outside it, and the user can allow that with "
                f"--allow-host localhost:{port}"
            )
    return ""


def _file_cause(lines: list[str], backend: type[Sandbox], layout: Layout) -> str:
    suspects = [one for one in lines if any(sign.search(one) for sign in _FILE_SIGNS)]
    if not suspects:
        return ""
    rules = layout.rules()
    rules.update((path, "hidden") for path in layout.denied)
    for line in suspects[-20:]:
        for path in _paths(line, layout.root):
            if cause := _path_cause(path, line, rules, backend, layout):
                return cause
    # A tool may name no path, or one from another folder. Little else is mounted read-only.
    if any(map(_READ_ONLY.search, suspects)):
        return "it allows writes only in the workspace and $TMPDIR, and not in .git or .kodik"
    return ""


def _path_cause(
    path: Path, line: str, rules: dict[Path, Access], backend: type[Sandbox], layout: Layout
) -> str:
    access = access_to(path, rules)
    if layout.is_closed(path):
        if refuses_write(path, line, layout, backend.write_error):
            return _UNWRITABLE.format(path)
        return _CLOSED.format(path) if os.path.exists(path) else ""
    if _MISSING.search(line):
        is_masked = access == "hidden" or (access == "read" and path.parts[1:2] in _REPLACED)
        return f"it hides {path}" if backend.masks and is_masked and os.path.exists(path) else ""
    if access == "hidden":
        return f"it hides {path}"
    if any(path.is_relative_to(layout.root / name) for name in PROTECTED):
        if layout.git_writable and path.is_relative_to(layout.root / ".git"):
            return "it keeps git's hooks and settings read-only"
        return f"it keeps {path} read-only"
    if refuses_write(path, line, layout, backend.write_error):
        advice = "; temporary files belong in $TMPDIR" if path.is_relative_to("/tmp") else ""
        return _UNWRITABLE.format(path) + advice
    hidden = (one for one in rules if rules[one] == "hidden" and layout.root in one.parents)
    if not backend.masks and any(path.parent in one.parents for one in hidden):
        return (
            "it adds or removes nothing directly in a folder above a hidden one, such as this root"
        )
    return ""


def _paths(line: str, root: Path) -> Iterator[Path]:
    for word in _WORD.findall(line.replace("\0", ""))[:50]:
        path = os.path.realpath(root / word)
        # A complaint starts with the name of its program.
        if not (os.path.isfile(path) and os.access(path, os.X_OK) and line.startswith(word)):
            yield Path(path)


def refuses_write(path: Path, line: str, layout: Layout, write_error: str) -> bool:
    """Tell whether a line about the path reports a write that only the sandbox has refused."""
    is_refused = bool(re.search(write_error, line, re.IGNORECASE))
    if not is_refused and not _MAKING.search(line):
        return False
    if not layout.is_closed(path):
        is_refused &= access_to(path, layout.rules()) == "read"
    elif os.path.exists(path):
        is_refused = bool(_READ_ONLY.search(line))
    else:
        # A masked folder seems to be missing.
        is_refused |= os.path.isdir(path.parent)
    nearest = next(filter(os.path.exists, (path, *path.parents)))
    return is_refused and os.access(nearest, os.W_OK)
