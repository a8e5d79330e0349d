"""Where a file defines a name and where it uses it, each with the class or function around it.

Python, JavaScript, TypeScript, Go and Rust are parsed. Other files are read by their lines.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from kodik_cli.editing.grammars import GRAMMARS, parse

if TYPE_CHECKING:
    from tree_sitter import Node

KEYWORDS = (
    "def|class|function\\*?|func|fn|fun|struct|union|enum|trait|interface|type|module|record|"
    "object|macro_rules!|# *define"
)
_NOT_A_TYPE = "return|await|yield|throw|raise|new|else|if|elif|while|for|assert|case|with|not|go"
_LINE_CHARACTERS = 200
# A parser takes many times a file's size in memory.
_LARGEST_PARSED = 500_000

# The field that holds the name, for the nodes that are not known by their ending.
_NAME_FIELDS = {
    **dict.fromkeys(("variable_declarator", "enum_variant", "type_alias", "method_elem"), "name"),
    "field_definition": "property",
    "pair": "key",
    "assignment_expression": "left",
    "impl_item": "type",
}
_DEFINING = r".*_(declaration|definition|item|signature|module)|(type|const|var)_spec"


class Occurrence(NamedTuple):
    line: int
    # What it defines, or else what it lies within: its names from the outermost, and its lines.
    names: tuple[str, ...]
    first: int
    last: int
    is_definition: bool = False


def occurrences(path: str, lines: list[str], name: str) -> list[Occurrence]:
    """Return the definitions and uses, in order. A comment or a string holds neither."""
    suffix, text, parsed = os.path.splitext(path)[1].lower(), "\n".join(lines), None
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if len(text) < _LARGEST_PARSED and suffix in (".py", ".pyi"):
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text)
            parsed = list(_in_python(tree, Occurrence(0, (), 1, len(lines)), name, is_local=False))
        elif len(text) < _LARGEST_PARSED and suffix in GRAMMARS:
            parsed = list(_in_tree(parse(suffix, text.encode()).root_node, text.encode(), name))
    return sorted(_in_lines(lines, name) if parsed is None else parsed)


def _in_python(
    node: ast.AST, around: Occurrence, name: str, *, is_local: bool
) -> Iterator[Occurrence]:
    for child in ast.iter_child_nodes(node):
        inner, is_inside = around, is_local
        match child:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                first, last = child.lineno, child.end_lineno or 0
                inner = Occurrence(first, (*around.names, child.name), first, last, True)
                is_inside = not isinstance(child, ast.ClassDef)
                if child.name == name:
                    yield inner
            case ast.Name(id=word, ctx=ast.Store()) if word == name and not is_local:
                last = getattr(node, "end_lineno", child.lineno)
                yield Occurrence(child.lineno, (*around.names, word), child.lineno, last, True)
            case ast.Name(id=word) | ast.Attribute(attr=word) if word == name:
                yield around._replace(line=child.end_lineno or child.lineno, is_definition=False)
        yield from _in_python(child, inner, name, is_local=is_inside)


def _in_tree(root: "Node", source: bytes, name: str) -> Iterator[Occurrence]:
    for found in re.finditer(rb"\b%s\b" % re.escape(name.encode()), source):
        word = root.descendant_for_byte_range(*found.span())
        if word is None or "identifier" not in word.type:
            continue
        names: list[str] = []
        nearest, node, is_definition = None, word.parent, False
        while node and not node.type.startswith(("import_", "use_")):
            if own := _name_of(node):
                if nearest is None:
                    nearest = node
                    is_definition = own.end_byte == word.end_byte and node.type != "impl_item"
                receiver = node.child_by_field_name("receiver")
                names[:0] = _words(receiver)[-1:] + _words(own)
            node = node.parent
        if node is None:
            span = nearest or root
            first, last = span.start_point[0] + 1, span.end_point[0] + 1
            yield Occurrence(word.start_point[0] + 1, tuple(names), first, last, is_definition)


def _name_of(node: "Node") -> "Node | None":
    if node.type in ("variable_declarator", "pair", "assignment_expression"):
        value = node.child_by_field_name("value") or node.child_by_field_name("right")
        is_code = bool(value and re.search("function|class", value.type))
        outer = node.parent and node.parent.parent
        is_top = bool(outer and outer.type in ("program", "export_statement"))
        if not (is_code or (is_top and node.type == "variable_declarator")):
            return None
    is_named = re.fullmatch(_DEFINING, node.type) and "parameter" not in node.type
    field = _NAME_FIELDS.get(node.type, "name" if is_named else "")
    own = node.child_by_field_name(field) if field else None
    # In `const { a } = require("a")`, nothing is defined.
    return None if own is None or "pattern" in own.type else own


def _words(node: "Node | None") -> list[str]:
    """Return the names in `Cart.prototype.save`, `Cart<T>` or a receiver such as `(c *Cart[T])`."""
    text = re.sub(r"(?s)[<\[].*", "", ((node and node.text) or b"").decode(errors="replace"))
    return [w for w in re.findall(r"\w+", text) if w not in ("prototype", "module", "exports")]


def _in_lines(lines: list[str], name: str) -> Iterator[Occurrence]:
    """Take a class to reach as far as the lines are indented more than its own."""
    defines, mentions = definition_pattern(name), re.compile(rf"\b{re.escape(name)}\b")
    opens = re.compile(rf"(?:[\w()]+ )*?(?:{KEYWORDS}) +(\w+)")
    around: list[tuple[int, str]] = []
    for number, whole in enumerate(lines, 1):
        line = whole[:_LINE_CHARACTERS]
        words, depth = line.strip(), len(line) - len(line.lstrip())
        if re.fullmatch(r"\W*|\w+:|(//|/?\*|--|#(?! *define)).*", words):
            continue
        around = [each for each in around if each[0] < depth]
        names = tuple(own for _, own in around)
        if defines.match(line):
            owners = re.findall(rf"(\w+)::{re.escape(name)}\(", line)[:1]
            last = _end_of_block(lines, number, depth)
            yield Occurrence(number, (*names, *owners, name), number, last, True)
        elif mentions.search(line):
            yield Occurrence(number, names, number, number)
        if opened := opens.match(words):
            around.append((depth, opened[1]))


def _end_of_block(lines: list[str], first: int, depth: int) -> int:
    for number, line in enumerate(lines[first:], first + 1):
        if re.match(rf"\s{{0,{depth}}}[^\s{{)#]", line):
            return number if re.match(r"\s*(}|end\b)", line) else number - 1
    return len(lines)


def definition_pattern(name: str) -> re.Pattern[str]:
    """Match a line that defines a name. A declaration that ends in a semicolon does not."""
    name = re.escape(name)
    forms = (
        rf"\s*(?:[\w()]+ )*(?:{KEYWORDS}) +(?:\([^()]*\) |self\.)?{name}\b"
        r"(?! +[*\w]+[;,)\[]|;| \*)",
        rf"(?:(?:export|pub|static|const|let|var|val) )*{name} *(?::[^=]+)?=(?!=)",
        rf"\s*(?:export )?(?:const|let) {name} *= *(?:async )?(?:function|\(.*=>)",
        # A type and then the name, as in C and Java.
        rf"\s*(?!(?:{_NOT_A_TYPE})\b)\w[\w<>\[\],:*& ]*[ *&:]{name}\([^;]*(?:[{{,(]|\{{.*\}})\s*$",
        rf"(?:\w[\w<>\[\](),:*& ]*[ *&:])?{name}\([^;'\"]*(?:\w[ *]+\w+|void)\)\s*$",
        rf"\s*{name}\([^()]*\)(?:: [^;=]+)? \{{\s*$",
        rf"\}} *{name};",
    )
    return re.compile("|".join(forms))
