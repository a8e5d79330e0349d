from functools import partial
from pathlib import Path

from kodik_cli.events import Notice
from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.providers.embeddings import connect_embedder
from kodik_cli.search.dependencies import package_path
from kodik_cli.search.index import IndexAccess
from kodik_cli.search.meaning import HINT, find
from kodik_cli.search.names import Hit
from kodik_cli.text import counted, fence, one_line, valid_unicode
from kodik_cli.tools.base import Tool
from kodik_cli.tools.context import ToolContext
from kodik_cli.workspace.lines import numbered

_HITS = 8
_LINES_A_HIT = 8
_LINE_WIDTH = 160


class CodebaseSearch(Tool):
    """Find code by question, name or 'uses of NAME', in dependencies too."""

    traits = Traits("read", deferred="small_window")

    query: str
    path: str | None = None

    def headline(self, context: ToolContext) -> str:
        return f"Search code for {one_line(self.query)}"

    def effects(self, context: ToolContext) -> Effects:
        return Effects(reads=(self._scope(context),))

    def run(self, context: ToolContext) -> ToolOutput:
        settings, profile, scope = context.settings, context.profile, self._scope(context)
        model, cancel, emit = settings.embedding_model, context.cancel, context.emit
        connect = partial(connect_embedder, model or "", settings, profile, cancel, emit)
        access = IndexAccess(context.workspace, profile, scope, cancel, emit)
        hits = find(access, self.query, _HITS, connect if model else None)
        root, is_private = context.workspace.root, context.workspace.is_private
        hits = [hit for hit in hits if root / hit.path == scope or not is_private(root / hit.path)]
        if not hits:
            if not model:
                emit(Notice(HINT))
            advice = "Nothing matches. Try the words that the code itself would use, or rg."
            return ToolOutput(advice, summary="no hits")
        heading = "Best first, each with its most relevant lines; read_file shows the rest."
        sections = [heading, *map(self._describe, hits)]
        while len(sections) > 2 and len("\n\n".join(sections).encode()) > context.result_bytes:
            sections.pop()
        return ToolOutput("\n\n".join(sections), summary=counted(len(sections) - 1, "hit"))

    def _scope(self, context: ToolContext) -> Path:
        path = context.workspace.resolve(self.path or ".")
        return path if path.exists() else package_path(context.workspace, self.path or "") or path

    def _describe(self, hit: Hit) -> str:
        lines = hit.telling_lines(self.query, _LINES_A_HIT)
        excerpt = "\n".join(numbered(number, line[:_LINE_WIDTH]) for number, line in lines)
        return f"{valid_unicode(hit.place)} {hit.role}".rstrip() + f"\n{fence(excerpt)}"
