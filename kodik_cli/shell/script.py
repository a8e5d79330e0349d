"""A shell command taken apart, with tree-sitter: each program that it starts, and where."""

import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from kodik_cli.shell.words import (
    TOKEN,
    UNKNOWN,
    UNSURE,
    Lexer,
    Simple,
    Word,
    inline_here_documents,
    printed_by,
)
from kodik_cli.shell.wrappers import ASSIGNMENT, program_of, unwrap
from kodik_cli.text import valid_unicode

# Every folder that the shell may be in at some point. None is a folder that cannot be told.
Folders = frozenset[Path | None]

_MAX_FOLDERS = 8

_OPENER = r"""<<(?P<dash>-?)[ \t]*(?P<name>'[\w-]+'|"[\w-]+"|\\?[\w-]+)[ \t]*\n"""
_AS_ARGUMENT = re.compile(rf""""\$\(\s*cat[ \t]*{_OPENER}""")
_AS_MESSAGE = re.compile(rf"(?P<option>(?:-[a-z]*F[ \t]*|--(?:body-)?file[= ])-)[ \t]*{_OPENER}")
# Past one of these, only a full parser can tell commands from text.
_UNSURE = re.compile(r"<<|`|\$[({\[]")

_LANGUAGE = Language(tree_sitter_bash.language())
_SIMPLE = (
    *("command", "declaration_command", "unset_command", "test_command"),
    *("variable_assignment", "variable_assignments"),
)
_SUBSTITUTIONS = ("command_substitution", "process_substitution", "arithmetic_expansion")
_SUBSHELLS = ("subshell", *_SUBSTITUTIONS)
_SEQUENCES = ("program", "compound_statement", "do_group", *_SUBSHELLS)
_REPEATING = ("for_statement", "c_style_for_statement", "while_statement", "function_definition")
_LONGEST_VALUE = 1000
# Of the processor's time. Recovery from syntax errors, and nested `eval`, cost the length squared.
_MAX_SECONDS = 2
_CHUNK_BYTES = 4096


class Part(NamedTuple):
    words: Sequence[Word]
    # The words that do not belong to `inner`.
    own: Sequence[Word]
    folders: Folders
    redirections: Sequence[tuple[str, Word]] = ()
    stdin: str | None = None
    # What it runs in its turn, and whether it adds nothing to that.
    inner: Sequence["Part"] = ()
    transparent: bool = False

    @property
    def program(self) -> str:
        is_named = self.words and not ASSIGNMENT.match(self.words[0].text)
        return program_of(self.words[0]) if is_named else ""

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.inner:
            yield from part.walk()


class Statement(NamedTuple):
    """It places a simple command in the syntax tree of its own script."""

    node: Node
    parts: Sequence[Part]
    # The words that started its shell, and that shell's script. None within backquotes.
    shell: str | None


class Script(NamedTuple):
    source: str
    parts: Sequence[Part]
    # Plain: no expansion, no redirection to a file, and nothing but lists and pipelines.
    plain: bool
    too_deep: bool = False
    # Those of inner scripts too. None if the parser could not make out all of them.
    statements: Sequence[Statement] | None = None

    def walk(self) -> Iterator[Part]:
        for part in self.parts:
            yield from part.walk()


class Whereabouts(NamedTuple):
    """It says in which folders a command may leave the shell."""

    succeeded: Folders
    failed: Folders

    @property
    def either(self) -> Folders:
        folders = self.succeeded | self.failed
        return folders if len(folders) <= _MAX_FOLDERS else frozenset({None})


def moved(folders: Folders, target: Word) -> Folders:
    """Return where `cd target` leads. After a link, cd and the OS disagree about `..`."""
    if not target.exact or target.wild or target.text == "-":
        return folders | {None}
    starts = {Path("/")} if os.path.isabs(target.text) else folders
    return frozenset(
        Path(spell(start / target.text)) if start else None
        for start in starts
        for spell in (os.path.normpath, os.path.realpath)
    )


def outcome_of(part: Part) -> Whereabouts:
    if part.program not in ("cd", "pushd", "popd"):
        return Whereabouts(part.folders, part.folders)
    targets = [word for word in part.words[1:] if not re.fullmatch(r"-[-LPe]+", word.text)]
    default = os.path.expanduser("~") if part.program == "cd" else UNKNOWN
    there = moved(part.folders, targets[0] if targets else Word(default))
    cannot_fail = all(folder and os.path.isdir(folder) for folder in there)
    return Whereabouts(there, frozenset() if cannot_fail else part.folders)


def inline_literals(source: str) -> str:
    """Return the script with each literal here-document as the quoted word it amounts to."""
    if "<<" not in source:
        return source
    done, position = "", 0
    while token := TOKEN.match(source, position):
        if literal := _literal_at(source, position):
            text, position = literal
            done += text
        elif _is_unsure(token):
            break
        else:
            done, position = done + token[0], token.end()
    return done + source[position:]


def _is_unsure(token: re.Match[str]) -> bool:
    if token.lastgroup == "plain":
        return token[0].startswith(("#", "'", '"', "`", "$"))
    return token.lastgroup != "single" and bool(_UNSURE.search(token[0]))


def _literal_at(source: str, position: int) -> tuple[str, int] | None:
    """Return what stands for the here-document that begins here, and where it ends."""
    opener = _AS_ARGUMENT.match(source, position) or _AS_MESSAGE.match(source, position)
    if opener is None:
        return None
    name, indent = opener["name"].strip("'\"\\"), r"\t*" if opener["dash"] else ""
    # Inside `$(`, bash also ends the text at a line that merely begins with the name.
    closer = re.compile(rf"(?m)^{indent}{name}(?=$|.*\))").search(source, opener.end())
    if closer is None:
        return None
    body = source[opener.end() : closer.start()]
    if name == opener["name"] and re.search(r"[$`\\]", body):
        return None
    if opener.re is _AS_MESSAGE:
        is_closed = source[closer.end() : closer.end() + 1] in ("", "\n")
        return (opener["option"], closer.end()) if is_closed else None
    end = re.compile(r'(?:\n\s*)?\)"').match(source, closer.end())
    text = re.sub(rf"(?m)^{indent}", "", body).rstrip("\n")
    return (shlex.quote(text), end.end()) if end else None


def parse_script(source: str, folder: Path) -> Script:
    reader = _Reader()
    try:
        reader.read(inline_literals(valid_unicode(source)), frozenset({folder}), "")
    except (RecursionError, TimeoutError):
        return Script(source, [], plain=False, too_deep=True)
    statements = None if reader.has_error else reader.statements
    return Script(source, reader.parts, reader.plain, statements=statements)


class _Reader:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.plain = True
        self.statements: list[Statement] = []
        self.has_error = False
        self._shell: str | None = None
        self._variables = {"HOME": os.path.expanduser("~"), "PWD": "."}
        # The text that the last command printed, when it is spelled out, and a pipe's input.
        self._printed: str | None = None
        self._piped: str | None = None
        self._deadline = time.thread_time() + _MAX_SECONDS

    def read(self, source: str, folders: Folders, starter: str | None = None) -> Whereabouts:
        """Read a script. `starter` has the words that start its shell, unless it is substituted."""
        root = self._parse(source.encode(errors="replace"))
        # The parser is lost when much follows `<<EOF` on its line, and takes the text for commands.
        if root.has_error and (inlined := inline_here_documents(source)) != source:
            return self.read(inlined, folders, starter)
        first, outer = len(self.parts), self._shell
        self._shell = None if starter is None else f"{starter}\n{source}"
        outcome = self._visit(root, folders)
        self._shell = outer
        self.has_error |= root.has_error
        if not root.has_error and not (self.plain and _is_misread(source, self.parts[first:])):
            return outcome
        # Bash may well run what the parser gave up on, so look for commands everywhere in it.
        self.plain = False
        return self._run(source, folders)

    def _parse(self, data: bytes) -> Node:
        def chunk(start: int, _: object) -> bytes:
            is_late = time.thread_time() >= self._deadline
            return b"" if is_late else data[start : start + _CHUNK_BYTES]

        # A trial, which can be cut short. Nodes of such a parse could not give their text later.
        if len(data) > _CHUNK_BYTES:
            Parser(_LANGUAGE).parse(chunk)
        if time.thread_time() >= self._deadline:
            raise TimeoutError
        return Parser(_LANGUAGE).parse(data).root_node

    def _visit(
        self, node: Node, folders: Folders, tail: str = "", stdin: str | None = None
    ) -> Whereabouts:
        """Read a node. `tail` and `stdin` are redirections that hang on a whole list or pipe."""
        children = [child for child in node.named_children if child.type != "comment"]
        if node.type in _SIMPLE:
            text = self._masked(node, folders) + tail
            first = len(self.parts)
            outcome = self._run(text, folders, stdin)
            self.statements.append(Statement(node, self.parts[first:], self._shell))
            return outcome
        if node.type == "redirected_statement":
            return self._redirected(children, folders, tail, stdin)
        if node.type == "list" and len(children) == 2:
            left = self._visit(children[0], folders)
            if any(child.type == "&&" for child in node.children):
                right = self._visit(children[1], left.succeeded or left.failed, tail, stdin)
                return Whereabouts(right.succeeded, left.failed | right.failed)
            right = self._visit(children[1], left.failed or left.succeeded, tail, stdin)
            if not left.failed or re.fullmatch(r"exit( \d+)?", node_text(children[1])):
                return Whereabouts(left.succeeded, frozenset())
            return Whereabouts(left.succeeded | right.succeeded, right.failed)
        if node.type in ("pipeline", "negated_command") and children:
            for child in children[:-1]:
                self._visit(child, folders)
                self._piped = self._printed
            after = folders | self._visit(children[-1], folders, tail, stdin).either
            self._piped = None
        else:
            after = self._compound(node, children, folders)
            if tail:
                after |= self._run(tail, folders).either
        return Whereabouts(after, after)

    def _compound(self, node: Node, children: Sequence[Node], folders: Folders) -> Folders:
        self.plain &= node.type in ("program", "subshell")
        if node.type == "for_statement":
            if variable := node.child_by_field_name("variable"):
                self._variables.pop(node_text(variable), None)
            values = node.children_by_field_name("value")
            self._run(" ".join(["for", *(self._masked(each, folders) for each in values)]), folders)
        now = folders
        for child in children:
            after = self._visit(child, now).either
            in_background = child.next_sibling is not None and child.next_sibling.type == "&"
            surely_runs = node.type in _SEQUENCES and not in_background
            now = after if surely_runs else Whereabouts(now, after).either
        if node.type in _REPEATING and now != folders and None not in folders:
            # A body that changes the folder starts its next round somewhere else.
            return self._compound(node, children, now | {None})
        return folders if node.type in _SUBSHELLS else now

    def _redirected(
        self, children: Sequence[Node], folders: Folders, tail: str, stdin: str | None
    ) -> Whereabouts:
        redirects = [child for child in children if child.type.endswith("_redirect")]
        own_tail, followers = "", []
        for redirect in redirects:
            pieces = redirect.named_children if redirect.type == "heredoc_redirect" else [redirect]
            for piece in pieces:
                if piece.type == "heredoc_body":
                    stdin = self._here_document(redirect, piece, folders)
                elif piece.type == "pipeline" or piece == redirect.child_by_field_name("right"):
                    followers.append(piece)
                elif piece.type not in ("heredoc_start", "heredoc_end"):
                    own_tail += _gap_before(piece) + self._masked(piece, folders)
        if children[0] in redirects:
            outcome = self._run(own_tail + tail, folders)
        else:
            outcome = self._visit(children[0], folders, own_tail + tail, stdin)
        for follower in followers:
            self._piped = stdin
            outcome = self._visit(follower, outcome.either)
            self._piped = None
        return outcome

    def _here_document(self, redirect: Node, body: Node, folders: Folders) -> str:
        self.plain = False
        start = next(child for child in redirect.children if child.type == "heredoc_start")
        if re.search(r"""['"\\]""", node_text(start)):
            return node_text(body)
        lexer = Lexer(self._variables)
        text = lexer.interpolate(node_text(body))
        for script in lexer.nested:
            self.read(script, folders)
        return text

    def _masked(self, node: Node, folders: Folders) -> str:
        """Return the node's text with a mark for each substitution, which is read on the way."""
        source = node.text or b""
        if node.type in _SUBSTITUTIONS:
            # The parser runs neighbouring backquotes together, so they are left to the lexer.
            if b"`" in source[:2]:
                return node_text(node)
            self._visit(node, folders)
            if source == b"$(pwd)":
                return "${PWD}"
            return UNKNOWN if printed_by(node_text(node)[2:-1]) == UNKNOWN else "${TMPDIR}/tmp"
        text, position = "", 0
        for child in node.named_children:
            text += source[position : child.start_byte - node.start_byte].decode(errors="replace")
            text += self._masked(child, folders)
            position = child.end_byte - node.start_byte
        return text + source[position:].decode(errors="replace")

    def _run(self, source: str, folders: Folders, stdin: str | None = None) -> Whereabouts:
        lexer = Lexer(self._variables)
        lexer.split(source)
        self.plain &= not lexer.expands
        for script in lexer.nested:
            self.read(script, folders)
        outcome = Whereabouts(folders, folders)
        for simple in lexer.commands:
            if simple.words or simple.redirections:
                outcome = self._simple(simple, outcome.either, stdin or self._piped)
        return outcome

    def _simple(self, simple: Simple, folders: Folders, stdin: str | None) -> Whereabouts:
        files = []
        for operator, target in simple.redirections:
            duplicates = operator.endswith("&") and re.fullmatch(r"\d+|-", target.marked)
            if not duplicates and target.marked != "/dev/null":
                self.plain = False
                if operator == "<<<":
                    stdin = target.marked
                elif not operator.startswith("<<"):
                    files.append((operator, target))
        part, outcome = self._part(simple.words, folders, stdin)
        self.parts.append(part._replace(redirections=files))
        printed = (word.marked for word in simple.words[1:] if not word.text.startswith("-"))
        self._printed = " ".join(printed) if part.program in ("echo", "printf") else stdin
        return outcome

    def _part(
        self, words: Sequence[Word], folders: Folders, stdin: str | None
    ) -> tuple[Part, Whereabouts]:
        if words and not words[0].exact and not ASSIGNMENT.match(words[0].text):
            words = [*(Word(UNSURE + piece) for piece in words[0].text.split()), *words[1:]]
        wrapped = unwrap(words, stdin) if words else None
        part = Part(words, wrapped.own if wrapped else words, folders, stdin=stdin)
        self._note_assignments(part.own)
        if wrapped is None:
            return part, outcome_of(part)
        inside = folders
        for move in wrapped.moves:
            inside = moved(inside, move)
        outer_parts, self.parts, self._piped = self.parts, [], None
        outcome = Whereabouts(inside, inside)
        if wrapped.script is not None:
            outcome = self.read(wrapped.script, inside, " ".join(w.text for w in part.own))
        for command in filter(None, wrapped.commands):
            inner, outcome = self._part(command, inside, stdin)
            self.parts.append(inner)
        part = part._replace(inner=self.parts, transparent=wrapped.transparent)
        self.parts = outer_parts
        # `eval cd x` and `command cd x` move this shell; `bash -c 'cd x'` does not.
        in_this_shell = not wrapped.moves and not part.program.endswith("sh")
        after = folders | outcome.either if in_this_shell else folders
        return part, Whereabouts(after, after)

    def _note_assignments(self, words: Sequence[Word]) -> None:
        # The values are only guesses, since an assignment may be skipped or overwritten.
        for word in words:
            if assignment := ASSIGNMENT.match(word.text):
                self._variables[assignment[1]] = UNSURE + assignment[2][:_LONGEST_VALUE]


def _is_misread(source: str, parts: Sequence[Part]) -> bool:
    # A plain script can be split without the parser, and the two readings have to agree.
    lexer = Lexer({})
    lexer.split(source)
    commands = [simple.words for simple in lexer.commands if simple.words]
    return lexer.expands or commands != [part.words for part in parts if part.words]


def _gap_before(node: Node) -> str:
    # The parser may hang the next line's redirection on a command, so a newline is kept.
    previous, parent = node.prev_sibling, node.parent
    if previous is None or parent is None:
        return " "
    start, end = previous.end_byte - parent.start_byte, node.start_byte - parent.start_byte
    return (parent.text or b"")[start:end].decode(errors="replace") or " "


def node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
