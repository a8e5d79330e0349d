"""Exchanging the tests in a file that holds code too.

Each `splice_` function returns its first text with the tests of the second in place of its own.
"""

import ast
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from kodik_cli.editing.grammars import parse

if TYPE_CHECKING:
    from tree_sitter import Node

_Span = tuple[int, int]
# The path of names that leads to an item, and where its documentation is.
_Docs = Iterator[tuple[tuple[object, ...], _Span]]
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def splice_python(code: bytes, tests: bytes) -> bytes:
    return _splice_spans(_python_tests, _splice_docs(_python_docs, b">>>", code, tests), tests)


def splice_rust(code: bytes, tests: bytes) -> bytes:
    return _splice_spans(_rust_tests, _splice_docs(_rust_docs, b"```", code, tests), tests)


def splice_recipes(targets: Collection[str], code: bytes, tests: bytes) -> bytes:
    return _splice_spans(partial(_recipes, targets), code, tests)


def splice_scripts(code: bytes, tests: bytes) -> bytes:
    package, scripts = json.loads(code), json.loads(tests).get("scripts", {})
    checks = {
        name: line for name, line in scripts.items() if re.search("test|check|lint|^ci", name)
    }
    package["scripts"] = package.get("scripts", {}) | checks
    return json.dumps(package, indent=2, sort_keys=True).encode()


def _splice_docs(find: Callable[[bytes], _Docs], mark: bytes, code: bytes, tests: bytes) -> bytes:
    """Exchange the documentation of each item that both have, where it holds an example."""
    theirs, pieces, done = {item: tests[slice(*span)] for item, span in find(tests)}, [], 0
    for item, (start, end) in sorted(dict(find(code)).items(), key=lambda each: each[1]):
        if item in theirs and mark in theirs[item] + code[start:end]:
            pieces += [code[done:start], theirs[item]]
            done = end
    return b"".join(pieces) + code[done:]


def _splice_spans(find: Callable[[bytes], Iterable[_Span]], code: bytes, tests: bytes) -> bytes:
    """Put all the second's tests where the first has its last, and take its others out."""
    spans = list(find(code)) or [(len(code), len(code))]
    ends = [0, *(end for _, end in spans)]
    rest = b"".join(code[end:start] for end, (start, _) in zip(ends, spans, strict=False))
    blocks = b"".join(b"\n" + tests[start:end] + b"\n" for start, end in find(tests))
    return rest + blocks + code[ends[-1] :]


def _rust_docs(source: bytes) -> _Docs:
    def within(parent: "Node", path: tuple[object, ...]) -> _Docs:
        spans: dict[bytes, _Span] = {}
        for node in parent.children:
            if node.type == "line_comment":
                mark = source[node.start_byte : node.start_byte + 3]
                spans[mark] = spans.get(mark, node.byte_range)[0], node.end_byte
            elif node.type != "attribute_item":
                names = map(node.child_by_field_name, ("name", "trait", "type"))
                item = (*path, node.type, *(name.text for name in names if name))
                places = ((path, b"//!"), (item, b"///"))
                yield from (((*key, mark), spans[mark]) for key, mark in places if mark in spans)
                spans = {}
                if node.type != "function_item" and (body := node.child_by_field_name("body")):
                    yield from within(body, item)

    return within(parse(".rs", source).root_node, ())


def _rust_tests(source: bytes) -> Iterable[_Span]:
    start, is_test = None, False
    for node in parse(".rs", source).root_node.children:
        if node.type == "attribute_item":
            start = node.start_byte if start is None else start
            is_test |= bool(re.match(rb"#\[(cfg\((all\()?test\b|(\w+::)*test\b)", node.text or b""))
        elif "comment" not in node.type:
            if is_test and start is not None:
                yield start, node.end_byte
            start, is_test = None, False


def _line_starts(source: bytes) -> list[int]:
    return [0, *accumulate(map(len, source.splitlines(keepends=True)))]


def _python_docs(source: bytes) -> _Docs:
    def within(node: ast.Module | _Definition, path: tuple[object, ...]) -> _Docs:
        if ast.get_docstring(node) is not None:
            text = node.body[0]
            end = starts[(text.end_lineno or 1) - 1] + (text.end_col_offset or 0)
            yield path, (starts[text.lineno - 1] + text.col_offset, end)
        for child in node.body:
            if isinstance(child, _Definition):
                yield from within(child, (*path, child.name))

    starts = _line_starts(source)
    # The parser's columns do not count a byte order mark.
    starts[0] = len(source) - len(source.removeprefix(BOM_UTF8))
    return within(ast.parse(source), ())


def _python_tests(source: bytes) -> Iterable[_Span]:
    offsets = _line_starts(source)
    for node in ast.parse(source).body:
        if isinstance(node, _Definition):
            bases = map(ast.unparse, node.bases) if isinstance(node, ast.ClassDef) else ()
            if node.name.lower().startswith("test") or any("Test" in base for base in bases):
                first = min(each.lineno for each in (node, *node.decorator_list))
                yield offsets[first - 1], offsets[node.end_lineno or node.lineno]


def _recipes(targets: Collection[str], makefile: bytes) -> Iterable[_Span]:
    for rule in re.finditer(rb"(?m)^([\w.-]+) *:(?!=).*(?:\n\t.*)*", makefile):
        if rule[1].decode() in targets:
            yield rule.span()
