"""What a shell command runs, and whether its exit code would tell of a failure there."""

import re
from collections.abc import Sequence
from pathlib import Path

from tree_sitter import Node

from kodik_cli.shell.script import Part, Statement, node_text, parse_script
from kodik_cli.shell.wrappers import ASSIGNMENT

# These look at files or set the scene. None of them runs the project's code.
_INERT = {
    *("", ":", ".", "true", "false", "exit", "set", "export", "unset", "source", "cd", "pwd"),
    *("sleep", "wait", "kill", "date", "echo", "printf", "which", "env", "test", "[", "[["),
    *("ls", "tree", "find", "stat", "file", "du", "wc", "cat", "nl", "head", "tail", "tee"),
    *("grep", "egrep", "fgrep", "rg", "sed", "awk", "cut", "tr", "sort", "uniq", "jq", "git"),
    *("diff", "cmp", "od", "xxd", "md5sum", "sha1sum", "sha256sum", "shasum", "cksum", "ps"),
    *("mkdir", "touch", "cp", "mv", "rm", "chmod", "ln", "mktemp", "dirname", "basename", "seq"),
}
_VIEWERS = ("head", "tail", "cat", "tee", "echo", "printf", "true", ":")
_SEQUENCES = ("program", "subshell", "compound_statement", "do_group")
_WRAPPERS = ("redirected_statement", "for_statement", "c_style_for_statement")
_OPTION = r"(?:^|[\s;&('\"])(?:set|bash|sh|zsh) [^;&|\n]*?(?<!\S)"


def essence(command: str) -> tuple[str, ...]:
    """Return the command's steps, less those that only show output, if it runs a program.

    `pytest -x 2>&1 | tail` and `timeout 60 pytest -x` have the same essence.
    """
    return _essence(parse_script(command, Path()).parts)


def _essence(outer: Sequence[Part]) -> tuple[str, ...]:
    parts = [part for each in outer for part in each.walk() if part.program != "set"]
    while parts and parts[-1].program in _VIEWERS:
        parts.pop()
    if all(part.inner or part.program in _INERT for part in parts):
        return ()
    return tuple(filter(None, map(_spelled, parts)))


def hides_failure(command: str) -> bool:
    """Return whether a program in the command could fail while the whole exits with 0."""
    statements = parse_script(command, Path()).statements
    return statements is None or any(map(_hides_failure, statements))


def _hides_failure(statement: Statement) -> bool:
    node, parts, shell = statement
    if node.type != "command" or not _essence(parts):
        return False
    if shell is None:
        return True
    pipefail = re.search(_OPTION + r"-[a-z]*o pipefail", shell)
    errexit = re.search(_OPTION + r"-(?:[a-z]*e[a-z]*|o errexit)\b", shell)
    return _is_lost(node, bool(pipefail), bool(errexit))


def _is_lost(node: Node, pipefail: bool, exits: bool) -> bool:
    """Follow a failure of `node` outwards. With `exits`, it ends the shell that it is in."""
    parent = node.parent
    if parent is None:
        return False
    children = (child for child in parent.children if child.type != "comment")
    later = [child for child in children if child.start_byte >= node.end_byte]
    is_last = not any(child.is_named for child in later)
    operator = later[0].type if later else ""
    if operator == "&":
        # A server that the rest of the command talks to.
        return is_last
    if parent.type == "list" and operator == "||":
        exits = bool(re.fullmatch(r"exit(?: [1-9]\d*| \$\?)?", node_text(later[-1])))
        is_passed_on = exits
    elif parent.type == "list":
        is_passed_on, exits = True, exits and is_last
    elif parent.type == "pipeline":
        is_passed_on = is_last or pipefail
    elif parent.type in _SEQUENCES:
        is_passed_on = exits or (is_last and parent.type != "do_group")
    else:
        # The parser hangs what follows `<<EOF` on its line under the redirection.
        tails = {piece.type for child in later for piece in child.children}
        is_piped = "||" in tails or ("pipeline" in tails and not pipefail)
        is_passed_on = parent.type in _WRAPPERS and not is_piped
    return not is_passed_on or _is_lost(parent, pipefail, exits)


def _spelled(part: Part) -> str:
    if part.inner:
        # Of a wrapper only the variables that it sets count, since they may change the result.
        return " ".join(word.text for word in part.own if ASSIGNMENT.match(word.text))
    inputs = [target.text for operator, target in part.redirections if "<" in operator]
    return " ".join([*(word.text for word in part.words), *inputs, part.stdin or ""]).strip()
