"""The tree-sitter grammars that kodik ships, by a file's suffix."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Tree

# Each grammar's package, and the function in it.
GRAMMARS = {
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), ("tree_sitter_javascript", "language")),
    **dict.fromkeys((".ts", ".mts", ".cts"), ("tree_sitter_typescript", "language_typescript")),
    ".tsx": ("tree_sitter_typescript", "language_tsx"),
    ".go": ("tree_sitter_go", "language"),
    ".rs": ("tree_sitter_rust", "language"),
}


def parse(suffix: str, source: bytes) -> "Tree":
    from tree_sitter import Language, Parser

    package, function = GRAMMARS[suffix]
    return Parser(Language(getattr(import_module(package), function)())).parse(source)
