"""Tables, Markdown and diffs of outside text for a terminal. Importing this loads rich."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import ClassVar, TextIO

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.markdown import Heading, Markdown, TableElement
from rich.segment import Segment
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from kodik_cli.text import printable

# The terminal's own colours, on its own background, suit light and dark themes alike.
_THEME = Theme(
    {"markdown.code": "cyan", "markdown.code_block": "none"}
    | {f"markdown.h{level}": "bold" for level in range(1, 7)}
)
_HTML_AS_TEXT = {"html_inline": "text", "html_block": "code_block"}
# The rules for references and images would take their addresses out of the text.
_PARSER = MarkdownIt(options_update={"maxNesting": 100}).enable(["strikethrough", "table"])
_PARSER.disable(["reference", "image"])
_PIPE = re.compile(r"(?<!\\)\|")
_INDENT = 6
_GAP = 2
# A column is no narrower than this, and keeps words whole up to this length, such as ids.
_NARROWEST, _WHOLE_WORD = 10, 20
_DIFF_STYLES = (
    (("+++ ", "--- ", "diff "), "bold"),
    (("@@",), "cyan"),
    (("+",), "green"),
    (("-",), "red"),
)


def make_console(stream: TextIO) -> Console:
    return Console(file=stream, theme=_THEME, markup=False, emoji=False, highlight=False)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        assert self.header and self.header.row
        rows = [self.header.row, *(self.body.rows if self.body else ())]
        header, *body = ([cell.content for cell in row.cells] for row in rows)
        yield from _fitted_table(header, body, options.max_width, ruled=True)


def _fitted_table(
    header: Sequence[Text], rows: Sequence[Sequence[Text]], width: int, *, ruled: bool
) -> Iterator[RenderableType]:
    """Yield columns whose cells wrap or, where those would be too narrow, a paragraph a row."""
    style = "markdown.table.header" if ruled else "dim"
    columns = [[cell.plain for cell in column] for column in zip(header, *rows, strict=True)]
    wanted = [max(map(cell_len, "\n".join(column).split("\n"))) or 1 for column in columns]
    words = [max(map(cell_len, " ".join(column).split()), default=0) for column in columns]
    for whole in (max(width // 2, _WHOLE_WORD), _WHOLE_WORD):
        widths = list(map(min, wanted, (max(min(word, whole), _NARROWEST) for word in words)))
        if (spare := width - sum(widths) - _GAP * (len(widths) - 1)) >= 0:
            break
    else:
        for row in rows or [[Text()] * len(header)]:
            for title, cell in zip(header, row, strict=True):
                yield Text.assemble(Text.assemble(title, ": " if title else "", style=style), cell)
            yield Text()
        return
    for _ in range(min(spare, sum(wanted) - sum(widths))):
        growing = (place for place, most in enumerate(wanted) if widths[place] < most)
        widths[min(growing, key=widths.__getitem__)] += 1
    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style=style)
    for title, column_width in zip(header, widths, strict=True):
        table.add_column(title, width=column_width, overflow="fold")
    for place, row in enumerate(rows):
        if ruled and (widths != wanted or not place):
            table.add_row(*(Text("─" * each, "dim") for each in widths))
        table.add_row(*row)
    yield table


def _parse(text: str) -> list[Token]:
    """Parse Markdown. A row with more cells than its table has would lose the last ones."""
    tokens, lines, columns = _PARSER.parse(text), re.split("\r\n?|\n", text), 0
    for above, token in pairwise(tokens):
        if above.type == "thead_open":
            columns = 0
        columns += token.type == "th_open"
        if token.type == "tr_open" and columns and token.map:
            lines[token.map[0]] = _within_columns(lines[token.map[0]], columns)
    return tokens if (mended := "\n".join(lines)) == text else _PARSER.parse(mended)


def _within_columns(row: str, columns: int) -> str:
    """Escape surplus pipes: first those in code, and then the last ones."""

    def surplus() -> list[int]:
        inner = (each.start() for each in _PIPE.finditer(row.rstrip()[:-1]))
        return [place for place in inner if row[:place].strip(" \t>")][columns - 1 :]

    if surplus():
        row = re.sub("`[^`]*`", lambda code: _PIPE.sub(r"\\|", code[0]), row)
    for place in reversed(surplus()):
        row = f"{row[:place]}\\{row[place:]}"
    return row


class Prose(Markdown):
    elements: ClassVar = {**Markdown.elements, "heading_open": _Heading, "table_open": _Table}

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme="ansi_light", hyperlinks=False)
        self.markup = printable(text)
        self.parsed = _parse(self.markup)
        # rich drops a link's title and what looks like HTML, such as the half of `List<String>`.
        for block in self.parsed:
            for token in (block, *(block.children or ())):
                token.type = _HTML_AS_TEXT.get(token.type, token.type)
                if title := token.attrs.get("title"):
                    token.attrs["href"] = f"{token.attrs['href']} {title}"
        steps = (each.nesting for each in self.parsed if each.tag in ("li", "blockquote"))
        self._depth = max(accumulate(steps), default=0)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from self.lines(console, options)

    def lines(self, console: Console, options: ConsoleOptions) -> list[Text]:
        """Without padding: it would pile up between blocks, and be copied with code."""
        if _INDENT * (self._depth + 1) > options.max_width:
            return list(Text(self.markup).wrap(console, options.max_width))
        drawn = Text()
        for part in super().__rich_console__(console, options):
            for segment in [part] if isinstance(part, Segment) else console.render(part, options):
                drawn.append(printable(segment.text), segment.style)
        lines = list(drawn.split("\n"))
        for line in lines:
            line.rstrip()
        while lines and not lines[-1]:
            lines.pop()
        return [line for above, line in pairwise([Text(), *lines]) if line or above]


def diff_text(diff: str) -> Text:
    return Text("\n").join(
        Text(line, next((style for starts, style in _DIFF_STYLES if line.startswith(starts)), ""))
        for line in printable(diff).removesuffix("\n").split("\n")
        if not line.startswith("index ")
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    console, titles = make_console(sys.stdout), [Text(title.upper()) for title in header]
    cells = [list(map(Text, row)) for row in rows]
    console.print(Group(*_fitted_table(titles, cells, console.width, ruled=False)))
